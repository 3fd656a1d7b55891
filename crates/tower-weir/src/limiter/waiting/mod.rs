//! Requests that wait for tokens.
//!
//! One check of a request may wait. The others are taken after that wait, since it is the
//! request's start that they limit. `queueing` has the rules, and `expected` counts those other
//! checks ahead. The `room` bounds the waiters, and the `lookout` sees whether a bucket was
//! paused during a wait.

pub(super) mod expected;
pub(super) mod lookout;
pub(super) mod places;
pub(super) mod queueing;
pub(super) mod room;
