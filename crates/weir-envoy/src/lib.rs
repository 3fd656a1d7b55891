//! Envoy's rate limit service, on [tower-weir](tower_weir).

mod options;
mod proto;
mod rules;

pub use crate::{
    options::Options,
    rules::{Rule, Rules, RulesError},
};
