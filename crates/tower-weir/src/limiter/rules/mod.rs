//! Rules for the whole fleet: overrides, blocks and bans.
//!
//! An override or a block is a `rule`. Requests go by the `rulebook`, a copy that a `refresh`
//! keeps in step with Redis, as often as its `freshness` says. `commands` has the limiter's methods.
//!
//! A ban is a pause of the bucket. The `denial_counts` lead up to it, and the `ban_reporter` adds
//! them up in Redis.

pub(super) mod ban_reporter;
mod commands;
pub(super) mod denial_counts;
pub(super) mod freshness;
pub(super) mod refresh;
pub(super) mod rule;
pub(super) mod rulebook;
