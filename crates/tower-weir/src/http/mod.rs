//! The tower layer: it has a request decided, and turns decisions into a response.

mod accept;
mod body;
mod connect;
mod decisions;
mod discard;
mod fields;
mod future;
mod grpc;
mod layer;
mod places;
#[cfg(feature = "axum-08")]
mod read_ahead;
mod refusal;
mod response;
mod service;
mod shared;
mod stopwatch;

pub use body::ResponseBody;
pub use decisions::Decisions;
pub use future::ResponseFuture;
pub use grpc::grpc_timeout;
pub use layer::RateLimitLayer;
pub use places::Places;
pub use service::RateLimitService;
pub use stopwatch::{Stopwatch, TimedBody};
