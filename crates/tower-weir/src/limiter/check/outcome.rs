//! What was found for one check, and by whom.

use super::input::Check;
use crate::{
    Source,
    bucket::{Action, Level, Micros, Op, Skew},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    /// It fitted, and holds its tokens.
    Taken,
    /// It took nothing, and is not why: another check stopped the request.
    Fits,
    Short,
    /// Denied by `Fallback::Deny`, or since the limiter has stopped its queues.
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
    /// The level's time is the process's own, since Redis had not yet told its clock.
    pub(crate) is_on_own_clock: bool,
}

impl Outcome {
    /// From the `level` that a store left, and whether it `admitted` the check's group.
    #[inline]
    pub(crate) fn of(
        check: &Check,
        source: Source,
        share: u32,
        level: Level,
        admitted: bool,
    ) -> Self {
        if !admitted {
            let status =
                if check.op_on_share(share).fits(&level) { Status::Fits } else { Status::Short };
            return Self { share, ..Self::declared(status, source, level) };
        }
        Self { share, ..Self::declared(Status::Taken, source, level) }
    }

    /// The same for a take that is in no group, and on the whole quota.
    #[inline]
    pub(crate) fn of_take(source: Source, level: Level, admitted: bool) -> Self {
        Self::declared(if admitted { Status::Taken } else { Status::Short }, source, level)
    }

    /// One that no store was asked for.
    pub(crate) fn declared(status: Status, source: Source, level: Level) -> Self {
        Self { status, source, share: 1, level, is_on_own_clock: false }
    }

    #[inline]
    pub(crate) fn is_allowed(&self) -> bool {
        matches!(self.status, Status::Taken | Status::Fits)
    }

    #[inline]
    pub(crate) fn holds_tokens(&self, check: &Check) -> bool {
        self.status == Status::Taken && check.cost > 0
    }

    /// Whether its cost is in the count, once its request has been `admitted` or denied.
    #[inline]
    pub(crate) fn is_counted(&self, check: &Check, admitted: bool) -> bool {
        match self.status {
            Status::Taken => admitted,
            Status::Short => check.bucket.quota.is_counter() && (admitted || !check.shadow),
            _ => false,
        }
    }

    /// The same on Redis's clock, which has this `skew`.
    pub(crate) fn dated(&self, skew: Skew) -> Self {
        let at = if self.is_on_own_clock { skew.to_theirs(self.level.at) } else { self.level.at };
        Self { level: Level { at, ..self.level }, is_on_own_clock: false, ..*self }
    }

    /// The operation that undoes the take. It lapses once the bucket has had the
    /// time to refill from empty.
    pub(crate) fn refund(&self, check: &Check) -> Op {
        let op = check.op_on_share(self.share);
        let until = self.level.at + self.refundable_for(check) - Micros(1);
        Op { action: Action::Refund { taken_at: self.level.at, until }, ..op }
    }

    /// The same for the store, which knows no shares.
    pub(crate) fn refund_in_store(&self, check: &Check) -> Op {
        Op { action: self.refund(check).action, ..check.op() }
    }

    /// Counted from the take.
    pub(crate) fn refundable_for(&self, check: &Check) -> Micros {
        let (quota, at) = (check.op_on_share(self.share).quota, self.level.at);
        if check.is_unused && quota.is_windowed() {
            return quota.time_to_turn(at, 1);
        }
        // With a burst of several windows, a later one would give back others' use.
        let is_in_its_window = quota.is_windowed() && self.level.used > 0;
        // Whatever a fallback's own level is, it makes no debt in Redis.
        let most =
            if self.source == Source::Fallback { check.bucket.quota.burst } else { u64::MAX };
        let level = match is_in_its_window {
            true => self.level.with_used(self.level.used.min(most)),
            false => Level::empty(&quota, at),
        };
        level.time_to_refill(&quota, 0)
    }

    /// The same, once its tokens have been given back.
    pub(crate) fn undone(&self, check: &Check) -> Self {
        let level = self.refund(check).applied(self.level, 1);
        Self { status: Status::Fits, level, ..*self }
    }
}
