//! From a denial to a ban: telling Redis of denial_counts, and pausing the bucket that has earned it.
//!
//! Redis picks one instance to start a ban, and counts nothing during it, so it is never
//! lengthened. An instance that cannot ask goes by its own count.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::denial_counts::{DenialCounts, Untold};
use crate::{
    bucket::Timestamp,
    limiter::{
        backend::Backend, bucket::Bucket, cache::dues::Pause, payer, redis_backend::RedisBackend,
    },
    store::{
        ClientId,
        scripts::bans::{self, Ban, Standing},
    },
    telemetry,
};

/// So that a flood of denials cannot crowd out requests, and one client's costs few calls.
const BATCH: usize = 256;
const BETWEEN_BATCHES: Duration = Duration::from_millis(25);

/// One denial under a limit with a ban.
pub(crate) struct Strike<'a> {
    pub(crate) client: ClientId,
    pub(crate) bucket: &'a Bucket,
    pub(crate) ban: Ban,
    pub(crate) is_during_a_pause: bool,
}

pub(crate) fn strike(
    denial_counts: &DenialCounts,
    backend: &Backend,
    strike: &Strike<'_>,
    now: Timestamp,
) {
    let Strike { client, bucket, ban, is_during_a_pause } = *strike;
    let id = client.bucket(&bucket.name);
    if is_during_a_pause {
        return denial_counts.restart(id, now);
    }
    let Some(is_earned) = denial_counts.add(id, ban, now) else { return };
    let pause = Pause { quota: bucket.quota, until: now + ban.length };
    match backend {
        Backend::Memory(store) if is_earned => {
            store.run_one(id, &pause.op(now), now);
            telemetry::ban(bucket.name());
        }
        Backend::Memory(_) => {}
        Backend::Redis(redis) => {
            let untold = || Untold {
                client,
                bucket: bucket.clone(),
                ban,
                count: 1,
                last_at: now,
                is_earned,
            };
            let will_be_told = denial_counts.keep(id, untold());
            if is_earned && !will_be_told {
                start_ban(redis, &untold());
            }
        }
    }
}

pub(crate) async fn run(denial_counts: &DenialCounts, redis: &Arc<RedisBackend>) {
    loop {
        if tell_some(denial_counts, redis).await {
            tokio::time::sleep(BETWEEN_BATCHES).await;
        } else {
            denial_counts.added.notified().await;
        }
    }
}

/// Says whether there were any to tell.
pub(crate) async fn tell_some(denial_counts: &DenialCounts, redis: &Arc<RedisBackend>) -> bool {
    let batch = denial_counts.take_untold(BATCH);
    join_all(batch.iter().map(|untold| tell(denial_counts, redis, untold))).await;
    !batch.is_empty()
}

async fn tell(denial_counts: &DenialCounts, redis: &Arc<RedisBackend>, untold: &Untold) {
    let Untold { client, ref bucket, ban, count, is_earned, .. } = *untold;
    let script = bans::strike(redis.digest(bucket), &bucket.name, ban, count, redis.redis_time());
    let standing = redis.run_script(script).await.map(|reply| Standing::of(&reply));
    let (id, now) = (client.bucket(&bucket.name), redis.clock.now());
    match standing {
        Ok(Standing::Earned) => start_ban(redis, untold),
        Err(_) if is_earned => start_ban(redis, untold),
        Ok(Standing::AlreadyBanned) => denial_counts.restart(id, now),
        // The count here was out of date, as it is after a `clear` elsewhere.
        Ok(Standing::Counted) if is_earned => denial_counts.forget(id, now),
        Ok(Standing::Counted) | Err(_) => {}
    }
}

fn start_ban(redis: &Arc<RedisBackend>, untold: &Untold) {
    let payee = redis.payee(untold.client, &untold.bucket);
    let pause = Pause { quota: untold.bucket.quota, until: untold.last_at + untold.ban.length };
    redis.ledger.owe_pause(&payee, pause, redis.clock.now());
    if !redis.store.is_down(&payee.digest) {
        payer::pay_ahead(redis, payee.id());
    }
    telemetry::ban(untold.bucket.name());
}
