//! What was found for one check, and by whom.

use super::input::Check;
use crate::{
    Source,
    bucket::{Action, Level, Micros, Op},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// It fitted, and holds its tokens.
    Taken,
    /// It took nothing, and is not why: another check stopped the request.
    Fits,
    Short,
    /// Denied by `Fallback::Deny`.
    Unavailable,
    /// Denied by a block.
    Blocked,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) status: Status,
    pub(crate) source: Source,
    /// The number of instances if `Fallback::Split` decided, or else 1.
    pub(crate) share: u32,
    /// The bucket as the request left it.
    pub(crate) level: Level,
    /// How long the request is to wait for the tokens that it reserved.
    pub(crate) queued: Micros,
}

impl Outcome {
    /// From the level that a store `found`, and whether it `admitted` the check's group.
    #[inline]
    pub(crate) fn of(
        check: &Check,
        source: Source,
        share: u32,
        found: Level,
        admitted: bool,
    ) -> Self {
        let op = check.op_on_share(share);
        if !admitted {
            let status = if op.fits(&found) { Status::Fits } else { Status::Short };
            return Self { share, ..Self::declared(status, source, found) };
        }
        let queued = match check.max_wait {
            Micros::ZERO => Micros::ZERO,
            _ => found.wait_for(&op.quota, op.cost).unwrap_or_default(),
        };
        Self { status: Status::Taken, source, share, level: op.applied(found, 1), queued }
    }

    /// One that no store was asked for.
    pub(crate) fn declared(status: Status, source: Source, level: Level) -> Self {
        Self { status, source, share: 1, level, queued: Micros::ZERO }
    }

    #[inline]
    pub(crate) fn is_allowed(&self) -> bool {
        matches!(self.status, Status::Taken | Status::Fits)
    }

    #[inline]
    pub(crate) fn holds_tokens(&self, check: &Check) -> bool {
        self.status == Status::Taken && check.cost > 0
    }

    /// The operation that undoes the take. It lapses once the bucket has had the
    /// time to refill from empty.
    pub(crate) fn refund(&self, check: &Check) -> Op {
        let op = check.op_on_share(self.share);
        let due = self.level.at + self.queued;
        let until = due + self.refundable_for(check) - Micros(1);
        Op { action: Action::Refund { until, due: check.has_queue.then_some(due) }, ..op }
    }

    /// Counted from when the tokens were due.
    pub(crate) fn refundable_for(&self, check: &Check) -> Micros {
        let (quota, due) = (check.op_on_share(self.share).quota, self.level.at + self.queued);
        if check.is_unused && quota.is_windowed() {
            return quota.time_to_turn(due, 1);
        }
        Level::empty(&quota, due).time_until(&quota, 0)
    }

    /// The same, once its tokens have been given back.
    pub(crate) fn undone(&self, check: &Check, status: Status) -> Self {
        let level = self.refund(check).applied(self.level, 1);
        Self { status, level, queued: Micros::ZERO, ..*self }
    }
}
