//! A call to a shared store that is not about a bucket's level.

use std::sync::OnceLock;

use super::Digest;

/// A script's text.
#[derive(Debug)]
pub(crate) struct Code {
    pub(super) source: &'static str,
    sha1: OnceLock<String>,
}

impl Code {
    pub(super) const fn new(source: &'static str) -> Self {
        Self { source, sha1: OnceLock::new() }
    }

    pub(super) fn sha1(&self) -> &str {
        self.sha1.get_or_init(|| sha1_smol::Sha1::from(self.source).digest().to_string())
    }
}

/// One run of a script that answers with a list of texts.
///
/// Whatever Redis has against it fails this run alone: it opens no breaker, and sends no
/// decision to the fallback.
#[derive(Debug)]
pub(crate) struct Script {
    pub(super) code: &'static Code,
    /// The hash tag of all its keys.
    pub(super) digest: Digest,
    /// How the keys' names end. In `KEYS` they follow one that is only there to route by.
    /// That may be a lone name over again, so a script with one name must not touch `KEYS[1]`.
    pub(super) names: Vec<String>,
    pub(super) args: Vec<String>,
}
