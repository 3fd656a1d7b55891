//! What Redis has just told a client to leave for others.
//!
//! A shared bucket has room while it refuses a flood, so the cache cannot deny that flood. With
//! this it can, and still leaves every other client and priority to Redis.
//!
//! A place may be free at any moment. So a client that Redis keeps refusing one does ask again, but
//! less often the longer that this has lasted.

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
    /// For places: the first of its refusals in a row.
    since: Timestamp,
}

impl Record for Refusal {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        self.until + TRUSTED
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
        let (id, refusal) = (
            bucket.part(turn.client, turn.tier),
            Refusal { kept, until: now + TRUSTED, since: now },
        );
        self.0.with(id, now, |shard| shard.edit(id, Refusal::default, |old| *old = refusal));
    }

    /// Notes Redis's answer to a request for a place.
    pub(crate) fn note_place(
        &self,
        bucket: BucketId,
        turn: &Turn,
        is_admitted: bool,
        now: Timestamp,
    ) {
        let id = bucket.part(turn.client, turn.tier);
        let edit = |old: &mut Refusal| {
            let since = if now < old.expires() { old.since } else { now };
            let until = now + (now.since(since) / 8).min(TRUSTED);
            *old = if is_admitted { Refusal::default() } else { Refusal { kept: 0, until, since } };
        };
        self.0.with(id, now, |shard| shard.edit(id, Refusal::default, edit));
    }

    /// Whether the client has just been refused a place several times.
    pub(crate) fn is_insisting(&self, bucket: BucketId, turn: &Turn, now: Timestamp) -> bool {
        let is_it = |it: &Refusal| it.since < it.until && now < it.expires();
        self.0.read(bucket.part(turn.client, turn.tier), is_it).unwrap_or(false)
    }

    pub(crate) fn kept(&self, bucket: BucketId, turn: &Turn, now: Timestamp) -> Option<u64> {
        let refusal = self.0.read(bucket.part(turn.client, turn.tier), |refusal| *refusal)?;
        (now < refusal.until).then_some(refusal.kept)
    }
}
