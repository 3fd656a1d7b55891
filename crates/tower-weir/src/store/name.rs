//! A limit's name, checked once so that it is safe in a key, header, label or log.
//!
//! Its counts are usually stored under that name. Those of a bare quota, and of an Envoy rule, are
//! stored under another, which does not change with the limit's.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, OnceLock},
};

use http::HeaderValue;
use parking_lot::RwLock;
use sha2::{Digest, Sha256};

use crate::{
    ConfigError, Quota, Source,
    telemetry::{DecisionCounters, OutcomeLabel},
};

const MAX_LEN: usize = 64;
/// How the name that a bare quota is stored under starts.
pub(crate) const OF_A_BARE_QUOTA: &str = "default:";

/// Every decision holds its limit's name, and a reference count that all cores
/// share costs as much as the arithmetic. So this many names are kept for good.
const MAX_KEPT: usize = 1_024;
static KEPT: RwLock<BTreeMap<(&str, &str), &Inner>> = RwLock::new(BTreeMap::new());

#[derive(Clone)]
pub(crate) struct Name(Storage);

#[derive(Clone)]
enum Storage {
    Kept(&'static Inner),
    Counted(Arc<Inner>),
}

struct Inner {
    text: Box<str>,
    hash: u128,
    stored: Box<str>,
    stored_hash: u64,
    counters: DecisionCounters,
    policy_field: OnceLock<(Quota, HeaderValue)>,
}

impl Name {
    pub(crate) fn new(text: &str) -> Result<Self, ConfigError> {
        Self::check(text).map(|()| Self::unchecked(text))
    }

    pub(crate) fn check(text: &str) -> Result<(), ConfigError> {
        let fit = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        if text.is_empty() || text.len() > MAX_LEN || !text.bytes().all(fit) {
            return Err(ConfigError::new(format!(
                "the name {text:?} goes into headers and Redis keys, so it must be 1 to \
                 {MAX_LEN} ASCII letters, digits, '-', '_', '.' or ':'"
            )));
        }
        Ok(())
    }

    /// For the crate's own names. Those that start with `~` can be no user's.
    pub(crate) fn unchecked(text: &str) -> Self {
        Self::stored_as(text, text)
    }

    /// The limit `text`, whose counts are kept under `stored`.
    pub(crate) fn stored_as(text: &str, stored: &str) -> Self {
        if let Some(kept) = Self::kept(&KEPT.read(), (text, stored)) {
            return kept;
        }
        let inner = Inner {
            text: text.into(),
            hash: Self::hash_of(text),
            stored: stored.into(),
            stored_hash: Self::hash_of(stored) as u64,
            counters: DecisionCounters::default(),
            policy_field: OnceLock::new(),
        };
        let mut kept = KEPT.write();
        if kept.len() >= MAX_KEPT || Self::kept(&kept, (text, stored)).is_some() {
            return Self(Storage::Counted(Arc::new(inner)));
        }
        let inner: &'static Inner = Box::leak(Box::new(inner));
        kept.insert((&inner.text, &inner.stored), inner);
        Self(Storage::Kept(inner))
    }

    fn kept<'a>(
        all: &BTreeMap<(&'a str, &'a str), &'static Inner>,
        names: (&'a str, &'a str),
    ) -> Option<Self> {
        all.get(&names).map(|inner| Self(Storage::Kept(inner)))
    }

    /// The same in every process.
    pub(crate) fn hash_of(text: &str) -> u128 {
        let mut hash = [0; 16];
        hash.copy_from_slice(&Sha256::digest(text)[..16]);
        u128::from_le_bytes(hash)
    }

    fn inner(&self) -> &Inner {
        match &self.0 {
            Storage::Kept(inner) => inner,
            Storage::Counted(inner) => inner,
        }
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.inner().text
    }

    pub(crate) fn hash(&self) -> u128 {
        self.inner().hash
    }

    /// What its counts are kept under.
    pub(crate) fn stored(&self) -> &str {
        &self.inner().stored
    }

    #[inline]
    pub(crate) fn is_stored_apart(&self) -> bool {
        self.inner().stored_hash != self.inner().hash as u64
    }

    /// Whether its clients' counts and rules outlast a change of the limit's name.
    #[inline]
    pub(crate) fn follows_its_client(&self) -> bool {
        self.is_stored_apart() && !self.stored().starts_with(OF_A_BARE_QUOTA)
    }

    pub(crate) fn stored_hash(&self) -> u64 {
        self.inner().stored_hash
    }

    /// What `write` gave for the first quota that was asked about, if that was this `quota`. Like the
    /// name it is kept for good, so its clones need no reference count.
    #[inline]
    pub(crate) fn policy_field(
        &self,
        quota: &Quota,
        write: impl FnOnce() -> String,
    ) -> Option<HeaderValue> {
        let Storage::Kept(inner) = self.0 else { return None };
        let (first, field) =
            inner.policy_field.get_or_init(|| (*quota, HeaderValue::from_static(write().leak())));
        (first == quota).then(|| field.clone())
    }

    pub(crate) fn count_blocked(&self) {
        self.inner().counters.count_blocked(&self.inner().text);
    }

    pub(crate) fn show_ceiling(&self, places: u64) {
        self.inner().counters.show_ceiling(&self.inner().text, places);
    }

    pub(crate) fn count(&self, outcome: OutcomeLabel, source: Source) {
        self.inner().counters.count(&self.inner().text, None, outcome, source);
    }
}

/// Whether it is the same limit.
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
