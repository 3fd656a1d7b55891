//! What an operator needs in an incident: who is denied, and rules for the whole fleet.
//!
//! Every denial goes into the `tally`, whose `summary` of each minute the `publisher` leaves
//! in Redis for any process to merge into the `ranking`. Under a limit with a ban it is also
//! one of the client's `denial_counts`, of which the `ban_reporter` tells Redis.
//!
//! Overrides and blocks are each a `rule`. Requests go by the `rulebook`, a copy that is
//! kept in step with Redis by a `refresh` now and then. `commands` has the limiter's methods.

pub(super) mod ban_reporter;
pub(super) mod commands;
pub(super) mod denial_counts;
pub(super) mod refresh;
pub(super) mod rule;
pub(super) mod rulebook;
