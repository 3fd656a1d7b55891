//! Deciding here, by the fallback or on an overdraft.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    attempt::{Attempt, is_denied},
    groups::Members,
    outcome::{Outcome, Status},
    placing,
};
use crate::{
    Source,
    bucket::Timestamp,
    limiter::{
        bucket::{Bucket, Fallback},
        core::Core,
        outbox::{queue::Urgency, spent::Cause},
        redis_backend::RedisBackend,
    },
    store::{BucketKey, ClientId, Digest},
};

pub(super) fn fall_back(
    core: &Arc<Core>,
    attempts: &mut [Attempt],
    members: &[usize],
    digest: Digest,
    now: Timestamp,
) {
    let Some(redis) = core.backend.redis() else { return };
    let client = attempts[members[0]].client;
    if attempts[members[0]].is_for_a_place() {
        return placing::decide_here(core, &mut attempts[members[0]]);
    }
    let marked = |outcome: Outcome| Outcome { is_on_own_clock: outcome.level.at == now, ..outcome };
    let mut counted = Members::new();
    for &member in members {
        let (id, check) = (attempts[member].id(), &attempts[member].check);
        let level = || redis.outbox().estimate(id, &check.op(), now);
        let outcome = match check.bucket.fallback {
            Fallback::Local | Fallback::Split => {
                counted.push(member);
                continue;
            }
            Fallback::Deny => Outcome::declared(Status::Unavailable, Source::Fallback, level()),
            Fallback::Allow => {
                let (outcome, bucket) =
                    (Outcome::declared(Status::Taken, Source::Fallback, level()), &check.bucket);
                let terms = (Cause::Unlimited, 1, &bucket.quota);
                redis.outbox().spend(
                    &redis.key(client, bucket),
                    terms,
                    check.cost,
                    Urgency::Now,
                    now,
                );
                outcome
            }
        };
        attempts[member].decide(marked(outcome));
    }
    if counted.is_empty() || is_denied(attempts) {
        return;
    }
    for &member in &counted {
        core.shares.usage.weigh(attempts[member].id(), &mut attempts[member].check, now);
    }
    let share = |member: &usize| redis.share(&attempts[*member].check.bucket);
    let shares: SmallVec<[u32; 4]> = counted.iter().map(share).collect();
    let checks = counted.iter().map(|member| &attempts[*member].check).zip(shares.iter().copied());
    let reply =
        redis.outbox().fall_back(client, digest, &checks.collect::<SmallVec<[_; 4]>>(), now);
    for ((member, share), level) in
        counted.into_iter().zip(shares).zip(reply.levels.iter().copied())
    {
        let (id, bucket) = (attempts[member].id(), &attempts[member].check.bucket);
        // A Redis that is only slow still tells of resets, refunds and bans.
        if !reply.is_admitted() && !redis.cache().is_fresh(id, now) && redis.is_reachable(&digest) {
            redis.outbox().look(
                &BucketKey { id, digest, name: bucket.name.clone() },
                bucket.quota,
                now,
            );
        }
        let outcome = Outcome::of(
            &attempts[member].check,
            Source::Fallback,
            share,
            level,
            reply.is_admitted(),
        );
        attempts[member].decide(marked(outcome));
        if reply.is_admitted() {
            core.shares.usage.record(id, &attempts[member].check, now);
        }
    }
}

/// Admits `cost` if the overdraft has room for it. Otherwise Redis is to be asked.
#[inline]
pub(super) fn overdraw(
    redis: &Arc<RedisBackend>,
    client: ClientId,
    bucket: &Bucket,
    cost: u64,
    now: Timestamp,
) -> Option<Outcome> {
    // A cost of 0 would bring no write, and so no news of others' debt.
    if bucket.overdraft == 0 || cost == 0 || bucket.quota.is_concurrent() {
        return None;
    }
    let (id, is_the_first) = (client.bucket(&bucket.name), redis.outbox().is_empty());
    let (digest, is_up) = (|| redis.digest(bucket), |digest: &Digest| redis.is_up(digest));
    let level = redis.outbox().overdraw(id, (bucket, cost), now, digest, is_up)?;
    if is_the_first {
        // If the tasks cannot start, the overdraft runs out and the next call says why.
        let _ = redis.start();
    }
    Some(Outcome::of_take(Source::Overdraft, level, true))
}
