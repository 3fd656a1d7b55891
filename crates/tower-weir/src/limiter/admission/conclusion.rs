//! Ending an admission: the books are put right, and claims become decisions.

use std::mem;

use super::{
    claim::{Claim, Claims, State, is_denied},
    recording::record,
};
use crate::{
    Decision, Source,
    bucket::Level,
    limiter::{
        DecisionList,
        books::{Books, Receipt},
        core::Core,
        ruling::{Judgement, Ruling},
        settlement,
    },
};

#[inline]
pub(super) fn conclude(core: &Core, claims: &mut Claims, decisions: &mut DecisionList) {
    let denied = is_denied(claims);
    if denied {
        release_all(core, claims);
    } else {
        keep_all(&core.books, claims);
    }
    for claim in claims.drain(..).filter(|claim| !(denied && claim.check.shadow)) {
        let ruling = claim.ruling().copied().unwrap_or_else(|| unreached(core, &claim));
        let decision = Decision::new(claim.check, ruling).holding(claim.place);
        if !denied || decision.denies() {
            record(core, claim.client, &decision, || core.clock.now());
        }
        decisions.push(decision);
    }
}

/// The request goes ahead, so what the fallback admitted is owed.
#[inline]
fn keep_all(books: &Books, claims: &mut [Claim]) {
    let Some(remote) = books.remote() else { return };
    for claim in claims.iter_mut().filter(|claim| !claim.is_for_a_place()) {
        let Some(&ruling) = claim.ruling().filter(|ruling| ruling.source == Source::Fallback)
        else {
            continue;
        };
        let fate = mem::take(&mut claim.fate);
        if ruling.holds_tokens(&claim.check) {
            let payee = remote.payee(claim.client, &claim.check.bucket);
            settlement::spent(remote, payee, &claim.check, ruling.share, fate);
        } else {
            settlement::not_spent(remote, claim.client, &claim.check, fate);
        }
    }
}

pub(super) fn release_all(core: &Core, claims: &mut [Claim]) {
    for claim in claims {
        release(core, claim, Judgement::Fits);
    }
}

/// Gives back what a claim holds, or what its late call may yet take. If it held
/// tokens, it is judged anew.
pub(super) fn release(core: &Core, claim: &mut Claim, judgement: Judgement) -> Option<Receipt> {
    if let Some(remote) = core.books.remote() {
        settlement::not_spent(remote, claim.client, &claim.check, mem::take(&mut claim.fate));
    }
    claim.place = None;
    let ruling = *claim.ruling().filter(|ruling| ruling.judgement == Judgement::Taken)?;
    claim.state = State::Ruled(ruling.undone(&claim.check, judgement));
    let give_back = || core.books.give_back(claim.client, &claim.check, &ruling, core.clock.now());
    (ruling.holds_tokens(&claim.check) && !claim.is_for_a_place()).then(give_back)
}

/// What to report of a limit that a denied request never got to.
fn unreached(core: &Core, claim: &Claim) -> Ruling {
    let level = match claim.is_for_a_place() {
        true => Level::full(core.clock.now()).with_used(core.holders.holding(claim.id())),
        false => core.books.estimate(claim.client, &claim.check, core.clock.now()),
    };
    match core.books {
        Books::Memory(_) => Ruling::of(&claim.check, Source::Memory, 1, level, false),
        // An estimate may be old, and so is no ground for a longer `Retry-After`.
        Books::Shared(_) => Ruling::declared(Judgement::Fits, Source::Cache, level),
    }
}
