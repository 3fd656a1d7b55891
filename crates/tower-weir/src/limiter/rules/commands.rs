//! The limiter's methods for an incident.

use std::time::Duration;

use super::{refresh, rule::FleetRule};
use crate::{
    StoreError,
    bucket::{MAX_PERIOD, Micros},
    limiter::{
        backend::Backend,
        bucket::Bucket,
        handle::Limiter,
        payer,
        usage::{
            publisher,
            ranking::{DeniedClient, Ranking},
        },
    },
    store::scripts::{
        bans,
        rules::{self, Effect, Line},
    },
};

impl Limiter {
    /// The clients that the whole fleet has denied most in the last five to six minutes,
    /// the most denied first, and 1,000 a limit at most.
    ///
    /// Denials from the cache, by the fallback, of shadows and of blocked clients all count.
    /// Other instances' show within 5 s.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let ada = Bucket::new("api", Identity::new("ada"), Quota::per_hour(1))?;
    /// for _ in 0..4 {
    ///     let _ = limiter.check(&ada, 1).await;
    /// }
    /// let top = limiter.most_denied().await?;
    /// assert_eq!((top[0].limit(), top[0].denied()), ("api", 3));
    /// assert_eq!(top[0].digest(), limiter.digest(&ada.identity()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer. [`most_denied_here`](Self::most_denied_here) still does.
    pub async fn most_denied(&self) -> Result<Vec<DeniedClient>, StoreError> {
        let mut ranking = Ranking::default();
        if let Some(redis) = self.core.backend.redis() {
            redis.learn_the_time().await.map_err(|error| self.explained(error))?;
            let read = redis.wait("top", publisher::read_others(redis, &mut ranking)).await;
            read.and_then(|read| read).map_err(|error| self.explained(error))?;
        }
        Ok(self.with_own_denials(ranking))
    }

    /// The same as [`most_denied`](Self::most_denied) for this limiter alone, without Redis.
    pub fn most_denied_here(&self) -> Vec<DeniedClient> {
        self.with_own_denials(Ranking::default())
    }

    fn with_own_denials(&self, mut ranking: Ranking) -> Vec<DeniedClient> {
        let core = &self.core;
        let time = core.backend.skew().to_theirs(core.clock.now());
        core.tally
            .issues(&core.keys, time, false)
            .iter()
            .for_each(|issue| ranking.add(&issue.text));
        ranking.into_rows()
    }

    /// Gives the bucket's client the bucket's quota for `duration` (366 days at most), over
    /// whatever quota its checks come with. It holds here at once, on every instance that
    /// serves within 2 s, and through an outage of Redis.
    ///
    /// A client has one rule under a limit, so this gives the one that it replaces. If the
    /// period stays the same, so do the client's windows. A rate cannot override a
    /// concurrent quota, or the other way round: such a rule does nothing.
    ///
    /// What the client has used refills at the new rate, so a rate a second on top of a
    /// monthly quota soon forgets the month's use.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let ada = |quota| Bucket::new("api", Identity::new("ada"), quota);
    /// limiter.set_override(&ada(Quota::per_hour(100))?, Duration::from_secs(86_400)).await?;
    /// assert_eq!(limiter.check(&ada(Quota::per_hour(10))?, 1).await.remaining(), 99);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer, its user lacks a grant, or 100,000 rules are in force.
    pub async fn set_override(
        &self,
        bucket: &Bucket,
        duration: Duration,
    ) -> Result<Option<FleetRule>, StoreError> {
        self.write_rule(bucket, Some((Effect::Override(bucket.quota), duration))).await
    }

