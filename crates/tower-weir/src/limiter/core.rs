//! What all clones of a limiter share.

use std::{collections::HashMap, sync::Arc};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    audit::log::AuditLog,
    backend::Backend,
    background,
    bare_quotas::BareQuotas,
    bucket::Bucket,
    cache::table::Cache,
    check::{input::Check, outcome::Outcome},
    exit,
    outbox::table::Outbox,
    places::ceiling::Ceilings,
    records::Records,
    redis_backend::RedisBackend,
    sharing::Shares,
    usage::{
        alert::AlertHook,
        bill::{Recorder, UsageStore},
        settlement::SettlementHook,
    },
    waiting::{queue::Queues, room::WaitingRoom},
};
use crate::{
    StoreError,
    error::Fault,
    store::{
        ClientId, ClientIds, Clock, HealthBoard, Keys, MemoryStore, Settings, usage::MemoryUsage,
    },
};

/// Without Redis, a limiter keeps this many clients' days for each bucket of its capacity.
const USAGE_ROWS_A_BUCKET: usize = 10;

/// What a core is made from, whatever its backend.
pub(super) struct Setup {
    pub(super) keys: Keys,
    pub(super) board: Arc<HealthBoard>,
    pub(super) clock: Clock,
    pub(super) ids: ClientIds,
    pub(super) local_capacity: usize,
    pub(super) max_waiters: usize,
    pub(super) on_settlement: Option<SettlementHook>,
    pub(super) on_alert: Option<AlertHook>,
}

/// It only holds the parts together, and has no state of its own.
pub(crate) struct Core {
    pub(crate) backend: Backend,
    pub(crate) records: Arc<Records>,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) keys: Keys,
    pub(crate) board: Arc<HealthBoard>,
    pub(crate) clock: Clock,
    pub(crate) ids: ClientIds,
    pub(crate) waiting_room: WaitingRoom,
    pub(crate) queues: Queues,
    pub(crate) shares: Shares,
    pub(crate) ceilings: Ceilings,
    pub(crate) bare_quotas: BareQuotas,
    /// For each limit of a layer, by its name's hash: whether it is concurrent, and its cost.
    pub(crate) limits: Mutex<HashMap<u128, (bool, u64)>>,
}

impl Core {
    /// Without `redis`, the buckets are in memory.
    pub(super) fn new(setup: Setup, redis: Option<Settings>) -> Self {
        let Setup {
            keys,
            board,
            clock,
            ids,
            local_capacity: capacity,
            max_waiters,
            on_settlement,
            on_alert,
        } = setup;
        let wake = Arc::new(Notify::new());
        let audit = Arc::new(AuditLog::new(keys.clone(), ids.unique("audit")));
        let records = Arc::new(Records::new(ids.unique("holders"), capacity, audit, wake.clone()));
        let on_redis = |settings| {
            let (cache, records) = (Arc::new(Cache::new(capacity)), records.clone());
            let outbox = Arc::new(Outbox::new(cache.clone(), capacity, wake));
            let loops = Box::new(move |redis| background::run(redis, records.clone()).boxed());
            let redis = RedisBackend::new(
                settings,
                keys.clone(),
                ids.unique("instance"),
                (cache, outbox),
                loops,
            );
            Backend::Redis(Arc::new(redis))
        };
        let bare_quotas = BareQuotas::new(redis.is_none());
        let backend =
            redis.map_or_else(|| Backend::Memory(Box::new(MemoryStore::new(capacity))), on_redis);
        let in_memory =
            || UsageStore::Memory(MemoryUsage::new(capacity.saturating_mul(USAGE_ROWS_A_BUCKET)));
        let store = backend.redis().cloned().map_or_else(in_memory, UsageStore::Redis);
        let recorder =
            Recorder { store, ids, clock, on_settlement, on_alert, open: records.bills.clone() };
        Self {
            bare_quotas,
            backend,
            recorder: Arc::new(recorder),
            records,
            keys,
            board,
            clock,
            ids,
            waiting_room: WaitingRoom::new(max_waiters),
            queues: Queues::new(),
            shares: Shares::new(capacity),
            ceilings: Ceilings::new(capacity),
            limits: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn client(&self, bucket: &Bucket) -> ClientId {
        self.ids.of(bucket.identity.as_bytes())
    }

    /// The same bucket. If it is named by a digest, with the identity that this process
    /// knows it by, if any.
    pub(crate) fn identified(&self, bucket: &Bucket) -> Bucket {
        let known = |digest| self.records.tally.identity_of(digest, &bucket.name, &self.keys);
        let identity = bucket.identity.given_digest().and_then(known).unwrap_or(bucket.identity);
        self.named_here(Bucket { identity, ..bucket.clone() })
    }

    /// A bucket that has the name of a layer's bare quota is that layer's.
    #[inline]
    pub(crate) fn named_here(&self, bucket: Bucket) -> Bucket {
        self.renamed(&bucket).unwrap_or(bucket)
    }

    /// The same, or `None` if it is no other.
    #[inline]
    pub(crate) fn renamed(&self, bucket: &Bucket) -> Option<Bucket> {
        self.bare_quotas.find(&bucket.name).map(|name| Bucket { name, ..bucket.clone() })
    }

    /// The same, with the quota of its override if it has one.
    pub(crate) fn overridden(&self, bucket: &Bucket) -> Bucket {
        let mut bucket = self.identified(bucket);
        self.records.rulebook.apply_to(&mut bucket, &self.keys, self.clock.now());
        bucket
    }

    /// Takes back from its bucket and from its client's share what a check took with this `outcome`.
    pub(crate) fn refund(&self, client: ClientId, check: &Check, outcome: &Outcome) {
        let (of, now) = ((client.bucket(&check.bucket.name), check), self.clock.now());
        self.backend.refund(client, check, outcome, now);
        self.shares.usage.recount(&self.backend, of, outcome, -(check.cost as i64), now);
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Some(redis) = self.backend.redis() {
            self.records.bills.record_all();
            exit::flush_blocking(redis, &self.records);
            redis.outbox().log_usage(redis.now());
            redis.stop(StoreError::new(Fault::Other, "the limiter has been dropped"));
        }
    }
}
