//! What Redis last said of each bucket.
//!
//! Other instances only add to a count, resets and refunds aside. So what was `last_seen` is a
//! lower bound, and with the takes that are `in_flight` it lets this instance deny without asking.
//! In a flood, each thread keeps a copy for its `denials`. Counts that last long, and pauses, are
//! also `remembered`, to be put back if Redis loses them.
//!
//! The cache does no I/O, and holds nothing that Redis has yet to be sent: that is the outbox.

pub(super) mod cached_bucket;
mod denials;
mod in_flight;
pub(super) mod last_seen;
pub(super) mod remembered;
pub(super) mod table;
