//! Where a take stands among the others that draw from its bucket.
//!
//! When a shared bucket is short, a take must leave a *floor* in it for those that go before it.
//! The floor is a part of the reserve, which is half of what the bucket holds beside the cost. It is
//! higher for a lower priority, and within a priority for a heavier client.
//! `store/redis/lua/shares.lua` is the same for Redis.

use super::{Level, Micros, Quota, Timestamp};

/// How much of the room between two priorities' floors the clients of one spread over.
const SPREAD: f64 = 0.75;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Turn {
    /// When its request first asked from a queue, on the store's clock, or 0. Its claim is known by this.
    pub(crate) since: Timestamp,
    /// It fits if its tokens are due within this many microseconds.
    pub(crate) early: u32,
    /// For places that adapt: the ceiling that its instance knows, in thousandths, or 0.
    pub(crate) ceiling: u32,
    /// Whose share it is, the same on every instance. 0 if the limit has no shares.
    pub(crate) client: u32,
    pub(crate) weight: u16,
    /// How many of the limit's priorities are higher than its own, and than the lowest.
    pub(crate) tier: u8,
    pub(crate) last_tier: u8,
    /// For a store in this process: how much its client has had lately, from 0 to `u16::MAX`.
    pub(crate) heaviness: u16,
    /// If it is denied, it leaves a claim that later takes must leave room for.
    pub(crate) claims: bool,
    /// If it finds no place, it may still wait for one.
    pub(crate) may_wait: bool,
    /// Redis has just refused its client a place, more than once.
    pub(crate) insists: bool,
    /// Its places have a ceiling.
    pub(crate) adapts: bool,
}

impl Turn {
    pub(crate) fn is_fair(&self) -> bool {
        self.client != 0
    }

    /// Whether some takes of its bucket must leave room for others.
    pub(crate) fn has_floors(&self) -> bool {
        self.is_fair() || self.last_tier > 0
    }

    pub(crate) fn has_waited(&self) -> bool {
        self.since > Timestamp(0)
    }

    pub(crate) fn early(&self) -> Micros {
        Micros(self.early.into())
    }

    /// The whole tokens that a take of `cost` must leave in a bucket at this `level`.
    pub(super) fn floor(&self, quota: &Quota, cost: u64, level: &Level) -> u64 {
        let spread = if self.is_fair() { SPREAD } else { 0.0 };
        let steps = f64::from(self.last_tier) + spread;
        if steps == 0.0 || cost == 0 || quota.is_windowed() {
            return 0;
        }
        let step = f64::from(self.tier) + spread * f64::from(self.heaviness) / f64::from(u16::MAX);
        let floor = quota.burst.saturating_sub(cost) as f64 / 2.0 * step / steps;
        (floor - level.credit as f64 / quota.period.0 as f64).ceil() as u64
    }
}
