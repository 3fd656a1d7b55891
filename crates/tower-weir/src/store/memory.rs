//! The store of a limiter that has no Redis.

use super::{BucketId, Record, Reply, Table};
use crate::bucket::{Level, Micros, Op, Quota, Stored, Timestamp};

#[derive(Default)]
struct Kept {
    /// `None` for a full bucket.
    stored: Option<Stored>,
    /// It has denied a request since it was last full.
    has_denied: bool,
}

impl Kept {
    #[inline]
    fn load(&self, op: &Op, now: Timestamp) -> Level {
        op.load(self.stored.as_ref(), self.stored.map_or(now, |stored| stored.caught_up(now)))
    }

    #[inline]
    fn apply(&mut self, op: &Op, found: &Level, admitted: bool) {
        let left = op.applied(*found, admitted.into());
        self.stored = op.store(self.stored.as_ref(), found, left, found.at);
        self.has_denied = found.used > 0 && (self.has_denied || !admitted);
    }
}

impl Record for Kept {
    const IS_BUCKET: bool = true;

    #[inline]
    fn expires(&self) -> Timestamp {
        self.stored.map_or(Timestamp(0), |stored| stored.expires + Micros::MILLISECOND)
    }

    fn worth(&self, now: Timestamp) -> f32 {
        self.stored.map_or(0.0, |stored| stored.worth(self.has_denied, now))
    }
}

pub(crate) struct MemoryStore(Table<Kept>);

impl MemoryStore {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    /// Gives the level that `op` found, and whether it was admitted.
    #[inline]
    pub(crate) fn run_one(&self, id: BucketId, op: &Op, now: Timestamp) -> (Level, bool) {
        self.0.with(id, now, |shard| {
            shard.edit(id, Kept::default, |kept| {
                let found = kept.load(op, now);
                let admitted = op.fits(&found);
                kept.apply(op, &found, admitted);
                (found, admitted)
            })
        })
    }

    /// Admits all of `entries` or none. They are different buckets of one client.
    pub(crate) fn run(&self, entries: &[(BucketId, Op)], now: Timestamp) -> Reply {
        self.0.with(entries[0].0, now, |shard| {
            let full = Kept::default();
            let load = |id, op| shard.get(id).unwrap_or(&full).load(op, now);
            let reply = Reply::judge(entries.iter().map(|(id, op)| (op, load(*id, op))));
            for ((id, op), found) in entries.iter().zip(&reply.found) {
                shard.edit(*id, Kept::default, |kept| kept.apply(op, found, reply.admitted));
            }
            reply
        })
    }

    /// Ends a pause. The bucket is left as it would have been at the end of it.
    pub(crate) fn resume(&self, id: BucketId, now: Timestamp) {
        let resume = |kept: &mut Kept| {
            let paused = kept.stored.as_mut().filter(|stored| stored.level.is_paused());
            if let Some(stored) = paused.filter(|stored| stored.level.as_of() > now) {
                stored.level = Level { at: now, paused: Micros::ZERO, ..stored.level };
            }
        };
        self.0.with(id, now, |shard| shard.edit(id, Kept::default, resume));
    }

    pub(crate) fn level(&self, id: BucketId, quota: &Quota, now: Timestamp) -> Level {
        let stored = self.0.read(id, |kept| kept.stored).flatten();
        stored.map_or(Level::full(now), |stored| stored.level_at(quota, now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bucket::Action,
        store::{ClientIds, Name},
    };

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

    fn admits(store: &MemoryStore, client: u64, quota: Quota, cost: u64, now: Timestamp) -> bool {
        let id = ClientIds::keyed(1, 2).of(&client.to_le_bytes()).bucket(&Name::unchecked("api"));
        store.run_one(id, &Op::new(quota, Action::Take { max_wait: Micros::ZERO }, cost), now).1
    }

    #[test]
    fn one_off_clients_do_not_evict_a_drained_one_that_still_sends() {
        for burst in [1, 10] {
            let (store, quota) = (MemoryStore::new(500), Quota::per_day(burst));
            assert!(admits(&store, 0, quota, burst, NOW));
            for client in 1..20_000 {
                let now = NOW + Micros(client);
                if client % 2_000 == 1 {
                    assert!(!admits(&store, 0, quota, 1, now));
                }
                assert!(admits(&store, client, quota, 1, now));
                assert!(store.0.len() <= 500);
            }
        }
    }

    #[test]
    fn a_thread_that_was_held_up_after_reading_the_clock_mints_nothing() {
        let (store, quota) = (MemoryStore::new(10), Quota::per_second(10));
        assert!(admits(&store, 0, quota, 10, NOW));
        assert!(!admits(&store, 0, quota, 1, NOW - Micros::SECOND));
        assert!(!admits(&store, 0, quota, 1, NOW));
        assert!(admits(&store, 0, quota, 1, NOW + Micros::SECOND / 10));
    }

    #[test]
    fn full_buckets_of_any_shard_leave_before_one_that_is_not() {
        let (store, slow) = (MemoryStore::new(5_000), Quota::per_day(1_000));
        assert!((0..4_950).all(|client| admits(&store, client, slow, 1, NOW)));
        for step in 0..1_000 {
            let now = NOW + Micros(step * 50_000);
            assert!(admits(&store, 10_000 + step, Quota::per_second(1), 1, now));
            assert!(store.0.len() <= 5_000);
        }
        let later = NOW + Micros::MINUTE;
        assert!((0..4_950).all(|client| !admits(&store, client, slow, 1_000, later)));
    }
}
