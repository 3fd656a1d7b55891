//! A limit that asks the same of every request, so that only the client is left to find.
//!
//! In memory its check is decided here, and written once: into the decision that the request keeps.

use super::{
    decision::{Decision, DecisionList},
    input::Check,
    outcome::Outcome,
    recording::record,
};
use crate::{
    Bucket, Fallback, Identity, Quota, Source,
    limiter::{backend::Backend, core::Core},
    store::Name,
};

/// All of a check but its identity. Its quota is a rate that its cost fits.
pub(crate) struct PlainCheck {
    pub(crate) name: Name,
    pub(crate) quota: Quota,
    pub(crate) cost: u64,
    pub(crate) fallback: Option<Fallback>,
    pub(crate) overdraft: u64,
    pub(crate) is_shared: bool,
}

impl PlainCheck {
    #[inline(always)]
    pub(crate) fn of(&self, identity: Identity) -> Check {
        let bucket = Bucket {
            name: self.name.clone(),
            identity,
            quota: self.quota,
            fallback: self.fallback.unwrap_or_else(|| Fallback::default_for(&identity)),
            overdraft: 0,
            tracking: None,
        };
        let mut check = Check::new(bucket.overdraft(self.overdraft), self.cost);
        check.shared |= self.is_shared;
        check
    }

    /// Fills in `decisions`, and says whether the check was allowed. `None` if it needs an admission:
    /// the buckets are in Redis, or the limit may have overrides, blocks or waiters.
    #[inline]
    pub(crate) fn decide(
        &self,
        core: &Core,
        identity: &Identity,
        decisions: &mut DecisionList,
    ) -> Option<bool> {
        let Backend::Memory(store) = &core.backend else { return None };
        let (now, client) = (core.clock.now(), core.ids.of(identity.as_bytes()));
        let id = client.bucket(&self.name);
        if !core.records.rulebook.is_silent_on(&self.name, now)
            || core.queues.may_have(&self.name, id)
        {
            return None;
        }
        let (level, is_allowed) = store.take(id, &self.quota, self.cost, now);
        let outcome = Outcome::of_take(Source::Memory, level, is_allowed);
        *decisions = DecisionList::from_buf([Decision::new(self.of(*identity), outcome)]);
        record(core, client, &mut decisions[0], || now);
        Some(is_allowed)
    }
}
