//! Whether a request that has just been denied should wait, and for which of its limits.

use super::standing;
use crate::{
    bucket::{Micros, Timestamp},
    limiter::{
        backend::Backend,
        check::{
            attempt::Attempt,
            outcome::{Outcome, Status},
        },
        core::Core,
    },
};

/// A waiter may be served this much after its `max_wait`. Timers and replies are never quite on time,
/// and one that was rightly let into a queue must not be turned away for that.
pub(super) const GRACE: Micros = Micros::MILLISECOND.times(25);

/// The index of the attempt that will take the longest, if each that is short may be waited for.
/// `waited` is `None` for a request that has not been in a queue.
pub(super) fn awaited(
    core: &Core,
    attempts: &mut [Attempt],
    waited: Option<Micros>,
    now: Timestamp,
) -> Option<usize> {
    let (mut longest, mut of_the_others) = (None, Micros::ZERO);
    for (index, attempt) in attempts.iter().enumerate().filter(|(_, it)| !it.check.shadow) {
        let check = &attempt.check;
        if !check.may_wait() {
            of_the_others = of_the_others.max(time_until_it_may_fit(core, attempt, now)?);
            continue;
        }
        if attempt.denies() {
            shortage(attempt)?;
        } else if !attempt.is_open() || shortest_wait(core, attempt, 0, now) == Micros::ZERO {
            continue;
        }
        let ahead = match waited {
            Some(_) => 0,
            None => core.queues.ahead_of(attempt.id(), &standing::of(core, attempts, index)),
        };
        let wait = shortest_wait(core, attempt, ahead, now);
        let is_in_time = match waited {
            Some(waited) => waited < check.max_wait && waited + wait <= check.max_wait + GRACE,
            None => wait <= check.max_wait,
        };
        longest = longest.max(Some((is_in_time.then_some(wait)?, index)));
    }
    // A limit that may not be waited for has its chance if it may fit by then.
    let (_, index) = longest.filter(|(wait, _)| of_the_others <= *wait)?;
    let attempt = &mut attempts[index];
    if attempt.is_open() {
        let (level, share) = core.backend.level_behind(attempt.client, &attempt.check, 0, now);
        let outcome = Outcome::declared(Status::Short, core.backend.own_source(), level);
        attempt.decide(Outcome { share, ..outcome });
    }
    Some(index)
}

/// The outcome of an attempt that is denied, if time can mend that. Nobody waits out a ban.
fn shortage(attempt: &Attempt) -> Option<&Outcome> {
    let outcome = attempt.outcome().filter(|outcome| outcome.status == Status::Short)?;
    let is_banned = outcome.level.is_paused() && attempt.check.ban_at_stake().is_some();
    (!is_banned && !attempt.check.never_fits()).then_some(outcome)
}

/// How long an attempt must wait behind so many tokens, even if no other instance takes any.
pub(super) fn shortest_wait(core: &Core, attempt: &Attempt, ahead: u64, now: Timestamp) -> Micros {
    if attempt.is_for_a_place() {
        return Micros::ZERO;
    }
    let (level, share) = core.backend.level_behind(attempt.client, &attempt.check, ahead, now);
    let op = attempt.check.op_on_share(share);
    level.wait_for(&op.quota, op.cost).unwrap_or(Micros::FOREVER)
}

/// For a limit that may not be waited for. That of one which was not asked is sure only in memory.
fn time_until_it_may_fit(core: &Core, attempt: &Attempt, now: Timestamp) -> Option<Micros> {
    if !attempt.denies() {
        let is_known = attempt.is_open() && matches!(core.backend, Backend::Memory(_));
        return Some(if is_known { shortest_wait(core, attempt, 0, now) } else { Micros::ZERO });
    }
    let outcome = shortage(attempt)?;
    let op = attempt.check.op_on_share(outcome.share);
    // A place may be free at any later moment.
    if attempt.is_for_a_place() {
        Some(Micros(1))
    } else {
        outcome.level.wait_for(&op.quota, op.cost)
    }
}
