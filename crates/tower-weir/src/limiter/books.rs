//! Where a limiter's buckets are kept, and what is done alike in both places.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{
    Bucket, Check, Fallback, ledger::Draw, payer, remote::Remote, ruling::Ruling, settlement,
};
use crate::{
    Source,
    bucket::{Action, Level, Op, Skew, Timestamp},
    store::{ClientId, MemoryStore},
};

pub(super) enum Books {
    Memory(Box<MemoryStore>),
    Shared(Arc<Remote>),
}

/// A refund that has been made, or sent.
pub(super) enum Receipt {
    Made { accepted: bool },
    Sent(Op, oneshot::Receiver<Level>),
}

impl Receipt {
    fn of(refund: &Op, found: Level) -> Self {
        Self::Made { accepted: refund.is_accepted_at(&found) }
    }

    /// Whether the bucket is known to have kept the tokens.
    pub(super) async fn was_refused(self) -> bool {
        match self {
            Self::Made { accepted } => !accepted,
            Self::Sent(refund, found) => {
                found.await.is_ok_and(|found| !refund.is_accepted_at(&found))
            }
        }
    }
}

impl Books {
    #[inline]
    pub(super) fn remote(&self) -> Option<&Arc<Remote>> {
        match self {
            Self::Memory(_) => None,
            Self::Shared(remote) => Some(remote),
        }
    }

    /// The source of a decision that the process makes while all is well.
    pub(super) fn own_source(&self) -> Source {
        match self {
            Self::Memory(_) => Source::Memory,
            Self::Shared(_) => Source::Cache,
        }
    }

    /// The store's clock against the process's.
    pub(super) fn skew(&self) -> Skew {
        self.remote().map_or(Skew::default(), |remote| remote.ledger.skew())
    }

    /// What `check` would find, as far as this process knows.
    pub(super) fn estimate(&self, client: ClientId, check: &Check, now: Timestamp) -> Level {
        let id = client.bucket(&check.bucket.name);
        match self {
            Self::Memory(store) => store.level(id, &check.bucket.quota, now),
            Self::Shared(remote) => remote.ledger.estimate(id, &check.op(), now),
        }
    }

    /// Gives a check's tokens back to where it took them from: memory, Redis or the allowance.
    pub(super) fn give_back(
        &self,
        client: ClientId,
        check: &Check,
        ruling: &Ruling,
        now: Timestamp,
    ) -> Receipt {
        let (id, refund) = (client.bucket(&check.bucket.name), ruling.refund(check));
        let remote = match self {
            Self::Memory(store) => return Receipt::of(&refund, store.run_one(id, &refund, now).0),
            Self::Shared(remote) => remote,
        };
        let draw = Draw { id, op: refund, quota: check.bucket.quota };
        let to_allowance = || Receipt::of(&refund, remote.ledger.spend(&[draw], now).found[0]);
        if ruling.source == Source::Fallback {
            let is_counted = matches!(check.bucket.fallback, Fallback::Local | Fallback::Split);
            return match is_counted && remote.ledger.has_allowance(id) {
                true => to_allowance(),
                false => Receipt::Made { accepted: true },
            };
        }
        if ruling.source == Source::Overdraft && remote.ledger.undo_advance(id, &refund, now) {
            return match remote.ledger.has_allowance(id) {
                true => to_allowance(),
                false => Receipt::Made { accepted: true },
            };
        }
        let payee = remote.payee(client, &check.bucket);
        if remote.store.is_down(&payee.digest) {
            // The allowance starts from a level that has these tokens in it.
            let receipt = to_allowance();
            drop(payer::refund(remote, payee, refund));
            return receipt;
        }
        Receipt::Sent(refund, payer::refund(remote, payee, refund))
    }

    /// Gives back the tokens of a request that went ahead. If the fallback admitted
    /// it, they have been booked as owed since, and that is undone too.
    pub(super) fn refund(&self, client: ClientId, check: &Check, ruling: &Ruling, now: Timestamp) {
        let receipt = self.give_back(client, check, ruling, now);
        let Some(remote) = self.remote().filter(|_| ruling.source == Source::Fallback) else {
            return;
        };
        if matches!(receipt, Receipt::Made { accepted: false }) {
            return;
        }
        let payee = remote.payee(client, &check.bucket);
        let paid = remote.ledger.withdraw(&payee, check.cost, now);
        if paid > 0 {
            let refund = Op::new(check.bucket.quota, ruling.refund(check).action, paid);
            drop(payer::refund(remote, payee, refund));
        }
    }

    /// Adds the cost of a denied check to its counter.
    pub(super) fn count_denied(
        &self,
        client: ClientId,
        check: &Check,
        ruling: &Ruling,
        now: Timestamp,
    ) {
        let bucket = &check.bucket;
        // As the payer would send it, which keeps a count that is above a lowered quota.
        let report =
            Action::Report { credit: 0, up_to: bucket.quota.ceiling(), until: Timestamp::NEVER };
        let charge = Op { action: report, ..check.op() };
        let (denied_at, store_time) = (ruling.level.at, self.skew().to_theirs(now));
        let has_window_ended =
            store_time > denied_at && bucket.quota.turns(denied_at, store_time) > 0;
        match self {
            _ if check.cost == 0 || has_window_ended => {}
            Self::Memory(store) => _ = store.run_one(client.bucket(&bucket.name), &charge, now),
            Self::Shared(remote) => settlement::denied(remote, client, check, ruling),
        }
    }

    /// Runs a charge or a report. If Redis is asked, the receiver is ready once it has been.
    pub(super) fn charge(
        &self,
        client: ClientId,
        bucket: &Bucket,
        charge: Op,
        now: Timestamp,
    ) -> Option<oneshot::Receiver<()>> {
        match self {
            _ if !bucket.has_tokens() => None,
            Self::Memory(store) => {
                store.run_one(client.bucket(&bucket.name), &charge, now);
                None
            }
            Self::Shared(remote) => Some(settlement::charge(remote, client, bucket, charge)),
        }
    }
}
