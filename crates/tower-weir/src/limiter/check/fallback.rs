//! Deciding a group that Redis does not.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    attempt::{Attempt, is_denied},
    outcome::{Outcome, Status},
    placing,
};
use crate::{
    Source,
    bucket::Timestamp,
    limiter::{bucket::Fallback, cache::tables::Draw, core::Core},
};

pub(super) fn decide(
    core: &Arc<Core>,
    attempts: &mut [Attempt],
    members: &[usize],
    now: Timestamp,
) {
    let Some(redis) = core.backend.redis() else { return };
    if attempts[members[0]].is_for_a_place() {
        return placing::decide_here(core, &mut attempts[members[0]]);
    }
    let mut counted = SmallVec::<[(usize, u32); 4]>::new();
    for &member in members {
        let attempt = &mut attempts[member];
        let status = match attempt.check.bucket.fallback {
            Fallback::Allow => Status::Taken,
            Fallback::Deny => Status::Unavailable,
            Fallback::Local | Fallback::Split => {
                counted.push((member, redis.share(&attempt.check.bucket)));
                continue;
            }
        };
        let level = redis.ledger.estimate(attempt.id(), &attempt.check.op(), now);
        attempt.decide(Outcome::declared(status, Source::Fallback, level));
    }
    if counted.is_empty() || is_denied(attempts) {
        return;
    }
    let entry = |&(member, share): &(usize, u32)| {
        let attempt = &attempts[member];
        Draw {
            id: attempt.id(),
            op: attempt.check.op_on_share(share),
            quota: attempt.check.bucket.quota,
        }
    };
    let reply = redis.ledger.spend(&counted.iter().map(entry).collect::<SmallVec<[_; 4]>>(), now);
    for (&(member, share), found) in counted.iter().zip(&reply.found) {
        let attempt = &mut attempts[member];
        attempt.decide(Outcome::of(
            &attempt.check,
            Source::Fallback,
            share,
            *found,
            reply.admitted,
        ));
    }
}
