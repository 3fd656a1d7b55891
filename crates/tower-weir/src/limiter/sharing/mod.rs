//! Who goes first when a bucket that many draw from is short.
//!
//! A check's `terms` give its client, weight and priority. The store works out from them how much
//! the check must leave for others, as `bucket/turn.rs` explains. Redis keeps what it needs for that
//! beside the bucket. For the memory store and the fallback, `usage` keeps the same of tokens and
//! `places` of places. `refusals` spares Redis the requests of a client that it has just refused.

pub(super) mod places;
mod refusals;
mod setting;
pub(super) mod terms;
pub(super) mod usage;

use std::sync::Arc;

use self::{places::PlaceShares, refusals::Refusals, usage::Usage};

/// Each part holds `local_capacity` records at most.
pub(crate) struct Shares {
    pub(crate) usage: Arc<Usage>,
    pub(crate) places: PlaceShares,
    pub(crate) refusals: Refusals,
}

impl Shares {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            usage: Arc::new(Usage::new(capacity)),
            places: PlaceShares::new(capacity),
            refusals: Refusals::new(capacity),
        }
    }
}
