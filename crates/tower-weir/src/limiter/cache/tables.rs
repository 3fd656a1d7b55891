//! The ledger itself: every account and all dues, each in a bounded table.
//!
//! No method holds a lock of one table while it takes one of another, except that an account
//! is read under the lock of its overdraft.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::{
    account::Account,
    denials::Denials,
    dues::{Dues, Owed, Pause, Payee, Payment},
    overdrafts::{Advance, Overdrafts},
    tab::{Debt, Spending, Tab},
    view::Forecast,
};
use crate::{
    bucket::{Action, Level, Op, Quota, Skew, Timestamp},
    store::{BucketId, ClientId, Digest, Name, Observer, Reply, Sighting, Table},
};

/// An operation on an allowance.
#[derive(Clone, Copy)]
pub(crate) struct Draw {
    pub(crate) id: BucketId,
    pub(crate) op: Op,
    /// The bucket's own. That of `op` may have a larger burst, to let a high price in.
    pub(crate) quota: Quota,
}

pub(crate) struct Ledger {
    accounts: Table<Account>,
    denials: Denials,
    /// Empty while all is well.
    dues: Table<Dues>,
    pub(crate) overdrafts: Overdrafts,
    /// For buckets that Redis has not answered about.
    skew: AtomicI64,
}

/// Seen, and the calls in flight.
impl Ledger {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            accounts: Table::new(capacity),
            denials: Denials::new(),
            dues: Table::new(capacity),
            overdrafts: Overdrafts::new(capacity),
            skew: 0.into(),
        }
    }

    pub(crate) fn forecast(&self, id: BucketId, op: &Op, now: Timestamp) -> Forecast {
        let view = self.accounts.read(id, |account| account.view);
        view.map_or(Forecast::MayFit, |view| view.forecast(op, now))
    }

    /// The same, for a caller that would ask Redis whether or not it is in doubt.
    #[inline]
    pub(crate) fn known_denial(&self, id: BucketId, op: &Op, now: Timestamp) -> Forecast {
        self.denials.forecast(&self.accounts, id, op, now)
    }

    /// The best guess at what `op` would find.
    pub(crate) fn estimate(&self, id: BucketId, op: &Op, now: Timestamp) -> Level {
        self.read(id, |account| account.estimate(op, now))
    }

    /// Whether the estimate rests on an answer that is still trusted.
    pub(crate) fn is_fresh(&self, id: BucketId, now: Timestamp) -> bool {
        self.read(id, |account| account.view.is_fresh(now))
    }

    /// Counts `op` as in flight, until it is observed or [missed](Self::miss). Says how many
    /// tokens of the bucket are now being taken.
    #[inline]
    pub(crate) fn send(&self, id: BucketId, op: &Op, now: Timestamp) -> u64 {
        self.edit(id, now, |account| account.view.send(op, now))
    }

    pub(crate) fn miss(&self, id: BucketId, op: &Op, now: Timestamp) {
        self.edit(id, now, |account| account.view.miss(op));
    }

    /// Redis's clock against the process's.
    pub(crate) fn skew(&self) -> Skew {
        Skew(self.skew.load(Relaxed))
    }

    fn blank(&self) -> Account {
        Account::new(self.skew())
    }

    fn read<T>(&self, id: BucketId, read: impl Fn(&Account) -> T) -> T {
        self.accounts.read(id, &read).unwrap_or_else(|| read(&self.blank()))
    }

    #[inline]
    fn edit<T>(&self, id: BucketId, now: Timestamp, change: impl FnOnce(&mut Account) -> T) -> T {
        self.accounts.with(id, now, |shard| shard.edit(id, || self.blank(), change))
    }
}

impl Observer for Ledger {
    fn observe(&self, client: ClientId, name: &Name, op: &Op, sighting: Sighting) {
        let id = client.bucket(name);
        let unheard = self.has_dues(id);
        self.edit(id, sighting.heard_at, |account| account.see(op, sighting, unheard));
    }

    fn observe_clock(&self, skew: Skew) {
        self.skew.store(skew.0, Relaxed);
    }
}

