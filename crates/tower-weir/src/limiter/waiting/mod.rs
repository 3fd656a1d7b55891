//! Requests that wait for tokens or for a place.
//!
//! A waiter holds nothing. It sits in the `queue` of a bucket that is short, in this process. When
//! it is first and its tokens are due, it makes the ordinary check of all its limits. If another
//! of them is short then, it moves to that one's queue. So it can leave at any moment, at no cost.
//!
//! The `waiter` is that loop, and `patience` says what is worth waiting for. A request's `standing`
//! orders a queue, and `queued` says when the first in one tries. The `room` bounds all the waiters.

mod patience;
pub(super) mod queue;
mod queued;
pub(super) mod room;
pub(super) mod standing;
pub(crate) mod waiter;
