//! Noticing that the config has changed, and telling how its reload went.

mod snapshot;

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::Signal;

use crate::{
    admin::{Loaded, Status},
    secrets,
};
pub(crate) use snapshot::{Snapshot, Watched};

const POLL: Duration = Duration::from_millis(300);

/// What came of a reload that worked.
pub(crate) struct Reloaded {
    pub(crate) loaded: Loaded,
    /// The keys that changed and were not applied.
    pub(crate) needs_restart: Vec<&'static str>,
}

/// Calls `reload` on `SIGHUP`, and when the files differ from `loaded` and have stopped changing.
pub(crate) async fn watch(
    watched: Option<Watched>,
    loaded: Snapshot,
    mut hangups: Signal,
    status: Status,
    reload: impl Fn() -> Result<Reloaded> + Send + 'static,
) {
    let Some(watched) = watched else {
        while hangups.recv().await.is_some() {
            tracing::info!("there is no config file to reload");
        }
        return;
    };
    let mut file =
        WatchedFile { watched, last_seen: loaded.clone(), last_loaded: loaded, status, reload };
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

struct WatchedFile<F> {
    watched: Watched,
    /// At the last look. A file that has changed since may be half written.
    last_seen: Snapshot,
    /// At the last load, also one that failed, so that a mistake is logged once.
    last_loaded: Snapshot,
    status: Status,
    reload: F,
}

impl<F: Fn() -> Result<Reloaded>> WatchedFile<F> {
    fn look(&mut self, asked: bool) {
        let now = self.last_seen.next(&self.watched);
        let is_new = now != self.last_loaded;
        let has_settled = now == self.last_seen;
        if asked || (is_new && has_settled) {
            report((self.reload)(), &self.status);
            self.last_loaded = now.clone();
        }
        self.last_seen = now;
    }
}

fn report(outcome: Result<Reloaded>, status: &Status) {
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
