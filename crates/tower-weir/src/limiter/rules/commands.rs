//! The limiter's methods for overrides, blocks and bans.

use std::time::Duration;

use super::{refresh, rule::FleetRule};
use crate::{
    StoreError,
    bucket::{Action, MAX_PERIOD, Micros},
    error::Fault,
    limiter::{
        agreement::Touches,
        audit::entry::{AuditEntry, Deed},
        bucket::Bucket,
        handle::Limiter,
    },
    store::{
        Digest, Name,
        scripts::rules::{self, Effect, Rule},
    },
};

/// For a program that makes layers with ever new names.
const MOST_LIMITS: usize = 65_536;

/// # For [operators](crate::operations): overrides and blocks
impl Limiter {
    /// Gives the bucket's client the bucket's quota for `duration` (366 days at most), over
    /// whatever quota its checks come with. It holds here at once, on every instance that
    /// serves within 2 s, and through an outage of Redis.
    ///
    /// A client has one rule under a limit, so this gives the one that it replaces. If the
    /// period stays the same, so do the client's windows. A rate cannot override a
    /// concurrent quota, or the other way round: such a rule does nothing.
    ///
    /// With the same period the client keeps its count. Another period has a count of its own,
    /// and the first is as it was when the override ends.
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
        let known = self.core.limits.lock().get(&bucket.name.hash()).copied();
        if let Some((is_concurrent, cost)) = known {
            let checked = bucket.quota.validate_for(is_concurrent, cost);
            checked.map_err(|error| StoreError::new(Fault::Other, error.to_string()))?;
        }
        self.write_rule(bucket, Effect::Override(bucket.quota), duration).await
    }

    /// Notes what an override of a layer's limit must suit.
    pub(crate) fn note_limit(&self, name: &Name, is_concurrent: bool, cost: u64) {
        let mut limits = self.core.limits.lock();
        if limits.len() >= MOST_LIMITS {
            limits.clear();
        }
        limits.insert(name.hash(), (is_concurrent, cost));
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
        self.write_rule(bucket, Effect::Block, duration).await
    }

    /// Ends the client's override or block under this limit, which it gives, and its ban or
    /// pause. What it has used stays.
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
        // The rule is on another shard, and either can end while the other's is down.
        let was_paused = self.is_paused(bucket).await;
        let resumed = match &was_paused {
            Ok(_) => self.lift(bucket, Action::Resume).await,
            Err(error) => Err(error.clone()),
        };
        let entry = resumed.is_ok().then(|| self.audit_entry(Deed::Clear, bucket));
        let rule =
            self.write_entered(bucket, (Effect::Cleared, Micros::ZERO), || entry.clone()).await;
        // Half of it is recorded only if that half has ended something, or may have.
        let deed = match (was_paused, &resumed, &rule) {
            (Ok(true), Err(_), _) => Some(Deed::UnconfirmedClear),
            (Ok(true), Ok(()), Err(_)) | (_, Err(_), Ok(Some(_))) => Some(Deed::Clear),
            _ => None,
        };
        if let Some(deed) = deed {
            self.record(entry.unwrap_or_else(|| self.audit_entry(deed, bucket))).await;
        }
        rule.and_then(|rule| resumed.map(|_| rule))
    }

    /// The overrides and blocks that this process goes by, in the order of their limits and
    /// digests. One that serves no requests must [refresh](Self::refresh_rules) them first.
    pub fn rules(&self) -> Vec<FleetRule> {
        let mut rules = self.core.records.rulebook.in_force(self.core.clock.now());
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
        redis.command("rules", refresh::refresh(&self.core.records.rulebook, redis)).await
    }

    async fn write_rule(
        &self,
        bucket: &Bucket,
        effect: Effect,
        duration: Duration,
    ) -> Result<Option<FleetRule>, StoreError> {
        let length = Micros::of(duration).min(MAX_PERIOD);
        let (effect, deed) = match effect {
            Effect::Override(quota) if !duration.is_zero() => {
                (effect, Deed::Override(quota, length))
            }
            Effect::Block if !duration.is_zero() => (effect, Deed::Block(length)),
            _ => (Effect::Cleared, Deed::Clear),
        };
        self.write_entered(bucket, (effect, length), || Some(self.audit_entry(deed, bucket))).await
    }

    /// The `entry` is made once Redis's time is known.
    async fn write_entered(
        &self,
        bucket: &Bucket,
        change: (Effect, Micros),
        entry: impl FnOnce() -> Option<AuditEntry>,
    ) -> Result<Option<FleetRule>, StoreError> {
        self.allow(bucket, Touches::Rule).await?;
        let (core, digest) = (&self.core, bucket.identity.digest(&self.core.keys));
        if bucket.name.follows_its_client() {
            self.refresh_rules().await?;
        }
        if let Some(redis) = core.backend.redis() {
            redis.command("rules", redis.learn_the_time()).await?;
        }
        let old_name = core.records.rulebook.other_name(&digest, &bucket.name, core.clock.now());
        let replaced = self.write_under(digest, &bucket.name, change, entry()).await?;
        match old_name {
            Some(name) => {
                self.write_under(digest, &name, (Effect::Cleared, Micros::ZERO), None).await
            }
            None => Ok(replaced),
        }
    }

    async fn write_under(
        &self,
        digest: Digest,
        limit: &Name,
        (effect, length): (Effect, Micros),
        entry: Option<AuditEntry>,
    ) -> Result<Option<FleetRule>, StoreError> {
        let (core, book) = (&self.core, &self.core.records.rulebook);
        let Some(redis) = core.backend.redis() else {
            let (limit, now) = (limit.clone(), core.clock.now());
            let rule = Rule {
                digest,
                limit,
                effect,
                ends: now + length,
                written: now,
                kept_until: now + length,
            };
            let replaced = book.write_if_room(rule, now)?;
            entry.into_iter().for_each(|entry| core.records.audit.hold(entry));
            return Ok(replaced);
        };
        let write = async {
            let (asked, time) = (redis.now(), redis.redis_time());
            let text = entry.as_ref().map(|entry| (entry.trail, entry.to_text()));
            let script = rules::set(
                (&digest, limit),
                (effect, length),
                text,
                redis.instance() ^ asked.0,
                time,
            );
            let written = rules::written(&redis.run_script(script).await?)?;
            // A user with no grant for rules can still end a ban.
            if let Some(entry) = entry.filter(|_| written.rule.is_none()) {
                self.record(entry).await;
            }
            book.merge(written.rule, written.time, (asked, redis.now()));
            book.doubt(&digest, limit);
            Ok(written.replaced.and_then(|rule| FleetRule::of(&rule, written.time)))
        };
        redis.command("rules", write).await
    }
}
