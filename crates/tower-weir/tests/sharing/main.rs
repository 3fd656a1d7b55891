//! Protecting a backend, and calling someone else's: shares, classes, ceilings and the client layer.
//!
//! Each test asks both questions: were too many admitted, and were too few?

mod adapting;
mod calling;
mod classes;
mod queues;
mod shares;
#[path = "../deciding/stores.rs"]
mod stores;
#[allow(dead_code, reason = "these tests need only some of it")]
#[path = "../deciding/support.rs"]
mod support;
mod together;
