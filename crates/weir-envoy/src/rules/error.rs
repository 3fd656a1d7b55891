//! Why rules are refused.

use std::fmt;

/// Rules that cannot be used. The message names the file, the line and the cause, and never
/// repeats a descriptor's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RulesError(pub(super) String);

impl fmt::Display for RulesError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for RulesError {}

/// What is wrong, in a file that has yet to be named.
#[derive(Debug)]
pub(super) struct Mistake {
    line: usize,
    cause: String,
}

impl Mistake {
    pub(super) fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    /// There, descriptors are numbered in place of lines.
    pub(super) fn in_resource(self, resource: &str) -> RulesError {
        RulesError(match self.line {
            0 => format!("{resource}: {}", self.cause),
            number => format!("{resource}: descriptor {number}: {}", self.cause),
        })
    }

    pub(super) fn in_file(self, file: &str) -> RulesError {
        RulesError(format!("{file}: line {}: {}", self.line, self.cause))
    }
}
