//! Buckets in Redis: a single server, a Cluster, or a primary found through Sentinel.
//!
//! `store` puts groups, each in a `request`, on the `transport`. `batch` sorts those that have queued
//! into runs of the script in `lua`, and `protocol` writes these and reads their replies,
//! in the wire formats of `script` and `reply`.

mod batch;
mod probe;
mod protocol;
mod reply;
mod request;
mod script;
mod store;
mod transport;

#[cfg(test)]
mod equivalence;

pub(crate) use store::RedisStore;
pub use transport::Credentials;
pub(crate) use transport::{Connector, CredentialSource, Settings, Target};
#[cfg(feature = "tls")]
pub(crate) use transport::{Tls, TlsSettings, verifier};
