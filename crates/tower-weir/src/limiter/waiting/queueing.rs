//! The rules for a request that may wait for one limit's tokens.
//!
//! If no wait is in sight, all its attempts are taken at once. Otherwise the waiter
//! reserves alone, and the others are deferred until its turn has come.

use super::expected::Expectation;
use crate::{
    bucket::{Level, MAX_DEBT, Micros, Timestamp},
    limiter::{
        check::{
            attempt::{Attempt, Grouping, State},
            finish::release,
            input::Check,
            outcome::{Outcome, Status},
        },
        core::Core,
        outbox::queue::Urgency,
    },
    store::ClientId,
};

/// Leaves one attempt at most that may wait, and gives its place.
#[inline]
pub(crate) fn choose_waiter(core: &Core, attempts: &mut [Attempt]) -> Option<usize> {
    let first = attempts.iter().position(|attempt| attempt.check.may_wait())?;
    let waiter = core.waiting_room.has_seat_for(|| client(core, attempts)).then_some(first);
    for (index, attempt) in attempts.iter_mut().enumerate() {
        // Only one limit of a request may wait, or the waits would add up.
        if attempt.check.may_wait() && Some(index) != waiter {
            attempt.check.forbid_waiting();
        }
    }
    waiter
}

/// Whose request it is, for sharing the waiting room.
pub(crate) fn client(core: &Core, attempts: &[Attempt]) -> ClientId {
    match attempts.iter().find(|attempt| !attempt.check.shared) {
        Some(own) => own.client,
        None => core.ids.of(&attempts[0].check.origin.0.to_le_bytes()),
    }
}

pub(crate) fn is_wait_in_sight(core: &Core, waiter: &Attempt, now: Timestamp) -> bool {
    let check = &waiter.check;
    let level = core.backend.estimate(waiter.client, check, now);
    level.wait_for(&check.bucket.quota, check.cost) != Some(Micros::ZERO)
}

/// Denies now what would be denied after the longest wait, behind those that already wait.
pub(crate) fn deny_hopeless(core: &Core, attempts: &mut [Attempt], waiter: usize, now: Timestamp) {
    let max_wait = attempts[waiter].check.max_wait;
    // Nobody can tell when a place will be free.
    let can_be_foreseen = |attempt: &Attempt| !attempt.check.shadow && !attempt.is_for_a_place();
    for attempt in
        others(attempts, waiter).filter(|attempt| attempt.is_open() && can_be_foreseen(attempt))
    {
        let (check, ahead) = (&attempt.check, core.expected.of(attempt.id()));
        // An old answer may have missed a reset, so one request at a time goes and finds out.
        let is_old = core.backend.redis().is_some_and(|to| !to.cache().is_fresh(attempt.id(), now));
        if is_old && ahead == 0 {
            continue;
        }
        let seen = core.backend.estimate(attempt.client, check, now);
        let mut level = if is_old { Level { paused: Micros::ZERO, ..seen } } else { seen };
        level.used = level.used.saturating_add(ahead).min(check.bucket.quota.ceiling());
        if level.wait_for(&check.bucket.quota, check.cost).is_none_or(|wait| wait > max_wait) {
            attempt.decide(Outcome::declared(Status::Short, core.backend.own_source(), level));
        }
    }
}

/// Puts off the other attempts until after a wait of at least `wait`.
///
/// Those that were taken beside the waiter give their tokens back, and those that
/// were denied get another try if the wait will mend that.
pub(crate) fn defer_others(
    core: &Core,
    attempts: &mut [Attempt],
    waiter: usize,
    wait: Micros,
) -> Expectation {
    let mut costs = Vec::new();
    for attempt in others(attempts, waiter) {
        if attempt.outcome().is_some_and(|outcome| !will_fit(attempt, outcome, wait)) {
            continue;
        }
        release(core, attempt, Status::Fits);
        attempt.state = State::Deferred;
        if !attempt.check.shadow {
            costs.push((attempt.id(), attempt.check.cost));
        }
    }
    core.expected.add(costs)
}

fn will_fit(attempt: &Attempt, outcome: &Outcome, wait: Micros) -> bool {
    let op = attempt.check.op_on_share(outcome.share);
    match outcome.status {
        Status::Taken | Status::Fits => true,
        Status::Short if attempt.is_for_a_place() => !attempt.check.never_fits(),
        Status::Short => outcome.level.wait_for(&op.quota, op.cost).is_some_and(|own| own <= wait),
        Status::Unavailable | Status::Blocked => false,
    }
}

pub(crate) fn resume(attempts: &mut [Attempt]) {
    for attempt in attempts.iter_mut().filter(|attempt| matches!(attempt.state, State::Deferred)) {
        attempt.state = State::Open(Grouping::Any);
    }
}

/// Gives up the reservation of a request whose client has hung up.
///
/// If another is timed on it, it stays taken. The client is then charged on its
/// own limits as if it had stayed, or it could use up a shared one for nothing.
pub(crate) async fn hang_up(core: &Core, attempts: &mut [Attempt], waiter: usize) {
    let reserved =
        attempts[waiter].outcome().copied().filter(|outcome| outcome.status == Status::Taken);
    release(core, &mut attempts[waiter], Status::Fits);
    let (Some(reserved), Attempt { check, client, .. }) = (reserved, &attempts[waiter]) else {
        return;
    };
    core.backend.settle("refund", *client, &check.bucket).await;
    if reserved.refund(check).is_accepted_at(&core.backend.estimate(
        *client,
        check,
        core.clock.now(),
    )) {
        return;
    }
    let (max_wait, now) = (check.max_wait, core.clock.now());
    for Attempt { check, client, .. } in others(attempts, waiter) {
        if !check.shared && !check.shadow {
            let room = most_for_hanging_up(check, max_wait)
                .saturating_sub(core.backend.estimate(*client, check, now).used);
            core.backend.charge(*client, &check.bucket, check.cost.min(room), Urgency::Now, now);
        }
    }
}

/// The count goes into debt only as far as it takes for the client's next request to be hopeless.
fn most_for_hanging_up(check: &Check, max_wait: Micros) -> u64 {
    let quota = check.bucket.quota;
    let refill = u128::from(quota.tokens) * u128::from(max_wait.0) / u128::from(quota.period.0);
    quota.burst + refill.min(MAX_DEBT.into()) as u64
}

fn others(attempts: &mut [Attempt], waiter: usize) -> impl Iterator<Item = &mut Attempt> {
    attempts
        .iter_mut()
        .enumerate()
        .filter(move |(index, _)| *index != waiter)
        .map(|(_, attempt)| attempt)
}
