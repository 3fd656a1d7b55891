//! A Redis that runs the limiter's own scripts.

mod commands;
mod keyspace;
mod resp;

use resp::Reply;
