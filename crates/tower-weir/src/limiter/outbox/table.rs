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
    entry::Entry,
    pending::Pending,
    queue::{Queue, Urgency},
    refund::Refund,
    spent::Cause,
};
use crate::{
    bucket::{Action, Level, Op, Quota, Time, Timestamp},
    error::Fault,
    limiter::cache::table::Cache,
    store::{
        Answer, BucketId, BucketKey, Digest, Group, Numbered, Observer, Received, Snapshot, Table,
        usage::Addition,
    },
    telemetry,
};

pub(crate) struct Outbox {
    pub(super) buckets: Table<Pending>,
    pub(super) cache: Arc<Cache>,
    pub(super) queue: Queue,
    /// With this many buckets, no further one is overdrawn. With twice as many, some are forgotten.
    pub(super) capacity: usize,
    last_number: AtomicU64,
    /// Some bucket is neither queued nor being sent.
    has_leftovers: AtomicBool,
    /// Each counts the changes of the buckets that hash to it.
    changes: Box<[AtomicU32]>,
}

/// Why a bucket's changes are asked for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// The queue has it due.
    Due,
    /// It was left over, or the process is flushing.
    Backlog,
    /// A check is about to be sent, and is to find them applied.
    Check,
    /// The same for an operator's call, or for the last writes at exit. That waits for no earlier write.
    Command,
}

/// A busy bucket has no more writes in flight for its checks' sake.
const MOST_WRITES: u8 = 4;
const CHANGE_COUNTERS: usize = 1_024;

