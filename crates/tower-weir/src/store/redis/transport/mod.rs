//! Getting calls to Redis and back. It knows slots, and nothing of buckets.
//!
//! `tasks` takes a call and wraps it in a `job`. The `router` finds the primary
//! of its slot in the `routes`, and puts it in that `node`'s queue. The node's
//! `worker` has the `protocol` pack what has queued, sends it on its `connection`,
//! keeps the deadlines and the `breaker`, and follows a `refusal` that redirects.
//! In the background the `supervisor` has a `survey` made of the `topology`.

mod address;
mod auth;
mod breaker;
mod connection;
mod connector;
mod credentials;
mod flight;
mod job;
mod liveness;
mod node;
mod probes;
mod protocol;
mod refusal;
mod router;
mod routes;
mod socket;
mod supervisor;
mod survey;
mod target;
mod tasks;
#[cfg(feature = "tls")]
mod tls;
mod topology;
mod worker;

pub(crate) use auth::CredentialSource;
pub(crate) use connector::Connector;
pub use credentials::Credentials;
pub(super) use job::{Call, Job};
pub(super) use protocol::{Arrival, Dialect, Protocol, Sharing};
pub(super) use refusal::Refusal;
pub(crate) use router::Settings;
pub(crate) use target::Target;
pub(super) use tasks::Transport;
#[cfg(feature = "tls")]
pub(crate) use tls::{Tls, TlsSettings, verifier};
