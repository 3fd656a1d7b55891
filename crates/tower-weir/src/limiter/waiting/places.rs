//! Waiting for a place. Nobody can tell when one will be free, so the checks are made again.

use std::sync::Arc;

use crate::{
    Decision,
    bucket::Micros,
    limiter::{Admission, Check, Checks, DecisionList, core::Core},
};

const FIRST_PAUSE: Micros = Micros::MILLISECOND.times(5);
const LONGEST_PAUSE: Micros = Micros::MILLISECOND.times(100);

/// Which check waits for a place. Of checks that are made together, only the first with a wait uses it.
#[inline]
pub(crate) fn waiting_for_a_place(checks: &[Check]) -> Option<usize> {
    let first = checks.iter().position(Check::may_wait)?;
    checks[first].bucket.quota.is_concurrent().then_some(first)
}

fn is_worth_another_try(decisions: &[Decision]) -> bool {
    let mut denials = decisions.iter().filter(|decision| decision.denies()).peekable();
    denials.peek().is_some() && denials.all(Decision::is_tried_again)
}

pub(crate) async fn wait_for_place(
    core: &Arc<Core>,
    mut checks: Checks,
    waiting: usize,
) -> DecisionList {
    let mut pause = FIRST_PAUSE;
    let client = core.client(&checks[waiting].bucket);
    let mut end = core.clock.now() + checks[waiting].max_wait;
    for check in &mut checks {
        check.let_wait(Micros::ZERO);
    }
    loop {
        let left = end.since(core.clock.now());
        checks[waiting].is_tried_again = left > Micros::ZERO;
        let decisions = decide_once(core, checks.clone()).await;
        if !is_worth_another_try(&decisions) {
            return decisions;
        }
        if !core.waiting_room.wait(client, pause.min(left).to_duration()).await {
            end = core.clock.now();
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

#[inline]
pub(crate) async fn decide_once(core: &Arc<Core>, mut checks: Checks) -> DecisionList {
    let mut decisions = DecisionList::new();
    let mut admission = Admission::new(core);
    if !admission.begin(&mut checks, &mut decisions) {
        admission.finish(&mut decisions).await;
    }
    decisions
}
