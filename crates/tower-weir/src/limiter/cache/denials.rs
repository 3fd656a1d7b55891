//! Finding a denial that is known here, mostly without a lock.
//!
//! Few buckets are being denied at any time, so a small table tells which cannot be.
//!
//! In a flood all cores read one bucket and none changes it. Passing its lock between
//! them would take half the time, so each thread keeps a copy until the cache is edited.
//! The denial is kept with it for a moment, since working it out again takes an eighth.

use std::{
    cell::RefCell,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    cached_bucket::CachedBucket,
    last_seen::{Forecast, LastSeen},
};
use crate::{
    bucket::{Level, Micros, Op, Timestamp},
    store::{BucketId, Table},
};

/// What a copy is of: a cache, a bucket, and an edition of the cache's table.
type Original = (u64, BucketId, u64);

/// How far ahead a denial is worked out.
const AHEAD: Micros = Micros::MILLISECOND;
const SLOTS: usize = 1_024;

thread_local!(static LAST: RefCell<Option<Copied>> = const { RefCell::new(None) });

struct Copied {
    of: Original,
    seen: LastSeen,
    denial: Option<Denial>,
}

/// For this time `op` is sure to be denied, and the level does nothing but refill.
struct Denial {
    op: Op,
    level: Level,
    time: Range<Timestamp>,
}

impl Copied {
    /// The same as the bucket's own.
    #[inline]
    fn forecast(&mut self, op: &Op, now: Timestamp) -> Forecast {
        match &self.denial {
            Some(it) if it.time.contains(&now) && it.op == *op => {
                Forecast::Short(it.level.refilled(&op.quota, self.seen.skew().to_theirs(now)))
            }
            _ => self.work_out(op, now),
        }
    }

    #[cold]
    fn work_out(&mut self, op: &Op, now: Timestamp) -> Forecast {
        let forecast = self.seen.forecast(op, now);
        // Levels only rise and trust only ends, so what is short at both ends is so between them.
        if let Forecast::Short(level) = forecast
            && self.seen.in_flight_lapses() <= now
            && matches!(self.seen.forecast(op, now + AHEAD), Forecast::Short(_))
        {
            self.denial = Some(Denial { op: *op, level, time: now..now + AHEAD });
        }
        forecast
    }
}

/// One cache's way to the copies.
pub(super) struct Denials {
    cache: u64,
    /// From this time on, no bucket that hashes to the slot has a denial that is trusted.
    trusted_until: Box<[AtomicU64; SLOTS]>,
}

impl Denials {
    pub(super) fn new() -> Self {
        static CACHES: AtomicU64 = AtomicU64::new(0);
        let trusted_until = Box::new([const { AtomicU64::new(0) }; SLOTS]);
        Self { cache: CACHES.fetch_add(1, Relaxed), trusted_until }
    }

    /// For a bucket that has just had an answer.
    #[inline]
    pub(super) fn note_answer(&self, id: BucketId, seen: &LastSeen) {
        if seen.is_denying() {
            self.trusted_until[id.bits() % SLOTS].fetch_max(seen.trusted_until().0, Relaxed);
        }
    }

    /// The forecast for a bucket that Redis has lately denied. For any other, `MayFit`.
    #[inline]
    pub(super) fn forecast(
        &self,
        buckets: &Table<CachedBucket>,
        id: BucketId,
        op: &Op,
        now: Timestamp,
    ) -> Forecast {
        if now.0 >= self.trusted_until[id.bits() % SLOTS].load(Relaxed) {
            return Forecast::MayFit;
        }
        // Read first, so that an edit in between makes the copy look too old, never too new.
        let original = (self.cache, id, buckets.edition(id));
        LAST.with_borrow_mut(|last| {
            if let Some(copy) = last.as_mut().filter(|copy| copy.of == original) {
                return copy.forecast(op, now);
            }
            let denying = |bucket: &CachedBucket| bucket.seen.is_denying().then_some(bucket.seen);
            let Some(seen) = buckets.read(id, denying).flatten() else { return Forecast::MayFit };
            *last = Some(Copied { of: original, seen, denial: None });
            seen.forecast(op, now)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bucket::{Quota, Skew},
        limiter::cache::{
            last_seen::tests::{answered, seeing},
            table::Cache,
        },
        store::{ClientIds, Digest, Name},
    };

    #[test]
    fn a_denial_is_found_for_as_long_as_it_is_trusted() {
        let (cache, name) = (Cache::new(100), Name::unchecked("api"));
        let id = ClientIds::keyed(1, 2).of(b"client").bucket(&name);
        let (op, now) = (Op::take(Quota::per_day(1), 1), Timestamp(1 << 50));
        let (answer, received) = answered(Level::empty(&op.quota, now + Micros::HOUR), 0, now);
        let is_known =
            |age| matches!(cache.known_denial(id, &op, now + Micros(age)), Forecast::Short(_));
        assert!(!is_known(0));
        cache.note_answer(id, (&Digest::FLEET, &name, &op), &answer, &received);
        assert!(is_known(0) && !is_known(750_000));
        cache.note_sent(id, &op, now + Micros(750_000), |_| Some(0));
        assert!(is_known(999_999), "one call renews it");
        assert!(!is_known(1_000_000));
    }

    #[test]
    fn a_copy_forecasts_what_the_bucket_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let id = ClientIds::keyed(1, 2).of(b"client").bucket(&Name::unchecked("api"));
        let mut spared = 0;
        for _ in 0..300 {
            let smooth = Quota::every(rng.u64(1..20), Micros::MILLISECOND * rng.u64(1..3_000));
            let quota = if rng.bool() { smooth } else { smooth.windowed() };
            let take = |cost| Op::take(quota, cost);
            let mut now = Timestamp(rng.u64(1 << 40..1 << 41));
            let paused = Micros::MILLISECOND * if rng.u8(..4) == 0 { rng.u64(..500) } else { 0 };
            let at = Timestamp(rng.u64(1 << 40..1 << 41));
            let left =
                Level { used: quota.burst + rng.u64(..3), credit: 0, at, paused, rate: 0, kept: 0 };
            let mut seen = LastSeen::nothing(Skew::between(at, now));
            seeing(&mut seen, &take(1), left, 0, now);
            if rng.u8(..4) == 0 {
                seen.note_sent(&take(1), now);
            }

            let mut copy = Copied { of: (0, id, 0), seen, denial: None };
            for _ in 0..3_000 {
                now = now + Micros(rng.u64(..800));
                let op = take(if rng.u8(..10) == 0 { 2 } else { 1 });
                spared += u32::from(copy.denial.as_ref().is_some_and(|it| it.time.contains(&now)));
                assert_eq!(copy.forecast(&op, now), seen.forecast(&op, now), "{seen:?} at {now:?}");
            }
        }
        assert!(spared > 10_000, "{spared}");
    }
}
