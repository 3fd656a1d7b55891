//! The places that other instances were last seen to hold.

use crate::{
    bucket::{Micros, Timestamp},
    store::{BucketId, Record, Table},
};

/// Long enough that one slow call admits no more, and so short that an outage does not
/// keep their places taken.
const TRUSTED: Micros = Micros::SECOND;

#[derive(Clone, Copy, Default)]
struct HeldByOthers {
    places: u64,
    trusted_until: Timestamp,
}

impl Record for HeldByOthers {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        if self.places == 0 { Timestamp(0) } else { self.trusted_until }
    }

    fn worth(&self, _: Timestamp) -> f32 {
        self.places as f32
    }
}

pub(super) struct Others(Table<HeldByOthers>);

impl Others {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    pub(super) fn note(&self, bucket: BucketId, places: u64, now: Timestamp) {
        let seen = HeldByOthers { places, trusted_until: now + TRUSTED };
        self.0.with(bucket, now, |shard| {
            shard.edit(bucket, HeldByOthers::default, |old| *old = seen)
        });
    }

    pub(super) fn holding(&self, bucket: BucketId, now: Timestamp) -> u64 {
        let seen = self.0.read(bucket, |seen| *seen).filter(|seen| now < seen.trusted_until);
        seen.map_or(0, |seen| seen.places)
    }
}
