//! The limiter's methods that look at buckets or reset them. No request waits for these,
//! so they are patient, and they never consult the fallback.

use super::{
    agreement::{self, Touches},
    audit::entry::Deed,
    backend::Backend,
    bucket::Bucket,
    check::{
        decision::Decision,
        input::Check,
        outcome::{Outcome, Status},
    },
    handle::Limiter,
    outbox::flusher,
    rules::refresh,
    usage::settlement::Settlement,
};
use crate::{
    Source, StoreError,
    bucket::{Action, Level, Op, Quota},
    store::{Group, scripts::bans},
};

/// # For [operators](crate::operations): one bucket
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
            // One that is not known by its digest needs the secret too.
            if let Some(bucket) =
                buckets.iter().min_by_key(|it| it.identity.given_digest().is_some())
            {
                self.allow(bucket, Touches::Bucket).await?;
            }
            let apply_rules = || -> (Vec<Bucket>, Vec<bool>) {
                let apply = |mut bucket| {
                    let is_blocked =
                        core.records.rulebook.apply_to(&mut bucket, &core.keys, core.clock.now());
                    (bucket, is_blocked)
                };
                buckets.iter().cloned().map(apply).unzip()
            };
            let came_at = core.clock.now();
            let rules_are_stale =
                refresh::tend(&core.records.rulebook, core.backend.redis(), came_at);
            let (mut ruled, mut blocked) = apply_rules();
            let mut outcomes = self.look_at(&ruled).await?;
            if rules_are_stale {
                core.records.rulebook.freshness().until_trusted(came_at).await;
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
    async fn look_at(&self, buckets: &[Bucket]) -> Result<Vec<Outcome>, StoreError> {
        // A rate of 0 has no level.
        let is_stored = |bucket: &&Bucket| bucket.quota.tokens > 0;
        let looks: Vec<_> = buckets
            .iter()
            .filter(is_stored)
            .map(|bucket| (bucket, Op::take(bucket.quota, 0)))
            .collect();
        let (source, levels) = self.administer("inspect", &looks).await?;
        let mut levels = levels.into_iter();
        let outcome = |bucket: &Bucket| {
            let found = is_stored(&bucket).then(|| levels.next()).flatten();
            let source = if found.is_some() { source } else { self.core.backend.own_source() };
            Outcome::of(&Check::new(bucket.clone(), 1), source, 1, found.unwrap_or_default(), false)
        };
        Ok(buckets.iter().map(outcome).collect())
    }

    /// Fills a bucket under every quota, and ends its pause or ban. Other instances see that within a second.
    /// Its [usage](crate::Limit::usage) stays.
    ///
    /// Of a concurrent quota it frees the places in Redis, and lifts their ceiling. Requests that are still in flight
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
    /// If Redis does not answer. It may still make the reset, so the [audit](Self::audit) notes the try.
    pub async fn reset(&self, bucket: &Bucket) -> Result<(), StoreError> {
        self.allow(bucket, Touches::Bucket).await?;
        if let Err(error) = self.lift(bucket, Action::Reset).await {
            self.record(self.audit_entry(Deed::UnconfirmedReset, bucket)).await;
            return Err(error);
        }
        if bucket.tracking.is_some() {
            let (core, recorder) = (&self.core, &self.core.recorder);
            let nothing = Settlement::new(&core.overridden(bucket), &core.keys, 0, 0);
            recorder.add_to_window(&nothing, (0, 0), (recorder.time(), 0), true);
        }
        self.record(self.audit_entry(Deed::Reset, bucket)).await;
        Ok(())
    }

    pub(crate) async fn is_paused(&self, bucket: &Bucket) -> Result<bool, StoreError> {
        self.allow(bucket, Touches::Bucket).await?;
        let bucket = self.core.identified(bucket);
        let quota = if bucket.has_tokens() { bucket.quota } else { Quota::per_second(1) };
        let (_, levels) = self.administer("inspect", &[(&bucket, Op::take(quota, 0))]).await?;
        Ok(levels.iter().any(Level::is_paused))
    }

    /// Resets or resumes a bucket, and forgets the denials that count towards a ban.
    pub(crate) async fn lift(&self, bucket: &Bucket, action: Action) -> Result<(), StoreError> {
        let (core, bucket) = (&self.core, &self.core.identified(bucket));
        core.records
            .denial_counts
            .forget(core.client(bucket).bucket(&bucket.name), core.clock.now());
        // Its own may have a rate of 0, which no store can work with.
        let quota = match bucket.quota.is_concurrent() {
            true if action == Action::Resume => return Ok(()),
            true => Quota::concurrent(1),
            false if bucket.has_tokens() => bucket.quota,
            false => Quota::per_second(1),
        };
        core.ceilings.forget(core.client(bucket).bucket(&bucket.name), core.clock.now());
        self.administer("reset", &[(bucket, Op::new(quota, action, 0))]).await?;
        match core.backend.redis().filter(|_| !quota.is_concurrent()) {
            Some(redis) => {
                let forget =
                    redis.run_script(bans::forget_denials(redis.digest(bucket), &bucket.name));
                redis.command("script", forget).await.map(drop)
            }
            None => Ok(()),
        }
    }

    /// Whether any instance has started or served under this prefix in the last 35 days. If none
    /// has, an operator's tool most likely has the wrong prefix.
    ///
    /// # Errors
    ///
    /// If Redis does not answer.
    #[doc(hidden)]
    pub async fn is_prefix_in_use(&self) -> Result<bool, StoreError> {
        let Some(redis) = self.core.backend.redis() else { return Ok(true) };
        agreement::has_fingerprints(redis).await
    }

    /// Fails if the instances would name the bucket otherwise.
    pub(super) async fn allow(&self, bucket: &Bucket, touches: Touches) -> Result<(), StoreError> {
        let Some(redis) = self.core.backend.redis() else { return Ok(()) };
        self.core.records.agreement.allow(redis, bucket, touches).await
    }

    /// Runs operations on the real store, and gives the levels that they left.
    async fn administer(
        &self,
        purpose: &'static str,
        ops: &[(&Bucket, Op)],
    ) -> Result<(Source, Vec<Level>), StoreError> {
        let core = &self.core;
        let id = |bucket: &Bucket| core.client(bucket).bucket(&bucket.name);
        let redis = match &core.backend {
            Backend::Memory(store) => {
                let now = core.clock.now();
                let run = |(bucket, op): &(&Bucket, Op)| match op.quota.is_concurrent() {
                    true => Level {
                        kept: op.quota.burst - core.ceilings.open(id(bucket), op.quota.burst, now),
                        ..Level::full(now).with_used(core.records.holders.holding(id(bucket)))
                    },
                    false => store.run_one(id(bucket), op, now).0,
                };
                return Ok((Source::Memory, ops.iter().map(run).collect()));
            }
            Backend::Redis(redis) => redis,
        };
        let run_all = async {
            // The outbox goes first, so that it is seen, and cannot undo a reset.
            flusher::send_all_ahead(
                redis,
                &ops.iter().map(|(bucket, _)| id(bucket)).collect::<Vec<_>>(),
            );
            let groups = ops.iter().map(|(bucket, op)| {
                // The cache has nothing on places.
                let observed = (!op.quota.is_concurrent()).then(|| core.client(bucket));
                Group::of_one(redis.digest(bucket), observed, bucket.name.clone(), *op)
            });
            let mut levels = Vec::new();
            for ticket in redis.submit_patiently(groups.collect()) {
                levels.push(ticket.await.in_time()?.levels[0]);
            }
            Ok((Source::Redis, levels))
        };
        redis.command(purpose, run_all).await
    }
}
