//! Compiles the Rust code in the README and the manual, as doctests. The
//! recipes, and those of metering, are run by `recipes/` instead.
#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("../docs/reference/settings.md")]
mod configuration {}

#[doc = include_str!("../docs/reference/clients.md")]
mod site {}

#[doc = include_str!("../docs/guides/alerts.md")]
mod operations {}

#[doc = include_str!("../docs/guides/redis.md")]
mod redis {}

#[doc = include_str!("../docs/guides/from-tower-governor.md")]
mod tower_governor {}

#[doc = include_str!("../docs/reference/rules.md")]
mod incidents {}

#[doc = include_str!("../docs/reference/sharing.md")]
mod protecting {}

#[doc = include_str!("../docs/guides/llm-gateway.md")]
mod llm_gateway {}

#[doc = include_str!("../docs/reference/usage.md")]
mod usage {}
