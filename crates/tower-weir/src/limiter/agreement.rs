//! Finding out that this process and the fleet disagree on the secret or on `gather_slots`.
//!
//! Each would then have buckets of its own, and nothing would fail. So an instance notes a
//! fingerprint of both in Redis while it serves, and is unhealthy while it finds another in use.
//! It goes on limiting, which is what lets a secret be rotated.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{bucket::Bucket, redis_backend::RedisBackend};
use crate::{
    StoreError,
    bucket::{Micros, Timestamp},
    error::Fault,
    store::{
        Digest,
        scripts::fingerprints::{self, Occasion, Reply},
    },
};

const BETWEEN_NOTES: Micros = Micros::SECOND.times(2);
/// A fingerprint is in use for this long after it was noted.
const IN_USE: Micros = Micros::SECOND.times(10);

#[derive(Default)]
pub(crate) struct Agreement {
    /// It has a layer, or has had requests.
    is_instance: AtomicBool,
    last: Mutex<Last>,
}

#[derive(Clone, Copy, Default)]
struct Last {
    /// When the fingerprints were asked for, on the process's clock.
    asked: Timestamp,
    /// When they were read, on Redis's.
    read: Option<Timestamp>,
    /// Requests have come since.
    has_served: bool,
}

/// Which settings an operator's call depends on.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Touches {
    /// Only the secret, since the fleet's keys are never gathered.
    Rule,
    Bucket,
}

impl Agreement {
    pub(crate) fn note_layer(&self) {
        self.is_instance.store(true, Relaxed);
    }

    /// For the reading loop. An idle instance sends nothing, and forgets what it had found.
    pub(super) async fn tick(&self, redis: &RedisBackend, was_asked: bool) {
        self.is_instance.fetch_or(was_asked, Relaxed);
        let Last { asked, has_served, .. } = {
            let mut last = self.last.lock();
            last.has_served |= was_asked;
            *last
        };
        if has_served && redis.now() >= asked + BETWEEN_NOTES {
            self.compare(redis).await;
        } else if redis.now() >= asked + IN_USE {
            redis.board().set_mismatch(None);
        }
    }

    /// For a program that may end before its first [`tick`](Self::tick).
    pub(super) async fn flush(&self, redis: &RedisBackend, was_asked: bool) {
        if was_asked || self.last.lock().has_served {
            self.is_instance.store(true, Relaxed);
            self.compare(redis).await;
        }
    }

    /// Notes this process's fingerprint, and puts any other that is in use into the health.
    pub(super) async fn compare(&self, redis: &RedisBackend) {
        if !redis.is_reachable(&Digest::FLEET) || redis.is_simulated() {
            return;
        }
        let occasion =
            if self.is_instance.load(Relaxed) { Occasion::Serving } else { Occasion::Starting };
        let read = {
            let mut last = self.last.lock();
            (last.asked, last.has_served) = (redis.now(), false);
            last.read
        };
        let own = redis.keys().fingerprint();
        let script = fingerprints::exchange(&own, occasion, redis.redis_time());
        let Ok(reply) = redis.run_script(script).await else { return };
        let Some(Reply { time, was_empty, seen }) = fingerprints::parse(&reply) else { return };
        // This is how a loss shows when no count was worth remembering.
        if was_empty && read.is_some_and(|read| time < read + fingerprints::KEPT) {
            redis.cache().note_loss(redis.now());
        }
        self.last.lock().read = Some(time);
        // Instances that serve seldom are never in use at one moment, but they take turns.
        let since = read.unwrap_or(time).min(time - IN_USE);
        let mut in_use = seen.iter().filter(|(_, at)| *at > since);
        let setting = in_use.find_map(|(other, _)| difference(&own, other, (true, true)));
        redis.board().set_mismatch(setting.map(|setting| {
            let cause = format!(
                "another instance with this prefix has another {setting}, so the two share no \
                 buckets; give all the same, or give each service its own prefix"
            );
            StoreError::new(Fault::Mismatch, cause)
        }));
    }

    /// Refuses an operator's call that no instance would notice. If Redis cannot tell, it passes.
    pub(super) async fn allow(
        &self,
        redis: &Arc<RedisBackend>,
        bucket: &Bucket,
        touches: Touches,
    ) -> Result<(), StoreError> {
        if self.is_instance.load(Relaxed) || !redis.is_up(&Digest::FLEET) || redis.is_simulated() {
            return Ok(());
        }
        let own = redis.keys().fingerprint();
        let script = fingerprints::exchange(&own, Occasion::Reading, redis.redis_time());
        let read = redis.command("script", async { redis.run_script(script).await });
        let reply = read.await.unwrap_or_default();
        let seen = fingerprints::parse(&reply).unwrap_or_default().seen;
        let latest = seen.iter().map(|(_, at)| *at).max().unwrap_or_default();
        let matter = (bucket.identity.given_digest().is_none(), touches == Touches::Bucket);
        let in_use = seen.iter().filter(|(_, at)| *at + IN_USE > latest);
        // During a rotation, either setting is some instances'.
        let Some(setting) =
            in_use.map(|(other, _)| difference(&own, other, matter)).min().flatten()
        else {
            return Ok(());
        };
        let cause = format!(
            "the instances have another {setting} than this process, so they would not find \
             the same client; use theirs"
        );
        Err(StoreError::new(Fault::Mismatch, cause))
    }
}

/// Whether any instance has noted its fingerprint under this prefix.
pub(super) async fn has_fingerprints(redis: &Arc<RedisBackend>) -> Result<bool, StoreError> {
    let own = redis.keys().fingerprint();
    let script = fingerprints::exchange(&own, Occasion::Reading, redis.redis_time());
    let reply = redis.command("script", async { redis.run_script(script).await }).await?;
    Ok(fingerprints::parse(&reply).is_some_and(|reply| !reply.was_empty))
}

/// In which of the settings that matter two fingerprints differ.
fn difference(own: &str, other: &str, (secret, slots): (bool, bool)) -> Option<&'static str> {
    let (own, other) = (own.split_once('/')?, other.split_once('/')?);
    if secret && own.0 != other.0 {
        Some("secret (WEIR_SECRET)")
    } else {
        (slots && own.1 != other.1).then_some("gather_slots")
    }
}
