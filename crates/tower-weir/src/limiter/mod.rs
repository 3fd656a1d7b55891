//! From checks to decisions: which store is asked, how long it is waited for, and
//! what happens when it does not answer. Knows nothing of HTTP.
//!
//! The `handle` is the public face of the `core`, whose `books` are in memory or
//! `remote`. An `admission` takes one request's checks through them. What Redis
//! said and is owed stands in the `ledger`; `settlement` writes debts there, and
//! the `payer` pays them. An `overdraft` admits ahead of Redis, and a `party` shares a call.
//! Requests in flight are counted apart, in `places`. `fleet` has
//! overrides, blocks, bans and the record of who was denied.

mod adjusting;
mod admission;
mod bare_quotas;
mod books;
mod bucket;
mod builder;
mod census;
mod check;
mod core;
mod decision;
mod estimates;
mod expected;
mod fleet;
mod handle;
mod identity;
mod inspecting;
mod ledger;
mod overdraft;
mod party;
mod payer;
mod places;
mod remote;
mod reservation;
mod ruling;
mod settlement;
mod verdict;
mod waiting_room;


pub(crate) use admission::Admission;
pub(crate) use bare_quotas::{BareName, DEFAULT_NAME};
pub use bucket::{Bucket, Fallback};
pub use builder::LimiterBuilder;
pub use check::Check;
pub(crate) use check::{Checks, Origin};
pub use decision::Decision;
pub(crate) use decision::DecisionList;
pub use fleet::{DeniedClient, FleetRule};
pub use handle::Limiter;
pub use identity::Identity;
pub(crate) use places::Place;
pub use reservation::Reservation;
pub use verdict::Verdict;
