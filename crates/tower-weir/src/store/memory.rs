//! The store of a limiter that has no Redis.

use smallvec::SmallVec;

use super::{BucketId, Record, Reply, Table};
use crate::bucket::{Level, Micros, Op, Quota, Stored, Timestamp};

#[derive(Default)]
struct Kept {
    stored: Stored,
    /// It has denied a request since it was last full and not paused.
    has_denied: bool,
}

impl Kept {
    #[inline]
    fn level(&self, quota: &Quota, now: Timestamp) -> Level {
        self.stored.level_at(quota, self.stored.caught_up(now))
    }

    #[inline]
    fn apply(&mut self, op: &Op, found: Level, admitted: bool) -> Level {
        self.has_denied = (found.used > 0 || found.is_paused()) && (self.has_denied || !admitted);
        self.stored.apply(op, found, admitted.into(), found.at)
    }
}

impl Record for Kept {
    const IS_BUCKET: bool = true;

    #[inline]
    fn expires(&self) -> Timestamp {
        self.stored.ends() + Micros::MILLISECOND
    }

    /// One that has denied a request counts double, since its client is still sending.
    fn worth(&self, now: Timestamp) -> f32 {
        self.stored.drained(now) * if self.has_denied { 2.0 } else { 1.0 }
    }
}

pub(crate) struct MemoryStore(Table<Kept>);

impl MemoryStore {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    /// [`run_one`](Self::run_one) for a take.
    #[inline(always)]
    pub(crate) fn take(
        &self,
        id: BucketId,
        quota: &Quota,
        cost: u64,
        now: Timestamp,
    ) -> (Level, bool) {
        let usual = self.0.prolong(id, |kept| {
            let left = kept.stored.take_usual(quota, cost, kept.stored.caught_up(now))?;
            kept.has_denied &= left.used > cost;
            Some(left)
        });
        match usual.flatten() {
            Some(left) => (left, true),
            None => self.run_one(id, &Op::take(*quota, cost), now),
        }
    }

    /// Gives the level that `op` left, and whether it was admitted.
    pub(crate) fn run_one(&self, id: BucketId, op: &Op, now: Timestamp) -> (Level, bool) {
        self.0.with(id, now, |shard| {
            shard.edit(id, Kept::default, |kept| {
                let found = op.facing(kept.level(&op.quota, now));
                let admitted = op.fits(&found);
                (kept.apply(op, found, admitted), admitted)
            })
        })
    }

    /// Admits all of `takes` or none. They are from different buckets of one client.
    pub(crate) fn run(&self, takes: &[(BucketId, Op)], now: Timestamp) -> Reply {
        self.0.with(takes[0].0, now, |shard| {
            let full = Kept::default();
            let level =
                |(id, op): &(BucketId, Op)| shard.get(*id).unwrap_or(&full).level(&op.quota, now);
            let found: SmallVec<[Level; 4]> = takes.iter().map(level).collect();
            let reply = Reply::judge(takes.iter().map(|(_, op)| op).zip(found.iter().copied()));
            for ((id, op), found) in takes.iter().zip(found) {
                shard.edit(*id, Kept::default, |kept| kept.apply(op, found, reply.is_admitted()));
            }
            reply
        })
    }

    pub(crate) fn level(&self, id: BucketId, quota: &Quota, now: Timestamp) -> Level {
        self.0.read(id, |kept| kept.level(quota, now)).unwrap_or(Level::full(now))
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
        store.take(id(client), &quota, cost, now).1
    }

    fn id(client: u64) -> BucketId {
        ClientIds::keyed(1, 2).of(&client.to_le_bytes()).bucket(&Name::unchecked("api"))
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
    fn nor_do_they_evict_a_banned_one_that_still_sends() {
        let (store, quota) = (MemoryStore::new(500), Quota::per_second(1));
        let ban = Action::Pause { length: Micros::HOUR, decided_at: Timestamp::NEVER };
        store.run_one(id(0), &Op::new(quota, ban, 0), NOW);
        assert!(!admits(&store, 0, quota, 1, NOW));
        assert!((1..2_000).all(|client| admits(&store, client, Quota::per_day(1), 1, NOW)));
        assert!(!admits(&store, 0, quota, 1, NOW));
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
