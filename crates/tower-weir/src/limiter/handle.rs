//! The limiter, as programs use it.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use smallvec::smallvec;
use tokio::time::{Instant, timeout};
use tracing::Instrument;

use super::{
    audit::entry::Author,
    bucket::Bucket,
    check::{
        decision::{Decision, DecisionList},
        driver::Admission,
        input::{Check, Checks},
        lone,
        verdict::Verdict,
    },
    core::Core,
    identity::Identity,
    records,
    rules::refresh,
    top::publisher,
    waiting::waiter,
};
use crate::{
    Health, StoreError, bucket::MAX_DEBT, error::Fault, store::Digest, telemetry::redis_span,
};

/// Takes tokens from buckets, in Redis or in memory.
///
/// Clones are cheap and share everything. Building one needs no runtime and
/// does not connect: the Redis tasks start on first use, start again if their
/// runtime has gone, and end with the last clone.
///
/// ```
/// use tower_weir::{Bucket, Identity, Limiter, Quota};
///
/// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
/// let limiter = Limiter::in_memory();
/// let bucket = Bucket::new("email", Identity::new("user-7"), Quota::per_hour(1))?;
/// assert!(limiter.check(&bucket, 1).await.is_allowed());
/// assert!(limiter.check(&bucket, 1).await.retry_after().is_some());
/// # Ok(()) }
/// ```
pub struct Limiter {
    pub(crate) core: Arc<Core>,
    /// The version of the health that this clone last returned.
    health_seen: AtomicU64,
    /// In whose name this clone makes changes.
    pub(super) author: Option<Arc<Author>>,
}

/// # Taking tokens, starting and stopping
impl Limiter {
    pub(super) fn new(core: Core) -> Self {
        let version = core.board.subscribe().borrow().version;
        Self { core: Arc::new(core), health_seen: AtomicU64::new(version), author: None }
    }

    /// Takes `cost` tokens if they are there. A cost of 0 takes nothing, and is
    /// denied only while the bucket is in debt.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let exports = Bucket::new("exports", Identity::new("ada"), Quota::per_hour(10))?;
    /// assert_eq!(limiter.check(&exports, 8).await.remaining(), 2);
    /// assert!(!limiter.check(&exports, 3).await.is_allowed());
    /// # Ok(()) }
    /// ```
    pub async fn check(&self, bucket: &Bucket, cost: u64) -> Decision {
        let renamed = self.core.renamed(bucket);
        lone::check(&self.core, renamed.as_ref().unwrap_or(bucket), cost.min(MAX_DEBT)).await
    }

    /// Takes from every bucket, or from none. They all go in one round trip, and so must
    /// all fit the timeout. A bucket that is named twice is checked twice: add up its costs.
    ///
    /// ```
    /// use tower_weir::{Bucket, Check, Identity, Limiter, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// let limiter = Limiter::in_memory();
    /// let user = Bucket::new("emails", Identity::new("user-7"), Quota::per_hour(10))?;
    /// let all = Bucket::new("outbox", Identity::global(), Quota::per_hour(4))?;
    /// let send = |count| [Check::new(user.clone(), count), Check::new(all.clone(), count)];
    ///
    /// assert!(!limiter.check_all(send(5)).await.is_allowed());
    /// let verdict = limiter.check_all(send(4)).await;
    /// assert!(verdict.is_allowed());
    /// assert_eq!(verdict.decisions()[0].remaining(), 6);
    /// # Ok(()) }
    /// ```
    pub fn check_all(
        &self,
        checks: impl IntoIterator<Item = Check>,
    ) -> impl Future<Output = Verdict> + Send {
        let named_here =
            |check: Check| Check { bucket: self.core.named_here(check.bucket), ..check };
        let checks = checks.into_iter().map(named_here).collect();
        async move { Verdict(self.decide(checks).await) }
    }

