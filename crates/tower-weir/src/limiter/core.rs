//! What all clones of a limiter share.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};

use super::{
    Bucket,
    bare_quotas::BareQuotas,
    books::Books,
    census::Census,
    estimates::OpenEstimates,
    expected::Expected,
    fleet::{Rulebook, Strikes, Tally, publisher, teller},
    ledger::Ledger,
    overdraft, payer,
    places::{Holders, keeper},
    remote::Remote,
    waiting_room::WaitingRoom,
};
use crate::store::{
    Board, ClientId, ClientIds, Clock, Companion, Keys, MemoryStore, Observer, SharedStore,
};

/// What a core is made from, whatever its store.
pub(super) struct Setup {
    pub(super) keys: Keys,
    pub(super) board: Arc<Board>,
    pub(super) clock: Clock,
    pub(super) ids: ClientIds,
    pub(super) local_capacity: usize,
    pub(super) max_waiters: usize,
}

impl Setup {
    fn records(&self) -> Records {
        Records {
            census: Arc::default(),
            holders: Arc::new(Holders::new(self.ids.unique("holders"), self.local_capacity)),
            tally: Arc::default(),
            strikes: Arc::new(Strikes::new(self.local_capacity)),
        }
    }
}

pub(crate) struct Core {
    pub(super) books: Books,
    pub(super) keys: Keys,
    pub(super) board: Arc<Board>,
    pub(super) clock: Clock,
    pub(super) ids: ClientIds,
    pub(super) census: Arc<Census>,
    pub(super) waiting_room: WaitingRoom,
    pub(super) expected: Arc<Expected>,
    pub(super) holders: Arc<Holders>,
    pub(super) estimates: OpenEstimates,
    pub(crate) bare_quotas: BareQuotas,
    pub(super) rulebook: Arc<Rulebook>,
    pub(super) tally: Arc<Tally>,
    pub(super) strikes: Arc<Strikes>,
}

/// What a core shares with its background tasks.
#[derive(Clone)]
struct Records {
    census: Arc<Census>,
    holders: Arc<Holders>,
    tally: Arc<Tally>,
    strikes: Arc<Strikes>,
}

impl Core {
    pub(super) fn in_memory(setup: Setup) -> Self {
        let books = Books::Memory(Box::new(MemoryStore::new(setup.local_capacity)));
        let records = setup.records();
        Self::new(setup, books, records)
    }

    /// On the store that `open` makes. Requests wait `timeout` for it, other calls `patience`.
    pub(super) fn shared(
        setup: Setup,
        timeout: Duration,
        patience: Duration,
        open: impl FnOnce(Arc<dyn Observer>, Companion) -> Box<dyn SharedStore>,
    ) -> Self {
        let ledger = Arc::new(Ledger::new(setup.local_capacity));
        let records = setup.records();
        let remote = Arc::new_cyclic(|remote| {
            let (remote, shared) = (remote.clone(), records.clone());
            let companion = move || background(remote.upgrade(), shared.clone());
            Remote {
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
        Self::new(setup, Books::Shared(remote), records)
    }

    fn new(setup: Setup, books: Books, records: Records) -> Self {
        let Records { census, holders, tally, strikes } = records;
        Self {
            books,
            keys: setup.keys,
            board: setup.board,
            clock: setup.clock,
            ids: setup.ids,
            census,
            waiting_room: WaitingRoom::new(setup.max_waiters),
            expected: Arc::default(),
            holders,
            estimates: OpenEstimates::default(),
            bare_quotas: BareQuotas::default(),
            rulebook: Arc::default(),
            tally,
            strikes,
        }
    }

    #[inline]
    pub(super) fn client(&self, bucket: &Bucket) -> ClientId {
        self.ids.of(bucket.identity.as_bytes())
    }

    /// The same bucket. If it is named by a digest, with the identity that this process
    /// knows it by, if any.
    pub(super) fn identified(&self, bucket: &Bucket) -> Bucket {
        let known = |digest| self.tally.identity_of(digest, &bucket.name, &self.keys);
        let identity = bucket.identity.given_digest().and_then(known).unwrap_or(bucket.identity);
        Bucket { identity, ..bucket.clone() }
    }

    /// The same bucket, with the quota of its override if it has one.
    pub(super) fn overridden(&self, bucket: &Bucket) -> Bucket {
        let mut bucket = bucket.clone();
        self.rulebook.apply_to(&mut bucket, &self.keys, self.clock.now());
        bucket
    }
}

/// What runs beside the store's tasks, each time that they start.
fn background(remote: Option<Arc<Remote>>, records: Records) -> BoxFuture<'static, ()> {
    let Some(remote) = remote else { return async {}.boxed() };
    remote.forget_errands();
    remote.ledger.overdrafts.restore_all(remote.clock.now());
    Box::pin(async move {
        tokio::join!(
            biased;
            payer::run(remote.clone()),
            overdraft::run(remote.clone()),
            records.census.run(&remote),
            keeper::run(&remote),
            teller::run(&records.strikes, &remote),
            publisher::run(&records.tally, &remote),
        );
    })
}

impl Drop for Core {
    fn drop(&mut self) {
        if let Some(remote) = self.books.remote() {
            payer::pay_last(remote);
            remote.store.stop();
        }
    }
}
