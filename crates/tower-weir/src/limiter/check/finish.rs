//! Ending an admission: what a denied request took goes back, and attempts become decisions.

use super::{
    attempt::{Attempt, Attempts, State, is_denied},
    decision::{Decision, DecisionList},
    outcome::{Outcome, Status},
    recording::record,
};
use crate::{
    Source,
    bucket::Level,
    limiter::{backend::Backend, core::Core},
};

#[inline]
pub(crate) fn decisions(core: &Core, attempts: &mut Attempts, decisions: &mut DecisionList) {
    let denied = is_denied(attempts);
    undo_unanswered(&core.backend, attempts, !denied);
    if denied {
        release_all(core, attempts);
    }
    for mut attempt in attempts.drain(..).filter(|attempt| !(denied && attempt.check.shadow)) {
        let outcome = attempt.outcome().copied().unwrap_or_else(|| unreached(core, &attempt));
        if let Some(place) = &mut attempt.place {
            place.start_timing(&attempt.check, &outcome);
        }
        let mut decision = Decision::new(attempt.check, outcome).holding(attempt.place);
        if !denied || decision.denies() {
            record(core, attempt.client, &mut decision, || core.clock.now());
        }
        decisions.push(decision);
    }
}

/// What the fallback counts for the request is in the outbox, so a take of its own is one too many.
#[inline]
fn undo_unanswered(backend: &Backend, attempts: &mut [Attempt], admitted: bool) {
    let Some(redis) = backend.redis() else { return };
    for attempt in attempts {
        let counted =
            attempt.outcome().filter(|outcome| outcome.is_counted(&attempt.check, admitted));
        attempt.unanswered.undo(redis, attempt.client, &attempt.check, counted.copied());
    }
}

pub(crate) fn release_all(core: &Core, attempts: &mut [Attempt]) {
    for attempt in attempts {
        release(core, attempt);
    }
}

/// Gives back what an attempt holds, or what its late call may yet take. If it held
/// tokens, it is judged anew.
fn release(core: &Core, attempt: &mut Attempt) {
    if let Some(redis) = core.backend.redis() {
        attempt.unanswered.undo(redis, attempt.client, &attempt.check, None);
    }
    attempt.place = None;
    let Some(&outcome) = attempt.outcome().filter(|outcome| outcome.status == Status::Taken) else {
        return;
    };
    attempt.state = State::Decided(outcome.undone(&attempt.check));
    if outcome.holds_tokens(&attempt.check) {
        core.refund(attempt.client, &attempt.check, &outcome);
    }
}

/// What to report of a limit that a denied request never got to.
fn unreached(core: &Core, attempt: &Attempt) -> Outcome {
    let level = match attempt.is_for_a_place() {
        true => Level::full(core.clock.now()).with_used(core.records.holders.holding(attempt.id())),
        false => core.backend.estimate(attempt.client, &attempt.check, core.clock.now()),
    };
    match core.backend {
        Backend::Memory(_) => Outcome::of(&attempt.check, Source::Memory, 1, level, false),
        // An estimate may be old, and so is no ground for a longer `Retry-After`.
        Backend::Redis(_) => Outcome::declared(Status::Fits, Source::Cache, level),
    }
}
