//! Envoy's rate limit service, on [tower-weir](tower_weir).

mod answer;
mod call;
mod metadata;
mod options;
mod proto;
mod rules;

pub use crate::{
    options::Options,
    rules::{Rule, Rules, RulesError},
};
