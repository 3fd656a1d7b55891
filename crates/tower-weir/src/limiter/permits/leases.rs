//! Keeping Redis's leases in step with this process's holders.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::holders::Lease;
use crate::{
    bucket::{Micros, Move, Timestamp},
    error::Fault,
    limiter::redis_backend::RedisBackend,
    store::{Delivery, Digest, Reply, Ticket},
};

/// What has come due in this time goes as one batch.
const TICK: Duration = Duration::from_millis(100);
/// So that many leases at once cannot crowd out requests.
const MOST_A_TICK: usize = 4_096;
const RETRY: Micros = Micros::MILLISECOND.times(250);

pub(crate) async fn run(redis: &Arc<RedisBackend>) {
    let mut health = redis.board.subscribe();
    loop {
        while redis.holders.is_idle() {
            redis.holders.needed.notified().await;
        }
        // A node that has come back, or has been replaced, may have lost its leases.
        if health.borrow_and_update().has_changed() {
            redis.holders.renew_all_by(redis.clock.now());
        }
        tell_departures(redis);
        renew(redis);
        sleep(TICK).await;
    }
}

fn renew(redis: &Arc<RedisBackend>) {
    let is_reachable = |digest: &Digest| !redis.store.is_down(digest);
    let due = redis.holders.take_due(redis.clock.now(), MOST_A_TICK, is_reachable);
    if due.is_empty() {
        return;
    }
    let groups = due.iter().map(|lease| lease.group(Move::Renew)).collect();
    let (tickets, keeper) = (redis.store.submit_together(groups, redis.patience), redis.clone());
    let hear_all = async move {
        for (lease, ticket) in due.into_iter().zip(tickets) {
            let word = ticket.await.final_word().await;
            if word.error().is_some() {
                keeper.holders.renew_by(&lease, keeper.clock.now() + RETRY);
            }
            if !matches!(word, Delivery::NotRun(_)) {
                leave_if_gone(&keeper, lease);
            }
        }
    };
    redis.errand(hear_all);
}

/// For after a call that may have stored a lease. If its holder left meanwhile, the
/// two calls may have reached Redis in the wrong order.
pub(super) fn leave_if_gone(redis: &Arc<RedisBackend>, lease: Lease) {
    if !redis.holders.has(&lease) {
        leave(redis, lease);
    }
}

/// Frees a place in Redis, now or once it answers again.
pub(super) fn leave(redis: &Arc<RedisBackend>, lease: Lease) {
    let lapses = redis.clock.now() + lease.quota.period;
    if redis.store.is_down(&lease.digest) {
        return redis.holders.owe_departure(lease, lapses);
    }
    let ticket = redis.store.submit(lease.group(Move::Leave), redis.patience);
    redis.errand(hear_departure(redis.clone(), lease, lapses, ticket));
}

/// Sends the departures that Redis has missed, as far as it can be reached.
pub(crate) fn tell_departures(redis: &Arc<RedisBackend>) {
    let is_reachable = |digest: &Digest| !redis.store.is_down(digest);
    let missed = redis.holders.take_departures(redis.clock.now(), MOST_A_TICK, is_reachable);
    if missed.is_empty() {
        return;
    }
    let groups = missed.iter().map(|(lease, _)| lease.group(Move::Leave)).collect();
    let tickets = redis.store.submit_together(groups, redis.patience);
    for ((lease, lapses), ticket) in missed.into_iter().zip(tickets) {
        redis.errand(hear_departure(redis.clone(), lease, lapses, ticket));
    }
}

async fn hear_departure(
    redis: Arc<RedisBackend>,
    lease: Lease,
    lapses: Timestamp,
    ticket: Ticket<Reply>,
) {
    match ticket.await.final_word().await.error() {
        None => {}
        // Asking again would not help.
        Some(error) if error.fault == Fault::NoPerm => redis.note_failure(&lease.digest, error),
        Some(_) => redis.holders.owe_departure(lease, lapses),
    }
}
