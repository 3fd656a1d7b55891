//! From what the builder was told of Redis to a limiter's core.

use std::time::Duration;

use super::core::{Core, Setup};
#[cfg(feature = "tls")]
use crate::store::redis::{Tls, TlsSettings};
use crate::{
    ConfigError, Credentials, StoreError,
    error::Fault,
    store::redis::{Connector, CredentialSource, Settings, Target},
};

/// The address of the Redis that is down for good. It is never connected to.
const REDIS_DOWN: &str = "redis-down";

#[derive(Default)]
pub(super) struct RedisOptions {
    pub(super) urls: Option<Vec<String>>,
    pub(super) is_redis_down: bool,
    pub(super) credentials: Option<CredentialSource>,
    pub(super) sentinel_master: Option<String>,
    pub(super) sentinel_credentials: Option<Credentials>,
    #[cfg(feature = "tls")]
    pub(super) tls: TlsSettings,
    #[cfg(feature = "simulation")]
    pub(super) simulated: Option<crate::Simulated>,
}

impl RedisOptions {
    /// With no URL, the buckets are in memory.
    pub(super) fn into_core(self, setup: Setup, timeout: Duration) -> Result<Core, ConfigError> {
        self.validate().map_err(ConfigError::new)?;
        let (is_redis_down, board, clock) = (self.is_redis_down, setup.board.clone(), setup.clock);
        let settings = |connector| Settings { connector, timeout, board: board.clone(), clock };
        let core = Core::new(setup, self.into_connector(timeout)?.map(settings));
        if let Some(redis) = core.backend.redis().filter(|_| is_redis_down) {
            let cause =
                StoreError::new(Fault::Connection, "the limiter was built with `redis_down`");
            board.track([REDIS_DOWN.to_owned()]);
            board.report(REDIS_DOWN, Err(cause.clone()));
            redis.stop(cause);
        }
        Ok(core)
    }

    fn validate(&self) -> Result<(), &'static str> {
        if self.urls.is_none() && (self.sentinel_master.is_some() || self.credentials.is_some()) {
            Err("Sentinel or credentials are set, but no Redis URL is")
        } else if self.sentinel_master.is_none() && self.sentinel_credentials.is_some() {
            Err("Sentinel credentials are set, but no Sentinel master is")
        } else {
            Ok(())
        }
    }

    fn into_connector(self, timeout: Duration) -> Result<Option<Connector>, ConfigError> {
        let stand_in = self.is_redis_down.then(|| vec![format!("redis://{REDIS_DOWN}")]);
        let Some(urls) = self.urls.as_ref().or(stand_in.as_ref()) else { return Ok(None) };
        let target = Target::parse(urls)?;
        #[cfg(not(feature = "tls"))]
        if target.tls {
            return Err(ConfigError::new("a rediss:// URL needs tower-weir's `tls` feature"));
        }
        Ok(Some(Connector {
            #[cfg(feature = "tls")]
            tls: self.tls(target.tls)?,
            #[cfg(feature = "simulation")]
            dial: self.simulated.map(|simulated| simulated.dial),
            target,
            timeout: (timeout * 10).max(Duration::from_secs(1)),
            credentials: self.credentials,
            sentinel_master: self.sentinel_master,
            sentinel_credentials: self.sentinel_credentials,
        }))
    }

    #[cfg(feature = "tls")]
    fn tls(&self, wanted: bool) -> Result<Option<Tls>, ConfigError> {
        if wanted {
            Tls::new(&self.tls).map(Some)
        } else if self.tls.ca.is_some() || self.tls.client.is_some() {
            Err(ConfigError::new("a certificate is set, but the Redis URL is not rediss://"))
        } else {
            Ok(None)
        }
    }
}
