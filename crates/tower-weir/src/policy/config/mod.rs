//! A policy as data, in any serde format. It is what the gateway's file is read with.
//!
//! ```
//! use serde::Deserialize;
//! use tower_weir::{Limiter, Quota, RateLimitLayer, config::PolicyConfig};
//!
//! #[derive(Deserialize)]
//! struct Settings {
//!     port: u16,
//!     limits: PolicyConfig,
//! }
//!
//! let settings: Settings = serde_json::from_str(
//!     r#"{"port": 3000, "limits": {"limit": [{"name": "api", "rate": "10/s", "key": "bearer"}]}}"#,
//! )?;
//! let policy = settings
//!     .limits
//!     .builder()?
//!     .edit_limit("api", |api| api.quota_from(|request| request.extensions.get::<Quota>().copied()))
//!     .build()?;
//! let layer = RateLimitLayer::new(Limiter::in_memory(), policy);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To reload, build again and give the result to [`replace`](crate::RateLimitLayer::replace).
//! The keys are in the manual's page on configuration.

mod class;
mod client_column;
mod client_list;
mod clients;
mod files;
mod identity;
mod jwt;
mod limit;
mod policy;
mod quota;
#[cfg(feature = "schemars-1")]
mod schema;
mod scope;
mod tables;
mod text;
mod values;

pub use limit::{LimitConfig, ListedClient};
pub use policy::PolicyConfig;
