//! Metered APIs: true costs, requests in flight, calendars, pauses and usage.
//!
//! Each test asks both questions: were too many admitted, and were too few?

mod calendars;
mod counters;
mod pauses;
mod places;
mod places_in_faults;
mod settling;
#[allow(dead_code, reason = "these tests need only some of it")]
#[path = "../deciding/support.rs"]
mod support;
mod usage;
