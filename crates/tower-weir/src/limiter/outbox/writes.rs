//! Taking a bucket's next write out of the outbox, and taking in what became of it. No I/O.

use std::sync::atomic::Ordering::Relaxed;

use super::{entry::Entry, pending::Pending, queue::Urgency, refund::Refund, table::Outbox};
use crate::{
    bucket::{Op, Time, Timestamp},
    error::Fault,
    store::{
        Answer, BucketId, BucketKey, Digest, Group, Numbered, Observer, Received, usage::Addition,
    },
    telemetry,
};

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
            let is_spared = |entry: &Entry| {
                entry.answer(numbers, answers).is_some_and(|it| entry.has_followed_the_reset(it))
            };
            self.cache.note_spared(id, pending.first_spent(is_spared), received.at);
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
        let (mut is_wrongly_admitted, mut doubts) = (false, Vec::new());
        let mut update_cache = || {
            for ((name, op), answer) in group.entries.iter().zip(answers) {
                let id = client.bucket(name);
                let findings =
                    self.cache.note_answer(id, (&group.digest, name, op), answer, received);
                is_wrongly_admitted |= findings.is_wrongly_admitted;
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
        }
        // What a refund found missing follows the restore that may bring it back.
        for ((name, op), answer) in
            group.entries.iter().zip(answers).filter(|it| it.1.unrefunded > 0)
        {
            let key =
                BucketKey { id: client.bucket(name), digest: group.digest, name: name.clone() };
            if self.buckets.read(key.id, Pending::is_restoring) == Some(true) {
                let rest = Op { cost: answer.unrefunded.min(op.cost), ..*op };
                self.refund(&key, Refund::of_take(rest), received.at);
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
