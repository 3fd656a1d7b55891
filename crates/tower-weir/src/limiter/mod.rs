//! From checks to decisions: which store is asked, how long it is waited for, and
//! what happens when it does not answer. Knows nothing of HTTP.
//!
//! The `handle` is the public face of the `core`, whose `backend` is memory or Redis. Each folder
//! is one concept:
//!
//! - `check` takes a request's checks to their decisions;
//! - `cache` has what Redis last said;
//! - `outbox` has what Redis has yet to be sent;
//! - `waiting` is for requests that wait their turn, and `places` for requests in flight;
//! - `sharing` says who goes first when a bucket is short;
//! - `rules` has overrides, blocks and bans, and `audit` who made them;
//! - `usage` has true costs, usage and alerts, and `top` who was denied.
//!
//! In the `background`, one loop writes to Redis and one reads.

// The documentation lists the limiter's methods in this order.
mod builder;
#[cfg(feature = "redis")]
mod redis_builder;

mod handle;

mod adjusting;
mod usage;

mod agreement;
mod audit;
mod backend;
mod background;
mod bare_quotas;
mod bucket;
mod cache;
mod check;
mod core;
mod exit;
mod identity;
mod inspecting;
mod instance_count;
mod outbox;
mod places;
mod records;
mod redis_backend;
#[cfg(feature = "redis")]
mod redis_options;
mod rules;
mod sharing;
mod top;
mod waiting;

pub use audit::entry::AuditEntry;
pub(crate) use bare_quotas::{BareName, first_name};
pub use bucket::{Bucket, Fallback};
pub use builder::LimiterBuilder;
pub use check::{decision::Decision, input::Check, verdict::Verdict};
pub(crate) use check::{
    decision::DecisionList,
    driver::Admission,
    input::{Checks, Origin},
    plain::PlainCheck,
};
pub use handle::Limiter;
pub use identity::Identity;
pub(crate) use places::{ceiling::Ending, place::Place, timing::Timing};
pub(crate) use rules::denial_counts::DenialLog;
pub use rules::rule::FleetRule;
pub(crate) use sharing::terms::ClassLabel;
pub use top::ranking::DeniedClient;
pub use usage::{
    alert::Alert,
    listing::{UsagePages, UsageQuery, UsageRow},
    meter::{Meter, Price, Tokens},
    reservation::Reservation,
    settlement::Settlement,
};
pub(crate) use usage::{
    meter::{ExactPrice, MeteredCall, USUAL_OUTPUT},
    tracking::{self, Tracking},
};
pub(crate) use waiting::waiter;