/// The overdraft.
impl Ledger {
    /// Admits a cost ahead of Redis if it can, and gives the level that it found. It does not
    /// while Redis has yet to hear of an outage, since what was seen is then out of date.
    #[inline]
    pub(crate) fn advance(
        &self,
        advance: &Advance<'_>,
        now: Timestamp,
        payee: impl FnOnce() -> Payee,
        is_down: impl FnOnce(&Digest) -> bool,
    ) -> Option<Level> {
        if self.has_dues(advance.id) {
            return None;
        }
        let seen = |account: &Account| {
            (!account.has_allowance()).then(|| account.view.estimate(advance.op, now))
        };
        self.overdrafts.draw(advance, now, || self.read(advance.id, seen), payee, is_down)
    }

    /// Makes `refund` here, if it is good and as many tokens have not been sent yet.
    pub(crate) fn undo_advance(&self, id: BucketId, refund: &Op, now: Timestamp) -> bool {
        refund.is_accepted_at(&self.estimate(id, refund, now))
            && self.overdrafts.take_back(id, refund.cost, now)
    }

    fn charge_allowance_with_overdraft(&self, &Draw { id, quota, .. }: &Draw, now: Timestamp) {
        let charge = Op::new(quota, Action::Charge, self.overdrafts.take_for_allowance(id, now));
        if charge.cost > 0 {
            self.edit(id, now, |account| {
                account.spend(&charge, quota, &account.allowance_level(&quota, now), true);
            });
        }
    }
}

/// The allowance.
impl Ledger {
    /// Admits all of `draws` or none. They are on different buckets of one client.
    pub(crate) fn spend(&self, draws: &[Draw], now: Timestamp) -> Reply {
        for draw in draws {
            self.charge_allowance_with_overdraft(draw, now);
        }
        self.accounts.with(draws[0].id, now, |shard| {
            let blank = self.blank();
            let level = |id, quota| shard.get(id).unwrap_or(&blank).allowance_level(quota, now);
            let reply =
                Reply::judge(draws.iter().map(|draw| (&draw.op, level(draw.id, &draw.quota))));
            for (Draw { id, op, quota }, found) in draws.iter().zip(&reply.found) {
                let spend =
                    |account: &mut Account| account.spend(op, *quota, found, reply.admitted);
                shard.edit(*id, || self.blank(), spend);
            }
            reply
        })
    }

    pub(crate) fn has_allowance(&self, id: BucketId) -> bool {
        self.read(id, Account::has_allowance)
    }
}

/// What is owed.
impl Ledger {
    #[inline]
    pub(crate) fn has_dues(&self, id: BucketId) -> bool {
        self.dues.len() > 0 && self.dues.read(id, |_| ()).is_some()
    }

    /// Owes tokens that no call has carried.
    pub(crate) fn owe(&self, payee: &Payee, spending: &Spending, now: Timestamp) {
        let added = self.edit_dues(payee, now, |dues| dues.add(spending));
        if !added {
            let tab = self.open_tab(payee.id(), spending);
            self.edit_dues(payee, now, |dues| dues.open(tab, now));
        }
    }

    /// Owes tokens whose call may have run.
    pub(crate) fn owe_unsure(&self, payee: &Payee, spending: &Spending, now: Timestamp) {
        let tab = self.open_tab(payee.id(), spending).into_unsure(now);
        self.edit_dues(payee, now, |dues| dues.restore(tab, now));
    }

    /// Pauses the allowance, and owes Redis the same.
    pub(crate) fn owe_pause(&self, payee: &Payee, pause: Pause, now: Timestamp) {
        self.edit_dues(payee, now, |dues| dues.add_pause(pause));
        self.spend(&[Draw { id: payee.id(), op: pause.op(now), quota: pause.quota }], now);
    }

    /// DenialCounts off `tokens` that the fallback admitted. Says how many of them Redis
    /// has been told of, and so must be told to give back.
    pub(crate) fn withdraw(&self, payee: &Payee, tokens: u64, now: Timestamp) -> u64 {
        let left = tokens - self.edit_dues(payee, now, |dues| dues.withdraw(tokens, now));
        let paid = self.edit(payee.id(), now, |account| account.take_paid(left, now));
        if paid < left {
            self.edit_dues(payee, now, |dues| dues.withdraw_fraction(now));
        }
        paid
    }

