//! For operators: what is happening across the fleet, and changing it at run time.
//!
//! These are calls of a [`Limiter`]. No request waits for them. They never use the fallback, so
//! they fail if Redis does not answer.
//!
//! | To | Call |
//! |---|---|
//! | see whether Redis decides | [`Limiter::health`], [`Limiter::health_changed`] |
//! | see who is denied | [`Limiter::most_denied`] |
//! | see what a client has left | [`Limiter::inspect`], with a bucket from [`Policy::bucket`] |
//! | see which limits cover a request | [`Policy::explain`] |
//! | give a client another quota for a while | [`Limiter::set_override`] |
//! | answer a client 403 for a while | [`Limiter::block`] |
//! | end an override, a block or a ban | [`Limiter::clear`] |
//! | fill a client's bucket | [`Limiter::reset`] |
//! | list the overrides and blocks | [`Limiter::rules`] |
//! | sign a change, and read who changed what | [`Limiter::acting_as`], [`Limiter::audit`] |

#[cfg(doc)]
use crate::{Limiter, Policy};
pub use crate::{
    limiter::{AuditEntry, DeniedClient, FleetRule},
    policy::Explanation,
    store::NodeHealth,
};
