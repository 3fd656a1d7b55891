//! All that Redis has yet to hear about one bucket.

use smallvec::SmallVec;

use super::tab::{Debt, Spending, Tab};
use crate::{
    bucket::{Action, Micros, Op, Quota, Skew, Timestamp},
    store::{BucketId, ClientId, Digest, Group, Name, Record},
};

/// Beyond this many, a bucket's refunds are merged. Those of requests that waited
/// cannot be, and are dropped: with so many, others have queued behind them anyway.
const MAX_REFUNDS: usize = 64;
/// Longer than any late call is waited for.
const LATE_CALL_FORGOTTEN: Micros = Micros::MINUTE.times(15);

/// A bucket, by all that it takes to address it.
#[derive(Clone, Debug)]
pub(crate) struct Payee {
    pub(crate) client: ClientId,
    pub(crate) digest: Digest,
    pub(crate) name: Name,
}

impl Payee {
    pub(crate) fn id(&self) -> BucketId {
        self.client.bucket(&self.name)
    }

    pub(crate) fn group(&self, op: Op) -> Group {
        Group::of_one(self.digest, Some(self.client), self.name.clone(), op)
    }
}

/// One operation that has been taken out of the dues to be sent.
#[derive(Debug)]
pub(crate) struct Payment {
    pub(crate) payee: Payee,
    pub(crate) op: Op,
    pub(super) settles: Owed,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Owed {
    Tab(Tab),
    Refund,
    Pause(Pause),
}

/// It keeps its end, on the process's clock, so that paying it late does not lengthen it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pause {
    pub(crate) quota: Quota,
    pub(crate) until: Timestamp,
}

impl Pause {
    pub(crate) fn op(&self, now: Timestamp) -> Op {
        Op::new(self.quota, Action::Pause { length: self.until.since(now) }, 0)
    }
}

impl Payment {
    pub(crate) fn refund(payee: Payee, op: Op) -> Self {
        Self { payee, op, settles: Owed::Refund }
    }
}

/// Tokens that the fallback admitted while their call was still under way.
/// Whether they are owed depends on how it ends.
#[derive(Debug, Default)]
struct Undecided {
    spent: u64,
    /// They have been refunded since, so what their call takes must go back.
    withdrawn: u64,
    since: Timestamp,
}

#[derive(Debug)]
pub(super) struct Dues {
    pub(super) payee: Payee,
    /// One at most for each kind of debt.
    tabs: SmallVec<[Tab; 1]>,
    refunds: Vec<Op>,
    pause: Option<Box<Pause>>,
    undecided: Undecided,
}

impl Dues {
    pub(super) fn new(payee: Payee) -> Self {
        Self {
            payee,
            tabs: SmallVec::new(),
            refunds: Vec::new(),
            pause: None,
            undecided: Undecided::default(),
        }
    }

    pub(super) fn is_payable(&self) -> bool {
        !self.tabs.is_empty() || !self.refunds.is_empty() || self.pause.is_some()
    }

    pub(super) fn tokens(&self, now: Timestamp) -> u64 {
        self.tabs.iter().map(|tab| tab.owed(now).0).sum()
    }

    /// Adds to an open tab. Says whether there was one for it.
    pub(super) fn add(&mut self, spending: &Spending) -> bool {
        let tab = self.tabs.iter_mut().find(|tab| tab.has_terms_of(spending));
        tab.map(|tab| tab.add(spending.tokens, spending.at)).is_some()
    }

    /// Opens a tab, whose quota now holds for what was owed before.
    pub(super) fn open(&mut self, mut tab: Tab, now: Timestamp) {
        if let Some(older) = self.tabs.iter().position(|older| older.debt == tab.debt) {
            tab.absorb(&self.tabs.swap_remove(older), now);
        }
        self.tabs.push(tab);
    }

    /// Takes back a tab that was not paid.
    pub(super) fn restore(&mut self, tab: Tab, now: Timestamp) {
        match self.tabs.iter_mut().find(|newer| newer.debt == tab.debt) {
            Some(newer) => newer.absorb(&tab, now),
            None => self.tabs.push(tab),
        }
    }

