//! Deciding a lone check with no working state.
//!
//! Most requests have one plain check. In memory, in a flood or on overdraft, making an
//! [`Admission`](super::Admission) and dropping it would be a good part of its time.

use std::ops::ControlFlow;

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
    bucket::Timestamp,
    limiter::{backend::Backend, cache::last_seen::Forecast, core::Core},
    store::ClientId,
};

/// A check that needs an admission after all, and what has been found out about it.
pub(crate) struct Undecided {
    pub(super) check: Check,
    pub(super) way: Way,
}

pub(super) enum Way {
    /// It is not plain, so it takes every step.
    Screen,
    Joined(ClientId, Caller),
    Ask(ClientId, Timestamp),
}

#[inline(always)]
pub(crate) fn decide_at_once(core: &Core, check: Check) -> ControlFlow<Decision, Undecided> {
    let now = core.clock.now();
    let is_plain = check.max_wait.0 == 0
        && !(check.never_fits() || check.bucket.quota.is_concurrent())
        && check.ban_at_stake().is_none()
        && check.terms.is_none()
        && core.records.rulebook.is_silent_on(&check.bucket.name, now);
    if !is_plain {
        return ControlFlow::Continue(Undecided { check, way: Way::Screen });
    }
    let client = core.client(&check.bucket);
    if core.queues.may_have(&check.bucket.name, client.bucket(&check.bucket.name)) {
        return ControlFlow::Continue(Undecided { check, way: Way::Screen });
    }
    if let Some(redis) = core.backend.redis()
        && let Some(caller) =
            shared_call::join(redis, client.bucket(&check.bucket.name), &check, now)
    {
        return ControlFlow::Continue(Undecided { check, way: Way::Joined(client, caller) });
    }
    let Some(outcome) = decide(core, client, &check, now) else {
        return ControlFlow::Continue(Undecided { check, way: Way::Ask(client, now) });
    };
    let mut decision = Decision::new(check, outcome);
    record(core, client, &mut decision, || now);
    ControlFlow::Break(decision)
}

#[inline(always)]
fn decide(core: &Core, client: ClientId, check: &Check, now: Timestamp) -> Option<Outcome> {
    let id = client.bucket(&check.bucket.name);
    match &core.backend {
        Backend::Memory(store) => {
            let (level, admitted) = store.take(id, &check.bucket.quota, check.cost, now);
            Some(Outcome::of(check, Source::Memory, 1, level, admitted))
        }
        Backend::Redis(redis) => match redis.cache().known_denial(id, &check.op(), now) {
            Forecast::Short(level) => Some(Outcome::declared(Status::Short, Source::Cache, level)),
            Forecast::Doubtful | Forecast::MayFit => {
                core.records.instances.note_use(check.bucket.fallback, now);
                without_redis::overdraw(redis, client, check, now)
            }
        },
    }
}
