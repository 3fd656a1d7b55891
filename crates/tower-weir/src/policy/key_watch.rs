//! Warning of a limit whose key is never there.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use super::{Limit, OnMissing};

/// So many requests from the start, none of which had the key, are no coincidence.
const SUSPICIOUS: u32 = 10;

#[derive(Default)]
pub(super) struct KeyWatch {
    /// A key has come, or the warning is out.
    is_over: AtomicBool,
    without_key: AtomicU32,
}

impl KeyWatch {
    #[inline]
    pub(super) fn note(&self, has_key: bool, limit: &Limit) {
        if !self.is_over.load(Relaxed) {
            self.count(has_key, limit);
        }
    }

    #[cold]
    fn count(&self, has_key: bool, limit: &Limit) {
        let is_suspicious = !has_key && self.without_key.fetch_add(1, Relaxed) + 1 == SUSPICIOUS;
        self.is_over.fetch_or(has_key || is_suspicious, Relaxed);
        let effect = match limit.on_missing {
            OnMissing::Ip => "clients share their address's bucket",
            OnMissing::Skip => "it limits nothing",
            OnMissing::Reject => "all get 400",
        };
        if is_suspicious {
            tracing::warn!(
                limit = limit.name,
                key = ?limit.key,
                "none of this limit's first {SUSPICIOUS} requests had its key, so {effect}. If a \
                 middleware or a tonic interceptor sets the key, it must run before this layer: \
                 in axum, add its layer after this one"
            );
        }
    }
}
