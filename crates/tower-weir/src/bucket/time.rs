//! Time as buckets count it: whole microseconds. All sums saturate.

use std::{
    ops::{Add, Div, Mul, Sub},
    time::Duration,
};

/// A length of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Micros(pub(crate) u64);

impl Micros {
    pub(crate) const ZERO: Self = Self(0);
    pub(crate) const FOREVER: Self = Self(u64::MAX);
    pub(crate) const MILLISECOND: Self = Self(1_000);
    pub(crate) const SECOND: Self = Self::MILLISECOND.times(1_000);
    pub(crate) const MINUTE: Self = Self::SECOND.times(60);
    pub(crate) const HOUR: Self = Self::MINUTE.times(60);
    pub(crate) const DAY: Self = Self::HOUR.times(24);

    /// Rounded up.
    pub(crate) const fn of(duration: Duration) -> Self {
        let fraction = duration.subsec_nanos().div_ceil(1_000) as u64;
        Self(Self::SECOND.times(duration.as_secs()).0.saturating_add(fraction))
    }

    pub(crate) const fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    pub(crate) const fn to_duration(self) -> Duration {
        Duration::from_micros(self.0)
    }

    /// How many of `unit` it takes to cover this.
    pub(crate) const fn rounded_up_to(self, unit: Self) -> u64 {
        self.0.div_ceil(unit.0)
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Micros {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        self.times(count)
    }
}

impl Div<u64> for Micros {
    type Output = Self;

    fn div(self, parts: u64) -> Self {
        Self(self.0 / parts)
    }
}

/// An instant, counted from the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    /// Later than any other, and still exact in the script's doubles.
    pub(crate) const NEVER: Self = Self(1 << 53);

    /// Zero if `earlier` is not.
    pub(crate) fn since(self, earlier: Self) -> Micros {
        Micros(self.0.saturating_sub(earlier.0))
    }

    /// Which `period` since the epoch this falls in.
    pub(crate) fn window(self, period: Micros) -> u64 {
        self.0 / period.0
    }

    /// How far into its window this is.
    pub(crate) fn into_window(self, period: Micros) -> Micros {
        Micros(self.0 % period.0)
    }

    /// The start of this millisecond.
    pub(crate) fn floor_millis(self) -> Self {
        self - self.into_window(Micros::MILLISECOND)
    }

    /// The first whole millisecond that is not before this.
    pub(crate) fn ceil_millis(self) -> Self {
        (self + (Micros::MILLISECOND - Micros(1))).floor_millis()
    }
}

impl Add<Micros> for Timestamp {
    type Output = Self;

    fn add(self, length: Micros) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl Sub<Micros> for Timestamp {
    type Output = Self;

    fn sub(self, length: Micros) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

/// How far one clock is ahead of another. Negative if it is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Skew(pub(crate) i64);

impl Skew {
    /// From what the two read at one moment.
    pub(crate) fn between(theirs: Timestamp, ours: Timestamp) -> Self {
        Self(theirs.0.wrapping_sub(ours.0) as i64)
    }

    pub(crate) fn to_theirs(self, ours: Timestamp) -> Timestamp {
        Timestamp(ours.0.saturating_add_signed(self.0))
    }

    pub(crate) fn to_ours(self, theirs: Timestamp) -> Timestamp {
        Timestamp(theirs.0.saturating_add_signed(self.0.saturating_neg()))
    }
}

/// One moment on the process's clock, and how far the store's is from that.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time {
    pub(crate) ours: Timestamp,
    pub(crate) skew: Skew,
}

impl Time {
    #[inline]
    pub(crate) fn theirs(self) -> Timestamp {
        self.skew.to_theirs(self.ours)
    }
}
