//! Costs that were taken as estimates, and putting them right.

use std::{
    collections::BTreeMap,
    mem,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::bill::Bill;
use crate::{
    bucket::{MAX_DEBT, Timestamp},
    limiter::{
        backend::Backend,
        check::{input::Check, outcome::Outcome},
        outbox::queue::Urgency,
        sharing::usage::Usage,
    },
    store::{BucketId, ClientId},
};

/// What one decision has taken so far. Its refund and its reservations all go by
/// this, so together they give back no more than that. Nor do they give back what was
/// charged above the estimate, since the bound on debt may have cut that short.
pub(crate) struct Taken {
    tokens: Mutex<Tokens>,
    /// For the hook on settlements, if its limit has no tracking.
    pub(crate) bill: OnceLock<Arc<Bill>>,
}

struct Tokens {
    in_the_bucket: u64,
    /// The part of them that may go back.
    returnable: u64,
    /// The last that was set.
    true_cost: Option<u64>,
    /// That is final.
    is_refunded: bool,
}

impl Taken {
    pub(crate) fn new(cost: u64) -> Self {
        let tokens =
            Tokens { in_the_bucket: cost, returnable: cost, true_cost: None, is_refunded: false };
        Self { tokens: tokens.into(), bill: OnceLock::new() }
    }

    pub(crate) fn is_refunded(&self) -> bool {
        self.tokens.lock().is_refunded
    }

    pub(crate) fn set_cost(&self, cost: u64) {
        self.tokens.lock().true_cost = Some(cost.min(MAX_DEBT));
    }

    /// Gives what there is to refund, which is nothing the second time.
    pub(crate) fn refund(&self) -> u64 {
        self.bill.get().iter().for_each(|bill| bill.cancel());
        let mut tokens = self.tokens.lock();
        tokens.is_refunded = true;
        mem::take(&mut tokens.returnable)
    }
}

pub(crate) struct Estimate {
    pub(crate) client: ClientId,
    pub(crate) check: Check,
    pub(crate) outcome: Outcome,
    pub(crate) taken: Arc<Taken>,
    /// If its check shares its bucket.
    pub(crate) usage: Option<Arc<Usage>>,
}

impl Estimate {
    /// Charges or refunds the difference to the true cost, if one has been set.
    pub(crate) fn settle(&self, backend: &Backend, now: Timestamp) {
        // Held to the end, so that an older cost is never settled after a newer one.
        let tokens = &mut *self.taken.tokens.lock();
        let Some(cost) = tokens.true_cost.filter(|_| !tokens.is_refunded) else { return };
        let (bucket, unused) =
            (&self.check.bucket, Check { is_unused: true, ..self.check.clone() });
        let more = cost.saturating_sub(tokens.in_the_bucket);
        // What can no longer go back stays taken, and so is not charged again if the cost rises.
        let is_too_late = backend.has_lapsed(self.client, &unused, &self.outcome, now);
        let less = if is_too_late { 0 } else { tokens.returnable.saturating_sub(cost) };
        tokens.in_the_bucket = tokens.in_the_bucket + more - less;
        tokens.returnable = (tokens.returnable + more - less).min(self.check.cost);
        if let Some(usage) = &self.usage {
            let of = (self.client.bucket(&bucket.name), &self.check);
            usage.recount(backend, of, &self.outcome, more as i64 - less as i64, now);
        }
        if more > 0 {
            backend.charge(self.client, bucket, more, Urgency::Now, now);
        } else if less > 0 {
            backend.refund(self.client, &Check { cost: less, ..unused }, &self.outcome, now);
        }
    }

    /// What it has taken beyond its cost so far, until it is first settled.
    fn unspent(&self) -> u64 {
        let tokens = self.taken.tokens.lock();
        let is_open = tokens.in_the_bucket == self.check.cost && !tokens.is_refunded;
        if is_open { self.check.cost.saturating_sub(tokens.true_cost.unwrap_or(0)) } else { 0 }
    }
}

/// The estimates whose reservations are alive, by their buckets and their addresses.
#[derive(Default)]
pub(crate) struct OpenEstimates(Mutex<BTreeMap<(BucketId, usize), Arc<Estimate>>>);

fn key_of(estimate: &Arc<Estimate>) -> (BucketId, usize) {
    (estimate.client.bucket(&estimate.check.bucket.name), Arc::as_ptr(estimate).addr())
}

impl OpenEstimates {
    pub(crate) fn open(&self, estimate: Estimate) -> Arc<Estimate> {
        let estimate = Arc::new(estimate);
        self.0.lock().insert(key_of(&estimate), estimate.clone());
        estimate
    }

    pub(crate) fn close(&self, estimate: &Arc<Estimate>) {
        self.0.lock().remove(&key_of(estimate));
    }

    /// What a bucket's estimates have taken beyond their costs so far.
    pub(crate) fn unspent(&self, id: BucketId) -> u64 {
        let open: Vec<_> =
            self.0.lock().range((id, 0)..=(id, usize::MAX)).map(|(_, it)| it.clone()).collect();
        open.iter().map(|estimate| estimate.unspent()).fold(0, u64::saturating_add)
    }

    /// Settles each as it stands. They stay open.
    pub(crate) fn settle_all(&self, backend: &Backend, now: Timestamp) {
        let open: Vec<_> = self.0.lock().values().cloned().collect();
        open.iter().for_each(|estimate| estimate.settle(backend, now));
    }
}
