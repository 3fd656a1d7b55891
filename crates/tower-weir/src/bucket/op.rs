//! One operation on one bucket, and what it makes of the level that it finds.

use super::{Level, Micros, Quota, Timestamp, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Takes the cost if it fits. Nothing fits during a pause.
    Take,
    /// The same behind those that go before it. With a cost of 0 it withdraws its claim.
    TakeInTurn(Turn),
    /// Takes the cost whatever the level.
    Charge,
    /// Tells of tokens that were spent earlier, less the `credit` of the last one that has come
    /// back since. It does nothing after `until`. Redis notes an `excess` of further ones for their refunds.
    Report { credit: u64, until: Timestamp, excess: u64, kind: Spending },
    /// Gives back a cost that was `taken_at` that time. It does nothing after `until`.
    Refund { taken_at: Timestamp, until: Timestamp },
    /// Lets nothing be taken for this long, unless a longer pause is under way, or pauses have
    /// been cleared since it was decided on.
    Pause { length: Micros, decided_at: Timestamp },
    /// Ends a pause.
    Resume,
    /// Clears every count, and ends a pause.
    Reset,
    /// Adds so many tokens to a client's usage of a fair bucket, and leaves the level alone.
    Recount { turn: Turn, tokens: i64 },
    /// For a quota of places, whose used count is that of the leases that have not run out.
    /// A take of nothing looks at them and a reset ends them all, as for tokens.
    Place { holder: u64, step: Move, turn: Option<Turn> },
    /// For a quota of places, too: moves their ceiling.
    Adjust(Adjustment),
}

/// How reported tokens count. `operations.lua` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spending {
    InFull,
    /// They make no debt.
    Capped,
    /// A counter that was over already denied them. They do not count if a reset has ended that.
    Denied,
    /// They are someone else's count of all that is used, and so are not added: the higher count stands.
    Total,
}

/// A `step` towards the `wanted` ceiling, if that is the way that it points. All are in thousandths
/// of a place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Adjustment {
    /// The ceiling that its instance knew.
    pub(crate) from: u32,
    pub(crate) wanted: u32,
    pub(crate) step: i32,
}

impl Action {
    #[inline]
    pub(crate) fn is_take(&self) -> bool {
        matches!(self, Self::Take | Self::TakeInTurn(_))
    }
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

    /// With a cost of 0 it only looks.
    pub(crate) fn take(quota: Quota, cost: u64) -> Self {
        Self::new(quota, Action::Take, cost)
    }

    /// A `level` in this process, with what the operation must leave in it.
    #[inline]
    pub(crate) fn facing(&self, level: Level) -> Level {
        let Action::TakeInTurn(turn) = &self.action else { return level };
        Level { kept: turn.floor(&self.quota, self.cost, &level), ..level }
    }

    #[inline]
    pub(crate) fn fits(&self, level: &Level) -> bool {
        match self.action {
            // By its own rate, or a queue would keep an older and higher one for good.
            Action::TakeInTurn(turn) if turn.early > 0 => {
                let wait = Level { rate: 0, ..*level }.wait_for(&self.quota, self.cost);
                !level.is_paused() && wait.is_some_and(|wait| wait <= turn.early())
            }
            Action::Take | Action::TakeInTurn(_) => level.has_room(&self.quota, self.cost),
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
            Action::Take | Action::TakeInTurn(_) => {
                return Level { used: level.used + self.cost * times, rate: 0, ..level };
            }
            Action::Charge => self.raised(level, 0, false),
            Action::Report { credit, until, kind, .. } if level.at <= until => match kind {
                Spending::Total if self.cost > level.used => {
                    Level { used: self.cost, credit, ..level }
                }
                Spending::Total => level,
                kind => self.raised(level, credit, kind == Spending::Capped),
            },
            Action::Refund { until, .. } if level.at <= until => {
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

    fn raised(&self, level: Level, credit: u64, is_capped: bool) -> Level {
        let quota = Quota { tokens: level.rate_under(&self.quota), ..self.quota };
        let most = level.used.max(if is_capped { quota.burst } else { quota.ceiling() });
        let raised = level.plus(self.cost, credit, &quota);
        if raised.used > most { Level { used: most, ..level } } else { raised }
    }
}
