//! A bounded map from buckets to records, and who leaves when it is full.
//!
//! It is split into shards, each with its own lock, but the bound is on the
//! whole: nothing that still matters is forgotten while there is room anywhere.

use std::{
    iter::{once, successors},
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{BucketId, records::Records};
use crate::{bucket::Timestamp, telemetry};

const RECORDS_A_SHARD: usize = 1_024;
const MAX_SHARDS: usize = 4_096;
/// An eviction frees one part in this many of a shard, so that many inserts pay for it.
const EVICTED_PART: usize = 8;

/// Times are on the process's clock.
pub(crate) trait Record {
    /// Whether it counts in `weir_local_buckets`.
    const IS_BUCKET: bool;

    /// From when forgetting it loses nothing.
    fn expires(&self) -> Timestamp;

    /// What forgetting it now would lose, against other records.
    fn worth(&self, now: Timestamp) -> f32;

    /// Is called for each that is forgotten before it has expired.
    fn note_eviction() {}
}

/// In this order, all that a request writes is in one cache line with the lock.
#[repr(C, align(128))]
struct Shard<R> {
    /// No record expires before this.
    first_expiry: AtomicU64,
    /// Written under the lock, and read without it.
    edits: AtomicU64,
    records: Mutex<Records<R>>,
}

pub(crate) struct Table<R: Record> {
    shards: Box<[Shard<R>]>,
    capacity: usize,
    counts: Counts,
}

/// Apart from what every request reads, since inserts write them.
#[derive(Default)]
#[repr(align(128))]
struct Counts {
    len: AtomicUsize,
    next_swept: AtomicUsize,
    next_evicted: AtomicUsize,
}

/// One shard, locked.
pub(crate) struct Locked<'a, R> {
    records: &'a mut Records<R>,
    first_expiry: &'a AtomicU64,
    now: Timestamp,
}

