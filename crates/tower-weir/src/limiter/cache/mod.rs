//! What an instance knows about the buckets in Redis, and what it owes them.
//!
//! Three things are kept apart for each bucket:
//!
//! - **seen** is Redis's last answer. Other instances only add to a bucket, resets
//!   and refunds aside, so it is a lower bound on what is used. With the calls
//!   that are in flight, it lets the instance deny without asking.
//! - **allowance** is what the fallback may still admit here. It starts from seen,
//!   and is the only one that is divided among the instances.
//! - **owed** is what was really spent here, and Redis has not heard of.
//!
//! The first is a `view`, which with the second makes an `account`. The third is
//! the `dues`, which are made of `tab`s.
//! What was admitted ahead of a Redis that is well is owed too, and is kept in `overdrafts`.
//! The ledger does no I/O: the payer sends what is owed.

pub(super) mod account;
pub(super) mod denials;
pub(super) mod dues;
pub(super) mod in_flight;
pub(super) mod instalment;
pub(super) mod overdrafts;
pub(super) mod tab;
pub(super) mod tables;
pub(super) mod view;
