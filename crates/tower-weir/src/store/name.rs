//! A limit's name, checked once so that it is safe in a key, header, label or log.

use std::{fmt, sync::Arc};

use sha2::{Digest, Sha256};

use crate::{
    ConfigError, Source,
    telemetry::{DecisionCounters, Outcome},
};

const MAX_LEN: usize = 64;

#[derive(Clone)]
pub(crate) struct Name(Arc<Inner>);

struct Inner {
    text: Box<str>,
    hash: u128,
    counters: DecisionCounters,
}

impl Name {
    pub(crate) fn new(text: &str) -> Result<Self, ConfigError> {
        let fit = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        if text.is_empty() || text.len() > MAX_LEN || !text.bytes().all(fit) {
            return Err(ConfigError::new(format!(
                "the name {text:?} goes into headers and Redis keys, so it must be 1 to \
                 {MAX_LEN} ASCII letters, digits, '-', '_', '.' or ':'"
            )));
        }
        Ok(Self::unchecked(text))
    }

    /// For the crate's own names. Those that start with `~` can be no user's.
    pub(crate) fn unchecked(text: &str) -> Self {
        let mut hash = [0; 16];
        hash.copy_from_slice(&Sha256::digest(text)[..16]);
        Self(Arc::new(Inner {
            text: text.into(),
            hash: u128::from_le_bytes(hash),
            counters: DecisionCounters::default(),
        }))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0.text
    }

    pub(crate) fn hash(&self) -> u128 {
        self.0.hash
    }

    pub(crate) fn count(&self, outcome: Outcome, source: Source) {
        self.0.counters.count(&self.0.text, outcome, source);
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.0.hash == other.0.hash
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.text.fmt(f)
    }
}