    pub(super) fn add_refund(&mut self, refund: Op) {
        if self.refunds.len() < MAX_REFUNDS {
            return self.refunds.push(refund);
        }
        // The sum lapses with the older one, so no token comes back later than it may.
        let is_plain = |op: &Op| matches!(op.action, Action::Refund { due: None, .. });
        let older = self.refunds.iter_mut().rfind(|older| is_plain(older));
        if let Some(older) = older.filter(|_| is_plain(&refund)) {
            older.cost = older.cost.saturating_add(refund.cost).min(older.quota.ceiling());
        }
    }

    pub(super) fn add_pause(&mut self, pause: Pause) {
        if self.pause.as_ref().is_none_or(|other| other.until < pause.until) {
            self.pause = Some(Box::new(pause));
        }
    }

    /// DenialCounts off up to `tokens` that the fallback admitted, and says how many.
    pub(super) fn withdraw(&mut self, tokens: u64, now: Timestamp) -> u64 {
        let undecided = tokens.min(self.undecided.spent);
        self.undecided.spent -= undecided;
        self.undecided.withdrawn += undecided;
        self.admitted().fold(undecided, |struck, tab| struck + tab.withdraw(tokens - struck, now))
    }

    /// DenialCounts off the part of a token that `withdraw` leaves.
    pub(super) fn withdraw_fraction(&mut self, now: Timestamp) {
        self.admitted().for_each(|tab| tab.withdraw_fraction(now));
    }

    fn admitted(&mut self) -> impl Iterator<Item = &mut Tab> {
        self.tabs.iter_mut().filter(|tab| tab.debt != Debt::Charged)
    }

    pub(super) fn await_call(&mut self, tokens: u64, now: Timestamp) {
        self.undecided.spent = self.undecided.spent.saturating_add(tokens);
        self.undecided.since = now;
    }

    /// Notes that a late call has ended. Says how many of its tokens were withdrawn meanwhile.
    pub(super) fn end_call(&mut self, tokens: u64) -> u64 {
        let withdrawn = tokens.min(self.undecided.withdrawn);
        self.undecided.withdrawn -= withdrawn;
        self.undecided.spent = self.undecided.spent.saturating_sub(tokens - withdrawn);
        withdrawn
    }

    /// Takes out all that can be paid. Refunds follow the tabs, since they stop at a full bucket.
    pub(super) fn take_payments(&mut self, now: Timestamp, skew: Skew) -> Vec<Payment> {
        let payment = |op, settles| Payment { payee: self.payee.clone(), op, settles };
        self.tabs.sort_by_key(|tab| tab.debt);
        let tabs = self
            .tabs
            .drain(..)
            .filter_map(|tab| Some(payment(tab.report(now, skew)?, Owed::Tab(tab))));
        let refunds = self.refunds.drain(..).map(|op| payment(op, Owed::Refund));
        let pause = self.pause.take().map(|pause| payment(pause.op(now), Owed::Pause(*pause)));
        tabs.chain(refunds).chain(pause).collect()
    }
}

impl Record for Dues {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        // A refund lapses by Redis's clock, so Redis is left to say when.
        if !self.refunds.is_empty() {
            return Timestamp::NEVER;
        }
        let Undecided { spent, withdrawn, since } = self.undecided;
        let awaited = (spent > 0 || withdrawn > 0).then_some(since + LATE_CALL_FORGOTTEN);
        let paused = self.pause.as_ref().map(|pause| pause.until);
        self.tabs.iter().map(Tab::lapses).chain(awaited).chain(paused).max().unwrap_or_default()
    }

    fn worth(&self, now: Timestamp) -> f32 {
        let refunded = self.refunds.iter().map(|op| op.cost as f32 / op.quota.burst.max(1) as f32);
        self.tabs
            .iter()
            .map(|tab| tab.weight(now))
            .chain(refunded)
            .chain(self.pause.as_ref().map(|_| 1.0))
            .fold(0.0, |sum, part| sum + part)
    }
}
