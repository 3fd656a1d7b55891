//! The limiter's methods that change a bucket after a request has been let in.

use std::time::Duration;

use super::{
    bucket::Bucket,
    check::{
        decision::Decision,
        input::Check,
        outcome::{Outcome, Status},
    },
    handle::Limiter,
    outbox::queue::Urgency,
    rules::refresh,
    usage::settlement::Settlement,
};
use crate::bucket::{Level, MAX_DEBT, MAX_PERIOD, Micros, Timestamp};

/// # Changing a count afterwards
impl Limiter {
    /// Takes `cost` tokens even if that leaves the bucket in debt, for a cost
    /// known only afterwards. It counts exactly once, also if Redis is slow or away.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let words = Bucket::new("words", Identity::new("user-7"), Quota::per_hour(1_000))?;
    /// assert!(limiter.check(&words, 0).await.is_allowed());
    /// limiter.charge(&words, 1_500).await;
    /// assert!(!limiter.check(&words, 0).await.is_allowed());
    /// # Ok(()) }
    /// ```
    pub async fn charge(&self, bucket: &Bucket, cost: u64) {
        let (core, came_at) = (&self.core, self.core.clock.now());
        // An override may name another count. If the call is dropped meanwhile, the old rules do.
        let charge = scopeguard::guard((), |()| self.charge_now(bucket, cost));
        if self.tend_rules(came_at)
            && let Some(redis) = core.backend.redis()
        {
            let _ =
                redis.wait("rules", core.records.rulebook.freshness().until_trusted(came_at)).await;
        }
        drop(charge);
        let bucket = &core.identified(bucket);
        core.backend.settle("charge", core.client(bucket), bucket).await;
    }

    fn charge_now(&self, bucket: &Bucket, cost: u64) {
        let (core, now) = (&self.core, self.core.clock.now());
        let bucket = &core.overridden(bucket);
        core.records.instances.note_use(bucket.fallback, now);
        core.backend.charge(core.client(bucket), bucket, cost, Urgency::Now, now);
        if bucket.tracking.is_some() {
            let charge = Settlement::new(bucket, &core.keys, cost.min(MAX_DEBT), 0);
            drop(core.recorder.open(charge, core.recorder.time(), 0));
        }
    }

    /// See [`refresh::tend`].
    fn tend_rules(&self, now: Timestamp) -> bool {
        refresh::tend(&self.core.records.rulebook, self.core.backend.redis(), now)
    }

    /// Gives a decision's tokens back, without waiting.
    ///
    /// It does nothing for a denial, a second time, or once the bucket has had
    /// the time to refill from empty.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let failures = Bucket::new("failed-logins", Identity::new("ada"), Quota::per_hour(1))?;
    /// let attempt = limiter.check(&failures, 1).await;
    /// limiter.refund(&attempt); // The password was right.
    /// assert!(limiter.check(&failures, 1).await.is_allowed());
    /// # Ok(()) }
    /// ```
    pub fn refund(&self, decision: &Decision) {
        decision.bill.iter().for_each(|bill| bill.cancel());
        let Some((check, outcome, taken)) = decision.taken() else { return };
        let cost = taken.refund();
        if cost == 0 {
            return;
        }
        let check = Check { cost, ..check.clone() };
        self.core.refund(self.core.client(&check.bucket), &check, outcome);
    }

    /// Gives `tokens` back to a bucket, whoever took them, without waiting. It stops at a full
    /// bucket. If the decision is at hand, [`refund`](Self::refund) is safer: it works once, and lowers the usage too.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let seats = Bucket::new("seats", Identity::new("ada"), Quota::per_month(10))?;
    /// limiter.charge(&seats, 7).await;
    /// limiter.give_back(&seats, 3);
    /// assert_eq!(limiter.check(&seats, 0).await.remaining(), 6);
    /// # Ok(()) }
    /// ```
    pub fn give_back(&self, bucket: &Bucket, tokens: u64) {
        let (core, now) = (&self.core, self.core.clock.now());
        self.tend_rules(now);
        let check = Check { is_unused: true, ..Check::new(core.overridden(bucket), tokens) };
        if tokens == 0 || !check.bucket.has_tokens() {
            return;
        }
        // As if the store had given them just now, so that they lapse with this window.
        let taken_now = Level::full(core.backend.skew().to_theirs(now));
        let outcome = Outcome::declared(Status::Taken, core.backend.own_source(), taken_now);
        core.backend.refund(core.client(&check.bucket), &check, &outcome, now);
    }

    /// Lowers a bucket to the `remaining` tokens that a vendor has counted, without waiting. It never
    /// raises a bucket, and instances that pass on the same figure do not add up.
    ///
    /// The figure is taken to be `age` old, and what has refilled since then stays. Give the time
    /// since the call was sent.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let vendor = Bucket::new("vendor", Identity::global(), Quota::per_hour(100))?;
    /// for remaining in [30, 30, 80] {
    ///     limiter.lower_remaining(&vendor, remaining, Duration::ZERO);
    /// }
    /// assert_eq!(limiter.check(&vendor, 0).await.remaining(), 30);
    /// # Ok(()) }
    /// ```
    pub fn lower_remaining(&self, bucket: &Bucket, remaining: u64, age: Duration) {
        let (core, now) = (&self.core, self.core.clock.now());
        self.tend_rules(now);
        let bucket = &core.overridden(bucket);
        core.backend.lower(core.client(bucket), bucket, remaining, now - Micros::of(age), now);
    }

    /// Lets nothing be taken from a bucket for `duration` (366 days at most), on any
    /// instance: for a vendor's `Retry-After`. Of pauses that overlap, the last to end holds.
    ///
    /// The bucket refills meanwhile. A request that is already waiting, and whose turn
    /// falls in the pause, goes after it, or is denied if that would
    /// outlast its `max_wait`. If Redis does not answer, this instance pauses and tells it later.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let vendor = Bucket::new("vendor", Identity::global(), Quota::per_second(100))?;
    /// limiter.pause(&vendor, Duration::from_secs(3)).await;
    /// assert!(limiter.check(&vendor, 1).await.retry_after() > Some(Duration::from_secs(2)));
    /// # Ok(()) }
    /// ```
    pub async fn pause(&self, bucket: &Bucket, duration: Duration) {
        let bucket = &self.core.overridden(bucket);
        let (client, now) = (self.core.client(bucket), self.core.clock.now());
        self.core.backend.pause(client, bucket, Micros::of(duration).min(MAX_PERIOD), now, now);
        self.core.backend.settle("pause", client, bucket).await;
    }
}