    /// Denies the bucket's client every request that this limit covers, for `duration`: 403, or
    /// `PERMISSION_DENIED`. All else is as for [`set_override`](Self::set_override).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let mallory = Bucket::new("api", Identity::new("mallory"), Quota::per_hour(10))?;
    /// limiter.block(&mallory, Duration::from_secs(3_600)).await?;
    /// assert!(limiter.check(&mallory, 1).await.is_blocked());
    ///
    /// limiter.clear(&mallory).await?;
    /// assert!(limiter.check(&mallory, 1).await.is_allowed());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer, its user lacks a grant, or 100,000 rules are in force.
    pub async fn block(
        &self,
        bucket: &Bucket,
        duration: Duration,
    ) -> Result<Option<FleetRule>, StoreError> {
        self.write_rule(bucket, Some((Effect::Block, duration))).await
    }

    /// Ends the client's override or block under this limit, which it gives, and its ban or
    /// pause. The bucket is left as it would have been at the end of that pause.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let api = Bucket::new("api", Identity::new("ada"), Quota::per_hour(10))?;
    /// limiter.block(&api, Duration::from_secs(3_600)).await?;
    /// assert!(limiter.clear(&api).await?.is_some());
    /// assert!(limiter.check(&api, 1).await.is_allowed());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer, or its user lacks a grant.
    pub async fn clear(&self, bucket: &Bucket) -> Result<Option<FleetRule>, StoreError> {
        let core = &self.core;
        let bucket = &core.identified(bucket);
        let (id, now) = (core.client(bucket).bucket(&bucket.name), core.clock.now());
        core.denial_counts.forget(id, now);
        match &core.backend {
            Backend::Memory(store) => store.resume(id, now),
            Backend::Redis(redis) => {
                redis.learn_the_time().await.map_err(|error| self.explained(error))?;
                // A pause that is owed goes first, so that it cannot come back.
                drop(payer::pay(redis, &[id]));
                let resume = bans::resume(redis.digest(bucket), &bucket.name, redis.redis_time());
                redis.await_script(resume).await.map_err(|error| self.explained(error))?;
                // So that this process stops denying by what it has seen.
                self.look_at(std::slice::from_ref(bucket)).await?;
            }
        }
        self.write_rule(bucket, None).await
    }

    /// The overrides and blocks that this process goes by, in the order of their limits and
    /// digests. One that serves no requests must [refresh](Self::refresh_rules) them first.
    pub fn rules(&self) -> Vec<FleetRule> {
        let mut rules = self.core.rulebook.in_force(self.core.clock.now());
        rules.sort_unstable_by(|a, b| (a.limit(), a.digest()).cmp(&(b.limit(), b.digest())));
        rules
    }

    /// Brings this process's copy of the [`rules`](Self::rules) up to date. Requests and
    /// [`ready`](Self::ready) do that on their own.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, or its user lacks a grant. The copy then stays in force.
    pub async fn refresh_rules(&self) -> Result<(), StoreError> {
        let Some(redis) = self.core.backend.redis() else { return Ok(()) };
        let refreshed = redis.wait("rules", refresh::refresh(&self.core.rulebook, redis)).await;
        refreshed.and_then(|refreshed| refreshed).map_err(|error| self.explained(error))
    }

    async fn write_rule(
        &self,
        bucket: &Bucket,
        rule: Option<(Effect, Duration)>,
    ) -> Result<Option<FleetRule>, StoreError> {
        let core = &self.core;
        let rule = rule.filter(|(_, duration)| !duration.is_zero());
        let line = Line {
            digest: bucket.identity.digest(&core.keys),
            limit: bucket.name.clone(),
            rule: rule.map(|(effect, duration)| (effect, Micros::of(duration).min(MAX_PERIOD))),
        };
        let Some(redis) = core.backend.redis() else {
            return core.rulebook.write_if_room(line, core.clock.now());
        };
        redis.learn_the_time().await.map_err(|error| self.explained(error))?;
        let script = rules::write(&line, redis.instance ^ core.clock.now().0, redis.redis_time());
        let reply = redis.await_script(script).await.map_err(|error| self.explained(error))?;
        let replaced = rules::replaced(&reply)?;
        core.rulebook.note_written(line, core.clock.now());
        Ok(replaced.and_then(FleetRule::of))
    }
}
