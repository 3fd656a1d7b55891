//! What all clones of a limiter share.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    backend::Backend,
    bare_quotas::BareQuotas,
    bucket::Bucket,
    cache::tables::Ledger,
    instance_count::InstanceCount,
    overdraft, payer,
    permits::{holders::Holders, leases},
    redis_backend::RedisBackend,
    rules::{ban_reporter, denial_counts::DenialCounts, rulebook::Rulebook},
    usage::{estimates::OpenEstimates, publisher, tally::Tally},
    waiting::{expected::Expected, room::WaitingRoom},
};
use crate::store::{
    Board, ClientId, ClientIds, Clock, Companion, Keys, MemoryStore, Observer, SharedStore,
};

/// What a core is made from, whatever its store.
pub(crate) struct Setup {
    pub(crate) keys: Keys,
    pub(crate) board: Arc<Board>,
    pub(crate) clock: Clock,
    pub(crate) ids: ClientIds,
    pub(crate) local_capacity: usize,
    pub(crate) max_waiters: usize,
}

impl Setup {
    fn records(&self) -> Records {
        Records {
            instances: Arc::default(),
            holders: Arc::new(Holders::new(self.ids.unique("holders"), self.local_capacity)),
            tally: Arc::default(),
            denial_counts: Arc::new(DenialCounts::new(self.local_capacity)),
        }
    }
}

pub(crate) struct Core {
    pub(crate) backend: Backend,
    pub(crate) keys: Keys,
    pub(crate) board: Arc<Board>,
    pub(crate) clock: Clock,
    pub(crate) ids: ClientIds,
    pub(crate) instances: Arc<InstanceCount>,
    pub(crate) waiting_room: WaitingRoom,
    pub(crate) expected: Arc<Expected>,
    pub(crate) holders: Arc<Holders>,
    pub(crate) estimates: OpenEstimates,
    pub(crate) bare_quotas: BareQuotas,
    pub(crate) rulebook: Arc<Rulebook>,
    pub(crate) tally: Arc<Tally>,
    pub(crate) denial_counts: Arc<DenialCounts>,
}

/// What a core shares with its background tasks.
#[derive(Clone)]
struct Records {
    instances: Arc<InstanceCount>,
    holders: Arc<Holders>,
    tally: Arc<Tally>,
    denial_counts: Arc<DenialCounts>,
}

impl Core {
    pub(crate) fn in_memory(setup: Setup) -> Self {
        let backend = Backend::Memory(Box::new(MemoryStore::new(setup.local_capacity)));
        let records = setup.records();
        Self::new(setup, backend, records)
    }

    /// On the store that `open` makes. Requests wait `timeout` for it, other calls `patience`.
    pub(crate) fn shared(
        setup: Setup,
        timeout: Duration,
        patience: Duration,
        open: impl FnOnce(Arc<dyn Observer>, Companion) -> Box<dyn SharedStore>,
    ) -> Self {
        let ledger = Arc::new(Ledger::new(setup.local_capacity));
        let records = setup.records();
        let redis = Arc::new_cyclic(|redis| {
            let (redis, shared) = (redis.clone(), records.clone());
            let companion = move || background(redis.upgrade(), shared.clone());
            RedisBackend {
                store: open(ledger.clone(), Box::new(companion)),
                ledger,
                holders: records.holders.clone(),
                board: setup.board.clone(),
                keys: setup.keys.clone(),
                clock: setup.clock,
                instance: setup.ids.unique("instance"),
                timeout,
                patience,
                dues_added: Default::default(),
                paying: Default::default(),
                errands: Default::default(),
            }
        });
        Self::new(setup, Backend::Redis(redis), records)
    }

    fn new(setup: Setup, backend: Backend, records: Records) -> Self {
        let Records { instances, holders, tally, denial_counts } = records;
        Self {
            backend,
            keys: setup.keys,
            board: setup.board,
            clock: setup.clock,
            ids: setup.ids,
            instances,
            waiting_room: WaitingRoom::new(setup.max_waiters),
            expected: Arc::default(),
            holders,
            estimates: OpenEstimates::default(),
            bare_quotas: BareQuotas::default(),
            rulebook: Arc::default(),
            tally,
            denial_counts,
        }
    }

    #[inline]
    pub(crate) fn client(&self, bucket: &Bucket) -> ClientId {
        self.ids.of(bucket.identity.as_bytes())
    }

    /// The same bucket. If it is named by a digest, with the identity that this process
    /// knows it by, if any.
    pub(crate) fn identified(&self, bucket: &Bucket) -> Bucket {
        let known = |digest| self.tally.identity_of(digest, &bucket.name, &self.keys);
        let identity = bucket.identity.given_digest().and_then(known).unwrap_or(bucket.identity);
        Bucket { identity, ..bucket.clone() }
    }

    /// The same bucket, with the quota of its override if it has one.
    pub(crate) fn overridden(&self, bucket: &Bucket) -> Bucket {
        let mut bucket = bucket.clone();
        self.rulebook.apply_to(&mut bucket, &self.keys, self.clock.now());
        bucket
    }
}

/// What runs beside the store's tasks, each time that they start.
fn background(redis: Option<Arc<RedisBackend>>, records: Records) -> BoxFuture<'static, ()> {
    let Some(redis) = redis else { return async {}.boxed() };
    redis.forget_errands();
    redis.ledger.overdrafts.restore_all(redis.clock.now());
    Box::pin(async move {
        tokio::join!(
            biased;
            payer::run(redis.clone()),
            overdraft::run(redis.clone()),
            records.instances.run(&redis),
            leases::run(&redis),
            ban_reporter::run(&records.denial_counts, &redis),
            publisher::run(&records.tally, &redis),
        );
    })
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Some(redis) = self.backend.redis() {
            payer::pay_last(redis);
            redis.store.stop();
        }
    }
}
