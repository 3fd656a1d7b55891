//! A guide, from one limit to a service in production. This module has no items.
//!
//! # 1. Say how much
//!
//! A [`Quota`] is a bucket of tokens that starts full. So `100` a minute lets almost 200 through
//! in the first minute, unless you say otherwise:
//!
//! | You mean | Write |
//! |---|---|
//! | so many on average, with bursts | [`Quota::per_second`] or its like, and [`burst`](Quota::burst) |
//! | so many in each minute or day of the clock | [`windowed`](Quota::windowed) |
//! | never more than so many, in any stretch of time | [`Quota::at_most`] |
//! | so many in a billing month | [`Quota::per_month`], and [`anchor`](Quota::anchor) |
//! | so many at the same time | [`Quota::concurrent`] |
//!
//! # 2. Say whose, and for which requests
//!
//! A [`Limit`] gives a quota a name, a [`key`] and a scope. A request must fit every limit of
//! the [`Policy`] that covers it, and a denied one takes from none.
//!
//! ```
//! use tower_weir::{Limit, Limiter, Policy, Quota, RateLimitLayer, key};
//!
//! let policy = Policy::builder()
//!     .trusted_proxies(["10.0.0.0/8"]) // or all clients share the balancer's bucket
//!     .exempt_paths(["/health"])
//!     .limit(Limit::new("ip", Quota::per_second(10).burst(20)))
//!     .limit(Limit::new("daily", Quota::per_day(10_000).windowed()).key(key::bearer()))
//!     .build()?;
//! let layer = RateLimitLayer::new(Limiter::in_memory(), policy);
//! # Ok::<(), tower_weir::ConfigError>(())
//! ```
//!
//! A client gets a quota of its own from [`Limit::quota_for`], from a [`plan`](Limit::plan) that
//! lists it, from the request with [`Limit::quota_from`], or for a while from
//! [`Limiter::set_override`].
//!
//! # 3. Or ask by yourself
//!
//! Where the client is known only inside a handler, or there is no HTTP, name a [`Bucket`].
//!
//! ```
//! use tower_weir::{Bucket, Identity, Limiter, Quota};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
//! let limiter = Limiter::in_memory();
//! let attempts = Bucket::new("login", Identity::new("ada"), Quota::per_hour(5))?;
//! let decision = limiter.check(&attempts, 1).await;
//! assert_eq!((decision.is_allowed(), decision.remaining()), (true, 4));
//!
//! limiter.refund(&decision); // the password was right
//! assert_eq!(limiter.check(&attempts, 0).await.remaining(), 5);
//! # Ok(()) }
//! ```
//!
//! | To | Call |
//! |---|---|
//! | take tokens, or be denied | [`Limiter::check`] |
//! | take from several buckets, or from none | [`Limiter::check_all`] |
//! | wait for tokens or a place | [`Limiter::acquire`] |
//! | take an estimate, and put it right later | [`Limiter::reservation`] |
//! | take tokens whether or not they are there | [`Limiter::charge`] |
//! | undo a check, or a part of one | [`Limiter::refund`], [`Limiter::give_back`] |
//! | look, and take nothing | [`Limiter::inspect`] |
//! | stop all use for a while | [`Limiter::pause`], or with a 403 [`Limiter::block`] |
//! | fill a bucket | [`Limiter::reset`] |
//!
//! # 4. Share the buckets
//!
//! Instances with the same Redis and [`prefix`](LimiterBuilder::prefix) share every bucket of
//! the same name. Building a limiter does not connect, and a Redis that is down is no error.
//!
//! ```no_run
//! use std::time::Duration;
//! use tower_weir::Limiter;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::builder().redis(["redis://10.0.0.1:6379"]).prefix("shop").build()?;
//! if let Err(error) = limiter.ready(Duration::from_secs(1)).await {
//!     eprintln!("starting without Redis: {error}");
//! }
//! // Serve. Then tell Redis the last of what was spent:
//! limiter.flush(Duration::from_secs(2)).await?;
//! # Ok(()) }
//! ```
//!
//! Each request then waits one round trip, and the fleet is exact. [`Limit::overdraft`] spares it
//! that wait, and lets a bounded amount more through.
//!
//! # 5. Decide what an outage means
//!
//! When Redis has not answered within the [`timeout`](LimiterBuilder::timeout), each limit's
//! [`Fallback`] decides, and Redis is told later what was spent. [`Limiter::health`], a `tracing`
//! warning and the metrics say when that happens. To test it, build with
//! [`redis_down`](LimiterBuilder::redis_down). That and [`Limiter::in_memory`] follow
//! `tokio::time::pause`.
//!
//! The repository's `docs/` has a guide for each job, the guarantees, and the reference.

#[cfg(doc)]
use crate::{Bucket, Fallback, Limit, Limiter, LimiterBuilder, Policy, Quota, key};
