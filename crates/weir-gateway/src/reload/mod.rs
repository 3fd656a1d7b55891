//! Noticing that the config has changed, and telling how its reload went.

mod snapshot;
mod writers;

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::signal::unix::Signal;

use crate::{
    admin::{Loaded, Status},
    secrets,
};
pub(crate) use snapshot::{Snapshot, Watched};
use writers::{Writers, Writing};

const POLL: Duration = Duration::from_millis(300);
/// How long a file that was written in place must stay the same.
const QUIET: Duration = Duration::from_secs(2);

/// A server whose limits can be replaced. The files may change while they are read, so that is a
/// step of its own.
pub(crate) trait Reload: Send + 'static {
    type Next;

    fn load(&self) -> Result<Self::Next>;

    fn apply(&self, next: Self::Next) -> Reloaded;
}

/// What came of a reload that worked.
pub(crate) struct Reloaded {
    pub(crate) loaded: Loaded,
    /// The keys that changed and were not applied.
    pub(crate) needs_restart: Vec<&'static str>,
}

/// Reloads on `SIGHUP`, and when the files differ from `loaded`. Either waits until they are whole.
pub(crate) async fn watch(
    watched: Option<Watched>,
    loaded: Snapshot,
    mut hangups: Signal,
    status: Status,
    server: impl Reload,
) {
    let Some(watched) = watched else {
        while hangups.recv().await.is_some() {
            tracing::info!("there is no config file to reload");
        }
        return;
    };
    let mut writers = Writers::default();
    writers.watch(loaded.files(&watched));
    let (last_seen, seen_since, is_asked, has_warned) =
        (loaded.clone(), Instant::now(), false, false);
    let mut file = WatchedFile {
        watched,
        writers,
        last_seen,
        seen_since,
        last_loaded: loaded,
        is_asked,
        has_warned,
        status,
        server,
    };
    loop {
        let asked = tokio::time::timeout(POLL, hangups.recv()).await.is_ok();
        // Reading blocks, so the file goes to a thread that may block, and comes back.
        let look = tokio::task::spawn_blocking(move || {
            file.look(asked);
            file
        });
        let Ok(returned) = look.await else { return };
        file = returned;
    }
}

struct WatchedFile<S> {
    watched: Watched,
    writers: Writers,
    /// At the last look. A file that has changed since may be half written.
    last_seen: Snapshot,
    seen_since: Instant,
    /// At the last load, also one that failed, so that a mistake is logged once.
    last_loaded: Snapshot,
    /// A `SIGHUP` has come since.
    is_asked: bool,
    has_warned: bool,
    status: Status,
    server: S,
}

impl<S: Reload> WatchedFile<S> {
    fn look(&mut self, asked: bool) {
        self.is_asked |= asked;
        let has_settled = !self.has_changed();
        let is_wanted = self.is_asked || self.last_seen != self.last_loaded;
        if !is_wanted
            || self.is_being_written()
            || !(self.is_asked || (has_settled && self.is_whole()))
        {
            return;
        }
        let next = self.server.load();
        if self.has_changed() || self.is_being_written() {
            return;
        }
        report(next.map(|next| self.server.apply(next)), &self.status);
        (self.last_loaded, self.is_asked, self.has_warned) = (self.last_seen.clone(), false, false);
        self.writers.note_load();
    }

    /// Since the last call.
    fn has_changed(&mut self) -> bool {
        let now = self.last_seen.next(&self.watched);
        self.writers.update();
        let has_changed = now != self.last_seen;
        if has_changed {
            self.writers.watch(now.files(&self.watched));
            (self.last_seen, self.seen_since) = (now, Instant::now());
        }
        has_changed
    }

    fn is_being_written(&mut self) -> bool {
        let Some(file) = self.writers.open_file() else { return false };
        if self.seen_since.elapsed() >= QUIET && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(file = %file.display(), "the reload waits until this file is closed");
        }
        true
    }

    fn is_whole(&self) -> bool {
        let changed = self.last_seen.changed(&self.last_loaded, &self.watched);
        self.seen_since.elapsed() >= QUIET
            || changed.iter().all(|file| self.writers.of(file) == Some(Writing::Whole))
    }
}

pub(crate) fn report(outcome: Result<Reloaded>, status: &Status) {
    match outcome {
        Ok(Reloaded { loaded, needs_restart }) => {
            let (limits, keys) = (loaded.limits.len(), needs_restart.join(", "));
            status.note_reload(loaded, needs_restart);
            tracing::info!(limits, "reloaded the limits");
            if !keys.is_empty() {
                tracing::warn!(keys, "these changes need a restart");
            }
        }
        Err(error) => {
            let cause = secrets::of_input(&error);
            status.note_failed_reload(cause.clone());
            tracing::error!(cause, "cannot reload; the old limits stay");
        }
    }
}
