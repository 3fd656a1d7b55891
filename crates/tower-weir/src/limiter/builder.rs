//! A limiter's settings.

use std::{fmt, sync::Arc, time::Duration};

#[cfg(feature = "redis")]
use super::redis_options::RedisOptions;
use super::{
    Limiter,
    core::Setup,
    usage::{
        alert::{Alert, AlertHook},
        settlement::{Settlement, SettlementHook},
    },
};
use crate::{
    ConfigError,
    store::{ClientIds, Clock, HealthBoard, Keys},
    telemetry,
};

/// # Making one
impl Limiter {
    /// A limiter for one process. It spawns nothing and follows `tokio::time::pause`.
    pub fn in_memory() -> Self {
        Self::builder().build().expect("the default settings are valid")
    }

    /// All the settings.
    pub fn builder() -> LimiterBuilder {
        LimiterBuilder::new()
    }
}

/// Builds a [`Limiter`]. Without [`redis`](Self::redis), buckets live in memory.
#[must_use]
pub struct LimiterBuilder {
    #[cfg(feature = "redis")]
    pub(super) redis: RedisOptions,
    timeout: Duration,
    prefix: Option<String>,
    secret: Option<Vec<u8>>,
    gathered_slots: Option<u16>,
    imports: bool,
    instances: Option<u32>,
    local_capacity: usize,
    max_waiters: usize,
    on_settlement: Option<SettlementHook>,
    on_alert: Option<AlertHook>,
}

impl LimiterBuilder {
    fn new() -> Self {
        Self {
            #[cfg(feature = "redis")]
            redis: RedisOptions::default(),
            timeout: Duration::from_millis(50),
            prefix: None,
            secret: None,
            gathered_slots: None,
            imports: true,
            instances: None,
            local_capacity: 100_000,
            max_waiters: 10_000,
            on_settlement: None,
            on_alert: None,
        }
    }

    /// The longest that a request waits for its round trip to Redis, which is one
    /// for all its limits: 1 ms to a minute, 50 ms by default. Connecting
    /// gets ten times that, and at least a second.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// What Redis keys start with, `weir` by default. Services that share a
    /// Redis and not their limits need different ones. With none set, the buckets of a
    /// [bare quota](crate::RateLimitLayer::new) also belong to the executable's name.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = Some(prefix.into());
        self
    }

    /// Keys the hash of identities, so that an IP address cannot be guessed from
    /// a Redis key. All instances need the same one; a new one starts new buckets.
    pub fn secret(mut self, secret: impl Into<Vec<u8>>) -> Self {
        self.secret = Some(secret.into());
        self
    }

    /// Keeps all clients in this many of a Cluster's slots, 1 to 1,024, spread evenly over their
    /// range. A call can carry only keys of one slot, so this fills the calls, and costs Redis
    /// less for each decision. Take a small multiple of the number of primaries: the load can
    /// be moved only a whole slot at a time.
    ///
    /// It changes the keys' names. All instances need the same number; a new one starts new buckets.
    ///
    /// ```
    /// # use tower_weir::Limiter;
    /// let limiter = Limiter::builder().redis(["redis://10.0.0.1:6379"]).gather_slots(6).build()?;
    /// # Ok::<(), tower_weir::ConfigError>(())
    /// ```
    pub fn gather_slots(mut self, slots: u16) -> Self {
        self.gathered_slots = Some(slots);
        self
    }

    /// With `false`, the counts that releases with stored format 1 left in Redis are not looked
    /// for. That spares Redis a lookup for each bucket that is full.
    pub fn import_old_counts(mut self, imports: bool) -> Self {
        self.imports = imports;
        self
    }

    /// The number that [`Fallback::Split`](crate::Fallback::Split) divides by.
    /// By default instances count themselves through Redis, and one that has
    /// never reached it counts 1.
    pub fn instances(mut self, instances: u32) -> Self {
        self.instances = Some(instances);
        self
    }

    /// The most buckets held in this process, 100,000 by default. Beyond it the
    /// fullest are forgotten. While Redis is away, twice as many can have writes waiting for it.
    pub fn local_capacity(mut self, buckets: usize) -> Self {
        self.local_capacity = buckets;
        self
    }

    /// The most requests that wait at once, 10,000 by default. Beyond
    /// it, the client with the most of them is the one that is denied.
    pub fn max_waiters(mut self, requests: usize) -> Self {
        self.max_waiters = requests;
        self
    }

    /// Calls `hook` with each request's final cost, once its decision and its reservations have been dropped.
    /// That is every request with a [reservation](Limiter::reservation), and every one that is admitted under
    /// a limit with a meter, `settle_from`, usage or alerts. The hook must not block.
    ///
    /// ```
    /// let limiter = tower_weir::Limiter::builder()
    ///     .on_settlement(|paid| println!("{} used {} of {:?}", paid.digest(), paid.used(), paid.model()));
    /// ```
    pub fn on_settlement(mut self, hook: impl Fn(&Settlement) + Send + Sync + 'static) -> Self {
        self.on_settlement = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` for each [alert](crate::Limit::alert_at), on the one instance whose request
    /// reached the threshold. The hook must not block.
    pub fn on_alert(mut self, hook: impl Fn(&Alert) + Send + Sync + 'static) -> Self {
        self.on_alert = Some(Arc::new(hook));
        self
    }

    /// Puts the limiter into the fleet simulation.
    #[cfg(feature = "simulation")]
    #[doc(hidden)]
    pub fn simulated(mut self, surroundings: crate::Simulated) -> Self {
        self.redis.simulated = Some(surroundings);
        self
    }

    /// # Errors
    ///
    /// If a URL, certificate or setting cannot be used. A Redis that is down is no error.
    pub fn build(self) -> Result<Limiter, ConfigError> {
        self.validate().map_err(ConfigError::new)?;
        let (clock, ids) = self.clock_and_ids();
        let keys = match &self.prefix {
            Some(prefix) => Keys::new(prefix, self.secret.as_deref())?,
            None => Keys::new("weir", self.secret.as_deref())?.of_this_program(),
        };
        let setup = Setup {
            keys: keys.gathered(self.gathered_slots)?.importing(self.imports),
            board: Arc::new(HealthBoard::new(self.instances)),
            clock,
            ids,
            local_capacity: self.local_capacity,
            max_waiters: self.max_waiters,
            on_settlement: self.on_settlement.clone(),
            on_alert: self.on_alert.clone(),
        };
        #[cfg(feature = "redis")]
        let core = self.redis.into_core(setup, self.timeout)?;
        #[cfg(not(feature = "redis"))]
        let core = super::core::Core::new(setup, None);
        telemetry::describe();
        Ok(Limiter::new(core))
    }

    fn clock_and_ids(&self) -> (Clock, ClientIds) {
        #[cfg(feature = "simulation")]
        if let Some(crate::Simulated { time, seed, .. }) = self.redis.simulated {
            return (Clock::starting_at(time), ClientIds::keyed(seed, !seed));
        }
        (Clock::new(), ClientIds::random())
    }

    fn validate(&self) -> Result<(), &'static str> {
        if !(Duration::from_millis(1)..=Duration::from_secs(60)).contains(&self.timeout) {
            Err("the timeout must be from 1 ms to 1 minute")
        } else if self.instances == Some(0) {
            Err("the number of instances must be at least 1")
        } else if self.local_capacity == 0 {
            Err("the local capacity must be at least 1")
        } else {
            Ok(())
        }
    }
}

impl fmt::Debug for LimiterBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder")
            .field("timeout", &self.timeout)
            .field("prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
