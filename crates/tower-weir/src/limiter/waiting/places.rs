//! Waiting for a place. Nobody can tell when one will be free, so the checks are made again.

use crate::{
    Decision, Limiter,
    bucket::Micros,
    limiter::{Check, Checks, DecisionList},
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

impl Limiter {
    pub(crate) async fn wait_for_place(&self, mut checks: Checks, waiting: usize) -> DecisionList {
        let (core, mut pause) = (&self.core, FIRST_PAUSE);
        let client = core.client(&checks[waiting].bucket);
        let mut end = core.clock.now() + checks[waiting].max_wait;
        for check in &mut checks {
            check.let_wait(Micros::ZERO);
        }
        loop {
            let left = end.since(core.clock.now());
            checks[waiting].is_tried_again = left > Micros::ZERO;
            let decisions = self.decide_once(checks.clone()).await;
            if !is_worth_another_try(&decisions) {
                return decisions;
            }
            if !core.waiting_room.wait(client, pause.min(left).to_duration()).await {
                end = core.clock.now();
            }
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
