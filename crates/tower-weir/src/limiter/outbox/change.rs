//! One thing that Redis has yet to acknowledge about a bucket.

use std::fmt;

use super::{
    refund::Refund,
    spent::{Cause, Spent},
};
use crate::{
    bucket::{Action, Level, Micros, Op, Quota, Skew, Spending, Time, Timestamp},
    limiter::{cache::remembered::Reset, usage::alert::AlertHook},
    store::{Answer, Snapshot, usage::Addition},
};

/// How long a look is worth sending.
const LOOK_WANTED: Micros = Micros::SECOND;
/// A pause that is sent within this time is as new as its arrival, on any clock.
const FRESH: Micros = Micros::SECOND;

#[derive(Debug)]
pub(crate) struct Change {
    pub(super) quota: Quota,
    pub(super) kind: Kind,
}

/// Times are on the process's clock. What is rare or large is boxed, since a flood of overdrafts
/// has one of these for each client.
#[derive(Debug)]
pub(super) enum Kind {
    Spent(Spent),
    Refund(Box<Refund>),
    /// It keeps its end, so that sending it late does not lengthen it.
    Pause {
        until: Timestamp,
        decided_at: Timestamp,
    },
    /// So many tokens were used `at` that time, by someone else's count.
    Total {
        used: u64,
        at: Timestamp,
    },
    Restore(Box<Snapshot>),
    /// Changes nothing, and brings back the level.
    Look {
        at: Timestamp,
    },
    Usage(Box<UsageChange>),
}

/// Additions to one page of a limit's usage.
#[derive(Clone)]
pub(super) struct UsageChange {
    pub(super) additions: Vec<Addition>,
    pub(super) on_alert: Option<AlertHook>,
}

impl fmt::Debug for UsageChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.additions.fmt(f)
    }
}

impl Change {
    pub(crate) fn pause(quota: Quota, until: Timestamp, decided_at: Timestamp) -> Self {
        Self { quota, kind: Kind::Pause { until, decided_at } }
    }

    pub(crate) fn total(quota: Quota, used: u64, at: Timestamp) -> Self {
        Self { quota, kind: Kind::Total { used, at } }
    }

    pub(super) fn refund(refund: Refund) -> Self {
        Self { quota: refund.op.quota, kind: Kind::Refund(Box::new(refund)) }
    }

    pub(super) fn restore(snapshot: Snapshot) -> Self {
        Self { quota: *snapshot.count.quota(), kind: Kind::Restore(Box::new(snapshot)) }
    }

    #[inline]
    pub(super) fn spent(&self) -> Option<&Spent> {
        if let Kind::Spent(spent) = &self.kind { Some(spent) } else { None }
    }

    pub(super) fn usage(&self) -> Option<&UsageChange> {
        if let Kind::Usage(usage) = &self.kind { Some(usage) } else { None }
    }

    pub(super) fn usage_mut(&mut self) -> Option<&mut UsageChange> {
        if let Kind::Usage(usage) = &mut self.kind { Some(usage) } else { None }
    }

    /// Whether it is sent before the others, since it is about what Redis has without them.
    pub(super) fn goes_first(&self) -> bool {
        match &self.kind {
            Kind::Refund(refund) => refund.is_in_doubt(),
            kind => matches!(kind, Kind::Restore(_)),
        }
    }

    /// What is left to do of it, now that Redis has answered.
    pub(super) fn follow_up(
        &self,
        answer: &Answer,
        reset: Option<Reset>,
        now: Timestamp,
    ) -> Option<Self> {
        let Kind::Refund(refund) = &self.kind else { return None };
        refund.after_look(answer, now).or_else(|| refund.spared_by(reset?)).map(Self::refund)
    }

