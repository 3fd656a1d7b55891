//! The two loops of a limiter on Redis: one writes, and one reads.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    exit::OnShutdown,
    instance_count::Counter,
    outbox::flusher::Flusher,
    places::leases::Leases,
    records::Records,
    redis_backend::RedisBackend,
    rules::{ban_reporter::BanReporter, refresh},
    top::publisher::Publisher,
};
use crate::{
    bucket::{Micros, Timestamp},
    telemetry::OwedTokens,
};

/// The writing loop comes by this often with nothing due, which is in time for any lease.
const LONGEST_SLEEP: Micros = Micros::MILLISECOND.times(250);
const BETWEEN_READINGS: Duration = Duration::from_millis(500);

pub(crate) async fn run(redis: Arc<RedisBackend>, records: Arc<Records>) {
    let _on_shutdown = OnShutdown::new(&redis, &records);
    tokio::join!(biased; write(&redis, &records), read(&redis, &records));
}

/// Sends whatever is due. No step waits for an answer, so a frozen primary holds up no other.
async fn write(redis: &Arc<RedisBackend>, records: &Records) {
    let (mut flusher, mut leases, mut bans) = <(Flusher, Leases, BanReporter)>::default();
    let (mut connections, mut has_connected) = (redis.board().connections(), true);
    loop {
        let due = [
            flusher.tick(redis, has_connected),
            leases.tick(redis, &records.holders, has_connected),
            bans.tick(redis, &records.denial_counts),
        ];
        let now = redis.now();
        let pause = due.into_iter().fold(now + LONGEST_SLEEP, Timestamp::min).since(now);
        has_connected = tokio::select! {
            biased;
            _ = connections.changed() => true,
            () = records.wake.notified() => false,
            () = sleep(pause.max(Micros(1)).to_duration()) => false,
        };
    }
}

/// Keeps up with the rest of the fleet. Requests have the rules refreshed, so that an idle instance
/// sends nothing. Here that is done only after a break, in which Redis may have lost them.
async fn read(redis: &Arc<RedisBackend>, records: &Records) {
    let (mut counter, mut publisher, mut gauge) = <(Counter, Publisher, OwedTokens)>::default();
    let mut connections = redis.board().connections();
    loop {
        if connections.borrow_and_update().has_changed() {
            records.rulebook.freshness().note_break();
        }
        refresh::check_after_break(&records.rulebook, redis);
        redis.board().forget_old_failure();
        gauge.set(redis.outbox().tokens(redis.now()));
        let was_asked = records.instances.take_was_asked();
        tokio::join!(
            biased;
            counter.tick(redis, &records.instances, was_asked),
            publisher.tick(redis, &records.tally),
            records.agreement.tick(redis, was_asked),
            records.audit.send_all(redis),
        );
        sleep(BETWEEN_READINGS).await;
    }
}
