//! From a request to its checks: which limits cover it, and whose buckets it draws from.

mod builder;
mod claims;
mod class;
mod client_ip;
mod compiled;
mod compiled_limit;
#[cfg(feature = "serde")]
pub mod config;
#[cfg(feature = "tower-http-07")]
mod cors;
mod cost_source;
mod denied;
mod explain;
mod header_style;
mod hook;
mod host;
#[cfg(feature = "jwt")]
mod jwt;
pub mod key;
mod key_watch;
mod limit;
mod metering;
mod model_call;
mod networks;
#[cfg(any(feature = "serde", feature = "tower-http-07"))]
mod origin;
mod overlap;
mod path;
mod plain;
mod plans;
mod rejection;
pub(crate) mod replay;
mod request;
mod scope;
mod secrets;
mod sent;
mod sharing;
mod usage;
mod validation;

pub use builder::PolicyBuilder;
pub use class::Class;
pub(crate) use compiled::CompiledPolicy;
pub use compiled::Policy;
#[cfg(feature = "tower-http-07")]
pub use cors::cors_layer;
pub use cost_source::{CostSource, CostTerm};
pub(crate) use denied::Denied;
pub use explain::Explanation;
pub use header_style::HeaderStyle;
pub(crate) use hook::HeadersHook;
#[cfg(feature = "jwt")]
pub use jwt::keys::JwtKeys;
pub use limit::{Limit, OnMissing};
pub use metering::Reading;
pub use model_call::{ModelCall, NoAnswer};
pub use rejection::Rejection;
pub use secrets::without_secrets;
