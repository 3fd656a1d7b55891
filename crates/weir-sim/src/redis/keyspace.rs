//! One node's keys, with their types and expiry.

use std::collections::BTreeMap;

/// Ordered, so that a seed always plays the same.
type Map<T> = BTreeMap<Vec<u8>, T>;

pub(super) const WRONG_TYPE: &str =
    "WRONGTYPE Operation against a key holding the wrong kind of value";

#[derive(Clone, Debug)]
pub(super) enum Value {
    Text(Vec<u8>),
    Hash(Map<Vec<u8>>),
    SortedSet(Map<f64>),
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) value: Value,
    /// The last Unix millisecond in which it exists.
    pub(super) expires: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Keyspace {
    entries: Map<Entry>,
    /// Unix microseconds. It stands still while a script runs.
    pub(super) now: u64,
}

impl Keyspace {
    pub(super) fn now_ms(&self) -> i64 {
        (self.now / 1_000) as i64
    }

    pub(super) fn get(&mut self, key: &[u8]) -> Option<&mut Entry> {
        let now = self.now_ms();
        self.entries.get_mut(key).filter(|entry| entry.expires.is_none_or(|last| last >= now))
    }

    pub(super) fn put(&mut self, key: &[u8], value: Value, expires: Option<i64>) {
        let entry = Entry { value, expires };
        match self.entries.get_mut(key) {
            Some(old) => *old = entry,
            None => _ = self.entries.insert(key.to_vec(), entry),
        }
    }

    pub(super) fn remove(&mut self, key: &[u8]) -> bool {
        let existed = self.get(key).is_some();
        self.entries.remove(key);
        existed
    }

    pub(super) fn with_hash<T>(
        &mut self,
        key: &[u8],
        work: impl FnOnce(&mut Map<Vec<u8>>) -> T,
    ) -> Result<T, &'static str> {
        let Value::Hash(hash) = self.get_or(key, Value::Hash(Map::new())) else {
            return Err(WRONG_TYPE);
        };
        let result = work(hash);
        if hash.is_empty() {
            self.remove(key);
        }
        Ok(result)
    }

    pub(super) fn with_sorted_set<T>(
        &mut self,
        key: &[u8],
        work: impl FnOnce(&mut Map<f64>) -> T,
    ) -> Result<T, &'static str> {
        let Value::SortedSet(set) = self.get_or(key, Value::SortedSet(Map::new())) else {
            return Err(WRONG_TYPE);
        };
        let result = work(set);
        if set.is_empty() {
            self.remove(key);
        }
        Ok(result)
    }

    fn get_or(&mut self, key: &[u8], empty: Value) -> &mut Value {
        if self.get(key).is_none() {
            self.put(key, empty, None);
        }
        &mut self.get(key).expect("it was just put there").value
    }
}
