//! Checking a concurrent limit: the steps that differ from those of a rate.
//!
//! Each is a group of its own, and the cache knows nothing of it.

use std::sync::Arc;

use super::{
    attempt::Attempt,
    outcome::{Outcome, Status},
};
use crate::{
    Source,
    bucket::{Level, Timestamp},
    limiter::{core::Core, places::place::Place},
    store::Digest,
};

/// Gets ready to ask Redis, and says whether that is still needed.
///
/// Requests that are asking will take whatever is free. So once they and the holders are
/// as many as the places, one more is denied here, and a flood hardly reaches Redis.
pub(super) fn ask(core: &Arc<Core>, attempt: &mut Attempt, digest: Digest, now: Timestamp) -> bool {
    let quota = attempt.check.bucket.quota;
    if attempt.place.is_none() {
        attempt.place = Place::ask(core, attempt.id(), &attempt.check, Some(digest), quota.burst);
    }
    if attempt.place.is_none() {
        attempt.decide(Outcome::declared(Status::Short, Source::Cache, Level::empty(&quota, now)));
    }
    attempt.is_open()
}

/// Decides without Redis: there is none, it is down, or it has not answered.
pub(super) fn decide_here(core: &Arc<Core>, attempt: &mut Attempt) {
    if attempt.place.is_none() {
        let digest = core.backend.redis().map(|redis| redis.digest(&attempt.check.bucket));
        attempt.place = Place::ask(core, attempt.id(), &attempt.check, digest, u64::MAX);
    }
    if let Some(outcome) = attempt.place.as_ref().map(|place| place.decide_here(&attempt.check)) {
        rule(attempt, outcome);
    }
}

/// A shadow that is denied goes ahead, so its place must be given up at once.
pub(super) fn rule(attempt: &mut Attempt, outcome: Outcome) {
    attempt.decide(outcome);
    if outcome.status != Status::Taken {
        attempt.place = None;
    }
}
