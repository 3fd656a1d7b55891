//! From checks to decisions: which store is asked, how long it is waited for, and
//! what happens when it does not answer. Knows nothing of HTTP.
//!
//! The `handle` is the public face of the `core`, whose `books` are in memory or
//! `redis`. An `admission` takes one request's checks through them. What Redis
//! said and is owed stands in the `ledger`; `settlement` writes debts there, and
//! the `payer` pays them. An `overdraft` admits ahead of Redis, and a `party` shares a call.
//! Requests in flight are counted apart, in `places`. `fleet` has
//! overrides, blocks, bans and the record of who was denied.

mod adjusting;
mod backend;
mod bare_quotas;
mod bucket;
mod builder;
mod cache;
mod check;
mod core;
mod handle;
mod identity;
mod inspecting;
mod instance_count;
mod overdraft;
mod payer;
mod permits;
mod redis_backend;
mod rules;
mod settlement;
mod usage;
mod waiting;

pub(crate) use bare_quotas::{BareName, DEFAULT_NAME};
pub use bucket::{Bucket, Fallback};
pub use builder::LimiterBuilder;
pub use check::{decision::Decision, input::Check, verdict::Verdict};
pub(crate) use check::{
    decision::DecisionList,
    driver::Admission,
    input::{Checks, Origin},
};
pub use handle::Limiter;
pub use identity::Identity;
pub(crate) use permits::place::Place;
pub use rules::rule::FleetRule;
pub use usage::{ranking::DeniedClient, reservation::Reservation};