impl<R: Record> Table<R> {
    pub(crate) fn new(capacity: usize) -> Self {
        let count = 1 << (capacity / RECORDS_A_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let shard = |_| Shard {
            records: Mutex::new(Records::new()),
            first_expiry: u64::MAX.into(),
            edits: 0.into(),
        };
        Self { shards: (0..count).map(shard).collect(), capacity, counts: Counts::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.counts.len.load(Relaxed)
    }

    #[inline]
    fn shard(&self, id: BucketId) -> &Shard<R> {
        &self.shards[id.client_bits() & (self.shards.len() - 1)]
    }

    #[inline]
    pub(crate) fn read<T>(&self, id: BucketId, read: impl FnOnce(&R) -> T) -> Option<T> {
        self.shard(id).records.lock().get(id).map(read)
    }

    /// Changes a record in a way that cannot make it expire sooner. It starts no new
    /// [`edition`](Self::edition).
    #[inline]
    pub(crate) fn prolong<T>(&self, id: BucketId, change: impl FnOnce(&mut R) -> T) -> Option<T> {
        self.shard(id).records.lock().get_mut(id).map(change)
    }

    /// A number that stays the same until a record near that of `id` may have been changed.
    #[inline]
    pub(crate) fn edition(&self, id: BucketId) -> u64 {
        self.shard(id).edits.load(Relaxed)
    }

    /// Calls `work` with the shard of `id`, which has all of that client's buckets.
    #[inline]
    pub(crate) fn with<T>(
        &self,
        id: BucketId,
        now: Timestamp,
        work: impl FnOnce(&mut Locked<'_, R>) -> T,
    ) -> T {
        let shard = self.shard(id);
        let mut records = shard.records.lock();
        shard.edits.store(shard.edits.load(Relaxed) + 1, Relaxed);
        let before = records.len();
        let result =
            work(&mut Locked { records: &mut records, first_expiry: &shard.first_expiry, now });
        let after = records.len();
        self.count(before, after);
        // A client's buckets come together, so there must be room for as many again.
        let is_full = records.capacity() - after < after.saturating_sub(before);
        drop(records);
        if is_full {
            self.sweep_or_grow(shard, now);
        }
        if after > before && self.len() > self.capacity {
            self.make_room(now);
        }
        result
    }

    /// The buckets whose records are `wanted`. Expired records are forgotten on the way.
    pub(crate) fn select(&self, now: Timestamp, wanted: impl Fn(&R) -> bool) -> Vec<BucketId> {
        let mut ids = Vec::new();
        for shard in &self.shards {
            self.sweep(shard, now);
            let records = shard.records.lock();
            ids.extend(records.iter().filter(|(_, record)| wanted(record)).map(|(id, _)| *id));
        }
        ids
    }

    pub(crate) fn sum(&self, of: impl Fn(&R) -> u64) -> u64 {
        let of_shard = |shard: &Shard<R>| {
            shard.records.lock().iter().map(|(_, record)| of(record)).fold(0, u64::saturating_add)
        };
        self.shards.iter().map(of_shard).fold(0, u64::saturating_add)
    }

    #[inline]
    fn count(&self, before: usize, after: usize) {
        if before != after {
            self.counts.len.fetch_add(after.wrapping_sub(before), Relaxed);
            if R::IS_BUCKET {
                telemetry::local_buckets(after as isize - before as isize);
            }
        }
    }

    /// A shard grows only for records that still matter. If a sweep frees little, it grows at
    /// once, so that many inserts pay for the next sweep. But while the table is evicting, a shard
    /// with more than its part is the one to evict, or in time each would double.
    #[cold]
    fn sweep_or_grow(&self, shard: &Shard<R>, now: Timestamp) {
        self.sweep(shard, now);
        let mut records = shard.records.lock();
        let (room, wanted) = (records.capacity() - records.len(), records.len() / EVICTED_PART);
        if room >= wanted {
            return;
        }
        let is_evicting =
            self.counts.next_evicted.load(Relaxed) > 0 && self.len() + 2 * wanted >= self.capacity;
        let part = self.capacity / self.shards.len();
        if is_evicting && records.len() > part {
            drop(records);
            self.evict(shard, now);
        } else {
            let capacity = next_capacity(records.capacity(), part);
            records.grow_to(capacity);
        }
    }

    #[cold]
    fn make_room(&self, now: Timestamp) {
        let in_turn =
            |next: &AtomicUsize| &self.shards[next.fetch_add(1, Relaxed) & (self.shards.len() - 1)];
        for _ in 0..self.shards.len() {
            self.sweep(in_turn(&self.counts.next_swept), now);
            if self.len() <= self.capacity {
                return;
            }
        }
        while self.len() > self.capacity {
            self.evict(in_turn(&self.counts.next_evicted), now);
        }
    }

    /// Forgets the shard's expired records.
    fn sweep(&self, shard: &Shard<R>, now: Timestamp) {
        if shard.first_expiry.load(Relaxed) > now.0 {
            return;
        }
        let mut records = shard.records.lock();
        let before = records.len();
        records.retain(|record| record.expires() > now);
        let first_expiry = records.iter().map(|(_, record)| record.expires().0).min();
        shard.first_expiry.store(first_expiry.unwrap_or(u64::MAX), Relaxed);
        self.count(before, records.len());
    }

    /// Forgets the records that are worth least, and of equals those that expire first.
    fn evict(&self, shard: &Shard<R>, now: Timestamp) {
        let mut records = shard.records.lock();
        let before = records.len();
        let Some(last) = before.div_ceil(EVICTED_PART).checked_sub(1) else { return };
        // The bits of a float that is not negative are in its order.
        let rank = |(id, record): &(_, R)| (record.worth(now).to_bits(), record.expires(), *id);
        let mut ranked: Vec<_> = records.iter().map(rank).collect();
        ranked.select_nth_unstable(last);
        for (.., id) in &ranked[..=last] {
            records.remove(*id);
            R::note_eviction();
        }
        self.count(before, records.len());
    }
}

/// It doubles while it is small, and then goes at once to just above the shard's `part` of the table.
/// Each step leaves a hole in the heap, while room that is never used costs no memory.
fn next_capacity(capacity: usize, part: usize) -> usize {
    let last = part.saturating_add(part / EVICTED_PART);
    let steps = once(last).chain(successors(Some(last / 8), |step| Some(step / 2)));
    steps.take_while(|step| *step > capacity).last().unwrap_or(capacity + capacity / 4 + 1)
}

impl<R: Record> Drop for Table<R> {
    fn drop(&mut self) {
        self.count(self.len(), 0);
    }
}

impl<R: Record> Locked<'_, R> {
    #[inline]
    pub(crate) fn get(&self, id: BucketId) -> Option<&R> {
        self.records.get(id)
    }

    /// A record, for a change that cannot make it expire sooner.
    #[inline]
    pub(crate) fn prolong(&mut self, id: BucketId) -> Option<&mut R> {
        self.records.get_mut(id)
    }

    /// Changes a record if there is one, as [`edit`](Self::edit) does.
    pub(crate) fn edit_existing<T>(
        &mut self,
        id: BucketId,
        change: impl FnOnce(&mut R) -> T,
    ) -> Option<T> {
        let record = self.records.get_mut(id)?;
        let (result, expires) = (change(record), record.expires());
        self.keep_until(id, expires);
        Some(result)
    }

    /// Changes a record, or else what `blank` gives. The result is kept unless it has expired.
    #[inline]
    pub(crate) fn edit<T>(
        &mut self,
        id: BucketId,
        blank: impl FnOnce() -> R,
        change: impl FnOnce(&mut R) -> T,
    ) -> T {
        if let Some(record) = self.records.get_mut(id) {
            let (result, expires) = (change(record), record.expires());
            self.keep_until(id, expires);
            return result;
        }
        let mut record = blank();
        let (result, expires) = (change(&mut record), record.expires());
        if expires > self.now {
            self.records.add(id, record);
            self.keep_until(id, expires);
        }
        result
    }

    #[inline]
    fn keep_until(&mut self, id: BucketId, expires: Timestamp) {
        if expires <= self.now {
            self.records.remove(id);
        } else if expires.0 < self.first_expiry.load(Relaxed) {
            self.first_expiry.store(expires.0, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{ClientIds, Name};

    struct Until(Timestamp);

    impl Record for Until {
        const IS_BUCKET: bool = false;

        fn expires(&self) -> Timestamp {
            self.0
        }

        fn worth(&self, _: Timestamp) -> f32 {
            1.0
        }
    }

    /// Adds a record in each microsecond, which lives for `life` of them. Gives the room for records.
    fn flood(table: &Table<Until>, times: std::ops::Range<u64>, life: u64) -> usize {
        let (ids, name) = (ClientIds::keyed(1, 2), Name::unchecked("api"));
        for now in times {
            let id = ids.of(&now.to_le_bytes()).bucket(&name);
            let new = || Until(Timestamp(now + life));
            table.with(id, Timestamp(now), |shard| shard.edit(id, new, |_| ()));
        }
        room(table)
    }

    fn room(table: &Table<Until>) -> usize {
        table.shards.iter().map(|shard| shard.records.lock().capacity()).sum()
    }

    #[test]
    fn expired_records_make_no_shard_grow() {
        let table = Table::new(100_000);
        assert!(flood(&table, 0..50_000, 1_000) < 8_000);
        assert!(table.len() >= 1_000);
    }

    #[test]
    fn records_that_come_several_at_once_take_no_more_room() {
        let (ids, names) = (ClientIds::keyed(1, 2), ["a", "b", "c"].map(Name::unchecked));
        for at_once in 1..=3 {
            let table = Table::new(6_700);
            for client in (0..20_000_u32).map(|number| ids.of(&number.to_le_bytes())) {
                table.with(client.bucket(&names[0]), Timestamp(0), |shard| {
                    for name in &names[..at_once] {
                        shard.edit(client.bucket(name), || Until(Timestamp::NEVER), |_| ());
                    }
                });
            }
            assert!(table.len() >= 6_000 && room(&table) <= 7_600, "{at_once}: {}", room(&table));
        }
    }

    #[test]
    fn a_table_that_is_full_stays_its_size() {
        let table = Table::new(6_700);
        let when_full = flood(&table, 0..6_700, 1_000_000);
        assert_eq!(table.len(), 6_700);
        assert_eq!(flood(&table, 6_700..100_000, 1_000_000), when_full);
        assert!((6_000..=6_700).contains(&table.len()));
    }
}
