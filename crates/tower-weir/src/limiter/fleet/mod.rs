//! What an operator needs in an incident: who is denied, and rules for the whole fleet.
//!
//! Every denial goes into the `tally`, whose `summary` of each minute the `publisher` leaves
//! in Redis for any process to merge into the `ranking`. Under a limit with a ban it is also
//! one of the client's `strikes`, of which the `teller` tells Redis.
//!
//! Overrides and blocks are each a `rule`. Requests go by the `rulebook`, a copy that is
//! kept in step with Redis by a `refresh` now and then. `commands` has the limiter's methods.

mod commands;
pub(super) mod publisher;
mod ranking;
pub(super) mod refresh;
mod rule;
mod rulebook;
mod strikes;
mod summary;
mod tally;
pub(super) mod teller;

pub use ranking::DeniedClient;
pub use rule::FleetRule;
pub(super) use rulebook::Rulebook;
pub(super) use strikes::Strikes;
pub(super) use tally::Tally;
