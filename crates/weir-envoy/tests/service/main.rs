//! The service as a caller sees it, on rules of our own.

mod counting;
mod files;
mod matching;
mod protocols;
mod support;
mod verdicts;
