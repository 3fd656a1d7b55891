//! How full a bucket is, and how that changes with time.

use super::{Micros, Quota, Timestamp};

/// One token, as Redis stores the credit: in a form that any quota can read.
const FRACTION_ONE: f64 = (1_u64 << 48) as f64;

/// A bucket at one instant. It only has meaning under a quota.
///
/// All of it is integers, so no fraction of a token is ever lost or gained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Level {
    /// Tokens missing, rounded up. Above the burst for debt and reservations.
    pub(crate) used: u64,
    /// How much of the next token is back, in units of `1 / period` token.
    /// Zero when the bucket is full or windowed.
    pub(crate) credit: u64,
    pub(crate) at: Timestamp,
    /// Nothing may be taken for this long. The counts are those of when that ends.
    pub(crate) paused: Micros,
}

impl Level {
    pub(crate) fn full(at: Timestamp) -> Self {
        Self { used: 0, credit: 0, at, paused: Micros::ZERO }
    }

    pub(crate) fn empty(quota: &Quota, at: Timestamp) -> Self {
        Self { used: quota.burst, ..Self::full(at) }
    }

    /// The same with another used count.
    #[inline]
    pub(crate) fn with_used(self, used: u64) -> Self {
        Self { used, credit: if used == 0 { 0 } else { self.credit }, ..self }
    }

    #[inline]
    pub(crate) fn is_paused(&self) -> bool {
        self.paused > Micros::ZERO
    }

    /// Whether it is as good as one that was never used.
    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.used == 0 && !self.is_paused()
    }

    /// The moment that the counts are of.
    #[inline]
    pub(crate) fn as_of(&self) -> Timestamp {
        self.at + self.paused
    }

    /// The same, paused for `length` from now unless it is for longer already.
    /// It ends on a whole millisecond, which leaves the stored time a bit to spare.
    pub(crate) fn paused_for(self, quota: &Quota, length: Micros) -> Self {
        let resumes = (self.at + length).ceil_millis();
        if length == Micros::ZERO || resumes <= self.as_of() {
            return self;
        }
        Self { at: self.at, paused: resumes.since(self.at), ..self.refilled(quota, resumes) }
    }

    /// The level at `now`, or unchanged if `now` is not later.
    pub(crate) fn refilled(self, quota: &Quota, now: Timestamp) -> Self {
        let since = self.as_of();
        if now <= since {
            let at = self.at.max(now);
            return Self { at, paused: since.since(at), ..self };
        }
        let (gained, credit) = if quota.is_windowed() {
            (quota.turns(since, now).saturating_mul(quota.tokens), 0)
        } else {
            mul_add_div(now.since(since).0, quota.tokens, self.credit, quota.period.0)
        };
        if gained >= self.used {
            return Self::full(now);
        }
        Self { used: self.used - gained, credit, ..Self::full(now) }
    }

    /// The time until no more than `used` tokens are missing, and it is not paused.
    #[inline]
    pub(crate) fn time_until(&self, quota: &Quota, used: u64) -> Micros {
        self.paused + self.time_to_refill(quota, used)
    }

    fn time_to_refill(&self, quota: &Quota, used: u64) -> Micros {
        if self.used <= used {
            return Micros::ZERO;
        }
        if quota.tokens == 0 {
            return Micros::FOREVER;
        }
        let missing = self.used - used;
        if quota.is_windowed() {
            return quota.time_to_turn(self.as_of(), missing.div_ceil(quota.tokens));
        }
        let first_rounded_up = quota.period.0 - self.credit + quota.tokens - 1;
        Micros(mul_add_div(missing - 1, quota.period.0, first_rounded_up, quota.tokens).0)
    }

    /// When the bucket is full, if nothing more is taken.
    pub(crate) fn full_at(&self, quota: &Quota) -> Timestamp {
        self.at + self.time_until(quota, 0)
    }

    /// Whether `cost` fits with no wait.
    #[inline]
    pub(crate) fn has_room(&self, quota: &Quota, cost: u64) -> bool {
        !quota.never_fits(cost) && self.used <= quota.burst - cost && !self.is_paused()
    }

    /// The time until `cost` fits, or `None` if it never will.
    pub(crate) fn wait_for(&self, quota: &Quota, cost: u64) -> Option<Micros> {
        (!quota.never_fits(cost)).then(|| self.time_until(quota, quota.burst - cost))
    }

    /// The credit in the stored unit. These two take the script's own steps, so as to round alike.
    pub(super) fn fraction(&self, quota: &Quota) -> f64 {
        self.credit as f64 / quota.period.0 as f64 * FRACTION_ONE
    }

    /// Exact for the period that it was stored under, since periods are below 2⁴⁵.
    pub(crate) fn credit_of(fraction: u64, quota: &Quota) -> u64 {
        let credit = fraction as f64 / FRACTION_ONE * quota.period.0 as f64 + 0.25;
        (credit as u64).min(quota.period.0 - 1)
    }

    pub(crate) fn is_emptier_than(&self, other: &Self) -> bool {
        (self.paused, self.used, other.credit) > (other.paused, other.used, self.credit)
    }
}

