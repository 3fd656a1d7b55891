//! A limit's name, checked once so that it is safe in a key, header, label or log.

use std::{collections::BTreeMap, fmt, sync::Arc};

use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use crate::{
    ConfigError, Source,
    telemetry::{DecisionCounters, OutcomeLabel},
};

const MAX_LEN: usize = 64;

/// Every decision holds its limit's name, and a reference count that all cores
/// share costs as much as the arithmetic. So this many names are kept for good.
const MAX_KEPT: usize = 1_024;
static KEPT: RwLock<BTreeMap<&str, &Inner>> = RwLock::new(BTreeMap::new());

#[derive(Clone)]
pub(crate) struct Name(Held);

#[derive(Clone)]
enum Held {
    Kept(&'static Inner),
    Counted(Arc<Inner>),
}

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
        if let Some(kept) = KEPT.read().get(text) {
            return Self(Held::Kept(kept));
        }
        let (hash, counters) = (Self::hash_of(text), DecisionCounters::default());
        let (inner, mut kept) = (Inner { text: text.into(), hash, counters }, KEPT.write());
        if kept.len() >= MAX_KEPT || kept.contains_key(text) {
            return Self(Held::Counted(Arc::new(inner)));
        }
        let inner: &'static Inner = Box::leak(Box::new(inner));
        kept.insert(&inner.text, inner);
        Self(Held::Kept(inner))
    }

    /// The same in every process.
    pub(crate) fn hash_of(text: &str) -> u128 {
        let mut hash = [0; 16];
        hash.copy_from_slice(&Sha256::digest(text)[..16]);
        u128::from_le_bytes(hash)
    }

    fn inner(&self) -> &Inner {
        match &self.0 {
            Held::Kept(inner) => inner,
            Held::Counted(inner) => inner,
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.inner().text
    }

    pub(crate) fn hash(&self) -> u128 {
        self.inner().hash
    }

    pub(crate) fn count_blocked(&self) {
        self.inner().counters.count_blocked(&self.inner().text);
    }

    pub(crate) fn count(&self, outcome: OutcomeLabel, source: Source) {
        self.inner().counters.count(&self.inner().text, outcome, source);
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.inner().hash == other.inner().hash
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner().text.fmt(f)
    }
}
