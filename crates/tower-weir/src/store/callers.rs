//! How further callers get into a call that is queued, and has not left yet.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::Relaxed},
};

/// The script is told in 16 bits how often to run an entry, and a pipeline's 512 calls may fold into one.
const MOST_CALLERS: u16 = 127;
const SHUT: u16 = 1 << 15;

/// Counts a call's callers, starting with the one that made it.
#[derive(Debug)]
pub(crate) struct Callers(AtomicU16);

impl Callers {
    /// The callers' end, and the store's.
    pub(crate) fn open() -> (Arc<Self>, Closer) {
        let callers = Arc::new(Self(AtomicU16::new(1)));
        (callers.clone(), Closer(callers))
    }

    /// How many callers are ahead of this one, if it gets in.
    #[inline]
    pub(crate) fn enter(&self) -> Option<u16> {
        let one_more = |callers| (callers < MOST_CALLERS).then_some(callers + 1);
        self.0.fetch_update(Relaxed, Relaxed, one_more).ok()
    }

    pub(crate) fn callers(&self) -> u16 {
        self.0.load(Relaxed) & !SHUT
    }
}

/// Lets no more callers join once the call leaves, or when it is dropped unsent.
#[derive(Debug)]
pub(crate) struct Closer(Arc<Callers>);

impl Closer {
    /// Says how many callers there are, which from now on does not change.
    pub(crate) fn shut(&self) -> u16 {
        self.0.0.fetch_or(SHUT, Relaxed) & !SHUT
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        self.shut();
    }
}
