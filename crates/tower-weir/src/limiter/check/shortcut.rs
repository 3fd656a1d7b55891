//! Deciding a lone check with no working state.
//!
//! Most requests have one plain check. In memory, in a flood, on overdraft or in a shared call, making
//! an [`Admission`] and dropping it would be a good part of its time. So would moving a [`Check`] from
//! step to step, so the steps borrow its bucket.

use std::sync::Arc;

use super::{
    decision::{Decision, DecisionList},
    driver::Admission,
    input::Check,
    outcome::{Outcome, Status},
    recording::record,
    shared_call::{self, Caller},
    without_redis,
};
use crate::{
    Source,
    bucket::{Op, Timestamp},
    limiter::{backend::Backend, bucket::Bucket, cache::last_seen::Forecast, core::Core},
    store::ClientId,
};

/// How a lone check goes on.
pub(super) enum Way {
    Decided(ClientId, Outcome, Timestamp),
    /// It is not plain, so it takes every step.
    Screen,
    Joined(ClientId, Caller),
    Ask(ClientId, Timestamp),
}

#[inline(always)]
pub(super) fn way_of(core: &Core, check: &Check) -> Way {
    let is_plain = check.max_wait.0 == 0 && check.ban_at_stake().is_none() && check.terms.is_none();
    if is_plain { way(core, &check.bucket, check.cost) } else { Way::Screen }
}

/// For a check that is no more than a bucket and a cost.
#[inline(always)]
fn way(core: &Core, bucket: &Bucket, cost: u64) -> Way {
    let (Bucket { name, quota, .. }, now) = (bucket, core.clock.now());
    if quota.never_fits(cost)
        || quota.is_concurrent()
        || !core.records.rulebook.is_silent_on(name, now)
    {
        return Way::Screen;
    }
    let client = core.client(bucket);
    let id = client.bucket(name);
    if core.queues.may_have(name, id) {
        return Way::Screen;
    }
    let redis = match &core.backend {
        Backend::Memory(store) => {
            let (level, admitted) = store.take(id, quota, cost, now);
            return Way::Decided(client, Outcome::of_take(Source::Memory, level, admitted), now);
        }
        Backend::Redis(redis) => redis,
    };
    if let Some(caller) = shared_call::join(redis, id, bucket, cost, now) {
        return Way::Joined(client, caller);
    }
    if let Forecast::Short(level) = redis.cache().known_denial(id, &Op::take(*quota, cost), now) {
        return Way::Decided(client, Outcome::declared(Status::Short, Source::Cache, level), now);
    }
    core.records.instances.note_use(bucket.fallback, now);
    match without_redis::overdraw(redis, client, bucket, cost, now) {
        Some(outcome) => Way::Decided(client, outcome, now),
        None => Way::Ask(client, now),
    }
}

/// All of [`Limiter::check`](crate::Limiter::check).
#[inline(always)]
pub(crate) async fn check(core: &Arc<Core>, bucket: &Bucket, cost: u64) -> Decision {
    let check = || Check::new(bucket.clone(), cost);
    let way = match way(core, bucket, cost) {
        Way::Decided(client, outcome, now) => {
            return decision(core, client, check(), outcome, || now);
        }
        Way::Joined(client, caller) => {
            let mut joined = Joined { core, bucket, cost, client, caller: Some(caller) };
            if let Some(outcome) = joined.outcome().await {
                return decision(core, client, check(), outcome, || core.clock.now());
            }
            joined.caller.take().map_or(Way::Screen, |caller| Way::Joined(client, caller))
        }
        way => way,
    };
    let (mut admission, mut decisions) = (Admission::new(core), DecisionList::new());
    if !admission.take_up(check(), way, &mut decisions) {
        admission.finish(&mut decisions).await;
    }
    decisions.swap_remove(0)
}

#[inline(always)]
pub(super) fn decision(
    core: &Core,
    client: ClientId,
    check: Check,
    outcome: Outcome,
    now: impl FnOnce() -> Timestamp,
) -> Decision {
    let mut decision = Decision::new(check, outcome);
    record(core, client, &mut decision, now);
    decision
}

/// A check that waits in a shared call. If it is dropped there, an admission puts the count right.
struct Joined<'a> {
    core: &'a Arc<Core>,
    bucket: &'a Bucket,
    cost: u64,
    client: ClientId,
    /// `None` once it has left the call.
    caller: Option<Caller>,
}

impl Joined<'_> {
    /// Leaves the call, if Redis answers it in time.
    #[inline]
    async fn outcome(&mut self) -> Option<Outcome> {
        let (level, admitted) = self.caller.as_ref()?.answer().await?;
        self.caller = None;
        Some(Outcome::of_take(Source::Redis, level, admitted))
    }
}

impl Drop for Joined<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            let (check, way) =
                (Check::new(self.bucket.clone(), self.cost), Way::Joined(self.client, caller));
            Admission::new(self.core).take_up(check, way, &mut DecisionList::new());
        }
    }
}
