//! Deciding a lone check with no working state.
//!
//! Most requests have one plain check. In memory, in a flood, on overdraft or in a shared call, making
//! an admission and dropping it would be a good part of its time. So would moving a [`Check`] from
//! step to step, so the steps borrow its bucket.

use super::{
    decision::Decision,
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
pub(super) fn way(core: &Core, bucket: &Bucket, cost: u64) -> Way {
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
