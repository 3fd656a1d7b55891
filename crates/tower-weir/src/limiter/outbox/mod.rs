//! Everything that reaches a bucket in Redis after its request was decided, exactly once.
//!
//! A refund, a settlement, a charge, a pause, and what was admitted by the fallback or on an
//! overdraft are each a `change`, and so is `usage`. A bucket's changes are `pending`, in order, until Redis
//! acknowledges them. The `table` holds all buckets that have any, `writes` takes them out and takes
//! in the answers, and the `flusher` sends them.
//!
//! A change gets a number and a deadline when it is first sent, and from then on nothing is
//! merged into it. Each write carries all of its bucket's changes that are not acknowledged. The
//! script keeps this process's last number in the bucket until the deadline, applies only higher
//! ones, and refuses a change after its deadline. So a write can always be sent again.
//!
//! The outbox is also all that this instance needs to decide by itself: the bucket is at the level
//! that was last seen, plus its pending changes. `local` has the two ways to do so.

pub(super) mod change;
mod entry;
pub(super) mod flusher;
pub(super) mod local;
mod pending;
pub(super) mod queue;
pub(super) mod refund;
pub(super) mod spent;
pub(super) mod table;
pub(super) mod unanswered;
mod usage;
mod writes;
