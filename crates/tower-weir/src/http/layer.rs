//! The layer.

use std::{fmt, sync::Arc};

use super::{RateLimitService, shared::Shared};
use crate::{ConfigError, Limit, Limiter, Policy, policy::Reading};

/// Limits the requests to a service: forwards those that fit the policy, and
/// answers the others with 429, or `RESOURCE_EXHAUSTED` for gRPC.
///
/// Clones share the policy, and every service made from them shares the buckets.
#[derive(Clone)]
pub struct RateLimitLayer(Arc<Shared>);

impl RateLimitLayer {
    /// `policy` is a [`Policy`], or a [`Quota`](crate::Quota) for each client IP.
    ///
    /// The buckets of a bare quota belong to that quota. Unless the limiter has a
    /// [`prefix`](crate::LimiterBuilder::prefix), they also belong to the executable's name. So
    /// layers share them only if they have the same quota, in the same program.
    ///
    /// Clients and metrics see a limiter's first bare quota as `default`, and the others by names
    /// such as `default:5-per-1h`. To choose the name, use [`with_limit`](Self::with_limit).
    ///
    /// ```
    /// # use tower_weir::{Limiter, Quota, RateLimitLayer};
    /// let by_client_ip = RateLimitLayer::new(Limiter::in_memory(), Quota::per_second(10));
    /// ```
    pub fn new(limiter: Limiter, policy: impl Into<Policy>) -> Self {
        Self(Arc::new(Shared::new(limiter, policy.into())))
    }

    /// A layer with one named limit, as for a single route.
    ///
    /// ```
    /// use axum::{Router, routing::post};
    /// use tower_weir::{Limit, Limiter, Quota, RateLimitLayer};
    ///
    /// let limiter = Limiter::in_memory();
    /// let logins = RateLimitLayer::with_limit(limiter, Limit::new("login", Quota::per_hour(5)))?;
    /// let login = post(async || "welcome").route_layer(logins);
    /// let app: Router = Router::new().route("/login", login);
    /// # Ok::<(), tower_weir::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`PolicyBuilder::build`](crate::PolicyBuilder::build).
    pub fn with_limit(limiter: Limiter, limit: Limit) -> Result<Self, ConfigError> {
        Ok(Self::new(limiter, Policy::builder().limit(limit).build()?))
    }

    /// Changes the policy of this layer, its clones and all their services.
    /// Buckets keep what was used, and a changed quota applies at once.
    ///
    /// On Redis, another bare quota has other buckets. Name the limit to keep them.
    pub fn replace(&self, policy: impl Into<Policy>) {
        self.0.replace(policy.into());
    }

    /// The limiter that it was made with.
    pub fn limiter(&self) -> &Limiter {
        &self.0.limiter
    }

    /// For a layer that meters: what the policy needs read of this `request` and its response, if anything.
    #[inline]
    #[doc(hidden)]
    pub fn reading(&self, request: &http::request::Parts) -> Option<Reading> {
        self.0.policy.load().reading(request)
    }
}

impl<S> tower_layer::Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> RateLimitService<S> {
        RateLimitService::new(inner, self.0.clone())
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
