//! A fleet of real limiters on paused time, against a simulated network and Redis.

mod fleet;
mod history;
mod network;
mod redis;
mod scenario;
mod time;
