//! A Redis that runs the limiter's own scripts, and knows nothing of what they store.
//!
//! A [`Node`] answers what a connection sends. Scripts run in an embedded Lua 5.1
//! (`scripting`), and reach the `keyspace` through its `commands`.

mod commands;
#[cfg(test)]
mod fidelity;
mod keyspace;
mod node;
mod packing;
mod resp;
mod scripting;

pub(crate) use node::{FIRST_PORT, HOST, Node};
pub(crate) use resp::{Command, Reply, parse};
