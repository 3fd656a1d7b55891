//! Where a limiter's buckets are kept, and what is done alike in both places.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{
    bucket::{Bucket, Fallback},
    cache::tables::Draw,
    check::{input::Check, outcome::Outcome},
    payer,
    redis_backend::RedisBackend,
    settlement,
};
use crate::{
    Source,
    bucket::{Action, Level, Op, Skew, Timestamp},
    store::{ClientId, MemoryStore},
};

pub(crate) enum Backend {
    Memory(Box<MemoryStore>),
    Redis(Arc<RedisBackend>),
}

/// A refund that has been made, or sent.
pub(crate) enum Receipt {
    Made { accepted: bool },
    Sent(Op, oneshot::Receiver<Level>),
}

impl Receipt {
    fn of(refund: &Op, found: Level) -> Self {
        Self::Made { accepted: refund.is_accepted_at(&found) }
    }

    /// Whether the bucket is known to have kept the tokens.
    pub(crate) async fn was_refused(self) -> bool {
        match self {
            Self::Made { accepted } => !accepted,
            Self::Sent(refund, found) => {
                found.await.is_ok_and(|found| !refund.is_accepted_at(&found))
            }
        }
    }
}

impl Backend {
    #[inline]
    pub(crate) fn redis(&self) -> Option<&Arc<RedisBackend>> {
        match self {
            Self::Memory(_) => None,
            Self::Redis(redis) => Some(redis),
        }
    }

    /// The source of a decision that the process makes while all is well.
    pub(crate) fn own_source(&self) -> Source {
        match self {
            Self::Memory(_) => Source::Memory,
            Self::Redis(_) => Source::Cache,
        }
    }

    /// The store's clock against the process's.
    pub(crate) fn skew(&self) -> Skew {
        self.redis().map_or(Skew::default(), |redis| redis.ledger.skew())
    }

    /// What `check` would find, as far as this process knows.
    pub(crate) fn estimate(&self, client: ClientId, check: &Check, now: Timestamp) -> Level {
        let id = client.bucket(&check.bucket.name);
        match self {
            Self::Memory(store) => store.level(id, &check.bucket.quota, now),
            Self::Redis(redis) => redis.ledger.estimate(id, &check.op(), now),
        }
    }

    /// Gives a check's tokens back to where it took them from: memory, Redis or the allowance.
    pub(crate) fn give_back(
        &self,
        client: ClientId,
        check: &Check,
        outcome: &Outcome,
        now: Timestamp,
    ) -> Receipt {
        let (id, refund) = (client.bucket(&check.bucket.name), outcome.refund(check));
        let redis = match self {
            Self::Memory(store) => return Receipt::of(&refund, store.run_one(id, &refund, now).0),
            Self::Redis(redis) => redis,
        };
        let draw = Draw { id, op: refund, quota: check.bucket.quota };
        let to_allowance = || Receipt::of(&refund, redis.ledger.spend(&[draw], now).found[0]);
        if outcome.source == Source::Fallback {
            let is_counted = matches!(check.bucket.fallback, Fallback::Local | Fallback::Split);
            return match is_counted && redis.ledger.has_allowance(id) {
                true => to_allowance(),
                false => Receipt::Made { accepted: true },
            };
        }
        if outcome.source == Source::Overdraft && redis.ledger.undo_advance(id, &refund, now) {
            return match redis.ledger.has_allowance(id) {
                true => to_allowance(),
                false => Receipt::Made { accepted: true },
            };
        }
        let payee = redis.payee(client, &check.bucket);
        if redis.store.is_down(&payee.digest) {
            // The allowance starts from a level that has these tokens in it.
            let receipt = to_allowance();
            drop(payer::refund(redis, payee, refund));
            return receipt;
        }
        Receipt::Sent(refund, payer::refund(redis, payee, refund))
    }

    /// Gives back the tokens of a request that went ahead. If the fallback admitted
    /// it, they have been booked as owed since, and that is undone too.
    pub(crate) fn refund(
        &self,
        client: ClientId,
        check: &Check,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let receipt = self.give_back(client, check, outcome, now);
        let Some(redis) = self.redis().filter(|_| outcome.source == Source::Fallback) else {
            return;
        };
        if matches!(receipt, Receipt::Made { accepted: false }) {
            return;
        }
        let payee = redis.payee(client, &check.bucket);
        let paid = redis.ledger.withdraw(&payee, check.cost, now);
        if paid > 0 {
            let refund = Op::new(check.bucket.quota, outcome.refund(check).action, paid);
            drop(payer::refund(redis, payee, refund));
        }
    }

    /// Adds the cost of a denied check to its counter.
    pub(crate) fn count_denied(
        &self,
        client: ClientId,
        check: &Check,
        outcome: &Outcome,
        now: Timestamp,
    ) {
        let bucket = &check.bucket;
        // As the payer would send it, which keeps a count that is above a lowered quota.
        let report =
            Action::Report { credit: 0, up_to: bucket.quota.ceiling(), until: Timestamp::NEVER };
        let charge = Op { action: report, ..check.op() };
        let (denied_at, store_time) = (outcome.level.at, self.skew().to_theirs(now));
        let has_window_ended =
            store_time > denied_at && bucket.quota.turns(denied_at, store_time) > 0;
        match self {
            _ if check.cost == 0 || has_window_ended => {}
            Self::Memory(store) => _ = store.run_one(client.bucket(&bucket.name), &charge, now),
            Self::Redis(redis) => settlement::denied(redis, client, check, outcome),
        }
    }

    /// Runs a charge or a report. If Redis is asked, the receiver is ready once it has been.
    pub(crate) fn charge(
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
            Self::Redis(redis) => Some(settlement::charge(redis, client, bucket, charge)),
        }
    }
}
