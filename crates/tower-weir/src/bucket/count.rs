//! What has been used of a bucket under one schedule.

use super::{Level, Micros, Quota, Refill, Timestamp};

/// A count as it was last written. No quota cuts it to a burst: each only judges it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Count {
    /// That of the last write, with the rate at which the count refills.
    quota: Quota,
    used: u64,
    credit: u64,
    at: Timestamp,
    /// A whole millisecond, by which it is zero. A refund does not bring it forward, so that a
    /// count which was lowered can be told from one which was lost.
    ends: Timestamp,
}

impl Count {
    /// One that is at `level`, in place of the `earlier` one of its schedule.
    #[inline]
    pub(crate) fn new(level: &Level, quota: &Quota, earlier: Option<&Self>) -> Self {
        let ends = (level.at + level.time_to_refill(quota, 0)).ceil_millis();
        Self {
            quota: Quota { tokens: level.rate_under(quota), ..*quota },
            used: level.used,
            credit: level.credit,
            at: level.at,
            ends: earlier.map_or(ends, |earlier| earlier.ends.max(ends)),
        }
    }

    pub(crate) fn quota(&self) -> &Quota {
        &self.quota
    }

    pub(crate) fn at(&self) -> Timestamp {
        self.at
    }

    #[inline]
    pub(crate) fn ends(&self) -> Timestamp {
        self.ends
    }

    #[inline]
    pub(crate) fn has_ended(&self, now: Timestamp) -> bool {
        now >= self.ends + Micros::MILLISECOND
    }

    /// The level at the time of the last write, under a quota of its schedule.
    #[inline]
    pub(crate) fn written(&self, quota: &Quota) -> Level {
        let is_faster = self.quota.tokens > quota.tokens && self.used > 0;
        let rate = if is_faster { self.quota.tokens } else { 0 };
        Level { used: self.used, credit: self.credit, rate, ..Level::full(self.at) }
    }

    /// The level at `now`, or that of the last write if `now` is earlier.
    #[inline]
    pub(crate) fn level_at(&self, quota: &Quota, now: Timestamp) -> Level {
        self.written(quota).refilled(quota, now)
    }

    /// The usual take, worked out in place: its quota is smooth and that of the last write, and it
    /// fits. Gives the level that it left. In any other case it does nothing.
    #[inline]
    pub(crate) fn take(&mut self, quota: &Quota, cost: u64, now: Timestamp) -> Option<Level> {
        if self.quota != *quota || quota.refill != Refill::Smooth || now < self.at || cost == 0 {
            return None;
        }
        // In units of `1 / period` token, of which `tokens` come back in each microsecond.
        let (period, back) = (quota.period.0, now.since(self.at).0.saturating_mul(quota.tokens));
        let missing = (self.used.checked_mul(period)? - self.credit).saturating_sub(back);
        let missing = missing.checked_add(cost.checked_mul(period)?)?;
        let used = missing.div_ceil(period);
        if used > quota.burst || quota.tokens == 0 {
            return None;
        }
        let credit = used.checked_mul(period)? - missing;
        (self.used, self.credit, self.at) = (used, credit, now);
        self.ends = self.ends.max((now + Micros(missing.div_ceil(quota.tokens))).ceil_millis());
        Some(Level { used, credit, ..Level::full(now) })
    }

    /// How much of the burst is used, from 0 to 1.
    pub(crate) fn drained(&self, now: Timestamp) -> f32 {
        let burst = self.quota.burst.max(1);
        self.level_at(&self.quota, now).used.min(burst) as f32 / burst as f32
    }
}
