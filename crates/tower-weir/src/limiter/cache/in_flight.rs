//! The tokens of one bucket that are on their way to Redis.

use crate::bucket::{Action, Level, Micros, Op, Timestamp};

/// The counts lapse this long after the last call left, so that a call whose end
/// is never heard of cannot deny anyone for good.
const BELIEVED: Micros = Micros::SECOND;

/// Times are on the process's clock.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct InFlight {
    pub(super) taking: u64,
    returning: u64,
    largest_cost: u64,
    /// No call that is counted left before this.
    pub(super) since: Timestamp,
    pub(super) last_sent: Timestamp,
}

impl InFlight {
    pub(super) fn add(&mut self, op: &Op, now: Timestamp) {
        if self.lapses() <= now {
            *self = Self { since: now, ..Self::default() };
        }
        self.last_sent = now;
        match op.action {
            Action::Take { .. } => {
                self.taking = self.taking.saturating_add(op.cost);
                self.largest_cost = self.largest_cost.max(op.cost);
            }
            Action::Refund { .. } => self.returning = self.returning.saturating_add(op.cost),
            _ => {}
        }
    }

    pub(super) fn remove(&mut self, op: &Op, calls: u64) {
        let tokens = op.cost.saturating_mul(calls);
        match op.action {
            Action::Take { .. } => self.taking = self.taking.saturating_sub(tokens),
            Action::Refund { .. } => self.returning = self.returning.saturating_sub(tokens),
            _ => {}
        }
    }

    pub(super) fn lapses(&self) -> Timestamp {
        if self.taking == 0 && self.returning == 0 {
            return Timestamp(0);
        }
        self.last_sent + BELIEVED
    }

    /// What `op` can count on finding, if it is sent behind these calls and they find `level`.
    pub(super) fn added_to(&self, level: Level, op: &Op) -> Level {
        let mut used = level.used.saturating_add(self.taking).min(op.quota.ceiling());
        if self.largest_cost > op.cost {
            // A larger call may be denied, and leave room for this one.
            let denied_from = (op.quota.burst + 1).saturating_sub(self.largest_cost);
            used = used.min(denied_from.max(level.used));
        }
        level.with_used(used.saturating_sub(self.returning))
    }
}
