//! Telling Redis what the ledger owes it.
//!
//! One background task pays as soon as a bucket's primary answers. A request that
//! gets there first sends its bucket's dues ahead of itself. A payment that did not
//! run is owed again; one that may have run is owed as unsure, so it never counts twice.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::sleep};

use super::{
    cache::dues::{Payee, Payment},
    overdraft,
    permits::leases,
    redis_backend::RedisBackend,
};
use crate::{
    bucket::{Level, Micros, Op},
    store::{BucketId, Delivery, Reply, Ticket},
    telemetry::OwedTokens,
};

/// Buckets are paid this many at a time, and the next only once Redis has answered,
/// so the backlog of an outage cannot crowd out the requests that follow it.
const BATCH: usize = 128;
const BETWEEN_BATCHES: Duration = Duration::from_millis(2);
/// Looking through the dues is not done more often than this.
const BETWEEN_PASSES: Duration = Duration::from_millis(10);
const LONGEST_IDLE: Duration = Duration::from_millis(500);
/// Of `weir_owed_tokens`.
const BETWEEN_READINGS: Micros = Micros::MILLISECOND.times(400);

pub(super) async fn run(redis: Arc<RedisBackend>) {
    let mut health = redis.board.subscribe();
    let (mut gauge, mut next_reading) = (OwedTokens::default(), redis.clock.now());
    loop {
        pay_all(&redis).await;
        redis.board.forget_old_failure();
        if redis.clock.now() >= next_reading {
            gauge.set(redis.ledger.owed_tokens(redis.clock.now()));
            next_reading = redis.clock.now() + BETWEEN_READINGS;
        }
        sleep(BETWEEN_PASSES).await;
        tokio::select! {
            biased;
            () = redis.dues_added.notified() => {}
            _ = health.changed() => {}
            () = sleep(LONGEST_IDLE) => {}
        }
    }
}

/// Ends once nothing is owed, and no errand is left that could change that.
pub(super) async fn flush(redis: &Arc<RedisBackend>) {
    let is_paid_up = || {
        redis.ledger.payees(redis.clock.now(), |_| true).is_empty()
            && redis.ledger.overdrafts.is_empty()
            && !redis.holders.owes_departures()
    };
    loop {
        leases::tell_departures(redis);
        redis.ledger.overdrafts.hurry();
        pay_all(redis).await;
        // An errand may add dues before it ends, and the payer take them before it starts one.
        if is_paid_up() && !redis.has_errands() && is_paid_up() {
            return;
        }
        sleep(if redis.has_errands() { BETWEEN_BATCHES } else { BETWEEN_PASSES }).await;
    }
}

/// Sends what it can without waiting, for a limiter that is being dropped.
pub(super) fn pay_last(redis: &Arc<RedisBackend>) {
    overdraft::pay_last(redis);
    drop(pay(redis, &reachable(redis)));
}

async fn pay_all(redis: &Arc<RedisBackend>) {
    for batch in reachable(redis).chunks(BATCH) {
        let _ = pay(redis, batch).await;
        sleep(BETWEEN_BATCHES).await;
    }
}

fn reachable(redis: &RedisBackend) -> Vec<BucketId> {
    redis.ledger.payees(redis.clock.now(), |digest| !redis.store.is_down(digest))
}

/// Queues a bucket's dues, so that the next call to it finds them paid.
#[inline]
pub(super) fn pay_ahead(redis: &Arc<RedisBackend>, id: BucketId) {
    if redis.ledger.has_dues(id) {
        drop(pay(redis, &[id]));
    } else {
        overdraft::pay_ahead(redis, &[id]);
    }
}

/// Queues the dues of these buckets, behind any that are being queued. The
/// receiver is ready once the store has dealt with them.
pub(super) fn pay(redis: &Arc<RedisBackend>, buckets: &[BucketId]) -> oneshot::Receiver<()> {
    // First, since a refund of it would stop at a full bucket.
    overdraft::pay_ahead(redis, buckets);
    let (done, receiver) = oneshot::channel();
    let (payer, buckets) = (redis.clone(), buckets.to_vec());
    redis.errand(async move {
        for (payment, ticket) in submit_dues(&payer, &buckets) {
            let delivery = first_word(&payer, &payment, ticket).await;
            decisions(&payer, payment, delivery).await;
        }
        let _ = done.send(());
    });
    receiver
}

fn submit_dues(redis: &RedisBackend, buckets: &[BucketId]) -> Vec<(Payment, Ticket<Reply>)> {
    let _paying = redis.paying.lock();
    let (now, mut payments) = (redis.clock.now(), Vec::new());
    for id in buckets {
        redis.ledger.take_payments(*id, now, &mut payments);
    }
    if payments.is_empty() {
        return Vec::new();
    }
    for payment in &payments {
        redis.ledger.send(payment.payee.id(), &payment.op, now);
    }
    let groups = payments.iter().map(|payment| payment.payee.group(payment.op)).collect();
    payments.into_iter().zip(redis.store.submit_together(groups, redis.patience)).collect()
}

/// Gives tokens back to Redis, now or once it answers again. The receiver gets
/// the level that the refund found, if it ran at the first try.
pub(super) fn refund(redis: &Arc<RedisBackend>, payee: Payee, op: Op) -> oneshot::Receiver<Level> {
    let (found, receiver) = oneshot::channel();
    let (id, payment) = (payee.id(), Payment::refund(payee, op));
    if redis.store.is_down(&payment.payee.digest) {
        redis.ledger.restore(payment, redis.clock.now());
        return receiver;
    }
    pay_ahead(redis, id);
    redis.ledger.send(id, &op, redis.clock.now());
    let ticket = redis.store.submit(payment.payee.group(op), redis.patience);
    let payer = redis.clone();
    redis.errand(async move {
        let delivery = first_word(&payer, &payment, ticket).await;
        if let Some(level) = decisions(&payer, payment, delivery).await {
            let _ = found.send(level);
        }
    });
    receiver
}

async fn first_word(
    redis: &RedisBackend,
    payment: &Payment,
    ticket: Ticket<Reply>,
) -> Delivery<Reply> {
    let delivery = ticket.await;
    if !matches!(delivery, Delivery::Answered(_)) {
        redis.ledger.miss(payment.payee.id(), &payment.op, redis.clock.now());
    }
    delivery
}

/// Gives the level that the payment found, if it ran.
async fn decisions(
    redis: &RedisBackend,
    payment: Payment,
    delivery: Delivery<Reply>,
) -> Option<Level> {
    match delivery.final_word().await {
        Delivery::Answered(reply) => {
            redis.ledger.note_received(&payment, reply.found[0], redis.clock.now());
            return Some(reply.found[0]);
        }
        Delivery::NotRun(_) => redis.ledger.restore(payment, redis.clock.now()),
        Delivery::Lost(_) | Delivery::Late(..) => {
            redis.ledger.restore_unsure(payment, redis.clock.now());
        }
    }
    redis.dues_added.notify_one();
    None
}
