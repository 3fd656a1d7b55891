//! The process's clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use crate::bucket::{Micros, Timestamp};

/// The time: read from the system once, then moved by
/// tokio's monotonic clock, so it never jumps and follows `tokio::time::pause`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    started: Instant,
    started_at: Timestamp,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self::starting_at(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
    }

    pub(crate) fn starting_at(since_epoch: Duration) -> Self {
        Self { started: Instant::now(), started_at: Timestamp(0) + Micros::of(since_epoch) }
    }

    pub(crate) fn since_epoch(&self) -> Duration {
        self.now().since(Timestamp(0)).to_duration()
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        self.started_at + Micros::of(self.started.elapsed())
    }
}
