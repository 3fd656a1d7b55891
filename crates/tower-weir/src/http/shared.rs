//! What a layer, its clones and their services share.

use std::{fmt, sync::Arc};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::{Limiter, Policy, limiter::BareName, policy::CompiledPolicy};

pub(super) struct Shared {
    pub(super) limiter: Limiter,
    pub(super) policy: ArcSwap<CompiledPolicy>,
    /// The name of its limit, if it has ever been given only a quota.
    bare_name: Mutex<Option<BareName>>,
}

impl Shared {
    pub(super) fn new(limiter: Limiter, policy: Policy) -> Self {
        let mut bare_name = None;
        let policy = ArcSwap::new(named(policy, &limiter, &mut bare_name));
        Self { limiter, policy, bare_name: Mutex::new(bare_name) }
    }

    pub(super) fn replace(&self, policy: Policy) {
        let mut bare_name = self.bare_name.lock();
        self.policy.store(named(policy, &self.limiter, &mut bare_name));
    }
}

/// Tells the limiter of the limits that it is to serve.
fn announce(policy: &Policy, limiter: &Limiter) {
    limiter.core.records.agreement.note_layer();
    policy
        .0
        .terms()
        .for_each(|(name, is_concurrent, cost)| limiter.note_limit(name, is_concurrent, cost));
    // So that the instances are counted before the first request needs their number.
    if policy.0.has_split() {
        limiter.count_instances();
    }
}

/// Gives a bare quota the name that it has on this limiter, and announces the result.
fn named(policy: Policy, limiter: &Limiter, held: &mut Option<BareName>) -> Arc<CompiledPolicy> {
    let policy = match policy.0.unnamed {
        Some(quota) => {
            let name = limiter.core.bare_quotas.name(quota, held.take());
            Policy::of_quota(held.insert(name), quota)
        }
        None => policy,
    };
    announce(&policy, limiter);
    policy.0
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("limiter", &self.limiter)
            .field("policy", &Policy(self.policy.load_full()))
            .finish()
    }
}