    /// Notes that a late call has taken tokens that the fallback admitted.
    pub(crate) fn note_paid(&self, id: BucketId, op: &Op, now: Timestamp) {
        self.edit(id, now, |account| account.add_paid(op, now));
    }

    /// Notes that the fallback admitted tokens whose call is late.
    pub(crate) fn await_call(&self, payee: &Payee, tokens: u64, now: Timestamp) {
        self.edit_dues(payee, now, |dues| dues.await_call(tokens, now));
    }

    /// Notes that the late call has ended. Says how many of its tokens were withdrawn meanwhile.
    pub(crate) fn end_call(&self, payee: &Payee, tokens: u64, now: Timestamp) -> u64 {
        self.edit_dues(payee, now, |dues| dues.end_call(tokens))
    }

    /// The buckets that are owed something, of the identities that are `wanted`.
    pub(crate) fn payees(&self, now: Timestamp, wanted: impl Fn(&Digest) -> bool) -> Vec<BucketId> {
        if self.dues.len() == 0 {
            return Vec::new();
        }
        self.dues.select(now, |dues| dues.is_payable() && wanted(&dues.payee.digest))
    }

    /// The tokens that are owed to all buckets.
    pub(crate) fn owed_tokens(&self, now: Timestamp) -> u64 {
        let dues = if self.dues.len() == 0 { 0 } else { self.dues.sum(|dues| dues.tokens(now)) };
        dues.saturating_add(self.overdrafts.tokens())
    }

    /// Takes out what a bucket is owed. What is not paid must be [restored](Self::restore).
    pub(crate) fn take_payments(&self, id: BucketId, now: Timestamp, into: &mut Vec<Payment>) {
        let Some(payee) = self.dues.read(id, |dues| dues.payee.clone()) else { return };
        let skew = self.read(id, |account| account.view.measured_skew()).unwrap_or(self.skew());
        let payments = self.edit_dues(&payee, now, |dues| dues.take_payments(now, skew));
        for payment in payments.iter().filter(|payment| is_refundable(payment)) {
            self.note_paid(id, &payment.op, now);
        }
        into.extend(payments);
    }

    /// Owes a payment that has not run.
    pub(crate) fn restore(&self, payment: Payment, now: Timestamp) {
        self.note_unpaid(&payment, now);
        self.edit_dues(&payment.payee, now, |dues| match payment.settles {
            Owed::Tab(tab) => dues.restore(tab, now),
            Owed::Refund => dues.add_refund(payment.op),
            Owed::Pause(pause) => dues.add_pause(pause),
        });
    }

    /// Owes a payment that may have run. A refund is given up: twice would make tokens.
    pub(crate) fn restore_unsure(&self, payment: Payment, now: Timestamp) {
        self.note_unpaid(&payment, now);
        self.edit_dues(&payment.payee, now, |dues| match payment.settles {
            Owed::Tab(tab) => dues.restore(tab.into_unsure(now), now),
            Owed::Refund => {}
            Owed::Pause(pause) => dues.add_pause(pause),
        });
    }

    /// Notes the level that a payment found. What it had no room for cannot be refunded.
    pub(crate) fn note_received(&self, payment: &Payment, found: Level, now: Timestamp) {
        let Action::Report { up_to, .. } = payment.op.action else { return };
        let dropped = (found.used + payment.op.cost).saturating_sub(up_to).min(payment.op.cost);
        if dropped > 0 && is_refundable(payment) {
            self.edit(payment.payee.id(), now, |account| account.take_paid(dropped, now));
        }
    }

    fn note_unpaid(&self, payment: &Payment, now: Timestamp) {
        if is_refundable(payment) {
            self.edit(payment.payee.id(), now, |account| account.take_paid(payment.op.cost, now));
        }
    }

    fn open_tab(&self, id: BucketId, spending: &Spending) -> Tab {
        self.read(id, |account| {
            Tab::open(
                spending,
                account.view.seen_level(&spending.quota, spending.at),
                account.view.skew(),
            )
        })
    }

    fn edit_dues<T>(&self, to: &Payee, now: Timestamp, change: impl FnOnce(&mut Dues) -> T) -> T {
        let id = to.id();
        self.dues.with(id, now, |shard| shard.edit(id, || Dues::new(to.clone()), change))
    }
}

