//! Reads each request's true cost from its response, and settles [`tower_weir`]'s estimate.
//!
//! Put a [`MeterLayer`] inside the rate limit layer. It reads a header, a trailer, or numbers in
//! JSON, a JSON array, JSON lines or server-sent events. A body of any size is read as it passes,
//! and no byte is held back.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_weir::{Limit, Limiter, Quota, RateLimitLayer, key};
//! use weir_meter::MeterLayer;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let api = tower::service_fn(async |_| http::Response::builder().body(String::new()));
//! let limiter = Limiter::in_memory();
//! let tokens = Limit::new("tokens", Quota::per_day(20_000)).key(key::global()).cost(1_000);
//! let service = ServiceBuilder::new()
//!     .layer(RateLimitLayer::with_limit(limiter.clone(), tokens)?)
//!     .layer(MeterLayer::new(limiter).settle_from("tokens", ["json:/usage/in + json:/usage/out"])?)
//!     .service(api);
//! # assert_eq!(service.oneshot(http::Request::new(())).await?.status(), 200);
//! # Ok(()) }
//! ```

mod body;
mod cost;
mod layer;
mod meter;
mod read;
mod sources;

pub use body::MeteredBody;
pub use layer::{MeterLayer, MeterService, NotServed, ResponseFuture};
