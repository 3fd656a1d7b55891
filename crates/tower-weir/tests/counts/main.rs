//! Counts that nothing erases: not another quota, a lost call, or a Redis that forgets.
//!
//! Each test asks both questions: were too many admitted, and were too few?

mod alerts;
mod changed_quotas;
#[allow(dead_code, reason = "these tests need only some of it")]
#[path = "../deciding/support.rs"]
mod common;
mod distance;
mod lost_data;
mod lost_writes;
mod outages;
mod resets;
mod rollbacks;
mod settling_again;
mod shipped_redis;
mod starting;
mod support;
mod two_ways;
mod usage;
mod windows_in_outages;
