//! Tokens that were admitted ahead of Redis, and when each bucket's are to be paid.
//!
//! A token counts against the overdraft until the ledger has *seen* a level that includes it. An
//! instance that sees debt admits nothing, so the fleet's debt has no more than one overdraft
//! of any instance in it. That is the whole bound, and it is why these tokens are never forgiven
//! or forgotten, as other dues are: with the table full, no further bucket is overdrawn.

use std::{
    collections::VecDeque,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    dues::Payee,
    instalment::{Instalment, Unsent},
};
use crate::{
    bucket::{Level, Micros, Op, Quota, Timestamp},
    store::{BucketId, Digest, Record, Table},
};

/// How long tokens are gathered, unless there is a reason to hurry.
const GATHERED_FOR: Micros = Micros::MILLISECOND.times(750);
/// By then Redis has them.
const PAID_WITHIN: Micros = Micros::SECOND;
/// One part in this many of the burst is too little to hurry for.
const NEGLIGIBLE: u64 = 100;

/// A request's wish to be admitted here.
pub(crate) struct Advance<'a> {
    pub(crate) id: BucketId,
    pub(crate) op: &'a Op,
    /// The most tokens that may be unconfirmed.
    pub(crate) overdraft: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Queue {
    Soon,
    Later,
}

struct Overdraft {
    payee: Payee,
    quota: Quota,
    /// What is unsent, and what calls are carrying.
    unconfirmed: u32,
    unsent: Unsent,
    /// Further unsent tokens, which must go again just as they went.
    with_receipts: Box<[Instalment]>,
    last_drawn: Timestamp,
    /// The fallback's allowance has been charged with it.
    is_in_allowance: bool,
    /// Whether each queue has it. It stays in the table until neither does.
    is_queued: [bool; 2],
    /// The run of the tasks whose instalments count. Those of an earlier one have been taken back.
    run: u32,
}

impl Record for Overdraft {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        let is_settled = self.unconfirmed == 0 && self.is_queued == [false; 2];
        if is_settled { Timestamp(0) } else { Timestamp::NEVER }
    }

    fn worth(&self, _: Timestamp) -> f32 {
        self.unconfirmed as f32
    }
}

impl Overdraft {
    fn new(payee: Payee, quota: Quota, run: u32) -> Self {
        Self {
            payee,
            quota,
            unconfirmed: 0,
            unsent: Unsent::default(),
            with_receipts: Box::default(),
            last_drawn: Timestamp(0),
            is_in_allowance: false,
            is_queued: [false; 2],
            run,
        }
    }

    fn draw(&mut self, quota: Quota, cost: u32, now: Timestamp) {
        self.quota = quota;
        self.unconfirmed += cost;
        self.unsent.owed += cost;
        self.last_drawn = now;
        self.is_in_allowance = false;
    }

    /// At half the overdraft, so that the other half lasts until the answer. And if the bucket
    /// would fill up meanwhile: refill that is lost before the tokens arrive is the client's loss.
    fn is_urgent(&self, seen: &Level, overdraft: u32) -> bool {
        let (quota, owed) = (&self.quota, self.unsent.owed);
        if owed >= overdraft / 2 {
            true
        } else if quota.is_windowed() {
            quota.time_to_turn(seen.at, 1) < PAID_WITHIN
        } else {
            u64::from(owed) > quota.burst / NEGLIGIBLE && seen.time_until(quota, 0) < PAID_WITHIN
        }
    }

    fn take_instalments(&mut self, into: &mut Vec<Instalment>) {
        into.extend(std::mem::take(&mut self.with_receipts));
        let tokens = std::mem::take(&mut self.unsent);
        if tokens != Unsent::default() {
            let Self { quota, run, .. } = *self;
            into.push(Instalment { payee: self.payee.clone(), quota, tokens, run, receipt: None });
        }
    }
}

#[derive(Default)]
struct Queues {
    soon: VecDeque<BucketId>,
    /// With when each is due, in that order.
    later: VecDeque<(BucketId, Timestamp)>,
}

