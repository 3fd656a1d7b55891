//! What decides a request's place in a queue.

use super::queue::Standing;
use crate::{
    limiter::{check::attempt::Attempt, core::Core},
    store::ClientId,
};

/// That of a request, in the queue of its attempt with this `index`.
pub(crate) fn of(core: &Core, attempts: &[Attempt], index: usize) -> Standing {
    let check = &attempts[index].check;
    let turn = check.turn().unwrap_or_default();
    Standing {
        tier: turn.tier,
        client: match turn.is_fair() {
            true => core.ids.of(&turn.client.to_le_bytes()),
            false => client(core, attempts),
        },
        weight: turn.weight.max(1),
        is_fair: turn.is_fair(),
        number: check.terms.as_ref().and_then(|terms| terms.number),
        has_its_turn: turn.claims,
    }
}

/// Whose request it is: that of its first limit that is not shared, or else its network's.
fn client(core: &Core, attempts: &[Attempt]) -> ClientId {
    match attempts.iter().find(|attempt| !attempt.check.shared) {
        Some(own) => own.client,
        None => {
            let origin = attempts.iter().map(|attempt| attempt.check.origin.0).max();
            core.ids.of(&origin.unwrap_or(0).to_le_bytes())
        }
    }
}
