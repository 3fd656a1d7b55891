//! What a limiter keeps beside its buckets, and sending all of it that Redis lacks.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{
    agreement::Agreement,
    audit::log::AuditLog,
    instance_count::InstanceCount,
    outbox::flusher,
    places::{holders::Holders, leases},
    redis_backend::RedisBackend,
    rules::{ban_reporter, denial_counts::DenialCounts, rulebook::Rulebook},
    top::tally::Tally,
    usage::{bill::OpenBills, estimates::OpenEstimates},
};

/// The limiter shares them with its loops.
pub(crate) struct Records {
    pub(crate) instances: InstanceCount,
    pub(crate) agreement: Agreement,
    pub(crate) holders: Arc<Holders>,
    pub(crate) rulebook: Arc<Rulebook>,
    pub(crate) denial_counts: Arc<DenialCounts>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) tally: Tally,
    pub(crate) estimates: OpenEstimates,
    pub(crate) bills: Arc<OpenBills>,
    /// Tells the writing loop that something has come due.
    pub(super) wake: Arc<Notify>,
}

impl Records {
    /// Holders of places are numbered on from `first_holder`.
    pub(crate) fn new(
        first_holder: u64,
        capacity: usize,
        audit: Arc<AuditLog>,
        wake: Arc<Notify>,
    ) -> Self {
        Self {
            instances: InstanceCount::default(),
            agreement: Agreement::default(),
            holders: Arc::new(Holders::new(first_holder, capacity)),
            rulebook: Arc::default(),
            denial_counts: Arc::new(DenialCounts::new(capacity, audit.clone(), wake.clone())),
            audit,
            tally: Tally::default(),
            estimates: OpenEstimates::default(),
            bills: Arc::default(),
            wake,
        }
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
