//! Telling Redis what the ledger owes it.
//!
//! One background task pays as soon as a bucket's primary answers. A request that
//! gets there first sends its bucket's dues ahead of itself. A payment that did not
//! run is owed again; one that may have run is owed as unsure, so it never counts twice.

use std::{sync::Arc, time::Duration};

use tokio::{sync::oneshot, time::sleep};

use super::{
    ledger::{Payee, Payment},
    overdraft,
    places::keeper,
    remote::Remote,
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

pub(super) async fn run(remote: Arc<Remote>) {
    let mut health = remote.board.subscribe();
    let (mut gauge, mut next_reading) = (OwedTokens::default(), remote.clock.now());
    loop {
        pay_all(&remote).await;
        remote.board.forget_old_failure();
        if remote.clock.now() >= next_reading {
            gauge.set(remote.ledger.owed_tokens(remote.clock.now()));
            next_reading = remote.clock.now() + BETWEEN_READINGS;
        }
        sleep(BETWEEN_PASSES).await;
        tokio::select! {
            biased;
            () = remote.dues_added.notified() => {}
            _ = health.changed() => {}
            () = sleep(LONGEST_IDLE) => {}
        }
    }
}

/// Ends once nothing is owed, and no errand is left that could change that.
pub(super) async fn flush(remote: &Arc<Remote>) {
    let is_paid_up = || {
        remote.ledger.payees(remote.clock.now(), |_| true).is_empty()
            && remote.ledger.overdrafts.is_empty()
            && !remote.holders.owes_departures()
    };
    loop {
        keeper::tell_departures(remote);
        remote.ledger.overdrafts.hurry();
        pay_all(remote).await;
        // An errand may add dues before it ends, and the payer take them before it starts one.
        if is_paid_up() && !remote.has_errands() && is_paid_up() {
            return;
        }
        sleep(if remote.has_errands() { BETWEEN_BATCHES } else { BETWEEN_PASSES }).await;
    }
}

/// Sends what it can without waiting, for a limiter that is being dropped.
pub(super) fn pay_last(remote: &Arc<Remote>) {
    overdraft::pay_last(remote);
    drop(pay(remote, &reachable(remote)));
}

async fn pay_all(remote: &Arc<Remote>) {
    for batch in reachable(remote).chunks(BATCH) {
        let _ = pay(remote, batch).await;
        sleep(BETWEEN_BATCHES).await;
    }
}

fn reachable(remote: &Remote) -> Vec<BucketId> {
    remote.ledger.payees(remote.clock.now(), |digest| !remote.store.is_down(digest))
}

/// Queues a bucket's dues, so that the next call to it finds them paid.
#[inline]
pub(super) fn pay_ahead(remote: &Arc<Remote>, id: BucketId) {
    if remote.ledger.has_dues(id) {
        drop(pay(remote, &[id]));
    } else {
        overdraft::pay_ahead(remote, &[id]);
    }
}

/// Queues the dues of these buckets, behind any that are being queued. The
/// receiver is ready once the store has dealt with them.
pub(super) fn pay(remote: &Arc<Remote>, buckets: &[BucketId]) -> oneshot::Receiver<()> {
    // First, since a refund of it would stop at a full bucket.
    overdraft::pay_ahead(remote, buckets);
    let (done, receiver) = oneshot::channel();
    let (payer, buckets) = (remote.clone(), buckets.to_vec());
    remote.errand(async move {
        for (payment, ticket) in submit_dues(&payer, &buckets) {
            let delivery = first_word(&payer, &payment, ticket).await;
            conclude(&payer, payment, delivery).await;
        }
        let _ = done.send(());
    });
    receiver
}

fn submit_dues(remote: &Remote, buckets: &[BucketId]) -> Vec<(Payment, Ticket<Reply>)> {
    let _paying = remote.paying.lock();
    let (now, mut payments) = (remote.clock.now(), Vec::new());
    for id in buckets {
        remote.ledger.take_payments(*id, now, &mut payments);
    }
    if payments.is_empty() {
        return Vec::new();
    }
    for payment in &payments {
        remote.ledger.send(payment.payee.id(), &payment.op, now);
    }
    let groups = payments.iter().map(|payment| payment.payee.group(payment.op)).collect();
    payments.into_iter().zip(remote.store.submit_together(groups, remote.patience)).collect()
}

/// Gives tokens back to Redis, now or once it answers again. The receiver gets
/// the level that the refund found, if it ran at the first try.
pub(super) fn refund(remote: &Arc<Remote>, payee: Payee, op: Op) -> oneshot::Receiver<Level> {
    let (found, receiver) = oneshot::channel();
    let (id, payment) = (payee.id(), Payment::refund(payee, op));
    if remote.store.is_down(&payment.payee.digest) {
        remote.ledger.restore(payment, remote.clock.now());
        return receiver;
    }
    pay_ahead(remote, id);
    remote.ledger.send(id, &op, remote.clock.now());
    let ticket = remote.store.submit(payment.payee.group(op), remote.patience);
    let payer = remote.clone();
    remote.errand(async move {
        let delivery = first_word(&payer, &payment, ticket).await;
        if let Some(level) = conclude(&payer, payment, delivery).await {
            let _ = found.send(level);
        }
    });
    receiver
}

async fn first_word(remote: &Remote, payment: &Payment, ticket: Ticket<Reply>) -> Delivery<Reply> {
    let delivery = ticket.await;
    if !matches!(delivery, Delivery::Answered(_)) {
        remote.ledger.miss(payment.payee.id(), &payment.op, remote.clock.now());
    }
    delivery
}

/// Gives the level that the payment found, if it ran.
async fn conclude(remote: &Remote, payment: Payment, delivery: Delivery<Reply>) -> Option<Level> {
    match delivery.final_word().await {
        Delivery::Answered(reply) => {
            remote.ledger.note_received(&payment, reply.found[0], remote.clock.now());
            return Some(reply.found[0]);
        }
        Delivery::NotRun(_) => remote.ledger.restore(payment, remote.clock.now()),
        Delivery::Lost(_) | Delivery::Late(..) => {
            remote.ledger.restore_unsure(payment, remote.clock.now());
        }
    }
    remote.dues_added.notify_one();
    None
}
