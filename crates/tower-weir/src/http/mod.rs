//! The tower layer: from a request to buckets, and from decisions to a response.

mod body;
mod client_ip;
mod decisions;
mod fields;
mod future;
mod grpc;
pub mod key;
mod layer;
mod limit;
mod path;
mod policy;
mod refusal;
mod request;
mod service;

pub use body::ResponseBody;
pub use decisions::Decisions;
pub use fields::HeaderStyle;
pub use future::ResponseFuture;
pub use layer::RateLimitLayer;
pub use limit::{Limit, OnMissing};
pub use policy::{Policy, PolicyBuilder};
pub use service::RateLimitService;

/// A user's function of a request.
type Hook<T> = std::sync::Arc<dyn Fn(&http::request::Parts) -> T + Send + Sync>;

fn strings(texts: impl IntoIterator<Item = impl AsRef<str>>) -> impl Iterator<Item = String> {
    texts.into_iter().map(|text| text.as_ref().to_owned())
}
