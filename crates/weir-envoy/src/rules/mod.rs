//! Rule files.

mod error;
mod fields;
mod rule;
mod tree;
mod yaml;