impl Quota {
    /// The longest that an empty bucket takes to fill, if all windows have their usual length.
    pub(crate) fn refill_time(&self) -> Micros {
        if self.is_windowed() && self.tokens > 0 {
            return self.period * self.burst.div_ceil(self.tokens);
        }
        Level::empty(self, Timestamp(0)).time_until(self, 0)
    }

    /// How many windows start after `from`, and by `to`, which is later.
    pub(crate) fn turns(&self, from: Timestamp, to: Timestamp) -> u64 {
        match self.calendar() {
            Some(calendar) => calendar.turns(from, to),
            None => to.window(self.period) - from.window(self.period),
        }
    }

    /// The time until that many more windows have started.
    pub(crate) fn time_to_turn(&self, from: Timestamp, windows: u64) -> Micros {
        match self.calendar() {
            Some(calendar) => calendar.turn_after(from, windows).since(from),
            None => self.period * windows - from.into_window(self.period),
        }
    }
}

/// Quotient (saturating) and remainder of `(a × b + c) / d`.
fn mul_add_div(a: u64, b: u64, c: u64, d: u64) -> (u64, u64) {
    if let Some(sum) = a.checked_mul(b).and_then(|product| product.checked_add(c)) {
        // Under load there is seldom a whole token, and dividing is slow.
        return if sum < d { (0, sum) } else { (sum / d, sum % d) };
    }
    let (sum, d) = (u128::from(a) * u128::from(b) + u128::from(c), u128::from(d));
    (u64::try_from(sum / d).unwrap_or(u64::MAX), (sum % d) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_period_in_any_steps_brings_back_exactly_the_quota() {
        let mut rng = fastrand::Rng::with_seed(2);
        for tokens in 1..1_000 {
            let quota = Quota::every(tokens, Micros::SECOND * rng.u64(1..100_000));
            let mut level = Level { used: 2 * tokens, ..Level::default() };
            let end = level.at + quota.period;
            while level.at < end {
                let next = level.at + Micros(rng.u64(1..quota.period.0 / 7));
                level = level.refilled(&quota, next.min(end));
            }
            assert_eq!((level.used, level.credit), (tokens, 0), "{quota}");
        }
    }

    #[test]
    fn the_wait_is_neither_early_nor_late() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let smooth = Quota::every(rng.u64(1..5_000), Micros(rng.u64(1_000..100_000_000)));
            let monthly = Quota::per_month(smooth.tokens + 200).anchor(2026, 1, rng.u8(1..=31));
            let quota = rng.choice([smooth, smooth.windowed(), monthly]).unwrap();
            let credit = if quota.is_windowed() { 0 } else { rng.u64(..quota.period.0) };
            let level = Level {
                used: rng.u64(1..20_000),
                credit,
                ..Level::full(Timestamp(rng.u64(..1 << 50)))
            };
            let goal = rng.u64(..level.used);
            let due = level.at + level.time_until(&quota, goal);
            assert!(level.refilled(&quota, due).used <= goal);
            assert!(level.refilled(&quota, due - Micros(1)).used > goal);
        }
    }

    #[test]
    fn a_window_refills_on_the_utc_boundary() {
        let (quota, midnight) =
            (Quota::per_day(100).windowed(), Timestamp(0) + Micros::DAY * 20_000);
        let level = Level { used: 100, ..Level::full(midnight - Micros::SECOND * 5) };
        assert_eq!(level.wait_for(&quota, 1), Some(Micros::SECOND * 5));
        assert_eq!(level.refilled(&quota, midnight - Micros(1)).used, 100);
        assert_eq!(level.refilled(&quota, midnight).used, 0);
    }
}
