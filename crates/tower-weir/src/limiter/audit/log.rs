//! The entries that this process holds: those that Redis lacks, or without Redis all of them.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Once,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::entry::{AuditEntry, Author, Deed};
use crate::{
    bucket::{Micros, Timestamp},
    error::Fault,
    limiter::{bucket::Bucket, redis_backend::RedisBackend},
    store::{
        Digest, Keys,
        scripts::audit::{self, MOST_ENTRIES, Trail},
    },
};

const AT_ONCE: usize = 500;
const AFTER_A_FAILURE: Micros = Micros::SECOND.times(2);

pub(crate) struct AuditLog {
    keys: Keys,
    next_stamp: AtomicU64,
    trails: [Mutex<HeldEntries>; Trail::ALL.len()],
}

#[derive(Default)]
struct HeldEntries {
    /// The oldest first.
    entries: VecDeque<AuditEntry>,
    retry_at: Timestamp,
}

impl HeldEntries {
    fn trim(&mut self) {
        self.entries.drain(..self.entries.len().saturating_sub(MOST_ENTRIES));
    }
}

impl AuditLog {
    pub(crate) fn new(keys: Keys, first_stamp: u64) -> Self {
        Self { keys, next_stamp: first_stamp.into(), trails: Default::default() }
    }

    /// `time` is on the store's clock.
    pub(crate) fn entry(
        &self,
        deed: Deed,
        bucket: &Bucket,
        author: Option<Arc<Author>>,
        time: Timestamp,
    ) -> AuditEntry {
        let subject = (bucket.identity.digest(&self.keys), bucket.name.clone());
        AuditEntry::new(deed, subject, author, (time, self.next_stamp.fetch_add(1, Relaxed)))
    }

    pub(crate) fn hold(&self, entry: AuditEntry) {
        let mut held = self.trails[entry.trail as usize].lock();
        held.entries.push_back(entry);
        held.trim();
    }

    /// The newest first.
    pub(crate) fn held(&self, trail: Trail, most: usize) -> Vec<AuditEntry> {
        self.trails[trail as usize].lock().entries.iter().rev().take(most).cloned().collect()
    }

    pub(crate) async fn send_all(&self, redis: &RedisBackend) {
        for trail in Trail::ALL {
            self.send(redis, trail).await;
        }
    }

    /// Sends some of a trail's entries, unless that has just failed.
    pub(crate) async fn send(&self, redis: &RedisBackend, trail: Trail) {
        let entries: Vec<AuditEntry> = {
            let mut held = self.trails[trail as usize].lock();
            let count = held.entries.len().min(AT_ONCE);
            let is_due = count > 0 && redis.now() >= held.retry_at;
            if !is_due || !redis.is_reachable(&Digest::FLEET) || redis.is_simulated() {
                return;
            }
            held.entries.drain(..count).collect()
        };
        let texts: Vec<String> = entries.iter().map(AuditEntry::to_text).collect();
        let longest = entries.iter().filter_map(AuditEntry::duration).max();
        let kept = longest.filter(|_| trail == Trail::Bans).map(Micros::of);
        let mut sending = Sending { held: &self.trails[trail as usize], entries };
        match redis.run_script(audit::add(trail, &texts, kept, redis.redis_time())).await {
            Ok(_) => sending.entries.clear(),
            Err(error) => {
                let pause =
                    if error.fault == Fault::NoPerm { Micros::MINUTE } else { AFTER_A_FAILURE };
                sending.held.lock().retry_at = redis.now() + pause;
                static WARNING: Once = Once::new();
                if error.fault == Fault::NoPerm && trail != Trail::Bans {
                    WARNING
                        .call_once(|| tracing::warn!(%error, "a change is not in the audit trail"));
                }
            }
        }
    }
}

/// Entries that are held again unless Redis has taken them, also if the sender is dropped.
struct Sending<'a> {
    held: &'a Mutex<HeldEntries>,
    entries: Vec<AuditEntry>,
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        let mut held = self.held.lock();
        self.entries.drain(..).rev().for_each(|entry| held.entries.push_front(entry));
        held.trim();
    }
}
