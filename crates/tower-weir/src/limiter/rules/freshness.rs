//! When the copy of the rules is to be refreshed, and whether requests may go by it meanwhile.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

use crate::bucket::{Micros, Timestamp};

/// A request that finds the copy this old has it refreshed, and goes on.
const DUE_AFTER: Micros = Micros::SECOND;
/// One that finds it this old, on an instance that has been idle, waits for that.
const STALE_AFTER: Micros = Micros::SECOND.times(2);

/// Times are on the process's clock.
#[derive(Default)]
pub(crate) struct Freshness {
    due: AtomicU64,
    stale: AtomicU64,
    refreshed: Notify,
    /// No refresh has succeeded since Redis was last out of reach.
    had_a_break: AtomicBool,
    /// The last refresh was refused, and that has been logged.
    is_refused: AtomicBool,
}

impl Freshness {
    #[inline]
    pub(super) fn is_current(&self, now: Timestamp) -> bool {
        now.0 < self.due.load(Relaxed) && !self.is_stale(now)
    }

    #[inline]
    pub(super) fn is_stale(&self, now: Timestamp) -> bool {
        now.0 >= self.stale.load(Relaxed)
    }

    /// Whether a refresh is due, and the caller is the one to start it.
    #[inline]
    pub(super) fn claim_refresh(&self, now: Timestamp) -> bool {
        let next = |due| (now.0 >= due).then_some((now + DUE_AFTER).0);
        self.due.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Starts no other refresh for a while, unless requests would wait for one: only a refresh
    /// that a request has started is sure to let them go.
    pub(super) fn note_refreshing(&self, now: Timestamp) {
        if !self.is_stale(now) {
            self.trust_from(now);
            self.due.fetch_max((now + DUE_AFTER).0, Relaxed);
        }
    }

    /// Lets requests go by the copy as it is, as if it had been read at this time.
    pub(super) fn trust_from(&self, read_at: Timestamp) {
        self.stale.fetch_max((read_at + STALE_AFTER).0, Relaxed);
        self.refreshed.notify_waiters();
    }

    /// Ends once the copy is good enough for a request that came at this time.
    pub(crate) async fn until_trusted(&self, came_at: Timestamp) {
        let refreshed = self.refreshed.notified();
        if self.is_stale(came_at) {
            refreshed.await;
        }
    }

    pub(crate) fn note_break(&self) {
        self.had_a_break.store(true, Relaxed);
    }

    pub(super) fn take_break(&self) -> bool {
        self.had_a_break.swap(false, Relaxed)
    }

    /// Says whether the last refresh was refused too.
    pub(super) fn note_refused(&self, is_refused: bool) -> bool {
        self.is_refused.swap(is_refused, Relaxed)
    }
}
