//! What requests really used, and who was denied.
//!
//! A `reservation` is the handle to one of the `estimates`, which settle at the true cost.
//!
//! Every denial goes into the `tally`. The `publisher` leaves its `summary` of each minute in
//! Redis, for any process to merge into the `ranking` of the `most_denied`.

pub(super) mod estimates;
mod most_denied;
pub(super) mod publisher;
pub(super) mod ranking;
pub(super) mod reservation;
pub(super) mod summary;
pub(super) mod tally;
