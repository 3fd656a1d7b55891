//! A lone check, which gets an [`Admission`] only if the shortcut cannot decide it.

use std::sync::Arc;

use super::{
    decision::{Decision, DecisionList},
    driver::Admission,
    input::Check,
    outcome::Outcome,
    shared_call::Caller,
    shortcut::{Way, decision, way},
};
use crate::{
    Source,
    limiter::{bucket::Bucket, core::Core},
    store::ClientId,
};

/// All of [`Limiter::check`](crate::Limiter::check).
#[inline(always)]
pub(crate) async fn check(core: &Arc<Core>, bucket: &Bucket, cost: u64) -> Decision {
    let check = || Check::new(bucket.clone(), cost);
    let way = match way(core, bucket, cost) {
        Way::Decided(client, outcome, now) => {
            return decision(core, client, check(), outcome, || now);
        }
        Way::Joined(client, caller) => {
            let mut joined = Joined { core, bucket, cost, client, caller: Some(caller) };
            if let Some(outcome) = joined.outcome().await {
                return decision(core, client, check(), outcome, || core.clock.now());
            }
            joined.caller.take().map_or(Way::Screen, |caller| Way::Joined(client, caller))
        }
        way => way,
    };
    let (mut admission, mut decisions) = (Admission::new(core), DecisionList::new());
    if !admission.take_up(check(), way, &mut decisions) {
        admission.finish(&mut decisions).await;
    }
    decisions.swap_remove(0)
}

/// A check that waits in a shared call. If it is dropped there, an admission puts the count right.
struct Joined<'a> {
    core: &'a Arc<Core>,
    bucket: &'a Bucket,
    cost: u64,
    client: ClientId,
    /// `None` once it has left the call.
    caller: Option<Caller>,
}

impl Joined<'_> {
    /// Leaves the call, if Redis answers it in time.
    #[inline]
    async fn outcome(&mut self) -> Option<Outcome> {
        let (level, admitted) = self.caller.as_ref()?.answer().await?;
        self.caller = None;
        Some(Outcome::of_take(Source::Redis, level, admitted))
    }
}

impl Drop for Joined<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(caller) = self.caller.take() {
            let (check, way) =
                (Check::new(self.bucket.clone(), self.cost), Way::Joined(self.client, caller));
            Admission::new(self.core).take_up(check, way, &mut DecisionList::new());
        }
    }
}
