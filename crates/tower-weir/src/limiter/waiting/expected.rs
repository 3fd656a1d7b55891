//! What waiting requests are going to ask of their other limits.
//!
//! Those are taken only after the wait. Counting them ahead keeps a client that is
//! far over its own limit from filling a shared queue with requests that will fail.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::store::{BucketId, Prehashed};

/// Tokens by bucket. An entry lasts only as long as the requests that it counts.
#[derive(Default)]
pub(crate) struct Expected(Mutex<HashMap<BucketId, u64, Prehashed>>);

/// One request's part, until it is dropped.
pub(crate) struct Expectation {
    expected: Arc<Expected>,
    costs: Vec<(BucketId, u64)>,
}

impl Expected {
    pub(crate) fn of(&self, bucket: BucketId) -> u64 {
        self.0.lock().get(&bucket).copied().unwrap_or(0)
    }

    pub(crate) fn add(self: &Arc<Self>, costs: Vec<(BucketId, u64)>) -> Expectation {
        let mut expected = self.0.lock();
        for (bucket, cost) in &costs {
            let tokens = expected.entry(*bucket).or_default();
            *tokens = tokens.saturating_add(*cost);
        }
        Expectation { expected: self.clone(), costs }
    }
}

impl Drop for Expectation {
    fn drop(&mut self) {
        let mut expected = self.expected.0.lock();
        for (bucket, cost) in &self.costs {
            if let Entry::Occupied(mut tokens) = expected.entry(*bucket) {
                match tokens.get().saturating_sub(*cost) {
                    0 => _ = tokens.remove(),
                    left => _ = tokens.insert(left),
                }
            }
        }
    }
}
