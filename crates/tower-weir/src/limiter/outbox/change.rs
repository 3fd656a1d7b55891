//! One thing that Redis has yet to acknowledge about a bucket.

use super::spent::{Cause, Spent};
use crate::{
    bucket::{Action, Level, MAX_DEBT, Micros, Op, Quota, Skew, Time, Timestamp},
    store::{Answer, Snapshot},
};

/// Allows for two clocks that tick at slightly different rates.
const CLOCK_DRIFT: Micros = Micros::MILLISECOND.times(5);
/// How long a look is worth sending.
const LOOK_WANTED: Micros = Micros::SECOND;
/// A pause that is sent within this time is as new as its arrival, on any clock.
const FRESH: Micros = Micros::SECOND;

#[derive(Debug)]
pub(crate) struct Change {
    pub(super) quota: Quota,
    pub(super) kind: Kind,
}

/// Times are on the process's clock, but for those in an `Action`.
#[derive(Debug)]
pub(super) enum Kind {
    Spent(Spent),
    /// Its action is a refund. If the take's reply was lost, it is first sent as a look: a count that
    /// has not been written since the take left, on the process's clock, does not have the tokens.
    Refund {
        action: Action,
        cost: u64,
        share: u32,
        in_doubt_since: Option<Timestamp>,
    },
    /// It keeps its end, so that sending it late does not lengthen it.
    Pause {
        until: Timestamp,
        decided_at: Timestamp,
    },
    Restore(Box<Snapshot>),
    /// Changes nothing, and brings back the level.
    Look {
        at: Timestamp,
    },
}

impl Change {
    pub(crate) fn pause(quota: Quota, until: Timestamp, decided_at: Timestamp) -> Self {
        Self { quota, kind: Kind::Pause { until, decided_at } }
    }

    pub(super) fn refund(
        Op { quota, action, cost }: Op,
        share: u32,
        in_doubt_since: Option<Timestamp>,
    ) -> Self {
        Self { quota, kind: Kind::Refund { action, cost, share, in_doubt_since } }
    }

    pub(super) fn restore(snapshot: Snapshot) -> Self {
        Self { quota: *snapshot.count.quota(), kind: Kind::Restore(Box::new(snapshot)) }
    }

    #[inline]
    pub(super) fn spent(&self) -> Option<&Spent> {
        if let Kind::Spent(spent) = &self.kind { Some(spent) } else { None }
    }

    /// Whether it is sent before the others, since it is about what Redis has without them.
    pub(super) fn goes_first(&self) -> bool {
        matches!(self.kind, Kind::Restore(_) | Kind::Refund { in_doubt_since: Some(_), .. })
    }

    /// What is left to do of it, now that Redis has answered.
    pub(super) fn follow_up(&self, answer: &Answer, now: Timestamp) -> Option<Self> {
        let Kind::Refund { action, cost, share, in_doubt_since: Some(left) } = self.kind else {
            return None;
        };
        // Each age is on one clock, so the two clocks need not agree.
        (answer.level.at.since(answer.written) <= now.since(left) + CLOCK_DRIFT)
            .then(|| Self::refund(Op::new(self.quota, action, cost), share, None))
    }

    /// What to send now. A change that is sent again has aged, and is the same change.
    #[inline]
    pub(super) fn op(&self, time: Time) -> Op {
        let (quota, theirs) = (self.quota, |ours| time.skew.to_theirs(ours));
        match self.kind {
            Kind::Spent(spent) => spent.op(&quota, time),
            Kind::Refund { action, cost, in_doubt_since: None, .. } => Op::new(quota, action, cost),
            Kind::Pause { until, decided_at } => {
                let (length, decided_at) = (until.since(time.ours), theirs(decided_at));
                let is_fresh = time.theirs() < decided_at + FRESH;
                let decided_at = if is_fresh { Timestamp::NEVER } else { decided_at };
                Op::new(quota, Action::Pause { length, decided_at }, 0)
            }
            Kind::Refund { .. } | Kind::Restore(_) | Kind::Look { .. } => Op::take(quota, 0),
        }
    }

