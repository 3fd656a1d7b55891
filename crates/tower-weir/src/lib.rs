//! One rate limit across any number of instances, as a tower layer for axum,
//! tonic and hyper. Buckets live in Redis or Redis Cluster; when Redis is slow
//! or gone, a local bucket takes over.
//!
//! ```no_run
//! use axum::{Router, routing::get};
//! use std::net::SocketAddr;
//! use tower_weir::{Limiter, Quota, RateLimitLayer};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let limiter = Limiter::redis("redis://127.0.0.1:6379")?;
//! let app = Router::new()
//!     .route("/", get(async || "hello"))
//!     .layer(RateLimitLayer::new(limiter, Quota::per_second(10).burst(20))); // by client IP
//!
//! let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
//! axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
//! # Ok(()) }
//! ```
//!
//! # What most programs need
//!
//! | | Item | It says |
//! |--:|---|---|
//! | 1 | [`Quota`] | how much: a rate and a burst |
//! | 2 | [`key`] | whose: an address, an API key, a header, or everyone |
//! | 3 | [`Limit`] | a quota with a name and a key, and which requests it covers |
//! | 4 | [`Policy`] | all of a service's limits, its exemptions and its trusted proxies |
//! | 5 | [`Limiter`] | where the buckets are: in Redis, or in memory |
//! | 6 | [`RateLimitLayer`] | a policy and a limiter, around a service |
//! | 7 | [`Fallback`] | what decides while Redis does not |
//! | 8 | [`Identity`] | one client |
//! | 9 | [`Bucket`] | one client's tokens, for [`Limiter::check`] in a handler or a job |
//! | 10 | [`Decision`] | whether a request fitted, what is left, and when to retry |
//!
//! The [`guide`] takes them one at a time. Unlike `tower::limit::RateLimitLayer`, this layer tells
//! clients apart, is shared between processes, and answers 429 where that one applies backpressure.
//!
//! # When you need more
//!
//! | To | See |
//! |---|---|
//! | share a backend fairly, queue requests, or follow its latency | [`Limit::fair_by`], [`Limit::max_wait`], [`Limit::adapt`] |
//! | keep within a vendor's limits | [`client`] |
//! | limit by true cost, and bill it | [`metering`] |
//! | look a client up, raise it or block it | [`operations`] |
//! | load a policy from a file | `config`, with the `serde` feature |
//!
//! # Features
//!
//! Peer addresses and the metrics recorder are found by type, so features that
//! deal in another crate's types carry the version that they match.
//!
//! | Feature | Adds |
//! |---|---|
//! | `axum-08` (default) | axum's peer address, original URI and matched route; `IntoResponse` |
//! | `redis` (default) | buckets in Redis; without it they are in memory, and no Redis client is compiled |
//! | `tonic-014` | tonic's peer address; `NamedService`; `Decision` into `Status` |
//! | `jwt` | `JwtKeys`, by which [`key::jwt`] verifies tokens, through jsonwebtoken |
//! | `metrics-024`, `metrics-025` | metrics through that version of the `metrics` facade, to Prometheus or OpenTelemetry |
//! | `reqwest-013` | [`client`] around a reqwest client |
//! | `schemars-1` | `serde`, and `JsonSchema` for its types |
//! | `serde` | `config`: a policy from a file, in any format; `Serialize` and `Deserialize` for `Quota` |
//! | `timezones` | `Quota::timezone`, through jiff and its copy of the time zone database |
//! | `tls` | `rediss://`, through rustls |
//! | `tower-http-07` | `cors_layer`, with which a page on another origin can read a denial |

// Without Redis, what only its store calls is never reached.
#![cfg_attr(not(feature = "redis"), allow(dead_code, unused_imports))]

mod bucket;
pub mod client;
mod error;
pub mod guide;
mod http;
#[doc(hidden)]
pub mod internal;
mod limiter;
pub mod metering;
pub mod operations;
mod policy;
mod store;
mod telemetry;

#[cfg(feature = "jwt")]
pub use crate::policy::JwtKeys;
#[cfg(feature = "serde")]
pub use crate::policy::config;
#[cfg(feature = "tower-http-07")]
pub use crate::policy::cors_layer;
#[cfg(feature = "redis")]
pub use crate::store::redis::Credentials;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub use crate::store::simulated::{Dial, Simulated};
pub use crate::{
    bucket::Quota,
    error::{ConfigError, StoreError},
    http::{
        Decisions, Places, RateLimitLayer, RateLimitService, ResponseBody, ResponseFuture,
        Stopwatch, TimedBody,
    },
    limiter::{
        Bucket, Check, Decision, Fallback, Identity, Limiter, LimiterBuilder, Reservation, Verdict,
    },
    policy::{Class, HeaderStyle, Limit, OnMissing, Policy, PolicyBuilder, Rejection, key},
    store::Health,
    telemetry::Source,
};
