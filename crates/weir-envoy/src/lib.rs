//! Envoy's rate limit service, on [tower-weir](tower_weir).

mod rules;
