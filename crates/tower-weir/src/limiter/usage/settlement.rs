//! One request's final cost.

use std::{fmt, sync::Arc};

use super::meter::Tokens;
use crate::{
    bucket::Amount,
    limiter::bucket::Bucket,
    store::{Digest, Keys},
};

pub(crate) type SettlementHook = Arc<dyn Fn(&Settlement) + Send + Sync>;

/// What one request has come to under one limit, for [`on_settlement`](crate::LimiterBuilder::on_settlement).
#[derive(Clone)]
pub struct Settlement {
    pub(crate) bucket: Bucket,
    pub(crate) digest: Digest,
    pub(crate) model: Option<Arc<str>>,
    /// The client's key, if that is public.
    pub(crate) public_key: Option<Arc<str>>,
    pub(crate) estimate: u64,
    pub(crate) cost: Cost,
}

/// A request's true cost, as far as it is known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub(crate) used: Amount,
    /// 0 if it was not served, or is only a charge for one that has been counted.
    pub(crate) requests: i64,
    pub(crate) tokens: Option<Tokens>,
}

impl Settlement {
    /// Of a request that costs its `estimate`, and of which nothing more is known.
    pub(crate) fn new(bucket: &Bucket, keys: &Keys, estimate: u64, requests: i64) -> Self {
        let cost = Cost { used: bucket.quota.amount(estimate), requests, tokens: None };
        let digest = bucket.identity.digest(keys);
        Self { bucket: bucket.clone(), digest, model: None, public_key: None, estimate, cost }
    }

    /// With the limit's name and the client's identity.
    pub fn bucket(&self) -> &Bucket {
        &self.bucket
    }

    /// The client's [digest](crate::Limiter::digest).
    pub fn digest(&self) -> &str {
        self.digest.as_str()
    }

    /// The client's name, if the limit has [one](crate::Limit::names) for it or its key is public.
    pub fn client(&self) -> Option<&str> {
        self.name().map(|name| &**name)
    }

    /// The model that was called, if the request has been read for that.
    pub fn model(&self) -> Option<&str> {
        self.model.as_deref().filter(|model| !model.is_empty())
    }

    /// What it took when it was admitted.
    pub fn estimate(&self) -> Amount {
        self.bucket.quota.amount(self.estimate)
    }

    /// What it has cost in the end. It is 0 if the request was refunded or not served.
    pub fn used(&self) -> Amount {
        self.cost.used
    }

    /// Those of a metered call.
    pub fn tokens(&self) -> Option<Tokens> {
        self.cost.tokens
    }

    pub(super) fn name(&self) -> Option<&Arc<str>> {
        let listed =
            self.bucket.tracking.as_ref().and_then(|it| it.names.get(&self.bucket.identity));
        listed.or(self.public_key.as_ref())
    }
}

impl fmt::Debug for Settlement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settlement")
            .field("limit", &self.bucket.name)
            .field("model", &self.model())
            .field("used", &self.used())
            .finish_non_exhaustive()
    }
}
