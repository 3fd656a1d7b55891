//! How full a bucket is, and how that changes with time.

use super::{Micros, Quota, Timestamp};

/// A bucket at one instant. It only has meaning under a quota.
///
/// All of it is integers, so no fraction of a token is ever lost or gained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Level {
    /// Tokens missing, rounded up. Above the burst for debt.
    pub(crate) used: u64,
    /// How much of the next token is back, in units of `1 / period` token.
    /// Zero when the bucket is full or windowed.
    pub(crate) credit: u64,
    pub(crate) at: Timestamp,
    /// Nothing may be taken for this long. The count refills meanwhile.
    pub(crate) paused: Micros,
    /// The tokens a period of a larger quota that the count was used under, or else 0.
    pub(crate) rate: u64,
    /// What the take that found it must leave for others. No store keeps this.
    pub(crate) kept: u64,
}

impl Level {
    pub(crate) fn full(at: Timestamp) -> Self {
        Self { used: 0, credit: 0, at, paused: Micros::ZERO, rate: 0, kept: 0 }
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

    /// The same, paused until `end` unless it is for longer already.
    #[inline]
    pub(crate) fn paused_until(self, end: Timestamp) -> Self {
        Self { paused: self.paused.max(end.since(self.at)), ..self }
    }

    /// The same with `tokens` more used, less the `credit` of the last one.
    pub(crate) fn plus(self, tokens: u64, credit: u64, quota: &Quota) -> Self {
        let (credit, period) = (self.credit + credit, quota.period.0);
        let used = self.used.saturating_add(tokens).saturating_sub(credit / period);
        Self { credit: credit % period, ..self }.with_used(used)
    }

    /// The tokens a period that it refills at.
    #[inline]
    pub(crate) fn rate_under(&self, quota: &Quota) -> u64 {
        self.rate.max(quota.tokens)
    }

    /// The level at `now`, or unchanged if `now` is not later.
    pub(crate) fn refilled(self, quota: &Quota, now: Timestamp) -> Self {
        if now <= self.at {
            return self;
        }
        let (elapsed, rate) = (now.since(self.at), self.rate_under(quota));
        let (gained, credit) = if quota.is_windowed() {
            (quota.turns(self.at, now).saturating_mul(rate), 0)
        } else {
            mul_add_div(elapsed.0, rate, self.credit, quota.period.0)
        };
        let paused = self.paused - elapsed;
        if gained >= self.used {
            return Self { paused, kept: self.kept, ..Self::full(now) };
        }
        Self { used: self.used - gained, credit, at: now, paused, ..self }
    }

    /// The time until no more than `used` tokens are missing, and it is not paused.
    #[inline]
    pub(crate) fn time_until(&self, quota: &Quota, used: u64) -> Micros {
        self.paused.max(self.time_to_refill(quota, used))
    }

    /// The same with no regard to a pause.
    pub(crate) fn time_to_refill(&self, quota: &Quota, used: u64) -> Micros {
        if self.used <= used {
            return Micros::ZERO;
        }
        let (missing, rate) = (self.used - used, self.rate_under(quota));
        if rate == 0 {
            return Micros::FOREVER;
        }
        if quota.is_windowed() {
            return quota.time_to_turn(self.at, missing.div_ceil(rate));
        }
        let first_rounded_up = quota.period.0 - self.credit + rate - 1;
        Micros(mul_add_div(missing - 1, quota.period.0, first_rounded_up, rate).0)
    }

    /// When the bucket is full, if nothing more is taken.
    pub(crate) fn full_at(&self, quota: &Quota) -> Timestamp {
        self.at + self.time_until(quota, 0)
    }

    /// Whether `cost` fits with no wait.
    #[inline]
    pub(crate) fn has_room(&self, quota: &Quota, cost: u64) -> bool {
        !quota.never_fits(cost) && self.used + self.kept <= quota.burst - cost && !self.is_paused()
    }

    /// The time until `cost` fits, or `None` if it never will.
    pub(crate) fn wait_for(&self, quota: &Quota, cost: u64) -> Option<Micros> {
        let behind_the_others = Self { used: self.used + self.kept, ..*self };
        (!quota.never_fits(cost)).then(|| behind_the_others.time_until(quota, quota.burst - cost))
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
