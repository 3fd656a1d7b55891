//! The cache itself: a bounded table of buckets.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{
    cached_bucket::{CachedBucket, Findings},
    denials::Denials,
    last_seen::Forecast,
    remembered::Reset,
};
use crate::{
    bucket::{Level, Micros, Op, Quota, Skew, Timestamp},
    error::Fault,
    store::{Answer, BucketId, BucketKey, Digest, Name, Received, Snapshot, Table},
    telemetry,
};

/// Under steady evictions, to send everything back after each would only evict more.
const BETWEEN_LOSSES: Micros = Micros::MINUTE;

pub(crate) struct Cache {
    buckets: Table<CachedBucket>,
    denials: Denials,
    /// For buckets that Redis has not answered about.
    skew: AtomicI64,
    knows_clock: AtomicBool,
    /// How often a loss has put every bucket in doubt, and when the next one may.
    losses: AtomicU32,
    next_loss: AtomicU64,
}

/// What checks ask.
impl Cache {
    pub(crate) fn new(capacity: usize) -> Self {
        let (skew, knows_clock, losses, next_loss) = Default::default();
        Self {
            buckets: Table::new(capacity),
            denials: Denials::new(),
            skew,
            knows_clock,
            losses,
            next_loss,
        }
    }

    pub(crate) fn forecast(&self, id: BucketId, op: &Op, now: Timestamp) -> Forecast {
        let seen = self.buckets.read(id, |bucket| bucket.seen);
        seen.map_or(Forecast::MayFit, |seen| seen.forecast(op, now))
    }

    /// The same, for a caller that would ask Redis whether or not it is in doubt.
    #[inline]
    pub(crate) fn known_denial(&self, id: BucketId, op: &Op, now: Timestamp) -> Forecast {
        self.denials.forecast(&self.buckets, id, op, now)
    }

    /// The last level that was seen, refilled until now, and the clock that it is on.
    pub(crate) fn level(&self, id: BucketId, quota: &Quota, now: Timestamp) -> (Level, Skew) {
        self.read(id, |bucket| (bucket.level(quota, now), bucket.seen.skew()))
    }

    /// The same behind the takes in flight.
    #[inline]
    pub(crate) fn estimate(&self, id: BucketId, op: &Op, now: Timestamp) -> (Level, Skew) {
        self.read(id, |bucket| (bucket.estimate(op, now), bucket.seen.skew()))
    }

    /// The same, unless only Redis can tell which of the tokens are free.
    #[inline]
    pub(crate) fn uncontested(
        &self,
        id: BucketId,
        op: &Op,
        now: Timestamp,
    ) -> Option<(Level, Skew)> {
        self.read(id, |bucket| {
            (!bucket.seen.is_contested()).then(|| (bucket.estimate(op, now), bucket.seen.skew()))
        })
    }

    /// Whether the last answer is still trusted.
    pub(crate) fn is_fresh(&self, id: BucketId, now: Timestamp) -> bool {
        self.read(id, |bucket| bucket.seen.is_fresh(now))
    }

    /// How long the last answer took.
    pub(crate) fn round_trip(&self, id: BucketId) -> Micros {
        self.read(id, |bucket| bucket.seen.round_trip())
    }

    pub(crate) fn reset(&self, id: BucketId) -> Reset {
        self.read(id, CachedBucket::reset)
    }

    /// Redis's clock against the process's.
    pub(crate) fn skew(&self) -> Skew {
        Skew(self.skew.load(Relaxed))
    }

    /// Until Redis has answered anything, its clock is taken to be the process's.
    #[inline]
    pub(crate) fn knows_clock(&self) -> bool {
        self.knows_clock.load(Relaxed)
    }

    /// The skew of the primary of one bucket.
    pub(crate) fn skew_of(&self, id: BucketId) -> Skew {
        self.read(id, |bucket| bucket.seen.skew())
    }

    #[inline]
    fn read<T>(&self, id: BucketId, read: impl Fn(&CachedBucket) -> T) -> T {
        self.buckets.read(id, &read).unwrap_or_else(|| read(&CachedBucket::new(self.skew())))
    }

