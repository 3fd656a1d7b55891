//! The ceiling of places that adapt, and how each answer of the backend moves it. No I/O.
//!
//! The fleet has one ceiling, in Redis. Every instance moves it by what it sees itself, so none is
//! in charge. A move is a step towards a *wanted* ceiling, and never goes past that. So instances that
//! see the same thing agree on the result, where plain steps would add up.
//!
//! If `n` requests in flight took `latency`, then `n × target / latency` would take the target.
//! - A slow answer wants a little less than that. One outlier moves the ceiling by less than a place,
//!   and a run of slow answers moves it all the way.
//! - An overload wants a quarter less than `n`.
//! - Neither wants less than half of `n`, since the delay may have been this process's own.
//! - A fast answer wants that many, and `n + 1` at least. Its step grows for as long as no answer is slow.
//!
//! Each call carries the ceiling that its instance knows, which Redis takes if it has lost its own.

use crate::{
    bucket::{Adjustment, Micros, Timestamp},
    store::{BucketId, Record, Table},
};

/// A ceiling that no request has met for this long is back at the quota. `place_shares.lua` has the same.
const KEPT: Micros = Micros::MINUTE;
const BELOW_THE_TARGET: f64 = 0.9;
const AFTER_AN_OVERLOAD: f64 = 0.75;
/// In places, for each fast answer.
const FIRST_GAIN: f64 = 0.02;
const GAIN_GROWS_BY: f64 = 0.001;
const MOST_GAIN: f64 = 0.5;

/// What a limit adapts to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) latency: Micros,
    pub(crate) min: u64,
}

/// One request's experience of the backend.
pub(super) struct Sample {
    pub(super) latency: Micros,
    pub(super) ending: Ending,
    /// The fleet's requests in flight when it was admitted, with itself.
    pub(super) in_flight: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Served,
    Overloaded,
    /// It failed otherwise, or its client left. That it was quick shows nothing.
    Unclear,
}

#[derive(Clone, Copy, Default)]
struct Ceiling {
    /// As Redis last gave it, with this instance's moves since then.
    places: f64,
    /// Slow answers in a row.
    slow: u32,
    /// Fast answers in a row.
    fast: u32,
    expires: Timestamp,
}

pub(crate) struct Ceilings(Table<Ceiling>);

impl Ceilings {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    /// How many of the `most` places are open, as far as this process knows.
    pub(crate) fn open(&self, bucket: BucketId, most: u64, now: Timestamp) -> u64 {
        let open = self.0.read(bucket, |known| known.at(most, now) as u64).unwrap_or(most);
        if open < most {
            self.change(bucket, now, |known| known.expires = now + KEPT);
        }
        open
    }

    /// In thousandths of a place, or 0 if it is not known to be below the `most`.
    pub(super) fn lowered(&self, bucket: BucketId, most: u64, now: Timestamp) -> u32 {
        let known = self.0.read(bucket, |known| known.at(most, now));
        known.filter(|places| *places < most as f64).map_or(0, |places| (places * 1_000.0) as u32)
    }

    pub(super) fn note(&self, bucket: BucketId, thousandths: u32, now: Timestamp) {
        let places = f64::from(thousandths) / 1_000.0;
        self.change(bucket, now, |known| {
            *known = Ceiling { places, expires: now + KEPT, ..*known }
        });
    }

    pub(crate) fn forget(&self, bucket: BucketId, now: Timestamp) {
        self.change(bucket, now, |known| *known = Ceiling::default());
    }

    /// Moves this process's ceiling, and gives the same move for Redis if there is one.
    pub(super) fn adjust(
        &self,
        bucket: BucketId,
        (target, most): (Target, u64),
        sample: &Sample,
        now: Timestamp,
    ) -> Option<Adjustment> {
        self.change(bucket, now, |known| {
            let from = known.at(most, now);
            let (wanted, step) = known.judge(from, target.latency, sample)?;
            let wanted = wanted.max(target.min.max(1) as f64).min(most as f64);
            let is_a_move = (wanted - from) * step > 0.0;
            known.places = if is_a_move {
                (from + step).clamp(from.min(wanted), from.max(wanted))
            } else {
                from
            };
            known.expires = now + KEPT;
            is_a_move.then_some(Adjustment {
                from: (from * 1_000.0) as u32,
                wanted: (wanted * 1_000.0) as u32,
                step: (step * 1_000.0) as i32,
            })
        })
    }

    fn change<T>(
        &self,
        bucket: BucketId,
        now: Timestamp,
        change: impl FnOnce(&mut Ceiling) -> T,
    ) -> T {
        self.0.with(bucket, now, |shard| shard.edit(bucket, Ceiling::default, change))
    }
}

impl Ceiling {
    fn at(&self, most: u64, now: Timestamp) -> f64 {
        if now < self.expires { self.places.min(most as f64) } else { most as f64 }
    }

    /// The wanted ceiling and the step, `from` this one.
    fn judge(&mut self, from: f64, target: Micros, sample: &Sample) -> Option<(f64, f64)> {
        let in_flight = sample.in_flight as f64;
        let on_target = in_flight * target.0 as f64 / sample.latency.0.max(1) as f64;
        let wanted = match sample.ending {
            Ending::Overloaded => (in_flight * AFTER_AN_OVERLOAD).min(on_target),
            _ if sample.latency > target => on_target * BELOW_THE_TARGET,
            Ending::Unclear => return None,
            Ending::Served => {
                (self.slow, self.fast) = (0, self.fast.saturating_add(1));
                let gain = (FIRST_GAIN + GAIN_GROWS_BY * f64::from(self.fast)).min(MOST_GAIN);
                // With most places free there is no queue, and so no ground for holding back.
                let wanted = if in_flight < from / 2.0 { f64::MAX } else { on_target };
                return Some((wanted.max(in_flight + 1.0), gain));
            }
        };
        let wanted = wanted.max(in_flight / 2.0);
        (self.slow, self.fast) = (self.slow.saturating_add(1), 0);
        Some((wanted, (wanted - from).min(0.0) * (f64::from(self.slow) / from).min(1.0)))
    }
}

impl Record for Ceiling {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        self.expires
    }

    fn worth(&self, _: Timestamp) -> f32 {
        1.0
    }
}
