//! Times, which all count from the start of a run.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Milliseconds, which is as fine as tokio's timers are.
pub(crate) type Ms = u64;

pub(crate) const SECOND: Ms = 1_000;
pub(crate) const DAY: Ms = 86_400 * SECOND;
/// Later than anything, and still safe to add to.
pub(crate) const NEVER: Ms = 1_000 * DAY;

pub(crate) const fn duration(time: Ms) -> Duration {
    Duration::from_millis(time)
}

/// When something happened, as closely as is known. Both ends belong to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Span {
    pub(crate) from: Ms,
    pub(crate) to: Ms,
}

impl Span {
    pub(crate) const fn new(from: Ms, to: Ms) -> Self {
        Self { from, to }
    }

    pub(crate) fn contains(self, moment: Ms) -> bool {
        (self.from..=self.to).contains(&moment)
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }

    pub(crate) fn widened(self, by: Ms) -> Self {
        Self::new(self.from.saturating_sub(by), self.to + by)
    }

    pub(crate) fn length(self) -> Ms {
        self.to.saturating_sub(self.from)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stopwatch(Instant);

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self(Instant::now())
    }

    pub(crate) fn now(self) -> Ms {
        self.0.elapsed().as_millis() as Ms
    }

    pub(crate) fn instant(self, moment: Ms) -> Instant {
        self.0 + duration(moment)
    }

    pub(crate) async fn until(self, moment: Ms) {
        sleep_until(self.instant(moment)).await;
    }
}
