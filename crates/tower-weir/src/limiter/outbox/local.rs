//! Deciding without Redis: a look at the local level, and an entry in the outbox.
//!
//! The fallback may use up what the bucket has left, or this instance's share of that.
//!
//! An overdraft may also have only so many tokens unacknowledged. An instance that sees debt
//! admits nothing, so the fleet's debt has no more than one overdraft of any instance in it.
//! That is the whole bound, and it is why those tokens are never forgiven or forgotten.

use smallvec::SmallVec;

use super::{change::Change, pending::Pending, queue::Urgency, spent::Cause, table::Outbox};
use crate::{
    bucket::{Level, Micros, Op, Quota, Time, Timestamp},
    limiter::{bucket::Bucket, check::input::Check},
    store::{BucketId, ClientId, Digest, Reply},
};

/// By then Redis has an overdraft's tokens.
const SENT_WITHIN: Micros = Micros::SECOND;
/// One part in this many of the burst is too little to hurry for.
const NEGLIGIBLE: u64 = 100;

impl Outbox {
    /// Admits all of `checks` or none, each on one of so many shares of its quota. They are on
    /// different buckets of the client with this `digest`.
    pub(crate) fn fall_back(
        &self,
        client: ClientId,
        digest: Digest,
        checks: &[(&Check, u32)],
        now: Timestamp,
    ) -> Reply {
        let id = |check: &Check| client.bucket(&check.bucket.name);
        self.buckets.with(id(checks[0].0), now, |shard| {
            let find = |&(check, share): &(&Check, u32)| {
                let (seen, skew) = self.cache.level(id(check), &check.bucket.quota, now);
                let (time, pending) = (Time { ours: now, skew }, shard.get(id(check)));
                let level = pending
                    .map_or(seen, |pending| pending.level(seen, &check.bucket.quota, true, time));
                (check.op_on_share(share), level, (seen, time))
            };
            let found: SmallVec<[_; 2]> = checks.iter().map(find).collect();
            let reply = Reply::judge(found.iter().map(|(op, level, _)| (op, *level)));
            for (&(check, share), (op, _, (seen, time))) in checks.iter().zip(&found) {
                let Bucket { name, quota, .. } = &check.bucket;
                if !reply.is_admitted() {
                    shard.edit_existing(id(check), Pending::note_denial);
                } else if op.cost > 0 {
                    shard.edit(
                        id(check),
                        || self.blank(digest, name, now),
                        |pending| {
                            pending.spend((Cause::Fallback, share, quota), op.cost, *seen, *time);
                            self.end_edition(id(check));
                            self.schedule(id(check), pending, Urgency::Now, now);
                        },
                    );
                }
            }
            reply
        })
    }

    /// Takes the cost if it fits both the overdraft and the level, and gives the level that it left.
    #[inline]
    pub(crate) fn overdraw(
        &self,
        id: BucketId,
        (bucket, cost): (&Bucket, u64),
        now: Timestamp,
        digest: impl FnOnce() -> Digest,
        is_up: impl FnOnce(&Digest) -> bool,
    ) -> Option<Level> {
        let (op, overdraft) = (Op::take(bucket.quota, cost), u64::from(bucket.overdraft));
        let spend = |pending: &mut Pending| {
            if cost > overdraft.saturating_sub(overdrawn(pending)?) {
                return None;
            }
            let (seen, skew) = self.cache.uncontested(id, &op, now)?;
            let time = Time { ours: now, skew };
            let found = pending.level(seen, &op.quota, false, time);
            let fits = found.has_room(&op.quota, cost) && !is_ending(&op.quota, found.at);
            (fits && is_up(pending.digest())).then(|| {
                let unsent = pending.overdraw(&op.quota, cost, seen, time);
                // The edition goes on. A check may get ahead of these tokens, as one on another instance may.
                self.schedule(id, pending, urgency(unsent, overdraft, &seen, &op.quota), now);
                op.applied(found, 1)
            })
        };
        let new = || self.blank(digest(), &bucket.name, now);
        self.buckets.with(id, now, |shard| match shard.prolong(id) {
            Some(pending) => spend(pending),
            None if self.buckets.len() < self.capacity && cost <= overdraft => {
                shard.edit(id, new, spend)
            }
            None => None,
        })
    }
}

/// `None` while Redis has yet to learn of an outage, since what was seen is then out of date.
#[inline]
fn overdrawn(pending: &Pending) -> Option<u64> {
    pending.changes().filter_map(Change::spent).try_fold(0, |tokens, spent| match spent.cause {
        Cause::Overdraft => Some(tokens + spent.tokens()),
        Cause::Charge { .. } | Cause::Denied => Some(tokens),
        Cause::Fallback | Cause::Unlimited => None,
    })
}

/// Whether a long window is in its last second. Tokens that are overdrawn then could reach Redis in
/// the next one, where they would count for long, and no refund would find them.
#[inline]
fn is_ending(quota: &Quota, at: Timestamp) -> bool {
    quota.is_windowed() && quota.period >= Micros::HOUR && quota.time_to_turn(at, 1) < SENT_WITHIN
}

/// At half the overdraft it is urgent, so that the other half lasts until the answer. So it is if
/// the bucket would fill up meanwhile: refill that is lost before the tokens arrive is the client's loss.
#[inline]
fn urgency(unsent: u64, overdraft: u64, seen: &Level, quota: &Quota) -> Urgency {
    let is_urgent = if unsent >= overdraft / 2 {
        true
    } else if quota.is_windowed() {
        quota.time_to_turn(seen.at, 1) < SENT_WITHIN
    } else {
        unsent > quota.burst / NEGLIGIBLE && seen.time_until(quota, 0) < SENT_WITHIN
    };
    if is_urgent { Urgency::Now } else { Urgency::Soon }
}