    /// From when it would change nothing.
    #[inline]
    pub(super) fn lapses(&self, skew: Skew) -> Timestamp {
        match &self.kind {
            Kind::Spent(spent) => spent.lapses(&self.quota, skew),
            Kind::Refund { action: Action::Refund { until, .. }, .. } => {
                skew.to_ours(*until + Micros(1))
            }
            Kind::Refund { .. } => Timestamp(0),
            Kind::Pause { until, .. } => *until,
            Kind::Restore(snapshot) => {
                skew.to_ours(snapshot.count.ends().max(snapshot.marks.kept_until))
            }
            Kind::Look { at } => *at + LOOK_WANTED,
        }
    }

    /// The `level` of a bucket under `quota`, after this change. If it `is_priced`, the level is
    /// this instance's share, as the fallback sees it. Otherwise it is what Redis will hold.
    #[inline]
    pub(super) fn applied(
        &self,
        level: Level,
        quota: &Quota,
        is_priced: bool,
        time: Time,
    ) -> Level {
        match &self.kind {
            Kind::Pause { until, .. } => level.paused_until(time.skew.to_theirs(*until)),
            _ if !self.quota.shares_count_with(quota) => level,
            Kind::Spent(spent) if is_priced => {
                let (tokens, credit) = spent.left(&self.quota, time);
                level.plus(tokens, credit, quota)
            }
            Kind::Spent(spent) => {
                level.with_used(level.used.saturating_add(spent.op(&self.quota, time).cost))
            }
            Kind::Refund { action, cost, share, in_doubt_since: None } => {
                let price = cost.saturating_mul(if is_priced { (*share).into() } else { 1 });
                Op::new(*quota, *action, price).applied(level, 1)
            }
            Kind::Refund { .. } | Kind::Restore(_) | Kind::Look { .. } => level,
        }
    }

    /// Takes in an `earlier` change of its own kind and schedule, if they can go as one.
    pub(super) fn absorb(&mut self, earlier: &Self, time: Time) -> bool {
        let close_enough = self.quota.refill_time() / 8;
        let is_alike = self.quota.shares_count_with(&earlier.quota)
            && self.goes_first() == earlier.goes_first();
        match (&mut self.kind, &earlier.kind) {
            (Kind::Pause { until, decided_at }, Kind::Pause { until: other, decided_at: then }) => {
                (*until, *decided_at) = (*until, *decided_at).max((*other, *then));
                true
            }
            _ if !is_alike => false,
            (
                Kind::Refund {
                    action: Action::Refund { taken_at, until, due },
                    cost,
                    share,
                    in_doubt_since,
                },
                Kind::Refund {
                    action: Action::Refund { taken_at: then, until: other_until, due: other_due },
                    cost: other_cost,
                    share: other_share,
                    in_doubt_since: other_since,
                },
            ) if share == other_share
                && until.0.abs_diff(other_until.0) <= close_enough.0
                && (due == other_due || *other_due.max(due) <= time.theirs()) =>
            {
                // The sum lapses with the first of them, so no token comes back later than it may.
                (*taken_at, *until) = (*then.min(taken_at), *other_until.min(until));
                *cost = cost.saturating_add(*other_cost).min(MAX_DEBT);
                *in_doubt_since = *other_since.min(in_doubt_since);
                true
            }
            _ => false,
        }
    }

    /// What losing it would cost, in bursts.
    pub(super) fn worth(&self, time: Time) -> f32 {
        match &self.kind {
            Kind::Spent(spent) if spent.cause == Cause::Overdraft => f32::MAX,
            Kind::Pause { .. } | Kind::Restore(_) => 1.0,
            _ => self.op(time).cost as f32 / self.quota.burst.max(1) as f32,
        }
    }
}
