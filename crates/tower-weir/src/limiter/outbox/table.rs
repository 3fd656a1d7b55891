//! The outbox itself: a bounded table of the buckets that have pending changes. No I/O.
//!
//! The cache is read and written under a bucket's lock here, and never the other way round. So a
//! change leaves the outbox at the same moment as the level that includes it enters the cache.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use tokio::sync::{Notify, watch};

use super::{
    change::{Change, Kind},
    pending::Pending,
    queue::{Queue, Urgency},
    refund::Refund,
    spent::Cause,
};
use crate::{
    bucket::{Level, Op, Quota, Time, Timestamp},
    limiter::cache::table::Cache,
    store::{BucketId, BucketKey, Digest, Name, Snapshot, Table},
};

pub(crate) struct Outbox {
    pub(super) buckets: Table<Pending>,
    pub(super) cache: Arc<Cache>,
    pub(super) queue: Queue,
    /// With this many buckets, no further one is overdrawn. With twice as many, some are forgotten.
    pub(super) capacity: usize,
    pub(super) last_number: AtomicU64,
    /// Some bucket is neither queued nor being sent.
    pub(super) has_leftovers: AtomicBool,
    /// Each counts the changes of the buckets that hash to it.
    changes: Box<[AtomicU32]>,
}

const CHANGE_COUNTERS: usize = 1_024;