/// Making changes.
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
        let spent = |change: &Change| change.spent().map_or(0, |_| change.op(time).cost);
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
            let level = pending.level(seen, quota, true, time);
            pending.spend(terms, cost.saturating_mul(share.into()), &level, time);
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
            let reset = self.cache.reset(key.id).sparing(pending.first_spent(|_| true));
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
        let new = || Pending::new(key.digest, key.name.clone(), now);
        self.buckets.with(key.id, now, |shard| shard.edit(key.id, new, edit));
    }

    fn edit_existing<T>(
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

/// Sending them.
impl Outbox {
    /// The bucket's next write, if the `occasion` calls for one and its primary can be reached. That of
    /// a page of usage comes with its additions.
    pub(super) fn write(
        &self,
        id: BucketId,
        occasion: Occasion,
        now: Timestamp,
        is_reachable: impl FnOnce(&Digest) -> bool,
    ) -> Option<(Group, Option<Vec<Addition>>)> {
        let write = |pending: &mut Pending| {
            let is_wanted = match (occasion, pending.writes_in_flight()) {
                (Occasion::Due, 0) => pending.due <= now,
                (_, 0) => true,
                (Occasion::Due | Occasion::Backlog, _) => false,
                (Occasion::Check, writes) => writes < MOST_WRITES && pending.has_unsent(),
                (Occasion::Command, _) => true,
            };
            if !is_wanted {
                return None;
            }
            pending.due = Timestamp::NEVER;
            if !is_reachable(pending.digest()) {
                self.has_leftovers.store(true, Relaxed);
                return None;
            }
            let time = Time { ours: now, skew: self.cache.skew_of(id) };
            let next_number = || self.last_number.fetch_add(1, Relaxed) + 1;
            let group = pending.write(id, (time, self.cache.knows_clock()), next_number)?;
            let usage = pending.usage_under(group.numbers.as_ref()?[0].number);
            Some((group, usage.map(|change| change.additions.clone())))
        };
        self.edit_existing(id, now, write)?
    }

    /// Notes that a write has ended with no answer. Its changes are sent again.
    pub(super) fn note_failure(
        &self,
        id: BucketId,
        highest: u64,
        may_have_run: bool,
        now: Timestamp,
    ) {
        self.edit_existing(id, now, |pending| {
            pending.note_failure(highest, may_have_run);
            self.end_edition(id);
            // A broken connection is replaced at once. A refusal may well be repeated.
            pending.due = Timestamp::NEVER;
            self.schedule(
                id,
                pending,
                if may_have_run { Urgency::Now } else { Urgency::Soon },
                now,
            );
        });
    }

    /// Whether there may be any that only [`waiting`](Self::waiting) would find.
    pub(super) fn take_leftovers(&self) -> bool {
        self.has_leftovers.swap(false, Relaxed)
    }

    /// The buckets that have no write in flight, and whose primaries can be reached.
    pub(super) fn waiting(
        &self,
        now: Timestamp,
        is_reachable: impl Fn(&Digest) -> bool,
    ) -> Vec<BucketId> {
        let is_waiting = |pending: &Pending| {
            let is_reachable = is_reachable(pending.digest());
            self.has_leftovers.fetch_or(!is_reachable, Relaxed);
            is_reachable && pending.writes_in_flight() == 0
        };
        if self.is_empty() { Vec::new() } else { self.buckets.select(now, is_waiting) }
    }

    /// For when the tasks start again: writes on the runtime that they left may never end.
    pub(crate) fn forget_writes(&self, now: Timestamp) {
        for id in self.buckets.select(now, |pending| pending.writes_in_flight() > 0) {
            self.edit_existing(id, now, Pending::forget_writes);
            self.has_leftovers.store(true, Relaxed);
        }
    }

    pub(super) fn acknowledge(
        &self,
        id: BucketId,
        pending: &mut Pending,
        numbers: &[Numbered],
        answers: &[Answer],
        received: &Received,
    ) {
        self.end_edition(id);
        if answers.iter().any(|answer| answer.is_past_deadline) {
            // The deadline may have come from a wrong guess at Redis's clock.
            self.cache.note_clock(answers[0].level.at, received);
        }
        let reset = answers.iter().any(|answer| answer.marks.is_some()).then(|| {
            let has_run =
                |entry: &Entry| entry.answer(numbers, answers).is_some_and(|it| it.admitted > 0);
            self.cache.note_spared(id, pending.first_spent(has_run), received.at);
            self.cache.reset(id)
        });
        if pending.acknowledge(numbers, answers, reset, received.at) > 0 {
            telemetry::redis_error(Fault::Timeout);
            tracing::warn!(
                "a write's reply was lost, and Redis was away too long to tell if it ran"
            );
        }
        // What has gathered behind the write came due meanwhile, or did not fit into it.
        let is_queued = pending.due > received.at && pending.due != Timestamp::NEVER;
        if pending.writes_in_flight() == 0 && pending.changes().next().is_some() && !is_queued {
            pending.due = Timestamp::NEVER;
            self.schedule(id, pending, Urgency::Now, received.at);
        }
    }
}

impl Observer for Outbox {
    fn observe(&self, group: &Group, answers: &[Answer], received: &Received) -> bool {
        let Some(client) = group.client else { return false };
        let (mut is_wrongly_admitted, mut is_lost, mut doubts) = (false, false, Vec::new());
        let mut update_cache = || {
            for ((name, op), answer) in group.entries.iter().zip(answers) {
                let id = client.bucket(name);
                let findings =
                    self.cache.note_answer(id, (&group.digest, name, op), answer, received);
                is_wrongly_admitted |= findings.is_wrongly_admitted;
                is_lost |= findings.is_lost;
                if !findings.snapshots.is_empty() {
                    doubts.push((
                        BucketKey { id, digest: group.digest, name: name.clone() },
                        findings.snapshots,
                    ));
                }
            }
        };
        match &group.numbers {
            None => update_cache(),
            Some(numbers) => {
                let id = client.bucket(&group.entries[0].0);
                self.buckets.with(id, received.at, |shard| {
                    update_cache();
                    shard.edit_existing(id, |pending| {
                        self.acknowledge(id, pending, numbers, answers, received)
                    });
                });
            }
        }
        for (key, snapshots) in doubts {
            self.restore(&key, snapshots, received.at);
            // A refund that found its tokens lost follows them.
            for ((_, op), answer) in group.entries.iter().zip(answers).filter(|_| is_lost) {
                let is_refund = matches!(op.action, Action::Refund { .. });
                if is_refund && answer.admitted > 0 && answer.level.used == 0 {
                    self.refund(&key, Refund::of_take(*op), received.at);
                }
            }
        }
        is_wrongly_admitted && group.numbers.is_none()
    }

    fn observe_clock(&self, time: Timestamp, received: &Received) {
        self.cache.note_clock(time, received);
    }

    fn observe_loss(&self, received: &Received) {
        self.cache.note_loss(received.at);
    }
}