    /// Takes `cost` tokens or a place, waiting its turn for up to `max_wait` (a day at most). It is
    /// denied at once if the tokens cannot come in that time.
    ///
    /// It holds nothing while it waits, so the future can be dropped at no cost.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let vendor = Bucket::new("vendor", Identity::global(), Quota::per_second(100).burst(1))?;
    /// for _ in 0..3 {
    ///     assert!(limiter.acquire(&vendor, 1, Duration::from_secs(1)).await.is_allowed());
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn acquire(&self, bucket: &Bucket, cost: u64, max_wait: Duration) -> Decision {
        let check = Check::new(self.core.named_here(bucket.clone()), cost).max_wait(max_wait);
        self.decide(smallvec![check]).await.swap_remove(0)
    }

    #[inline]
    async fn decide(&self, mut checks: Checks) -> DecisionList {
        let mut decisions = DecisionList::new();
        if waiter::may_wait(&checks) {
            Box::pin(waiter::decide(&self.core, checks, &mut decisions)).await;
        } else {
            let mut admission = Admission::new(&self.core);
            if !admission.begin(&mut checks, &mut decisions) {
                admission.finish(&mut decisions).await;
            }
        }
        decisions
    }

    /// Ends every wait, now and from now on, for a program that is shutting down. A request that would
    /// have waited is [unavailable](Decision::is_unavailable): over HTTP a 503 with `Retry-After`,
    /// which a client or a balancer can take to another instance. Requests that fit still pass.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let jobs = Bucket::new("jobs", Identity::global(), Quota::per_minute(1))?;
    /// limiter.stop_waiting();
    /// assert!(limiter.acquire(&jobs, 1, Duration::from_secs(90)).await.is_allowed());
    /// assert!(limiter.acquire(&jobs, 1, Duration::from_secs(90)).await.is_unavailable());
    /// # Ok(()) }
    /// ```
    pub fn stop_waiting(&self) {
        self.core.waiting_room.close();
    }

    /// Connects, waits until every primary has run the script, and reads the [rules](Self::rules).
    ///
    /// Requests work without this. It is for a program that wants its first
    /// requests decided by Redis, or wants to learn of a wrong password. One that
    /// checks once and exits needs it: connecting can take longer than the timeout,
    /// and then the fallback decides. See [`flush`](Self::flush) for an example.
    ///
    /// # Errors
    ///
    /// At once for wrong credentials or permissions, or else after `within`, also if only
    /// the rules are still [being read](Health::is_loading_rules). The limiter goes on trying either way.
    pub async fn ready(&self, within: Duration) -> Result<(), StoreError> {
        let Some(redis) = self.core.backend.redis() else { return Ok(()) };
        self.core.records.instances.note_limiting(self.core.clock.now());
        redis.start()?;
        let started = Instant::now();
        let hopeless = |error: StoreError| matches!(error.fault, Fault::Auth | Fault::NoPerm);
        let settled =
            |health: &Health| health.all_up() || health.node_error().is_some_and(hopeless);
        let mut health = self.core.board.subscribe();
        let _ = timeout(within, health.wait_for(settled)).instrument(redis_span("ready")).await;
        let (is_up, left) = (health.borrow().all_up(), within.saturating_sub(started.elapsed()));
        // A Redis that is too far for requests still has rules for them.
        let has_rules = redis.connection(&Digest::FLEET).is_some();
        let records = &self.core.records;
        let is_loading = has_rules && {
            let compare = timeout(left, records.agreement.compare(redis));
            !tokio::join!(biased; refresh::load(&records.rulebook, redis, left), compare).0
        };
        let cause = match (is_up, is_loading) {
            (true, false) => return Ok(()),
            (true, true) => {
                format!("the overrides and blocks are still being read after {within:?}")
            }
            (false, _) => format!("Redis is not ready after {within:?}"),
        };
        Err(self.core.board.node_error().unwrap_or_else(|| StoreError::new(Fault::Timeout, cause)))
    }

