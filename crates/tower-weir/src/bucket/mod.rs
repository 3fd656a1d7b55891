//! Quotas and the token-bucket arithmetic. No I/O and no clock: times are
//! microseconds since the Unix epoch, passed in by the caller.
//!
//! `store/redis/bucket.lua` is the same arithmetic for Redis, and a property
//! test holds the two equal.

mod level;
mod op;
mod quota;
mod text;

pub(crate) use level::Level;
pub(crate) use op::{Action, Op, Stored};
pub use quota::Quota;
pub(crate) use quota::{MAX_DEBT, MAX_WAIT, SECOND, micros};