/// Times are on the process's clock, but for those of levels.
pub(crate) struct Overdrafts {
    table: Table<Overdraft>,
    capacity: usize,
    /// It is locked after a shard of the table.
    queues: Mutex<Queues>,
    /// A queue that was empty is so no longer.
    pub(crate) queued: Notify,
    /// How often the tasks have started.
    runs: AtomicU32,
}

/// What requests do.
impl Overdrafts {
    pub(super) fn new(capacity: usize) -> Self {
        // Threads may pass the capacity together, and the table must not evict then.
        let table = Table::new(capacity.saturating_add(1_024));
        Self { table, capacity, queues: Mutex::default(), queued: Notify::new(), runs: 0.into() }
    }

    /// Takes the cost if it fits both the overdraft and what is `seen`, and gives the level that
    /// it found. `seen` is read under the lock, so that no token is confirmed in between.
    #[inline]
    pub(super) fn draw(
        &self,
        &Advance { id, op, overdraft }: &Advance<'_>,
        now: Timestamp,
        seen: impl FnOnce() -> Option<Level>,
        payee: impl FnOnce() -> Payee,
        is_down: impl FnOnce(&Digest) -> bool,
    ) -> Option<Level> {
        let cost = u32::try_from(op.cost).ok()?;
        self.table.with(id, now, |shard| {
            let unconfirmed = match shard.get(id) {
                Some(record) => record.unconfirmed,
                None if self.table.len() < self.capacity => 0,
                None => return None,
            };
            if cost > overdraft.saturating_sub(unconfirmed) {
                return None;
            }
            let seen = seen()?;
            let found = seen.with_used(seen.used + u64::from(unconfirmed));
            if !found.has_room(&op.quota, op.cost) {
                return None;
            }
            let draw = |record: &mut Overdraft| {
                if is_down(&record.payee.digest) {
                    return None;
                }
                record.draw(op.quota, cost, now);
                let is_urgent = record.is_urgent(&seen, overdraft);
                self.enqueue(record, if is_urgent { Queue::Soon } else { Queue::Later }, now);
                Some(found)
            };
            shard.edit(id, || Overdraft::new(payee(), op.quota, self.runs.load(Relaxed)), draw)
        })
    }

    /// DenialCounts off `tokens` if that many have not been sent, and says whether it did.
    pub(super) fn take_back(&self, id: BucketId, tokens: u64, now: Timestamp) -> bool {
        let take_back = |record: &mut Overdraft| {
            let tokens =
                u32::try_from(tokens).ok().filter(|tokens| *tokens <= record.unsent.owed)?;
            record.unsent.owed -= tokens;
            record.unconfirmed -= tokens;
            Some(())
        };
        self.change(id, now, take_back).is_some()
    }

    /// What the fallback must count as used beyond what was seen. It is given only once.
    pub(super) fn take_for_allowance(&self, id: BucketId, now: Timestamp) -> u64 {
        let take = |record: &mut Overdraft| {
            let was_taken = std::mem::replace(&mut record.is_in_allowance, true);
            let drawn = Level::full(record.last_drawn).with_used(record.unconfirmed.into());
            (!was_taken).then(|| drawn.refilled(&record.quota, now).used)
        };
        self.change(id, now, take).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn has(&self, id: BucketId) -> bool {
        !self.is_empty() && self.table.read(id, |_| ()).is_some()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.table.len() == 0
    }

    pub(super) fn tokens(&self) -> u64 {
        if self.is_empty() { 0 } else { self.table.sum(|record| record.unconfirmed.into()) }
    }

    fn enqueue(&self, record: &mut Overdraft, queue: Queue, now: Timestamp) {
        if record.is_queued[queue as usize] || record.is_queued[Queue::Soon as usize] {
            return;
        }
        record.is_queued[queue as usize] = true;
        let (id, mut queues) = (record.payee.id(), self.queues.lock());
        let length = match queue {
            Queue::Soon => {
                queues.soon.push_back(id);
                queues.soon.len()
            }
            Queue::Later => {
                queues.later.push_back((id, now + GATHERED_FOR));
                queues.later.len()
            }
        };
        drop(queues);
        if length == 1 {
            self.queued.notify_one();
        }
    }

    fn change<T>(
        &self,
        id: BucketId,
        now: Timestamp,
        change: impl FnOnce(&mut Overdraft) -> Option<T>,
    ) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        self.table.with(id, now, |shard| shard.edit_existing(id, change))?
    }
}

