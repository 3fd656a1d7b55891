//! Where a limiter's buckets are kept, and the changes that are made alike in both places.

use std::sync::Arc;

use tracing::Instrument;

use super::{
    bucket::{Bucket, Fallback},
    check::{input::Check, outcome::Outcome},
    outbox::{change::Change, flusher, queue::Urgency, refund::Refund, spent::Cause},
    redis_backend::RedisBackend,
};
use crate::{
    Source,
    bucket::{Action, Level, MAX_DEBT, Micros, Op, Skew, Time, Timestamp},
    store::{BucketId, BucketKey, ClientId, MemoryStore},
    telemetry::redis_span,
};

pub(crate) enum Backend {
    Memory(Box<MemoryStore>),
    Redis(Arc<RedisBackend>),
}

impl Backend {
    #[inline]
    pub(crate) fn redis(&self) -> Option<&Arc<RedisBackend>> {
        match self {
            Self::Memory(_) => None,
            Self::Redis(redis) => Some(redis),
        }
    }

    /// The source of a decision that the process makes while all is well.
    pub(crate) fn own_source(&self) -> Source {
        match self {
            Self::Memory(_) => Source::Memory,
            Self::Redis(_) => Source::Cache,
        }
    }

    /// The store's clock against the process's.
    pub(crate) fn skew(&self) -> Skew {
        self.redis().map_or(Skew::default(), |redis| redis.cache().skew())
    }

    /// The same for the primary of one bucket.
    fn skew_of(&self, id: BucketId) -> Skew {
        self.redis().map_or(Skew::default(), |redis| redis.cache().skew_of(id))
    }

    /// What `check` would find, as far as this process knows.
    pub(crate) fn estimate(&self, client: ClientId, check: &Check, now: Timestamp) -> Level {
        let id = client.bucket(&check.bucket.name);
        match self {
            Self::Memory(store) => store.level(id, &check.bucket.quota, now),
            Self::Redis(redis) => redis.outbox().estimate(id, &check.op(), now),
        }
    }

    /// What `check` would find behind waiters for so many `tokens`, and into how many shares the quota
    /// is divided just now. Nobody can tell when a place will be free, so they all look taken.
    pub(crate) fn level_behind(
        &self,
        client: ClientId,
        check: &Check,
        tokens: u64,
        now: Timestamp,
    ) -> (Level, u32) {
        let (id, bucket) = (client.bucket(&check.bucket.name), &check.bucket);
        let (level, share) = match self {
            _ if bucket.quota.is_concurrent() => return (Level::empty(&bucket.quota, now), 1),
            Self::Memory(store) => (store.level(id, &bucket.quota, now), 1),
            Self::Redis(redis) => match bucket.fallback {
                _ if redis.is_up(&redis.digest(bucket)) => {
                    (redis.outbox().level(id, &bucket.quota, now), 1)
                }
                // No level has a say in these.
                Fallback::Allow | Fallback::Deny => return (Level::full(now), 1),
                _ => (redis.outbox().level(id, &bucket.quota, now), redis.share(bucket)),
            },
        };
        (Level { kept: tokens.saturating_mul(share.into()).min(MAX_DEBT), ..level }, share)
    }

    /// Whether it is too late for a [`refund`](Self::refund).
    pub(crate) fn has_lapsed(
        &self,
        client: ClientId,
        check: &Check,
        outcome: &Outcome,
        now: Timestamp,
    ) -> bool {
        let skew = self.skew_of(client.bucket(&check.bucket.name));
        skew.to_theirs(now) >= outcome.dated(skew).level.at + outcome.refundable_for(check)
    }

