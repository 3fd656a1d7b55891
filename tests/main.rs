//! The gateway as real processes, on real Redis.

mod admin;
mod commands;
mod cors;
mod deploy;
mod distance;
mod early_answers;
mod envoy;
mod explain;
mod fleet;
mod forward_auth;
mod imports;
mod incidents;
mod lifecycle;
mod limits;
mod messages;
mod metering;
mod plans;
mod proxy;
mod schema;
mod secrets;
mod site;
mod starting;
mod streams;
mod support;
mod upstream_lines;
mod wire;
