//! The builder's methods that say where Redis is, and how to log in.

use std::{error::Error, sync::Arc};

use futures_util::TryFutureExt;

use super::{Limiter, LimiterBuilder};
use crate::{ConfigError, Credentials};

impl Limiter {
    /// A limiter on a Redis server, or on the Cluster that it is a node of.
    ///
    /// # Errors
    ///
    /// If the URL is malformed. A Redis that is down is no error.
    pub fn redis(url: impl Into<String>) -> Result<Self, ConfigError> {
        Self::builder().redis([url]).build()
    }
}

/// # Reaching Redis
impl LimiterBuilder {
    /// Keeps buckets in Redis: one server, any nodes of a Cluster, or Sentinels.
    ///
    /// A URL is `redis://[[user]:password@]host[:port][/database]`, `rediss://` with
    /// the `tls` feature, or `unix://[[user]:password@]/path[?db=database]`. One word
    /// before the `@` is a password. A user who has none is `user:@`.
    pub fn redis(mut self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.redis.urls = Some(urls.into_iter().map(Into::into).collect());
        self
    }

    /// For tests: a Redis that is down for good, in place of any other. The fallbacks
    /// decide, and the health is bad. It opens no socket and follows `tokio::time::pause`.
    ///
    /// ```
    /// use tower_weir::{Bucket, Fallback, Identity, Limiter, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// let limiter = Limiter::builder().redis_down().build()?;
    /// let bucket = Bucket::new("sms", Identity::global(), Quota::per_day(5))?;
    /// assert!(limiter.check(&bucket.fallback(Fallback::Deny), 1).await.is_unavailable());
    /// # Ok(()) }
    /// ```
    pub fn redis_down(mut self) -> Self {
        self.redis.is_redis_down = true;
        self
    }

    /// Gets credentials that rotate, in place of the URL's.
    ///
    /// It is called for every new connection, several times a second while Redis is
    /// down, and every 5 s for each open one. When its answer changes, the open
    /// connection logs in again. So cache a token, and replace it a minute or more
    /// before it expires. Its error is logged.
    pub fn credentials<F, Fut, E>(mut self, fetch: F) -> Self
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: Into<Box<dyn Error + Send + Sync>> + 'static,
    {
        self.redis.credentials = Some(Arc::new(move || Box::pin(fetch().map_err(Into::into))));
        self
    }

    /// Takes the URLs as Sentinels, and uses the primary that they know by this
    /// name. The URLs' credentials and database are the primary's.
    pub fn sentinel_master(mut self, name: impl Into<String>) -> Self {
        self.redis.sentinel_master = Some(name.into());
        self
    }

    /// The Sentinels' own credentials, if they differ from the URLs'.
    pub fn sentinel_credentials(mut self, credentials: Credentials) -> Self {
        self.redis.sentinel_credentials = Some(credentials);
        self
    }

    /// Trusts the certificates in this PEM text, in place of the system's: CAs, or the
    /// server's own. That one is accepted under any name, until it expires.
    #[cfg(feature = "tls")]
    pub fn ca_pem(mut self, certificates: impl Into<Vec<u8>>) -> Self {
        self.redis.tls.ca = Some(certificates.into());
        self
    }

    /// With `true`, trusts the system's roots beside those of [`ca_pem`](Self::ca_pem).
    #[cfg(feature = "tls")]
    pub fn keep_system_roots(mut self, keep: bool) -> Self {
        self.redis.tls.keeps_system_roots = keep;
        self
    }

    /// With `false`, accepts a certificate from a trusted CA whichever host it names.
    #[cfg(feature = "tls")]
    pub fn verify_hostname(mut self, verify: bool) -> Self {
        self.redis.tls.accepts_any_name = !verify;
        self
    }

    /// With `false`, accepts any certificate from Redis, and logs a warning. The connection
    /// is still encrypted, but whoever is on the way can pose as Redis and learn its password.
    /// It is for a host that shows self-signed certificates and does not publish them.
    #[cfg(feature = "tls")]
    pub fn verify_certificate(mut self, verify: bool) -> Self {
        self.redis.tls.accepts_any = !verify;
        self
    }

    /// Shows Redis a client certificate. Both are PEM text.
    #[cfg(feature = "tls")]
    pub fn client_certificate_pem(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.redis.tls.client = Some((chain.into(), key.into()));
        self
    }
}
