//! The two loops of a limiter on Redis: one writes, and one reads.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::sleep};

use super::{
    agreement::Agreement,
    exit::OnShutdown,
    instance_count::{Counter, InstanceCount},
    outbox::flusher::{self, Flusher},
    permits::{
        holders::Holders,
        leases::{self, Leases},
    },
    redis_backend::RedisBackend,
    rules::{
        ban_reporter::{self, BanReporter},
        denial_counts::DenialCounts,
        refresh,
        rulebook::Rulebook,
    },
    usage::{estimates::OpenEstimates, publisher::Publisher, tally::Tally},
};
use crate::{
    bucket::{Micros, Timestamp},
    telemetry::OwedTokens,
};

/// The writing loop comes by this often with nothing due, which is in time for any lease.
const LONGEST_SLEEP: Micros = Micros::MILLISECOND.times(250);
const BETWEEN_READINGS: Duration = Duration::from_millis(500);

/// What a limiter keeps beside its buckets, and shares with its loops.
pub(crate) struct Records {
    pub(crate) instances: InstanceCount,
    pub(crate) agreement: Agreement,
    pub(crate) holders: Arc<Holders>,
    pub(crate) rulebook: Arc<Rulebook>,
    pub(crate) denial_counts: Arc<DenialCounts>,
    pub(crate) tally: Tally,
    pub(crate) estimates: OpenEstimates,
    /// Tells the writing loop that something has come due.
    wake: Arc<Notify>,
}

impl Records {
    /// Holders of places are numbered on from `first_holder`.
    pub(crate) fn new(first_holder: u64, capacity: usize, wake: Arc<Notify>) -> Self {
        Self {
            instances: InstanceCount::default(),
            agreement: Agreement::default(),
            holders: Arc::new(Holders::new(first_holder, capacity)),
            rulebook: Arc::default(),
            denial_counts: Arc::new(DenialCounts::new(capacity, wake.clone())),
            tally: Tally::default(),
            estimates: OpenEstimates::default(),
            wake,
        }
    }
}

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
        );
        sleep(BETWEEN_READINGS).await;
    }
}

/// Whether Redis has all that this process has for it, and no work is left that could add more.
pub(crate) fn is_flushed(redis: &RedisBackend, records: &Records) -> bool {
    let is_sent = || {
        redis.outbox().is_empty()
            && !records.holders.has_departures()
            && !records.denial_counts.has_unreported()
    };
    // Work in the background may add to the outbox before it ends.
    is_sent() && !redis.has_background_work() && is_sent()
}

pub(crate) async fn flush(redis: &Arc<RedisBackend>, records: &Records) {
    while !is_flushed(redis, records) {
        ban_reporter::report_some(redis, &records.denial_counts);
        leases::send_departures(redis, &records.holders);
        flusher::send_waiting(redis).await;
    }
}
