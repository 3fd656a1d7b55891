//! Tokens that are to go back to Redis.
//!
//! The script ignores the refund of a take from before the last reset, which has erased it. But what
//! was admitted here may have reached Redis only after the reset. Its refund is then dated from the reset.

use super::spent::Cause;
use crate::{
    bucket::{Action, Level, MAX_DEBT, Micros, Op, Timestamp},
    limiter::cache::remembered::Reset,
    store::Answer,
};

/// Allows for two clocks that tick at slightly different rates.
const CLOCK_DRIFT: Micros = Micros::MILLISECOND.times(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Refund {
    /// Its action is a refund.
    pub(super) op: Op,
    /// Into how many parts the fallback had divided the quota.
    pub(super) share: u32,
    /// Why its tokens were spent here. `None` if they were not.
    pub(super) cause: Option<Cause>,
    /// Redis is known to have had its tokens. A reset that nobody here knows of may have erased those
    /// and no others, so it is not merged with the refund of others.
    pub(super) is_in_redis: bool,
    /// When its take left, on the process's clock, if the reply was lost. It is then first sent as
    /// a look: a count that has not been written since does not have the tokens.
    in_doubt_since: Option<Timestamp>,
}

impl Refund {
    pub(crate) fn new(op: Op, share: u32, cause: Option<Cause>) -> Self {
        Self { op, share, cause, is_in_redis: false, in_doubt_since: None }
    }

    /// Of tokens that Redis took.
    pub(crate) fn of_take(op: Op) -> Self {
        Self { is_in_redis: true, ..Self::new(op, 1, None) }
    }

    pub(super) fn of_lost_take(op: Op, left: Timestamp) -> Self {
        Self { in_doubt_since: Some(left), ..Self::of_take(op) }
    }

    pub(super) fn is_in_doubt(&self) -> bool {
        self.in_doubt_since.is_some()
    }

    /// What it is sure to do. That is nothing while it is in doubt.
    pub(super) fn op(&self) -> Op {
        if self.is_in_doubt() { Op::take(self.op.quota, 0) } else { self.op }
    }

    /// When its tokens were taken, on Redis's clock.
    pub(super) fn taken_at(&self) -> Timestamp {
        self.times().0
    }

    /// The last moment at which it counts, on Redis's clock.
    pub(super) fn until(&self) -> Timestamp {
        self.times().1
    }

    /// Whether its tokens may be struck off a bucket at this `level`, if they are still unsent.
    pub(super) fn can_strike_off(&self, level: &Level) -> bool {
        // Overdrawn tokens count from their arrival, so unsent ones are never too old.
        self.cause == Some(Cause::Overdraft) || level.at <= self.until()
    }

    /// Dated from the `reset`, if its tokens were spent before that and reached Redis after it.
    pub(super) fn spared_by(&self, reset: Reset) -> Option<Self> {
        let action = Action::Refund { taken_at: reset.at, until: self.until() };
        let is_spared =
            self.cause.is_some() && (reset.spares_from..reset.at).contains(&self.taken_at());
        is_spared.then_some(Self { op: Op { action, ..self.op }, ..*self })
    }

    fn times(&self) -> (Timestamp, Timestamp) {
        let Action::Refund { taken_at, until } = self.op.action else { return Default::default() };
        (taken_at, until)
    }

    /// The refund that follows the `answer` to its look, if the take can have run.
    pub(super) fn after_look(&self, answer: &Answer, now: Timestamp) -> Option<Self> {
        // Each age is on one clock, so the two clocks need not agree.
        (answer.level.at.since(answer.written) <= now.since(self.in_doubt_since?) + CLOCK_DRIFT)
            .then_some(Self { in_doubt_since: None, ..*self })
    }

    /// Takes in an `earlier` one of its schedule, if they can go as one.
    pub(super) fn absorb(&mut self, earlier: &Self) -> bool {
        let ((taken_at, until), (then, other_until)) = (self.times(), earlier.times());
        let kind = |refund: &Self| {
            (refund.share, refund.cause.is_some(), refund.is_in_redis, refund.is_in_doubt())
        };
        let is_alike = kind(self) == kind(earlier)
            && until.0.abs_diff(other_until.0) <= self.op.quota.refill_time().0 / 8;
        if is_alike {
            // The sum lapses with the first of them, so no token comes back later than it may.
            let (taken_at, until) = (taken_at.min(then), until.min(other_until));
            self.op.action = Action::Refund { taken_at, until };
            self.op.cost = self.op.cost.saturating_add(earlier.op.cost).min(MAX_DEBT);
            self.in_doubt_since = self.in_doubt_since.min(earlier.in_doubt_since);
        }
        is_alike
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket::Quota;

    #[test]
    fn only_overdrawn_tokens_are_struck_off_after_their_window() {
        let (taken_at, until) = (Timestamp(1), Timestamp(0) + Micros::DAY - Micros(1));
        let action = Action::Refund { taken_at, until };
        let struck = |cause| {
            let op = Op::new(Quota::per_day(9).windowed(), action, 1);
            let refund = Refund::new(op, 1, Some(cause));
            [until, until + Micros(1)].map(|at| refund.can_strike_off(&Level::full(at)))
        };
        assert_eq!([Cause::Overdraft, Cause::Fallback].map(struck), [[true, true], [true, false]]);
    }
}