/// What the payer does.
impl Overdrafts {
    /// When a bucket is next due, if any is queued.
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        let queues = self.queues.lock();
        queues.soon.front().map(|_| Timestamp(0)).or(queues.later.front().map(|(_, due)| *due))
    }

    /// Makes all that are queued due.
    pub(crate) fn hurry(&self) {
        self.queues.lock().later.iter_mut().for_each(|(_, due)| *due = Timestamp(0));
        self.queued.notify_one();
    }

    /// Takes out what is owed to the next `most` buckets that are due. Each queue gets half of
    /// that if it needs it, so that neither starves the other.
    pub(crate) fn take_due(&self, most: usize, now: Timestamp) -> Vec<Instalment> {
        let mut queues = self.queues.lock();
        let Queues { soon, later } = &mut *queues;
        let room = most - soon.len().min(most / 2);
        let overdue = later.iter().take(room).take_while(|(_, due)| *due <= now).count();
        let urgent = soon.drain(..soon.len().min(most - overdue)).map(|id| (id, Queue::Soon));
        let due: Vec<_> =
            urgent.chain(later.drain(..overdue).map(|(id, _)| (id, Queue::Later))).collect();
        drop(queues);

        let mut taken = Vec::with_capacity(due.len());
        for (id, queue) in due {
            self.change(id, now, |record| {
                record.is_queued[queue as usize] = false;
                record.take_instalments(&mut taken);
                Some(())
            });
        }
        taken
    }

    /// Takes out what these buckets are owed, ahead of their turn.
    pub(crate) fn take(&self, buckets: &[BucketId], now: Timestamp) -> Vec<Instalment> {
        let mut taken = Vec::new();
        for id in buckets {
            self.change(*id, now, |record| {
                record.take_instalments(&mut taken);
                Some(())
            });
        }
        taken
    }

    /// Its answer has been seen.
    pub(crate) fn confirm(&self, instalment: &Instalment, now: Timestamp) {
        let Unsent { owed, unseen } = instalment.tokens;
        self.settle(instalment, now, |record| record.unconfirmed -= owed + unseen);
    }

    /// It is to be sent again.
    pub(crate) fn restore(&self, instalment: &Instalment, now: Timestamp) {
        self.settle(instalment, now, |record| {
            if instalment.receipt.is_some() {
                record.with_receipts =
                    record.with_receipts.iter().chain([instalment]).cloned().collect();
            } else {
                record.unsent.owed += instalment.tokens.owed;
                record.unsent.unseen += instalment.tokens.unseen;
            }
            self.enqueue(record, Queue::Later, now);
        });
    }

    /// For when the tasks start again: what was sent on the runtime that they left may never be answered.
    pub(crate) fn restore_all(&self, now: Timestamp) {
        let run = self.runs.fetch_add(1, Relaxed).wrapping_add(1);
        for id in self.table.select(now, |record| record.run != run) {
            self.change(id, now, |record| {
                record.run = run;
                record.with_receipts = Box::default();
                record.unsent.owed = record.unconfirmed - record.unsent.unseen;
                self.enqueue(record, Queue::Later, now);
                Some(())
            });
        }
    }

    fn settle(&self, instalment: &Instalment, now: Timestamp, settle: impl FnOnce(&mut Overdraft)) {
        self.change(instalment.payee.id(), now, |record| {
            (record.run == instalment.run).then(|| settle(record))
        });
    }
}
