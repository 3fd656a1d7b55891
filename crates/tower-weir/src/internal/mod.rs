//! What this repository's other crates share with the library. It is no part of the API, and
//! changes in any release.

pub mod replay;

#[cfg(feature = "tls")]
pub use crate::store::redis::verifier::{Trusted, Verifier, cure};
pub use crate::{
    bucket::{parse_duration, parse_short_duration, print_duration},
    http::grpc_timeout,
    policy::{CostSource, CostTerm, Reading, without_secrets},
};