    /// Waits until Redis has all that this process has yet to send: refunds,
    /// charges, settlements, usage, freed places, overdrafts, and what the fallback admitted.
    /// A [`Reservation`](crate::Reservation) that is still alive is settled at the last cost that was set.
    ///
    /// A limiter sends all that by itself when it is dropped, or its runtime shuts down, and blocks
    /// for up to a second to do so. Call `flush` to wait longer, to learn of a failure, or before
    /// `std::process::exit`.
    ///
    /// The process also stops counting as one of the [instances](Health::instances),
    /// until it has been limiting again for a second.
    ///
    /// With [`ready`](Self::ready) before and `flush` after, even a program that
    /// checks only once is limited exactly, provided that it stops when `ready` fails:
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use tower_weir::{Bucket, Identity, Limiter, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let limiter = Limiter::redis("redis://127.0.0.1:6379")?;
    /// limiter.ready(Duration::from_secs(5)).await?;
    /// let jobs = Bucket::new("jobs", Identity::global(), Quota::per_hour(10))?;
    /// if limiter.check(&jobs, 1).await.is_allowed() {
    ///     println!("running");
    /// }
    /// limiter.flush(Duration::from_secs(5)).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If something is still unsent after `within`. The limiter goes on trying.
    pub async fn flush(&self, within: Duration) -> Result<(), StoreError> {
        self.core.records.estimates.settle_all(&self.core.backend, self.core.clock.now());
        self.core.records.bills.record_all();
        let Some(redis) = self.core.backend.redis() else { return Ok(()) };
        redis.start()?;
        let (started, records) = (Instant::now(), &self.core.records);
        let send = timeout(within, records::flush(redis, records)).instrument(redis_span("flush"));
        let publish = timeout(within, publisher::publish(&records.tally, redis));
        let note = timeout(within, records.agreement.flush(redis, records.instances.was_asked()));
        let leave = timeout(within, records.instances.leave(redis));
        let audit = timeout(within, records.audit.send_all(redis));
        let (sent, ..) = tokio::join!(biased; send, publish, note, leave, audit);
        // Redis may have come back meanwhile.
        let _ =
            timeout(within.saturating_sub(started.elapsed()), records.instances.leave(redis)).await;
        sent.map_err(|_| {
            let late = format!("Redis does not have all that was spent after {within:?}");
            self.core.board.node_error().unwrap_or_else(|| StoreError::new(Fault::Timeout, late))
        })
    }

    /// Has this process [count the instances](Health::instances) from now on, so that
    /// [`Fallback::Split`](crate::Fallback::Split) knows its share even if an outage comes before
    /// the first check. A layer that has such a limit does this itself.
    pub fn count_instances(&self) {
        self.core.records.instances.note_split();
    }

    /// The state of each Redis primary, now.
    pub fn health(&self) -> Health {
        let health = self.core.board.subscribe().borrow().clone();
        self.health_seen.store(health.version, Ordering::Relaxed);
        health
    }

    /// Waits until the health is newer than what this clone last returned, so a
    /// loop over it always ends up at the current state.
    pub async fn health_changed(&self) -> Health {
        let seen = self.health_seen.load(Ordering::Relaxed);
        if let Some(redis) = self.core.backend.redis() {
            let _ = redis.start();
        }
        let _ = self.core.board.subscribe().wait_for(|health| health.version != seen).await;
        self.health()
    }

    /// What stands for an identity in Redis keys, and can stand for it in logs.
    pub fn digest(&self, identity: &Identity) -> String {
        identity.digest(&self.core.keys).as_str().to_owned()
    }
}

impl Clone for Limiter {
    fn clone(&self) -> Self {
        let health_seen = AtomicU64::new(self.health_seen.load(Ordering::Relaxed));
        Self { core: self.core.clone(), health_seen, author: self.author.clone() }
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = if self.core.backend.redis().is_some() { "redis" } else { "memory" };
        f.debug_struct("Limiter").field("store", &store).finish_non_exhaustive()
    }
}