impl Outbox {
    pub(crate) fn new(cache: Arc<Cache>, capacity: usize, wake: Arc<Notify>) -> Self {
        // Threads may pass the capacity together, and an overdraft must not be evicted for that.
        let most = capacity.saturating_add(capacity.max(1_024));
        let (last_number, has_leftovers) = Default::default();
        Self {
            buckets: Table::new(most),
            cache,
            queue: Queue::new(most, wake),
            capacity,
            last_number,
            has_leftovers,
            changes: (0..CHANGE_COUNTERS).map(|_| 0.into()).collect(),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.buckets.len() == 0
    }

    #[inline]
    pub(crate) fn has(&self, id: BucketId) -> bool {
        !self.is_empty() && self.buckets.read(id, |_| ()).is_some()
    }

    /// A number that stays the same until the bucket gets a change that later checks must follow, or
    /// has one acknowledged, which may free its overdraft. Reading it takes no lock.
    #[inline]
    pub(crate) fn edition(&self, id: BucketId) -> u32 {
        self.changes[id.bits() % CHANGE_COUNTERS].load(Relaxed)
    }

    /// The spent tokens that Redis has not acknowledged, over all buckets.
    pub(crate) fn tokens(&self, now: Timestamp) -> u64 {
        let time = Time { ours: now, skew: self.cache.skew() };
        let spent = |change: &Change| change.spent().map_or(0, |it| it.owed(&change.quota, time));
        if self.is_empty() {
            0
        } else {
            self.buckets.sum(|pending| pending.changes().map(spent).sum())
        }
    }

    /// The best guess at what `op` would find: what was seen, and all that is on its way.
    pub(crate) fn estimate(&self, id: BucketId, op: &Op, now: Timestamp) -> Level {
        let with_changes = |pending: &Pending| {
            let (seen, skew) = self.cache.estimate(id, op, now);
            pending.level(seen, &op.quota, true, Time { ours: now, skew })
        };
        self.buckets.read(id, with_changes).unwrap_or_else(|| self.cache.estimate(id, op, now).0)
    }

    /// The same without the takes that are in flight.
    pub(crate) fn level(&self, id: BucketId, quota: &Quota, now: Timestamp) -> Level {
        let with_changes = |pending: &Pending| {
            let (seen, skew) = self.cache.level(id, quota, now);
            pending.level(seen, quota, true, Time { ours: now, skew })
        };
        self.buckets.read(id, with_changes).unwrap_or_else(|| self.cache.level(id, quota, now).0)
    }

    /// Adds a vendor's `total`, unless Redis is sure to have as much once the changes are there.
    pub(crate) fn raise_to(&self, key: &BucketKey, total: Change, now: Timestamp) {
        let (id, quota) = (key.id, total.quota);
        // Others may have lowered an old answer.
        let least =
            |seen: Level| if self.cache.is_fresh(id, now) { seen } else { Level::full(seen.at) };
        let is_higher = |pending: Option<&Pending>| {
            let (seen, skew) = self.cache.level(id, &quota, now);
            let (least, time) = (least(seen), Time { ours: now, skew });
            pending.map_or(least, |it| it.level(least, &quota, false, time)).used
                < total.op(time).cost
        };
        // Most are not, and must not hurry the bucket's other changes.
        if self.buckets.read(id, |it| is_higher(Some(it))).unwrap_or_else(|| is_higher(None)) {
            self.edit(key, &quota, Urgency::Now, now, |pending, seen, time| {
                pending.raise_to(total, least(seen), time);
            });
        }
    }

    pub(crate) fn push(&self, key: &BucketKey, change: Change, now: Timestamp) {
        let quota = change.quota;
        self.edit(key, &quota, Urgency::Now, now, |pending, _, time| pending.push(change, time));
    }

    pub(super) fn restore(&self, key: &BucketKey, snapshots: Vec<Snapshot>, now: Timestamp) {
        for snapshot in snapshots {
            self.push(key, Change::restore(snapshot), now);
        }
    }

    /// Adds tokens that were spent whatever the level.
    pub(crate) fn spend(
        &self,
        key: &BucketKey,
        terms: (Cause, u32, &Quota),
        cost: u64,
        urgency: Urgency,
        now: Timestamp,
    ) {
        let (_, share, quota) = terms;
        self.edit(key, quota, urgency, now, |pending, seen, time| {
            pending.spend(terms, cost.saturating_mul(share.into()), seen, time);
        });
    }

    /// Gives back tokens. Those that were spent here and have not been sent are simply struck off.
    pub(crate) fn refund(&self, key: &BucketKey, mut refund: Refund, now: Timestamp) {
        let (quota, share) = (refund.op.quota, refund.share);
        self.edit(key, &quota, Urgency::Now, now, |pending, seen, time| {
            if let Some(cause) = refund.cause.filter(|_| pending.may_hold_unsent(&refund, time)) {
                if !refund.can_strike_off(&pending.level(seen, &quota, true, time)) {
                    return;
                }
                let price = refund.op.cost.saturating_mul(share.into());
                refund.op.cost =
                    pending.unspend((cause, share, &quota), price, time) / u64::from(share);
            }
            let unacknowledged = pending.first_spent(|_| true);
            refund.is_in_redis |= refund.cause.is_some() && refund.taken_at() < unacknowledged;
            let reset = self.cache.reset(key.id).sparing(unacknowledged);
            let refund = refund.spared_by(reset).unwrap_or(refund);
            // Redis would ignore an older one, and with it any refund that it was merged into.
            if refund.op.cost > 0 && refund.taken_at() >= reset.at {
                pending.push(Change::refund(refund), time);
                self.cache.note_refund(key.id, now);
            }
        });
    }

    /// Has the bucket's level brought back, unless a change is about to do that.
    pub(crate) fn look(&self, key: &BucketKey, quota: Quota, now: Timestamp) {
        if !self.has(key.id) {
            self.push(key, Change { quota, kind: Kind::Look { at: now } }, now);
        }
    }

    /// Ends once Redis has acknowledged the bucket's changes so far, or they have lapsed.
    pub(crate) fn acknowledged(
        &self,
        id: BucketId,
        now: Timestamp,
    ) -> impl Future<Output = ()> + use<> {
        let watcher: Option<watch::Receiver<()>> =
            self.edit_existing(id, now, Pending::watch).flatten();
        async move {
            if let Some(mut watcher) = watcher {
                let _ = watcher.changed().await;
            }
        }
    }

    pub(super) fn blank(&self, digest: Digest, name: &Name, now: Timestamp) -> Pending {
        Pending::new(digest, name.clone(), now, self.cache.knows_clock())
    }

    /// `change` is given the level that was last seen under `quota`.
    fn edit(
        &self,
        key: &BucketKey,
        quota: &Quota,
        urgency: Urgency,
        now: Timestamp,
        change: impl FnOnce(&mut Pending, Level, Time),
    ) {
        let edit = |pending: &mut Pending| {
            let (seen, skew) = self.cache.level(key.id, quota, now);
            change(pending, seen, Time { ours: now, skew });
            self.end_edition(key.id);
            self.schedule(key.id, pending, urgency, now);
        };
        let new = || self.blank(key.digest, &key.name, now);
        self.buckets.with(key.id, now, |shard| shard.edit(key.id, new, edit));
    }

    pub(super) fn edit_existing<T>(
        &self,
        id: BucketId,
        now: Timestamp,
        change: impl FnOnce(&mut Pending) -> T,
    ) -> Option<T> {
        self.buckets.with(id, now, |shard| shard.edit_existing(id, change))
    }

    #[inline]
    pub(super) fn end_edition(&self, id: BucketId) {
        self.changes[id.bits() % CHANGE_COUNTERS].fetch_add(1, Relaxed);
    }

    /// Has the bucket sent no later than `urgency` says.
    #[inline]
    pub(super) fn schedule(
        &self,
        id: BucketId,
        pending: &mut Pending,
        urgency: Urgency,
        now: Timestamp,
    ) {
        let due = urgency.due(now);
        if due >= pending.due {
            return;
        }
        match self.queue.push(id, urgency, now) {
            true => pending.due = due,
            false => self.has_leftovers.store(true, Relaxed),
        }
    }
}
