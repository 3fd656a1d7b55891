//! Waiting for a place. Nobody can tell when one will be free, so the checks are made again.

use tokio::time::sleep;

use crate::{
    Decision, Limiter,
    bucket::Micros,
    limiter::{Check, Checks, DecisionList},
};

const FIRST_PAUSE: Micros = Micros::MILLISECOND.times(5);
const LONGEST_PAUSE: Micros = Micros::MILLISECOND.times(100);

pub(crate) fn may_wait_for_a_place(check: &Check) -> bool {
    check.may_wait() && check.bucket.quota.is_concurrent()
}

fn is_worth_another_try(decisions: &[Decision]) -> bool {
    let mut denials = decisions.iter().filter(|decision| decision.denies()).peekable();
    denials.peek().is_some() && denials.all(Decision::is_tried_again)
}

impl Limiter {
    pub(crate) async fn wait_for_places(&self, mut checks: Checks) -> DecisionList {
        let (started, mut pause) = (self.core.clock.now(), FIRST_PAUSE);
        let ends = |check: &Check| started + check.max_wait;
        let first_end = checks.iter().filter(|check| may_wait_for_a_place(check)).map(ends).min();
        let is_waiting: Vec<bool> = checks.iter().map(may_wait_for_a_place).collect();
        loop {
            let left = first_end.unwrap_or(started).since(self.core.clock.now());
            for (check, _) in checks.iter_mut().zip(&is_waiting).filter(|(_, waits)| **waits) {
                check.let_wait(Micros::ZERO);
                check.is_tried_again = left > Micros::ZERO;
            }
            let decisions = self.decide_once(checks.clone()).await;
            if !is_worth_another_try(&decisions) {
                return decisions;
            }
            sleep(pause.min(left).to_duration()).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
