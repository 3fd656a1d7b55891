//! Keeping a fleet's calls within someone else's limits.
//!
//! [`ClientLayer`] wraps an HTTP client: hyper's, or with the `reqwest-013` feature reqwest's.
//! Each call waits until it fits all the vendor's limits at once. A 429 pauses the whole fleet, and a
//! header that says what remains lowers the fleet's own count.
//!
//! ```
//! use std::time::Duration;
//! use tower::{Layer, ServiceExt};
//! use tower_weir::{
//!     Bucket, Identity, Limiter, Quota,
//!     client::{ClientLayer, VendorLimit},
//! };
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let limiter = Limiter::in_memory();
//! # let http_client = tower::service_fn(async |_| Ok::<_, std::io::Error>(http::Response::new(())));
//! let requests = Bucket::new("vendor-requests", Identity::global(), Quota::per_minute(500))?;
//! let tokens = Bucket::new("vendor-tokens", Identity::global(), Quota::per_minute(30_000))?;
//! let client = ClientLayer::new(limiter, Duration::from_secs(60))
//!     .limit(VendorLimit::new(requests))
//!     .limit(
//!         VendorLimit::new(tokens)
//!             .cost_from(|call: &http::Request<String>| call.body().len() as u64 / 4)
//!             .remaining_header("x-ratelimit-remaining-tokens".parse()?),
//!     )
//!     .layer(http_client);
//!
//! let call = http::Request::post("https://vendor.example/v1/chat").body("Hello".to_owned())?;
//! assert_eq!(client.clone().oneshot(call).await?.status(), 200);
//! # Ok(()) }
//! ```

mod error;
mod layer;
mod response;
mod vendor_limit;

pub use error::CallError;
pub use layer::{ClientLayer, ClientService};
pub use response::VendorResponse;
pub use vendor_limit::VendorLimit;
