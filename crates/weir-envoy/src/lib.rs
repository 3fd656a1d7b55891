//! Envoy's rate limit service, on [tower-weir](tower_weir).
//!
//! It reads the YAML rules of envoyproxy/ratelimit and gives the same answers. Its buckets are a
//! [`Limiter`](tower_weir::Limiter)'s, so it goes on limiting when Redis is slow or gone.
//! A [`RuleStream`] takes the rules from an xDS server instead. `weir-gateway envoy` runs it all; this crate is for a server of your own.
//!
//! ```
//! use tower_weir::Limiter;
//! use weir_envoy::{EnvoyService, Options, Rules};
//!
//! let yaml = "
//! domain: shop
//! descriptors:
//!   - key: remote_address
//!     rate_limit: { unit: minute, requests_per_unit: 600 }
//! ";
//! let rules = Rules::parse([("shop.yaml", yaml)], &Options::default())?;
//! // A tower service, for any server that speaks HTTP/2.
//! let service = EnvoyService::new(Limiter::in_memory(), rules);
//! # Ok::<(), weir_envoy::RulesError>(())
//! ```

mod answer;
mod call;
mod capped;
mod json;
mod metadata;
mod options;
mod proto;
mod rules;
mod service;
mod xds;

pub use crate::{
    options::Options,
    rules::{Rule, Rules, RulesError},
    service::EnvoyService,
    xds::{RuleStream, Subscription},
};