    /// What to send now. A change that is sent again has aged, and is the same change.
    #[inline]
    pub(crate) fn op(&self, time: Time) -> Op {
        let (quota, theirs) = (self.quota, |ours| time.skew.to_theirs(ours));
        match self.kind {
            Kind::Spent(spent) => spent.op(&quota, time),
            Kind::Refund(ref refund) => refund.op(),
            Kind::Pause { until, decided_at } => {
                let (length, decided_at) = (until.since(time.ours), theirs(decided_at));
                let is_fresh = time.theirs() < decided_at + FRESH;
                let decided_at = if is_fresh { Timestamp::NEVER } else { decided_at };
                Op::new(quota, Action::Pause { length, decided_at }, 0)
            }
            Kind::Total { used, at } => {
                let then = Level::full(theirs(at)).with_used(used);
                let Level { used, credit, .. } = then.refilled(&quota, time.theirs());
                let until = then.full_at(&quota) - Micros(1);
                Op::new(
                    quota,
                    Action::Report { credit, until, excess: 0, kind: Spending::Total },
                    used,
                )
            }
            Kind::Restore(_) | Kind::Look { .. } | Kind::Usage(_) => Op::take(quota, 0),
        }
    }

    /// From when it would change nothing.
    #[inline]
    pub(super) fn lapses(&self, skew: Skew) -> Timestamp {
        match &self.kind {
            Kind::Spent(spent) => spent.lapses(&self.quota, skew),
            Kind::Refund(refund) => skew.to_ours(refund.until() + Micros(1)),
            Kind::Pause { until, .. } => *until,
            Kind::Total { used, at } => {
                skew.to_ours(Level::full(skew.to_theirs(*at)).with_used(*used).full_at(&self.quota))
            }
            Kind::Restore(snapshot) => {
                skew.to_ours(snapshot.count.ends().max(snapshot.marks.kept_until))
            }
            Kind::Look { at } => *at + LOOK_WANTED,
            Kind::Usage(_) => Timestamp::NEVER,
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
            // Or denials would keep each other going after a reset.
            Kind::Spent(spent) if spent.cause == Cause::Denied && level.used <= quota.burst => {
                level
            }
            Kind::Spent(spent) if is_priced => {
                let (tokens, credit) = spent.left(&self.quota, time);
                level.plus(tokens, credit, quota)
            }
            Kind::Spent(spent) => {
                level.with_used(level.used.saturating_add(spent.owed(&self.quota, time)))
            }
            Kind::Refund(refund) => {
                let Op { action, cost, .. } = refund.op();
                let price = cost.saturating_mul(if is_priced { refund.share.into() } else { 1 });
                Op::new(*quota, action, price).applied(level, 1)
            }
            Kind::Total { .. } => self.op(time).applied(level, 1),
            Kind::Restore(_) | Kind::Look { .. } | Kind::Usage(_) => level,
        }
    }

    /// Takes in an `earlier` change of its own kind and schedule, if they can go as one.
    pub(super) fn absorb(&mut self, earlier: &Self) -> bool {
        match (&mut self.kind, &earlier.kind) {
            (Kind::Pause { until, decided_at }, Kind::Pause { until: other, decided_at: then }) => {
                (*until, *decided_at) = (*until, *decided_at).max((*other, *then));
                true
            }
            // It was made only because it was higher.
            (Kind::Total { .. }, Kind::Total { .. }) => {
                self.quota.shares_count_with(&earlier.quota)
            }
            (Kind::Refund(refund), Kind::Refund(other)) => {
                self.quota.shares_count_with(&earlier.quota) && refund.absorb(other)
            }
            _ => false,
        }
    }

    /// What losing it would cost, in bursts.
    pub(super) fn worth(&self, time: Time) -> f32 {
        match &self.kind {
            Kind::Spent(spent) if spent.cause == Cause::Overdraft => f32::MAX,
            Kind::Usage(_) => f32::MAX,
            Kind::Pause { .. } | Kind::Restore(_) => 1.0,
            _ => self.op(time).cost as f32 / self.quota.burst.max(1) as f32,
        }
    }
}
