//! What was found for one check, and by whom.

use super::Check;
use crate::{
    Source,
    bucket::{Action, Level, Micros, Op},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Judgement {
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
pub(super) struct Ruling {
    pub(super) judgement: Judgement,
    pub(super) source: Source,
    /// The number of instances if `Fallback::Split` decided, or else 1.
    pub(super) share: u32,
    /// The bucket as the request left it.
    pub(super) level: Level,
    /// How long the request is to wait for the tokens that it reserved.
    pub(super) queued: Micros,
}

impl Ruling {
    /// From the level that a store `found`, and whether it `admitted` the check's group.
    #[inline]
    pub(super) fn of(
        check: &Check,
        source: Source,
        share: u32,
        found: Level,
        admitted: bool,
    ) -> Self {
        let op = check.op_on_share(share);
        if !admitted {
            let judgement = if op.fits(&found) { Judgement::Fits } else { Judgement::Short };
            return Self { share, ..Self::declared(judgement, source, found) };
        }
        let queued = match check.max_wait {
            Micros::ZERO => Micros::ZERO,
            _ => found.wait_for(&op.quota, op.cost).unwrap_or_default(),
        };
        Self { judgement: Judgement::Taken, source, share, level: op.applied(found, 1), queued }
    }

    /// One that no store was asked for.
    pub(super) fn declared(judgement: Judgement, source: Source, level: Level) -> Self {
        Self { judgement, source, share: 1, level, queued: Micros::ZERO }
    }

    #[inline]
    pub(super) fn is_allowed(&self) -> bool {
        matches!(self.judgement, Judgement::Taken | Judgement::Fits)
    }

    #[inline]
    pub(super) fn holds_tokens(&self, check: &Check) -> bool {
        self.judgement == Judgement::Taken && check.cost > 0
    }

    /// The operation that undoes the take. It lapses once the bucket has had the
    /// time to refill from empty.
    pub(super) fn refund(&self, check: &Check) -> Op {
        let op = check.op_on_share(self.share);
        let due = self.level.at + self.queued;
        let until = due + self.refundable_for(check) - Micros(1);
        Op { action: Action::Refund { until, due: check.has_queue.then_some(due) }, ..op }
    }

    /// Counted from when the tokens were due.
    pub(super) fn refundable_for(&self, check: &Check) -> Micros {
        let (quota, due) = (check.op_on_share(self.share).quota, self.level.at + self.queued);
        if check.is_unused && quota.is_windowed() {
            return quota.time_to_turn(due, 1);
        }
        Level::empty(&quota, due).time_until(&quota, 0)
    }

    /// The same, once its tokens have been given back.
    pub(super) fn undone(&self, check: &Check, judgement: Judgement) -> Self {
        let level = self.refund(check).applied(self.level, 1);
        Self { judgement, level, queued: Micros::ZERO, ..*self }
    }
}
