//! The limiter's methods that look at buckets or reset them. No request waits for these,
//! so they are patient, and they never consult the fallback.

use super::{
    backend::Backend,
    bucket::Bucket,
    check::{
        decision::Decision,
        input::Check,
        outcome::{Outcome, Status},
    },
    handle::Limiter,
    payer,
    rules::refresh,
};
use crate::{
    Source, StoreError,
    bucket::{Action, Level, Micros, Op, Quota},
    store::{Group, scripts::bans},
};

impl Limiter {
    /// What a [`check`](Self::check) of one token would find, without taking it.
    /// An override or a block shows in it.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let api = Bucket::new("api", Identity::new("ada"), Quota::per_hour(10))?;
    /// assert!(limiter.check(&api, 4).await.is_allowed());
    /// assert_eq!(limiter.inspect(&api).await?.remaining(), 6);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer. The fallback is not consulted.
    pub async fn inspect(&self, bucket: &Bucket) -> Result<Decision, StoreError> {
        Ok(self.inspect_all([bucket]).await?.swap_remove(0))
    }

    /// [Inspects](Self::inspect) several buckets in one round trip, and answers in their order.
    ///
    /// A request's own buckets, with the quotas of its plan, are those of its
    /// [checks](crate::Policy::checks).
    ///
    /// ```
    /// use tower_weir::{Check, Limit, Limiter, Policy, Quota, key};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// # let (request, ()) = http::Request::get("/").header("authorization", "Bearer a").body(())?.into_parts();
    /// let monthly = Limit::new("monthly", Quota::per_month(1_000)).key(key::bearer());
    /// let checks = Policy::builder().limit(monthly).build()?.checks(&request)?;
    /// limiter.charge(checks[0].bucket(), 1_200).await;
    ///
    /// let usage = limiter.inspect_all(checks.iter().map(Check::bucket)).await?;
    /// assert_eq!((usage[0].used(), usage[0].debt()), (1_200, 200));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer for one of them.
    pub fn inspect_all<'a>(
        &self,
        buckets: impl IntoIterator<Item = &'a Bucket>,
    ) -> impl Future<Output = Result<Vec<Decision>, StoreError>> + Send {
        let buckets: Vec<_> =
            buckets.into_iter().map(|bucket| self.core.identified(bucket)).collect();
        async move {
            let core = &self.core;
            let apply_rules = || -> (Vec<Bucket>, Vec<bool>) {
                let apply = |mut bucket| {
                    let is_blocked =
                        core.rulebook.apply_to(&mut bucket, &core.keys, core.clock.now());
                    (bucket, is_blocked)
                };
                buckets.iter().cloned().map(apply).unzip()
            };
            let came_at = core.clock.now();
            let rules_are_stale = refresh::tend(&core.rulebook, core.backend.redis(), came_at);
            let (mut ruled, mut blocked) = apply_rules();
            let mut outcomes = self.look_at(&ruled).await?;
            if rules_are_stale {
                core.rulebook.until_trusted(came_at).await;
                let asked = ruled;
                (ruled, blocked) = apply_rules();
                if !asked.iter().map(Bucket::quota).eq(ruled.iter().map(Bucket::quota)) {
                    outcomes = self.look_at(&ruled).await?;
                }
            }
            let decision = |((bucket, outcome), is_blocked): ((Bucket, Outcome), bool)| {
                let status = if is_blocked { Status::Blocked } else { outcome.status };
                Decision::new(Check::new(bucket, 1), Outcome { status, ..outcome })
            };
            Ok(ruled.into_iter().zip(outcomes).zip(blocked).map(decision).collect())
        }
    }

    /// What a check of one token would find in each bucket, with no regard to the rules.
    pub(super) async fn look_at(&self, buckets: &[Bucket]) -> Result<Vec<Outcome>, StoreError> {
        // A rate of 0 has no level.
        let is_stored = |bucket: &&Bucket| bucket.quota.tokens > 0;
        let look = |quota| Op::new(quota, Action::Take { max_wait: Micros::ZERO }, 0);
        let looks: Vec<_> =
            buckets.iter().filter(is_stored).map(|bucket| (bucket, look(bucket.quota))).collect();
        let (source, levels) = self.administer("inspect", &looks).await?;
        let mut levels = levels.into_iter();
        let outcome = |bucket: &Bucket| {
            let found = is_stored(&bucket).then(|| levels.next()).flatten();
            let source = if found.is_some() { source } else { self.core.backend.own_source() };
            Outcome::of(&Check::new(bucket.clone(), 1), source, 1, found.unwrap_or_default(), false)
        };
        Ok(buckets.iter().map(outcome).collect())
    }

    /// Fills a bucket, and ends its pause or ban. Other instances see that within a second.
    ///
    /// Of a concurrent quota it frees the places in Redis. Requests that are still in flight
    /// take theirs again when their leases are renewed.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let logins = Bucket::new("login", Identity::new("ada"), Quota::per_hour(1))?;
    /// assert!(limiter.check(&logins, 1).await.is_allowed());
    /// limiter.reset(&logins).await?;
    /// assert!(limiter.check(&logins, 1).await.is_allowed());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer.
    pub async fn reset(&self, bucket: &Bucket) -> Result<(), StoreError> {
        let bucket = &self.core.identified(bucket);
        self.core
            .denial_counts
            .forget(self.core.client(bucket).bucket(&bucket.name), self.core.clock.now());
        // Its own may have a rate of 0, which no store can work with.
        let any_quota =
            if bucket.quota.is_concurrent() { Quota::concurrent(1) } else { Quota::per_second(1) };
        self.administer("reset", &[(bucket, Op::new(any_quota, Action::Reset, 0))]).await?;
        if let Some(redis) = self.core.backend.redis().filter(|_| bucket.has_tokens()) {
            // The denials towards a ban. The bucket is full whether or not this works.
            let forget = bans::resume(redis.digest(bucket), &bucket.name, redis.redis_time());
            let _ = redis.await_script(forget).await;
        }
        Ok(())
    }

    /// Runs operations on the real store, and gives the levels that they found.
    async fn administer(
        &self,
        purpose: &'static str,
        ops: &[(&Bucket, Op)],
    ) -> Result<(Source, Vec<Level>), StoreError> {
        let core = &self.core;
        let id = |bucket: &Bucket| core.client(bucket).bucket(&bucket.name);
        let redis = match &core.backend {
            Backend::Memory(store) => {
                let run = |(bucket, op): &(&Bucket, Op)| match op.quota.is_concurrent() {
                    true => {
                        Level::full(core.clock.now()).with_used(core.holders.holding(id(bucket)))
                    }
                    false => store.run_one(id(bucket), op, core.clock.now()).0,
                };
                return Ok((Source::Memory, ops.iter().map(run).collect()));
            }
            Backend::Redis(redis) => redis,
        };
        // What is owed goes first, so that it is seen, and cannot undo a reset.
        drop(payer::pay(redis, &ops.iter().map(|(bucket, _)| id(bucket)).collect::<Vec<_>>()));
        let groups = ops.iter().map(|(bucket, op)| {
            // The ledger has no account for places.
            let observed = (!op.quota.is_concurrent()).then(|| core.client(bucket));
            Group::of_one(redis.digest(bucket), observed, bucket.name.clone(), *op)
        });
        let tickets = redis.store.submit_together(groups.collect(), 2 * redis.patience);
        let hear_all = async {
            let mut levels = Vec::new();
            for ticket in tickets {
                levels.push(ticket.await.in_time()?.found[0]);
            }
            Ok(levels)
        };
        match redis.wait(purpose, hear_all).await.and_then(|heard| heard) {
            Ok(levels) => Ok((Source::Redis, levels)),
            Err(error) => Err(self.node_error().unwrap_or(error)),
        }
    }
}
