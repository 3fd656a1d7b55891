//! What Redis has just told a client to leave for others.
//!
//! A shared bucket has room while it refuses a flood, so the cache cannot deny that flood. With
//! this it can, and still leaves every other client and priority to Redis.

use crate::{
    bucket::{Micros, Timestamp, Turn},
    store::{BucketId, Record, Table},
};

/// A floor changes slowly, but it does change.
const TRUSTED: Micros = Micros::MILLISECOND.times(100);

#[derive(Clone, Copy, Default)]
struct Refusal {
    kept: u64,
    until: Timestamp,
}

impl Record for Refusal {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        self.until
    }

    fn worth(&self, _: Timestamp) -> f32 {
        1.0
    }
}

pub(crate) struct Refusals(Table<Refusal>);

impl Refusals {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    pub(crate) fn note(&self, bucket: BucketId, turn: &Turn, kept: u64, now: Timestamp) {
        let (id, refusal) =
            (bucket.part(turn.client, turn.tier), Refusal { kept, until: now + TRUSTED });
        self.0.with(id, now, |shard| shard.edit(id, Refusal::default, |old| *old = refusal));
    }

    pub(crate) fn kept(&self, bucket: BucketId, turn: &Turn, now: Timestamp) -> Option<u64> {
        let refusal = self.0.read(bucket.part(turn.client, turn.tier), |refusal| *refusal)?;
        (now < refusal.until).then_some(refusal.kept)
    }
}
