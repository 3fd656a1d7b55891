//! Denying what no store needs to be asked about.

use super::{
    claim::{Claim, Grouping, State},
    groups,
};
use crate::{
    bucket::{Level, Timestamp},
    limiter::{
        books::Books,
        core::Core,
        ledger::Forecast,
        ruling::{Judgement, Ruling},
    },
};

/// Gives a claim the quota of its override, and denies it if its client is blocked or has
/// just been banned.
#[inline]
pub(super) fn apply_rules(core: &Core, claim: &mut Claim, now: Timestamp) {
    let source = core.books.own_source();
    if core.rulebook.apply_to(&mut claim.check.bucket, &core.keys, now) {
        claim.rule(Ruling::declared(Judgement::Blocked, source, Level::full(now)));
    } else if claim.check.ban_at_stake().is_some()
        && let Some(left) = core.strikes.fresh_ban(claim.id(), now)
    {
        let level = core.books.estimate(claim.client, &claim.check, now);
        let banned = if level.is_paused() {
            level
        } else {
            level.paused_for(&claim.check.bucket.quota, left)
        };
        claim.rule(Ruling::declared(Judgement::Short, source, banned));
    }
}

/// Denies the checks that no level would fit.
#[inline]
pub(super) fn deny_impossible(books: &Books, claims: &mut [Claim], now: Timestamp) {
    for claim in claims.iter_mut().filter(|claim| claim.is_open() && claim.check.never_fits()) {
        let level = books.estimate(claim.client, &claim.check, now);
        claim.rule(Ruling::declared(Judgement::Short, books.own_source(), level));
    }
}

/// Denies the open claims that the ledger knows Redis would.
///
/// All of a request's groups leave together, so one that is denied holds tokens of
/// the others for a round trip. So if a client's own bucket looks too short, calls
/// in flight included, it is asked first: it holds no more of a shared one than its own fits.
#[inline]
pub(super) fn deny_known(books: &Books, claims: &mut [Claim], now: Timestamp) {
    let Some(remote) = books.remote() else { return };
    let holds_others = groups::are_several(claims);
    for claim in claims.iter_mut().filter(|claim| claim.is_open()) {
        let check = &claim.check;
        let is_risky = holds_others && !check.shared && !check.shadow;
        let forecast = match (claim.is_for_a_place(), is_risky) {
            (false, true) => remote.ledger.forecast(claim.id(), &check.op(), now),
            (false, false) => remote.ledger.known_denial(claim.id(), &check.op(), now),
            // A place may be free at any moment, so it is never known to be denied.
            (true, true)
                if remote.holders.looks_full(claim.id(), check.bucket.quota.burst, now) =>
            {
                Forecast::Doubtful
            }
            (true, _) => Forecast::MayFit,
        };
        match forecast {
            Forecast::Short(level) => {
                claim.rule(Ruling::declared(Judgement::Short, books.own_source(), level));
            }
            Forecast::Doubtful if is_risky => claim.state = State::Open(Grouping::First),
            Forecast::Doubtful | Forecast::MayFit => {}
        }
    }
}