    #[inline]
    fn edit<T>(
        &self,
        id: BucketId,
        now: Timestamp,
        change: impl FnOnce(&mut CachedBucket) -> T,
    ) -> T {
        self.buckets
            .with(id, now, |shard| shard.edit(id, || CachedBucket::new(self.skew()), change))
    }
}

/// What becomes of calls. `connection` is [`RedisStore::connection`].
impl Cache {
    /// Counts a take as in flight. Says how many tokens of the bucket are now being taken, and
    /// whether what is remembered of it is in doubt.
    #[inline]
    pub(crate) fn note_sent(
        &self,
        id: BucketId,
        op: &Op,
        now: Timestamp,
        connection: impl FnOnce(&Digest) -> Option<u32>,
    ) -> (u64, bool) {
        let era_of = |digest: &Digest| Some(self.era(connection(digest)?));
        self.edit(id, now, |bucket| (bucket.seen.note_sent(op, now), bucket.is_in_doubt(era_of)))
    }

    pub(crate) fn note_unanswered(&self, id: BucketId, op: &Op, now: Timestamp) {
        self.edit(id, now, |bucket| bucket.seen.note_unanswered(op));
    }

    pub(crate) fn note_refund(&self, id: BucketId, now: Timestamp) {
        if self.buckets.read(id, |bucket| bucket.seen.is_denying()) == Some(true) {
            self.edit(id, now, |bucket| bucket.seen.stop_denying());
        }
    }

    /// Notes that tokens which were spent here `from` that time on have come after the last reset.
    pub(crate) fn note_spared(&self, id: BucketId, from: Timestamp, now: Timestamp) {
        self.edit(id, now, |bucket| bucket.note_spared(from));
    }

    #[inline]
    pub(crate) fn note_answer(
        &self,
        id: BucketId,
        entry: (&Digest, &Name, &Op),
        answer: &Answer,
        received: &Received,
    ) -> Findings {
        if !self.knows_clock() {
            self.note_clock(answer.level.at, received);
        }
        let era = self.era(received.connection);
        let findings = self.edit(id, received.at, |bucket| {
            let findings = bucket.note_answer(entry, answer, received, era);
            self.denials.note_answer(id, &bucket.seen);
            findings
        });
        if findings.is_lost {
            self.note_loss(received.at);
        }
        findings
    }

    pub(crate) fn note_clock(&self, time: Timestamp, received: &Received) {
        self.skew.store(received.skew(time, self.skew()).0, Relaxed);
        self.knows_clock.store(true, Relaxed);
    }

    /// Counts a loss of Redis's data. Whatever else is remembered may be lost too.
    #[cold]
    pub(crate) fn note_loss(&self, now: Timestamp) {
        telemetry::redis_error(Fault::DataLost);
        let next = |next| (now.0 >= next).then_some((now + BETWEEN_LOSSES).0);
        if self.next_loss.fetch_update(Relaxed, Relaxed, next).is_ok() {
            self.losses.fetch_add(1, Relaxed);
            tracing::warn!("Redis has lost data; this instance restores what it remembers");
        }
    }

    pub(crate) fn losses(&self) -> u32 {
        self.losses.load(Relaxed)
    }

    /// What is remembered holds for as long as this number stays the same.
    #[inline]
    fn era(&self, connection: u32) -> u32 {
        connection.wrapping_add(self.losses())
    }

    /// The buckets that are in doubt, and whose primaries can be reached.
    pub(crate) fn in_doubt(
        &self,
        now: Timestamp,
        connection: impl Fn(&Digest) -> Option<u32>,
    ) -> Vec<BucketId> {
        self.buckets
            .select(now, |bucket| bucket.is_in_doubt(|digest| Some(self.era(connection(digest)?))))
    }

    /// What is to be sent back of a bucket, if it is in doubt. It is given only once.
    pub(crate) fn take_doubts(
        &self,
        id: BucketId,
        now: Timestamp,
        connection: impl FnOnce(&Digest) -> Option<u32>,
    ) -> Option<(BucketKey, Vec<Snapshot>)> {
        let era_of = |digest: &Digest| Some(self.era(connection(digest)?));
        self.buckets.with(id, now, |shard| {
            shard.edit_existing(id, |bucket| bucket.take_doubts(id, era_of))
        })?
    }
}
