//! Deciding when Redis is far, a link is bad, a quota changes or clients compete.
//!
//! Each test asks both questions: were too many admitted, and were too few?

mod bare_quotas;
mod capacity;
mod changed_quotas;
mod distance;
mod exiting;
mod gathered_slots;
mod hand_over;
mod health;
mod hot_keys;
mod instances;
mod overdraft;
mod stores;
mod support;
mod waiting;
mod without_a_layer;
