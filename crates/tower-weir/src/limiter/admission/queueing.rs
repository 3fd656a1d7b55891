//! The rules for a request that may wait for one limit's tokens.
//!
//! If no wait is in sight, all its claims are taken at once. Otherwise the waiter
//! reserves alone, and the others are deferred until its turn has come.

use super::{
    claim::{Claim, Grouping, State},
    conclusion::release,
};
use crate::{
    Check,
    bucket::{Action, MAX_DEBT, Micros, Op, Timestamp},
    limiter::{
        core::Core,
        expected::Expectation,
        ruling::{Judgement, Ruling},
    },
    store::ClientId,
};

/// Leaves one claim at most that may wait, and gives its place.
#[inline]
pub(super) fn choose_waiter(core: &Core, claims: &mut [Claim]) -> Option<usize> {
    let first = claims.iter().position(|claim| claim.check.may_wait())?;
    let waiter = core.waiting_room.has_seat_for(|| client(core, claims)).then_some(first);
    for (index, claim) in claims.iter_mut().enumerate() {
        // Only one limit of a request may wait, or the waits would add up.
        if claim.check.may_wait() && Some(index) != waiter {
            claim.check.forbid_waiting();
        }
    }
    waiter
}

/// Whose request it is, for sharing the waiting room.
pub(super) fn client(core: &Core, claims: &[Claim]) -> ClientId {
    match claims.iter().find(|claim| !claim.check.shared) {
        Some(own) => own.client,
        None => core.ids.of(&claims[0].check.origin.0.to_le_bytes()),
    }
}

pub(super) fn is_wait_in_sight(core: &Core, waiter: &Claim, now: Timestamp) -> bool {
    let check = &waiter.check;
    let level = core.books.estimate(waiter.client, check, now);
    level.wait_for(&check.bucket.quota, check.cost) != Some(Micros::ZERO)
}

/// Denies now what would be denied after the longest wait, behind those that already wait.
pub(super) fn deny_hopeless(core: &Core, claims: &mut [Claim], waiter: usize, now: Timestamp) {
    let max_wait = claims[waiter].check.max_wait;
    // Nobody can tell when a place will be free.
    let can_be_foreseen = |claim: &Claim| !claim.check.shadow && !claim.is_for_a_place();
    for claim in others(claims, waiter).filter(|claim| claim.is_open() && can_be_foreseen(claim)) {
        let (check, ahead) = (&claim.check, core.expected.of(claim.id()));
        // An old answer may have missed a reset, so one request at a time goes and finds out.
        let is_old = core.books.remote().is_some_and(|to| !to.ledger.is_fresh(claim.id(), now));
        if is_old && ahead == 0 {
            continue;
        }
        let mut level = core.books.estimate(claim.client, check, now);
        level.used = level.used.saturating_add(ahead).min(check.bucket.quota.ceiling());
        if level.wait_for(&check.bucket.quota, check.cost).is_none_or(|wait| wait > max_wait) {
            claim.rule(Ruling::declared(Judgement::Short, core.books.own_source(), level));
        }
    }
}

/// Puts off the other claims until after a wait of at least `wait`.
///
/// Those that were taken beside the waiter give their tokens back, and those that
/// were denied get another try if the wait will mend that.
pub(super) fn defer_others(
    core: &Core,
    claims: &mut [Claim],
    waiter: usize,
    wait: Micros,
) -> Expectation {
    let mut costs = Vec::new();
    for claim in others(claims, waiter) {
        if claim.ruling().is_some_and(|ruling| !will_fit(claim, ruling, wait)) {
            continue;
        }
        release(core, claim, Judgement::Fits);
        claim.state = State::Deferred;
        if !claim.check.shadow {
            costs.push((claim.id(), claim.check.cost));
        }
    }
    core.expected.add(costs)
}

fn will_fit(claim: &Claim, ruling: &Ruling, wait: Micros) -> bool {
    let op = claim.check.op_on_share(ruling.share);
    match ruling.judgement {
        Judgement::Taken | Judgement::Fits => true,
        Judgement::Short if claim.is_for_a_place() => !claim.check.never_fits(),
        Judgement::Short => {
            ruling.level.wait_for(&op.quota, op.cost).is_some_and(|own| own <= wait)
        }
        Judgement::Unavailable | Judgement::Blocked => false,
    }
}

pub(super) fn resume(claims: &mut [Claim]) {
    for claim in claims.iter_mut().filter(|claim| matches!(claim.state, State::Deferred)) {
        claim.state = State::Open(Grouping::Any);
    }
}

/// Gives up the reservation of a request whose client has hung up.
///
/// If another is timed on it, it stays taken. The client is then charged on its
/// own limits as if it had stayed, or it could use up a shared one for nothing.
pub(super) async fn hang_up(core: &Core, claims: &mut [Claim], waiter: usize) {
    let receipt = release(core, &mut claims[waiter], Judgement::Fits);
    let Some(receipt) = receipt else { return };
    if !receipt.was_refused().await {
        return;
    }
    let max_wait = claims[waiter].check.max_wait;
    for Claim { check, client, .. } in others(claims, waiter) {
        if check.shared || check.shadow {
            continue;
        }
        let charge = charge_for_hanging_up(check, max_wait);
        if let Some(sent) = core.books.charge(*client, &check.bucket, charge, core.clock.now()) {
            let _ = sent.await;
        }
    }
}

/// It goes into debt only as far as it takes for the client's next request to be hopeless.
fn charge_for_hanging_up(check: &Check, max_wait: Micros) -> Op {
    let quota = check.bucket.quota;
    let refill = u128::from(quota.tokens) * u128::from(max_wait.0) / u128::from(quota.period.0);
    let up_to = quota.burst + refill.min(MAX_DEBT.into()) as u64;
    Op::new(quota, Action::Report { credit: 0, up_to, until: Timestamp::NEVER }, check.cost)
}

fn others(claims: &mut [Claim], waiter: usize) -> impl Iterator<Item = &mut Claim> {
    claims.iter_mut().enumerate().filter(move |(index, _)| *index != waiter).map(|(_, claim)| claim)
}
