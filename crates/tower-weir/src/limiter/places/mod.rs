//! Limits on requests in flight.
//!
//! Each request that is let in is a *holder*, with a number that no other has. In Redis
//! it has a lease, and the leases that have not run out are the places that are taken.
//! Entering, renewing and leaving can all be repeated, so a call whose fate is unknown is
//! simply made again, and the worst that a lost one does is hold a place for one lease.
//!
//! `holders` has this process's own, which is all that the memory store and the fallback
//! need. A `place` is the guard that a request keeps. `leases` renews them,
//! which is also how Redis learns of holders that it has lost or was never sent.
//!
//! Places that adapt have a `ceiling`, which each request moves by its `timing`.

pub(super) mod ceiling;
pub(super) mod holders;
pub(super) mod leases;
pub(super) mod others;
pub(super) mod place;
pub(super) mod timing;
