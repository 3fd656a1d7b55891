//! One shard's records, side by side, and an index that finds them.
//!
//! An `IndexMap` has this shape. But it keeps a hash beside each id, which is a hash already, has an
//! index twice as wide, and has room for a power of two, whatever the table's capacity.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use super::{BucketId, Prehashed};

pub(super) struct Records<R> {
    rows: Vec<(BucketId, R)>,
    /// The number of each row.
    index: HashTable<u32>,
}

impl<R> Records<R> {
    pub(super) fn new() -> Self {
        Self { rows: Vec::new(), index: HashTable::new() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.rows.capacity()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &(BucketId, R)> {
        self.rows.iter()
    }

    #[inline]
    pub(super) fn get(&self, id: BucketId) -> Option<&R> {
        self.row_of(id).map(|row| &self.rows[row].1)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: BucketId) -> Option<&mut R> {
        self.row_of(id).map(|row| &mut self.rows[row].1)
    }

    #[inline]
    fn row_of(&self, id: BucketId) -> Option<usize> {
        let row = self.index.find(hash(id), |row| self.rows[*row as usize].0 == id)?;
        Some(*row as usize)
    }

    /// For an id that has no record.
    #[inline]
    pub(super) fn add(&mut self, id: BucketId, record: R) {
        debug_assert!(self.row_of(id).is_none());
        self.rows.push((id, record));
        self.add_to_index(self.rows.len() - 1);
    }

    pub(super) fn grow_to(&mut self, capacity: usize) {
        self.rows.reserve_exact(capacity.saturating_sub(self.len()));
    }

    /// The last row takes its place.
    pub(super) fn remove(&mut self, id: BucketId) {
        let found = self.index.find_entry(hash(id), |row| self.rows[*row as usize].0 == id);
        let Ok((row, _)) = found.map(|entry| entry.remove()) else { return };
        self.rows.swap_remove(row as usize);
        if let Some((moved, _)) = self.rows.get(row as usize)
            && let Some(entry) =
                self.index.find_mut(hash(*moved), |it| *it as usize == self.rows.len())
        {
            *entry = row;
        }
    }

    pub(super) fn retain(&mut self, mut is_kept: impl FnMut(&R) -> bool) {
        self.rows.retain(|(_, record)| is_kept(record));
        if self.rows.len() < self.index.len() {
            self.index.clear();
            (0..self.rows.len()).for_each(|row| self.add_to_index(row));
        }
    }

    #[inline]
    fn add_to_index(&mut self, row: usize) {
        let hash_of = |row: &u32| hash(self.rows[*row as usize].0);
        let row =
            u32::try_from(row).expect("no machine has room for so many records in each shard");
        self.index.insert_unique(hash_of(&row), row, hash_of);
    }
}

#[inline]
fn hash(id: BucketId) -> u64 {
    Prehashed::default().hash_one(id)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::store::{ClientIds, Name};

    #[test]
    fn it_holds_what_a_map_would_after_any_changes() {
        let (ids, name) = (ClientIds::keyed(1, 2), Name::unchecked("api"));
        let ids: Vec<_> = (0..=u8::MAX).map(|client| ids.of(&[client]).bucket(&name)).collect();
        let (mut records, mut map) = (Records::new(), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for step in 0..3_000_u32 {
            let id = ids[random.usize(..ids.len())];
            match (random.u8(..100), records.get_mut(id)) {
                (0, _) => {
                    records.retain(|value| value % 3 > 0);
                    map.retain(|_, value| *value % 3 > 0);
                }
                (..40, _) => {
                    records.remove(id);
                    map.remove(&id);
                }
                (_, Some(value)) => (*value, _) = (step, map.insert(id, step)),
                (_, None) => {
                    records.add(id, step);
                    map.insert(id, step);
                }
            }
            assert!(ids.iter().all(|id| records.get(*id) == map.get(id)));
            assert_eq!(records.iter().copied().collect::<BTreeMap<_, _>>(), map);
            assert_eq!(records.len(), map.len());
        }
    }
}
