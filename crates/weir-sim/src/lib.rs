//! A fleet of real limiters on paused time, against a simulated network and Redis.

mod redis;
mod scenario;
mod time;