    /// Gives back the tokens that a check took with this `outcome`.
    pub(crate) fn refund(
        &self,
        client: ClientId,
        check: &Check,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let cause = match outcome.source {
            Source::Overdraft => Some(Cause::Overdraft),
            Source::Fallback if check.bucket.fallback == Fallback::Allow => Some(Cause::Unlimited),
            Source::Fallback => Some(Cause::Fallback),
            _ => None,
        };
        let skew = self.skew_of(client.bucket(&check.bucket.name));
        let refund = outcome.dated(skew).refund_in_store(check);
        self.change(client, &check.bucket, &refund, now, |redis, key| {
            let refund = match outcome.source {
                Source::Redis => Refund::of_take(refund),
                _ => Refund::new(refund, outcome.share, cause),
            };
            redis.outbox().refund(key, refund, now);
        });
    }

    /// Takes `cost` whatever the level.
    ///
    /// Only a counter's denied hits may wait, once it is over its limit.
    pub(crate) fn charge(
        &self,
        client: ClientId,
        bucket: &Bucket,
        cost: u64,
        urgency: Urgency,
        now: Timestamp,
    ) {
        let charge = Op::new(bucket.quota, Action::Charge, cost.min(MAX_DEBT));
        self.change(client, bucket, &charge, now, |redis, key| {
            let is_redis_up = redis.is_up(&key.digest);
            let share = if is_redis_up { 1 } else { redis.share(bucket) };
            let cause = match urgency {
                Urgency::Soon if is_redis_up => Cause::Denied,
                _ => Cause::Charge { is_redis_up },
            };
            let terms = (cause, share, &bucket.quota);
            redis.outbox().spend(key, terms, charge.cost, urgency, now);
        });
    }

    /// Makes sure that the bucket had no more than `remaining` tokens `at` that time.
    pub(crate) fn lower(
        &self,
        client: ClientId,
        bucket: &Bucket,
        remaining: u64,
        at: Timestamp,
        now: Timestamp,
    ) {
        if !bucket.has_tokens() {
            return;
        }
        let total = Change::total(bucket.quota, bucket.quota.burst.saturating_sub(remaining), at);
        let time = Time { ours: now, skew: self.skew() };
        let op = total.op(time);
        self.change(client, bucket, &op, now, |redis, key| {
            redis.outbox().raise_to(key, total, now)
        });
    }

    /// Lets nothing be taken for `length` from when that was `decided`.
    pub(crate) fn pause(
        &self,
        client: ClientId,
        bucket: &Bucket,
        length: Micros,
        decided: Timestamp,
        now: Timestamp,
    ) {
        let pause =
            Op::new(bucket.quota, Action::Pause { length, decided_at: Timestamp::NEVER }, 0);
        self.change(client, bucket, &pause, now, |redis, key| {
            redis.outbox().push(key, Change::pause(bucket.quota, decided + length, decided), now);
        });
    }

    /// Ends once Redis has the bucket's changes so far, or has had the `timeout` to take them.
    pub(crate) async fn settle(&self, purpose: &'static str, client: ClientId, bucket: &Bucket) {
        let Some(redis) = self.redis().filter(|redis| redis.is_up(&redis.digest(bucket))) else {
            return;
        };
        let id = client.bucket(&bucket.name);
        let acknowledged = redis.outbox().acknowledged(id, redis.now());
        flusher::send_ahead(redis, id, false);
        let _ = tokio::time::timeout(redis.timeout(), acknowledged)
            .instrument(redis_span(purpose))
            .await;
    }

    /// Runs `op` in memory, or has it put `into_outbox`.
    fn change(
        &self,
        client: ClientId,
        bucket: &Bucket,
        op: &Op,
        now: Timestamp,
        into_outbox: impl FnOnce(&RedisBackend, &BucketKey),
    ) {
        match self {
            _ if !bucket.has_tokens() => {}
            Self::Memory(store) => _ = store.run_one(client.bucket(&bucket.name), op, now),
            Self::Redis(redis) => {
                into_outbox(redis, &redis.key(client, bucket));
                // If the tasks cannot start, the next call says why.
                let _ = redis.start();
            }
        }
    }
}
