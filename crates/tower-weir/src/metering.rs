//! Calls to language models, money, and usage that can be billed.
//!
//! Start from [`Limit::meter`](crate::Limit::meter), [`Limit::usage`](crate::Limit::usage) and
//! [`Limit::alert_at`](crate::Limit::alert_at). The `weir-meter` crate reads requests and responses for them.

pub use crate::{
    bucket::Amount,
    limiter::{Alert, Meter, Price, Settlement, Tokens, UsagePages, UsageQuery, UsageRow},
    policy::{ModelCall, NoAnswer},
};
