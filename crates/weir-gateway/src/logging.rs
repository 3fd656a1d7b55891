//! The log. But for the access log, what happens for each request is sampled, so a flood cannot
//! fill a disk.

use std::{
    collections::HashMap,
    io::{IsTerminal, stderr},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use parking_lot::Mutex;
use tower_weir::{Decision, Limiter};
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{EnvFilter, filter::LevelFilter, fmt::writer::MakeWriterExt};

use crate::access_log;

const LINES_A_SECOND: u32 = 5;
const QUEUED_LINES: usize = 16_384;
const WAIT_AT_EXIT: Duration = Duration::from_secs(1);
const WAIT_FOR_USAGE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Writes the queued lines when it is dropped, as far as the reader takes them in time.
pub(crate) struct Log {
    dropped: [ErrorCounter; 2],
    writers: Vec<WorkerGuard>,
}

/// Starts a server's log. Threads of its own write it, and what they cannot keep up with is
/// dropped. The access log has a queue to itself, so that it crowds out no warning.
pub(crate) fn init(format: LogFormat, level: LevelFilter) -> Log {
    let queue =
        || NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).finish(stderr());
    let ((access, access_writer), (rest, rest_writer)) = (queue(), queue());
    let dropped = [access.error_counter(), rest.error_counter()];
    let writer = access.with_filter(|event| event.target() == access_log::TARGET).or_else(rest);
    let filter = filter(level)
        .add_directive(format!("{}=info", access_log::TARGET).parse().unwrap_or_default());
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(writer)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    Log { dropped, writers: vec![access_writer, rest_writer] }
}

pub(crate) fn init_for_a_command() {
    let log =
        tracing_subscriber::fmt().with_env_filter(filter(LevelFilter::INFO)).with_writer(stderr);
    log.log_internal_errors(false).with_ansi(stderr().is_terminal()).init();
}

/// What `write` logs goes out as JSON, past the queue that may drop lines and past any filter. A reader
/// that has stalled is waited for only so long.
pub(crate) fn without_loss(write: impl FnOnce() + Send + 'static) {
    let log = tracing_subscriber::fmt().with_writer(stderr).log_internal_errors(false);
    let log = log.json().flatten_event(true).finish();
    in_time(WAIT_FOR_USAGE, move || tracing::subscriber::with_default(log, write));
}

fn in_time(longest: Duration, work: impl FnOnce() + Send + 'static) {
    let (sender, done) = mpsc::channel::<()>();
    let _ = thread::Builder::new().spawn(move || {
        work();
        drop(sender);
    });
    let _ = done.recv_timeout(longest);
}

/// `RUST_LOG` goes before `level`.
fn filter(level: LevelFilter) -> EnvFilter {
    EnvFilter::builder().with_default_directive(level.into()).from_env_lossy()
}

impl Log {
    /// Tells how many lines have been dropped so far.
    pub(crate) fn dropped_lines(&self) -> impl Fn() -> u64 + Send + use<> {
        let counters = self.dropped.clone();
        move || counters.iter().map(|counter| counter.dropped_lines() as u64).sum()
    }
}

impl Drop for Log {
    /// A guard that gives up says so on standard output, which may be the same stuck pipe.
    fn drop(&mut self) {
        let writers = std::mem::take(&mut self.writers);
        in_time(WAIT_AT_EXIT, move || drop(writers));
    }
}

/// Lets a few events a second through.
#[derive(Debug, Default)]
pub(crate) struct Sampler(Mutex<Second>);

#[derive(Debug, Default)]
struct Second {
    started: Option<Instant>,
    logged: u32,
    skipped: u64,
}

impl Sampler {
    /// `Some` if this event is to be logged, with how many were skipped before it.
    pub(crate) fn sample(&self) -> Option<u64> {
        let now = Instant::now();
        let mut second = self.0.lock();
        if second.started.is_none_or(|started| now >= started + Duration::from_secs(1)) {
            second.started = Some(now);
            second.logged = 0;
        }
        if second.logged == LINES_A_SECOND {
            second.skipped += 1;
            return None;
        }
        second.logged += 1;
        Some(std::mem::take(&mut second.skipped))
    }
}

/// Logs denials by the client's digest. Each limit is sampled apart, so that a
/// flood on one does not hide the others.
pub(crate) struct DenialLog {
    limiter: Limiter,
    samplers: HashMap<String, Sampler>,
}

impl DenialLog {
    pub(crate) fn new<'a>(limiter: Limiter, limit_names: impl Iterator<Item = &'a str>) -> Self {
        let samplers = limit_names.map(|name| (name.to_owned(), Sampler::default())).collect();
        Self { limiter, samplers }
    }

    pub(crate) fn record(&self, decision: &Decision) {
        if decision.is_allowed() {
            return;
        }
        let bucket = decision.bucket();
        if let Some(skipped) = self.samplers.get(bucket.name()).and_then(Sampler::sample) {
            let message = match (decision.is_shadow(), decision.is_blocked(), decision.paused_for())
            {
                (true, ..) => "shadow limit would deny",
                (_, true, _) => "denied by a block",
                (.., Some(_)) => "denied during a ban",
                _ => "denied",
            };
            tracing::info!(limit = bucket.name(),
                           client = self.limiter.digest(&bucket.identity()),
                           source = ?decision.source(),
                           skipped,
                           "{message}");
        }
    }
}
