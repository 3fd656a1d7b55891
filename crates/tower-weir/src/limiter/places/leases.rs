//! Keeping Redis's leases in step with this process's holders.

use std::sync::Arc;

use super::holders::{Holders, Lease};
use crate::{
    bucket::{Micros, Move, Timestamp},
    error::Fault,
    limiter::redis_backend::RedisBackend,
    store::Delivery,
};

/// What has come due in this time goes as one batch.
const TICK: Micros = Micros::MILLISECOND.times(100);
/// So that many leases at once cannot crowd out requests.
const MOST_A_TICK: usize = 4_096;
const RETRY: Micros = Micros::MILLISECOND.times(250);

/// The writing loop's state for places.
#[derive(Default)]
pub(crate) struct Leases {
    next_tick: Timestamp,
}

impl Leases {
    /// Sends what is due, and says when to come again.
    pub(crate) fn tick(
        &mut self,
        redis: &Arc<RedisBackend>,
        holders: &Arc<Holders>,
        has_connected: bool,
    ) -> Timestamp {
        let now = redis.now();
        if has_connected {
            // The node may have lost its leases, or gone back to some that have ended.
            holders.repeat_all(now);
        } else if now < self.next_tick {
            return self.next_tick;
        }
        if holders.is_idle(now) {
            return Timestamp::NEVER;
        }
        send_departures(redis, holders);
        let due = holders.take_due(now, MOST_A_TICK, |digest| redis.is_reachable(digest));
        send(redis, holders, due, Move::Renew);
        self.next_tick = now + TICK;
        self.next_tick
    }
}

/// Frees a place in Redis, now or once it answers again.
pub(super) fn leave(redis: &Arc<RedisBackend>, holders: &Arc<Holders>, mut lease: Lease) {
    lease.left_at = redis.now();
    match redis.is_reachable(&lease.digest) {
        true => send(redis, holders, vec![lease], Move::Leave),
        false => holders.queue_departure(lease),
    }
}

/// For after a call that may have stored a lease. If its holder left meanwhile, the
/// two calls may have reached Redis in the wrong order.
pub(super) fn leave_if_gone(redis: &Arc<RedisBackend>, holders: &Arc<Holders>, lease: Lease) {
    if !holders.has(&lease) {
        leave(redis, holders, lease);
    }
}

/// Sends the departures that Redis has missed, as far as it can be reached.
pub(crate) fn send_departures(redis: &Arc<RedisBackend>, holders: &Arc<Holders>) {
    let missed =
        holders.take_departures(redis.now(), MOST_A_TICK, |digest| redis.is_reachable(digest));
    send(redis, holders, missed, Move::Leave);
}

fn send(redis: &Arc<RedisBackend>, holders: &Arc<Holders>, leases: Vec<Lease>, step: Move) {
    if leases.is_empty() {
        return;
    }
    let _ = redis.start();
    if step == Move::Leave {
        holders.note_departing(&leases);
    }
    let tickets = redis.submit_patiently(leases.iter().map(|lease| lease.group(step)).collect());
    let (backend, holders) = (redis.clone(), holders.clone());
    redis.in_background(async move {
        for (lease, ticket) in leases.into_iter().zip(tickets) {
            let (last, holder) = (ticket.await.final_delivery().await, lease.holder);
            match (step, last.error()) {
                (Move::Leave, None) => holders.note_departed(lease),
                // Asking again would not help.
                (Move::Leave, Some(error)) if error.fault == Fault::NoPerm => {
                    backend.note_failure(&lease.digest, error)
                }
                (Move::Leave, Some(_)) => holders.queue_departure(lease),
                (_, error) => {
                    if error.is_some() {
                        holders.renew_by(&lease, backend.now() + RETRY);
                    }
                    if !matches!(last, Delivery::NotRun(_)) {
                        leave_if_gone(&backend, &holders, lease);
                    }
                }
            }
            if step == Move::Leave {
                holders.note_word_of_departure(holder);
            }
        }
    });
}
