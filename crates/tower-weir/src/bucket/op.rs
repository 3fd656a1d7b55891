//! One operation on one bucket, and what it makes of the level that it finds.

use super::{Level, Micros, Quota, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Takes the cost if it fits within `max_wait`. Nothing fits during a pause.
    Take { max_wait: Micros },
    /// Takes the cost whatever the level.
    Charge,
    /// Adds tokens that were spent earlier, less the `credit` of the last one that has come
    /// back since. It does nothing after `until`. If it `is_capped`, it makes no debt.
    /// Hits that were `denied` by a counter that was over already do not count if a reset has ended that.
    Report { credit: u64, until: Timestamp, is_capped: bool, were_denied: bool },
    /// Gives back a cost that was `taken_at` that time. It does nothing after `until`, or if a
    /// waiter was timed on it for later than `due`.
    Refund { taken_at: Timestamp, until: Timestamp, due: Timestamp },
    /// Lets nothing be taken for this long, unless a longer pause is under way, or pauses have
    /// been cleared since it was decided on.
    Pause { length: Micros, decided_at: Timestamp },
    /// Ends a pause.
    Resume,
    /// Clears every count, and ends a pause.
    Reset,
    /// For a quota of places, whose used count is that of the leases that have not run out.
    /// A take of nothing looks at them and a reset ends them all, as for tokens.
    Place { holder: u64, step: Move },
}

/// Making one twice is the same as making it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// Gets a lease if there is room.
    Enter,
    /// Gets a new lease in any case: the request is already under way.
    Renew,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Op {
    pub(crate) quota: Quota,
    pub(crate) action: Action,
    pub(crate) cost: u64,
}

impl Op {
    pub(crate) fn new(quota: Quota, action: Action, cost: u64) -> Self {
        Self { quota, action, cost }
    }

    /// One that does not wait. With a cost of 0 it only looks.
    pub(crate) fn take(quota: Quota, cost: u64) -> Self {
        Self::new(quota, Action::Take { max_wait: Micros::ZERO }, cost)
    }

    #[inline]
    pub(crate) fn fits(&self, level: &Level) -> bool {
        match self.action {
            // Most checks may not wait, and a flood should not pay for working out how long.
            Action::Take { max_wait: Micros::ZERO } => level.has_room(&self.quota, self.cost),
            // By its own rate, or a queue would keep an older and higher one for good.
            Action::Take { max_wait } => {
                let wait = Level { rate: 0, ..*level }.wait_for(&self.quota, self.cost);
                !level.is_paused() && wait.is_some_and(|wait| wait <= max_wait)
            }
            Action::Place { step: Move::Enter, .. } => level.has_room(&self.quota, 1),
            _ => true,
        }
    }

    /// The count after the operation is admitted `times` over. Marks and leases are not kept in
    /// a level, so only a store can tell what becomes of them.
    #[inline]
    pub(crate) fn applied(&self, level: Level, times: u64) -> Level {
        let left = match self.action {
            _ if times == 0 || self.cost == 0 => return level,
            Action::Take { .. } => {
                return Level { used: level.used + self.cost * times, rate: 0, ..level };
            }
            Action::Charge => self.raised(level, 0, false),
            Action::Report { credit, until, is_capped, .. } if level.at <= until => {
                self.raised(level, credit, is_capped)
            }
            Action::Refund { .. } if self.is_accepted_at(&level) => {
                level.with_used(level.used.saturating_sub(self.cost))
            }
            _ => return level,
        };
        // A count that this quota has room for refills at this quota's rate from now on.
        if left != level && left.used <= self.quota.burst {
            Level { rate: 0, ..left }
        } else {
            left
        }
    }

    /// Whether a refund would be honoured.
    pub(crate) fn is_accepted_at(&self, level: &Level) -> bool {
        let Action::Refund { until, due, .. } = self.action else { return true };
        let last_due = level.at + level.time_to_refill(&self.quota, self.quota.burst);
        level.at <= until && last_due <= due.max(level.at)
    }

    fn raised(&self, level: Level, credit: u64, is_capped: bool) -> Level {
        let quota = Quota { tokens: level.rate_under(&self.quota), ..self.quota };
        let most = level.used.max(if is_capped { quota.burst } else { quota.ceiling() });
        let raised = level.plus(self.cost, credit, &quota);
        if raised.used > most { Level { used: most, ..level } } else { raised }
    }
}