fn is_refundable(payment: &Payment) -> bool {
    matches!(payment.settles, Owed::Tab(tab) if tab.debt != Debt::Charged)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Bucket, Check, Identity,
        bucket::{Action, Micros},
        store::ClientIds,
    };

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

    fn payee() -> Payee {
        let (client, digest) = (ClientIds::keyed(1, 2).of(b"a"), Digest::of_bits(&[0; 16]));
        Payee { client, digest, name: Name::unchecked("api") }
    }

    fn admitted(quota: Quota, tokens: u64) -> Spending {
        Spending { debt: Debt::Admitted, quota, share: 1, tokens, at: NOW }
    }

    /// The used count after all is paid into a full bucket.
    fn pay(ledger: &Ledger, now: Timestamp) -> u64 {
        let mut payments = Vec::new();
        ledger.take_payments(payee().id(), now, &mut payments);
        payments.iter().fold(Level::full(now), |level, payment| payment.op.applied(level, 1)).used
    }

    #[test]
    fn a_refund_takes_from_redis_only_what_redis_was_told() {
        let (ledger, quota) = (Ledger::new(10), Quota::per_hour(10));
        let later = NOW + Micros::SECOND;
        ledger.owe(&payee(), &admitted(quota, 1), NOW);
        assert_eq!(ledger.withdraw(&payee(), 1, later), 0, "it has partly refilled, unpaid");
        assert_eq!(pay(&ledger, later), 0);

        ledger.owe(&payee(), &admitted(quota, 30), later);
        assert_eq!(pay(&ledger, later), 10);
        assert_eq!([8, 8, 8].map(|tokens| ledger.withdraw(&payee(), tokens, later)), [8, 2, 0]);
    }

    #[test]
    fn a_denial_is_repeated_by_its_own_ledger_alone_and_only_until_the_next_answer() {
        let (ledger, other, payee) = (Ledger::new(10), Ledger::new(10), payee());
        let op = Op::new(Quota::per_day(1), Action::Take { max_wait: Micros::ZERO }, 1);
        let hear = |ledger: &Ledger, used, denied| {
            let left = Level { used, ..Level::full(NOW) };
            let sighting =
                Sighting { left, denied, callers: 1, heard_at: NOW, round_trip: Micros::ZERO };
            ledger.observe(payee.client, &payee.name, &op, sighting);
        };
        let denies =
            |ledger: &Ledger| ledger.known_denial(payee.id(), &op, NOW) != Forecast::MayFit;
        hear(&ledger, 1, true);
        hear(&other, 0, false);
        assert_eq!([denies(&ledger), denies(&ledger), denies(&other)], [true, true, false]);
        hear(&ledger, 0, false);
        assert!(!denies(&ledger));
    }

    #[test]
    fn many_lost_calls_that_the_fallback_admitted_make_no_debt() {
        let ledger = Ledger::new(10);
        (0..100).for_each(|_| ledger.owe_unsure(&payee(), &admitted(Quota::per_hour(10), 1), NOW));
        assert_eq!(pay(&ledger, NOW), 10);
    }

    #[test]
    fn a_refund_during_a_late_call_of_another_cost_is_not_lost() {
        let ledger = Ledger::new(10);
        ledger.await_call(&payee(), 5, NOW);
        assert_eq!(ledger.withdraw(&payee(), 3, NOW), 0);
        assert_eq!(ledger.end_call(&payee(), 5, NOW), 3);
        assert!(!ledger.has_dues(payee().id()));
    }

    #[test]
    fn a_share_holds_when_prices_above_the_burst_mix_with_small_ones() {
        let (ledger, quota, mut admitted) = (Ledger::new(10), Quota::per_second(100), 0);
        let bucket = Bucket::new("api", Identity::global(), quota).unwrap();
        let mut costs = [50, 1].into_iter().cycle().peekable();
        for tick in 0..10_000 {
            let cost = *costs.peek().unwrap();
            let op = Check::new(bucket.clone(), cost).op_on_share(3);
            let now = NOW + Micros::MILLISECOND * 10 * tick;
            if ledger.spend(&[Draw { id: payee().id(), op, quota }], now).admitted {
                admitted += cost;
                costs.next();
            }
        }
        assert!((3_333..=3_333 + 100).contains(&admitted), "{admitted} in 100 s");
    }
}
