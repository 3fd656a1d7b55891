//! The handle through which a request's true cost is told.

use std::{fmt, sync::Arc};

use super::{
    bill::Bill,
    estimates::Estimate,
    meter::{MeteredCall, Tokens},
    settlement::Cost,
};
use crate::{
    bucket::{MAX_DEBT, Quota},
    limiter::{
        bucket::Bucket,
        check::{decision::Decision, recording::open_bill},
        core::Core,
        handle::Limiter,
    },
};

/// Tokens that were taken as an estimate. When it is dropped, the difference to the last
/// cost that was [set](Self::set_cost) is settled, up or down. With none set, the estimate stands.
///
/// Move it to where the cost is learnt, such as into a response's stream. It settles there
/// on a hang-up or a panic too, with no `await`.
///
/// - More than the estimate is charged in full, into debt.
/// - Less goes back as a [refund](Limiter::refund) does: never into a later window, and
///   not once the bucket has had the time to refill from empty.
/// - A refund of the decision gives back what is left of the estimate, and ends all settling.
#[must_use = "it settles when it is dropped"]
pub struct Reservation {
    core: Arc<Core>,
    /// `None` if its decision took nothing.
    estimate: Option<Arc<Estimate>>,
    bill: Option<Arc<Bill>>,
    quota: Quota,
    call: Option<MeteredCall>,
}

/// # Settling an estimate
impl Limiter {
    /// Treats what `decision` took as an estimate. For a denial the handle does nothing.
    ///
    /// Behind a layer the estimate is the limit's [`cost`](crate::Limit::cost), and the
    /// decision is in the request's [`Decisions`](crate::Decisions).
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let tokens = Bucket::new("tokens", Identity::new("ada"), Quota::per_day(1_000))?;
    /// let decision = limiter.check(&tokens, 500).await;
    /// assert!(decision.is_allowed());
    ///
    /// let reservation = limiter.reservation(&decision);
    /// reservation.set_cost(120);
    /// drop(reservation);
    /// assert_eq!(limiter.inspect(&tokens).await?.remaining(), 880);
    /// # Ok(()) }
    /// ```
    pub fn reservation(&self, decision: &Decision) -> Reservation {
        let estimate = decision.taken().map(|(check, outcome, taken)| {
            self.core.records.estimates.open(Estimate {
                client: self.core.client(&check.bucket),
                check: check.clone(),
                outcome: *outcome,
                taken: taken.clone(),
                usage: check.terms.is_some().then(|| self.core.shares.usage.clone()),
            })
        });
        let for_the_hook = || {
            let taken =
                &estimate.as_ref().filter(|_| self.core.recorder.on_settlement.is_some())?.taken;
            Some(taken.bill.get_or_init(|| open_bill(&self.core, decision)).clone())
        };
        let bill = decision.bill.clone().or_else(for_the_hook);
        let (quota, call) = (decision.bucket().quota, decision.parts().0.call().copied());
        Reservation { core: self.core.clone(), estimate, bill, quota, call }
    }

    /// The tokens that this process's reservations hold of a bucket, beyond the costs that have been
    /// set for them. They may soon come back, so a request that they keep out need not give up.
    pub fn reserved(&self, bucket: &Bucket) -> u64 {
        self.core.records.estimates.unspent(self.core.client(bucket).bucket(&bucket.name))
    }
}

impl Reservation {
    /// Sets the request's whole cost so far, in place of any earlier figure.
    pub fn set_cost(&self, tokens: u64) {
        self.set(Cost { used: self.quota.amount(tokens.min(MAX_DEBT)), requests: 1, tokens: None });
    }

    /// The same for a call under a limit with a [meter](crate::Limit::meter), which says what the
    /// `tokens` cost. With no meter they cost their sum.
    pub fn set_tokens(&self, tokens: Tokens) {
        let sum = || self.quota.amount(tokens.input.saturating_add(tokens.output).min(MAX_DEBT));
        let used = self.call.map_or_else(sum, |call| call.amount(&tokens));
        self.set(Cost { used, requests: 1, tokens: Some(tokens) });
    }

    /// Says that the request was not served, so it costs nothing and is not in the usage.
    pub fn cancel(&self) {
        self.set(Cost { used: self.quota.amount(0), ..Cost::default() });
    }

    fn set(&self, cost: Cost) {
        self.estimate.iter().for_each(|estimate| estimate.taken.set_cost(cost.used.count()));
        self.bill.iter().for_each(|bill| bill.set(cost));
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(estimate) = &self.estimate {
            estimate.settle(&self.core.backend, self.core.clock.now());
            self.core.records.estimates.close(estimate);
            self.bill
                .iter()
                .filter(|_| estimate.taken.is_refunded())
                .for_each(|bill| bill.cancel());
        }
        self.bill.iter().for_each(|bill| bill.record());
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let check = self.estimate.as_ref().map(|estimate| &estimate.check);
        f.debug_struct("Reservation").field("check", &check).finish_non_exhaustive()
    }
}
