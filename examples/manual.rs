//! Compiles every Rust block of the README and the manual, as doctests. `build.rs` lists the pages.
#![cfg(doctest)]

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
