//! What earlier releases stored is read whole, and what nobody should have stored does no harm.
//!
//! The fixtures are what those releases really wrote. If a test of one fails, change the
//! library and not the fixture.

mod buckets;
mod damaged;
mod fixture;
mod importing;
mod incidents;
#[allow(dead_code, reason = "these tests need only some of it")]
#[path = "../deciding/support.rs"]
mod support;
