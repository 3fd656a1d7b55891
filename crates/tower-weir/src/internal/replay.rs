//! What a policy would have made of requests that are past, on their own times and with no store.
//!
//! ```
//! use std::time::Duration;
//! use tower_weir::{Limit, Policy, Quota, key, internal::replay::{Replay, Whole}};
//!
//! let limit = Limit::new("api", Quota::per_minute(2)).key(key::global());
//! let mut replay = Replay::new(Policy::builder().limit(limit).build()?);
//! let (request, ()) = http::Request::get("/").body(())?.into_parts();
//! for second in [1, 2, 3, 60] {
//!     let asked = replay.ask(&request, None, &Whole);
//!     replay.decide(&asked, Duration::from_secs(second), |_limit, _is_allowed| {});
//! }
//! let api = &replay.findings()[0];
//! assert_eq!((api.allowed, api.denied), (3, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use crate::policy::replay::{
    finding::{Finding, Refused},
    need::{Client, Need, Record, Whole},
    run::{Asked, Replay},
};
