//! Rule files.

mod error;
mod fields;
mod yaml;
