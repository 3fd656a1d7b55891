//! The process's clock.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::bucket::micros;

/// Microseconds since the Unix epoch: read from the system once, then moved by
/// tokio's monotonic clock, so it never jumps and follows `tokio::time::pause`.
#[derive(Debug)]
pub(super) struct Clock {
    started: Instant,
    started_at: u64,
}

impl Clock {
    pub(super) fn new() -> Self {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), started_at: micros(since_epoch) }
    }

    pub(super) fn now(&self) -> u64 {
        self.started_at + micros(self.started.elapsed())
    }
}
