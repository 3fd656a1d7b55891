//! The takes from one bucket that are on their way to Redis.

use crate::bucket::{Level, Micros, Op, Timestamp};

/// They are forgotten this long after the last one left, so that a call whose end
/// is never answered cannot deny anyone for good.
const BELIEVED: Micros = Micros::SECOND;

/// Times are on the process's clock.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct InFlight {
    pub(super) tokens: u64,
    largest_cost: u64,
    /// No take that is counted left before this.
    pub(super) since: Timestamp,
    pub(super) last_sent: Timestamp,
}

impl InFlight {
    pub(super) fn add(&mut self, cost: u64, now: Timestamp) {
        if self.lapses() <= now {
            *self = Self { since: now, ..Self::default() };
        }
        self.last_sent = now;
        self.tokens = self.tokens.saturating_add(cost);
        self.largest_cost = self.largest_cost.max(cost);
    }

    pub(super) fn remove(&mut self, tokens: u64) {
        self.tokens = self.tokens.saturating_sub(tokens);
    }

    pub(super) fn lapses(&self) -> Timestamp {
        if self.tokens == 0 { Timestamp(0) } else { self.last_sent + BELIEVED }
    }

    /// What `op` can count on finding, if it is sent behind these takes and they find `level`.
    pub(super) fn added_to(&self, level: Level, op: &Op) -> Level {
        let mut used =
            level.used.saturating_add(self.tokens).min(op.quota.ceiling().max(level.used));
        if self.largest_cost > op.cost {
            // A larger take may be denied, and leave room for this one.
            let denied_from = (op.quota.burst + 1).saturating_sub(self.largest_cost);
            used = used.min(denied_from.max(level.used));
        }
        level.with_used(used)
    }
}
