//! One operation on one bucket: load, judge, apply, store.

use super::{Level, Micros, Quota, Stored, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Takes the cost if it fits within `max_wait`.
    Take { max_wait: Micros },
    /// Takes the cost whatever the level.
    Charge,
    /// Adds tokens that were spent elsewhere, less the `credit` of the last one
    /// that has come back since. It raises the used count to `up_to` at most, and
    /// does nothing after `until`.
    Report { credit: u64, up_to: u64, until: Timestamp },
    /// Gives the cost back, unless it is past `until`, or a reservation later
    /// than `due` was timed on it.
    Refund { until: Timestamp, due: Option<Timestamp> },
    /// Lets nothing be taken for this long, unless a longer pause is under way.
    Pause { length: Micros },
    /// Fills the bucket, and ends a pause.
    Reset,
    /// For a quota of places, whose used count is that of the leases that have not run out.
    /// A take of nothing looks at them and a reset ends them all, as for tokens.
    Place { holder: u64, step: Move },
}

/// Making one twice is the same as making it once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Move {
    /// Gets a lease if there is room.
    Enter,
    /// Gets a new lease in any case: the request is already under way.
    Renew,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Op {
    pub(crate) quota: Quota,
    pub(crate) action: Action,
    pub(crate) cost: u64,
}

impl Op {
    pub(crate) fn new(quota: Quota, action: Action, cost: u64) -> Self {
        Self { quota, action, cost }
    }

    /// The level that this operation finds.
    pub(crate) fn load(&self, stored: Option<&Stored>, now: Timestamp) -> Level {
        stored.map_or(Level::full(now), |stored| stored.level_at(&self.quota, now))
    }

    #[inline]
    pub(crate) fn fits(&self, level: &Level) -> bool {
        match self.action {
            // Most checks may not wait, and a flood should not pay for working out how long.
            Action::Take { max_wait: Micros::ZERO } => level.has_room(&self.quota, self.cost),
            Action::Take { max_wait } => {
                level.wait_for(&self.quota, self.cost).is_some_and(|wait| wait <= max_wait)
            }
            Action::Place { step: Move::Enter, .. } => level.has_room(&self.quota, 1),
            _ => true,
        }
    }

    /// The level after the operation is admitted `times` over.
    #[inline]
    pub(crate) fn applied(&self, level: Level, times: u64) -> Level {
        let used = match self.action {
            _ if times == 0 => level.used,
            Action::Take { .. } => level.used + self.cost * times,
            Action::Charge => level.used.saturating_add(self.cost).min(self.quota.ceiling()),
            Action::Report { until, .. } if level.as_of() > until => level.used,
            Action::Report { credit, up_to, .. } => return self.reported(level, credit, up_to),
            Action::Refund { .. } if !self.is_accepted_at(&level) => level.used,
            Action::Refund { .. } => level.used.saturating_sub(self.cost),
            Action::Pause { length } => return level.paused_for(&self.quota, length),
            // Leases are not kept in a level, so only a store can tell what becomes of them.
            Action::Place { .. } => level.used,
            Action::Reset => return Level::full(level.at),
        };
        level.with_used(used)
    }

    /// Whether a refund would be honoured.
    pub(crate) fn is_accepted_at(&self, level: &Level) -> bool {
        let Action::Refund { until, due } = self.action else { return true };
        let last_due = level.at + level.time_until(&self.quota, self.quota.burst);
        let overtaken = due.is_some_and(|due| last_due > due.max(level.as_of()));
        level.as_of() <= until && !overtaken
    }

    fn reported(&self, level: Level, credit: u64, up_to: u64) -> Level {
        let up_to = up_to.min(self.quota.ceiling());
        if self.cost == 0 || level.used >= up_to {
            return level;
        }
        let (credit, period) = (level.credit + credit, self.quota.period.0);
        let used = level.used + self.cost - credit / period;
        if used > up_to {
            return Level { used: up_to, ..level };
        }
        Level { used, credit: credit % period, ..level }
    }

    /// The change in the count, if this puts right what an earlier request took. Its quota is
    /// that request's, and so may have been replaced since.
    #[inline]
    fn amendment(&self) -> Option<i64> {
        match self.action {
            Action::Refund { .. } => Some(-(self.cost as i64)),
            _ => self.is_owed_in_full().then_some(self.cost as i64),
        }
    }

    /// Whether it is a report that goes as far into debt as a charge does.
    #[inline]
    pub(crate) fn is_owed_in_full(&self) -> bool {
        matches!(self.action, Action::Report { up_to, .. } if up_to >= self.quota.ceiling())
    }

    /// What the store holds once `found`, loaded at `now`, has become `left`.
    ///
    /// An operation that changed nothing writes only to repair: a clock that
    /// went back, or an expiry too short for a tightened quota.
    #[inline]
    pub(crate) fn store(
        &self,
        stored: Option<&Stored>,
        found: &Level,
        left: Level,
        now: Timestamp,
    ) -> Option<Stored> {
        let stored = stored.filter(|stored| !stored.is_expired(now));
        let unchanged = left == *found;
        if let Some((by, stored)) = self.amendment().zip(stored).filter(|_| !unchanged)
            && let Some(amended) = stored.amended(&self.quota, by, now)
        {
            return Some(amended);
        }
        if left.is_full() {
            // Full under this quota need not be full under the next, so a reset always deletes.
            return stored.copied().filter(|_| unchanged && self.action != Action::Reset);
        }
        match stored {
            Some(stored) if unchanged && stored.level_at(&self.quota, now) == *found => {
                Some(stored.repaired(&self.quota, left, now))
            }
            _ => Some(Stored::new(left, self.quota)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Micros = Micros::SECOND;
    const START: Timestamp = Timestamp(1_800_000_000_000_000);

    struct Bucket(Option<Stored>);

    impl Bucket {
        fn run(&mut self, op: Op, now: Timestamp) -> bool {
            let found = op.load(self.0.as_ref(), now);
            let fits = op.fits(&found);
            self.0 = op.store(self.0.as_ref(), &found, op.applied(found, fits.into()), now);
            fits
        }

        fn take(&mut self, quota: Quota, cost: u64, now: Timestamp) -> bool {
            self.run(Op::new(quota, Action::Take { max_wait: Micros::ZERO }, cost), now)
        }

        fn drained(quota: Quota) -> Self {
            let mut bucket = Self(None);
            assert!(bucket.take(quota, quota.burst, START));
            bucket
        }
    }

    #[test]
    fn polling_loses_no_fraction() {
        let quota = Quota::per_second(3);
        let mut bucket = Bucket::drained(quota);
        let admitted =
            (1..=1_000).filter(|tick| bucket.take(quota, 1, START + Micros(tick * 10_000)));
        assert_eq!(admitted.count(), 30);
    }

    #[test]
    fn a_lowered_burst_applies_at_once() {
        let (mut bucket, quota) = (Bucket(None), Quota::per_day(100));
        assert!(bucket.take(quota, 5, START));
        assert!(!bucket.take(quota.burst(10), 6, START));
        assert!(bucket.take(quota.burst(10), 5, START));
    }

    #[test]
    fn use_above_a_lowered_quota_is_an_empty_bucket_and_no_debt() {
        let hourly = Quota::per_hour(1_000);
        for (lower, next_token) in [
            (Quota::per_hour(10), Micros::MINUTE * 6),
            (hourly.burst(10), Micros::MILLISECOND * 3_600),
            (Quota::per_second(10), Micros::MILLISECOND * 100),
        ] {
            let mut bucket = Bucket(None);
            assert!(bucket.take(hourly, 600, START));
            assert!(!bucket.take(lower, 1, START + next_token - Micros(1)), "{lower}");
            assert!(bucket.take(lower, 1, START + next_token), "{lower}");
            assert!(!bucket.take(lower, 1, START + next_token), "{lower}");
        }
    }

    #[test]
    fn a_denial_under_a_lower_quota_forgets_nothing() {
        let (mut bucket, higher) = (Bucket(None), Quota::per_hour(1_000));
        assert!(bucket.take(higher, 600, START));
        assert!(!bucket.take(Quota::per_hour(10), 1, START + SECOND));
        assert!(!bucket.take(higher, 401, START + SECOND));
        assert!(bucket.take(higher, 400, START + SECOND));
    }

    #[test]
    fn debt_lasts_as_long_under_a_lower_quota_however_often_it_is_denied() {
        let (mut bucket, lower) = (Bucket(None), Quota::per_hour(10));
        bucket.run(Op::new(Quota::per_hour(1_000), Action::Charge, 5_000), START);
        let admitted_after =
            (0..).find(|minutes| bucket.take(lower, 1, START + Micros::MINUTE * *minutes));
        assert_eq!(admitted_after, Some(4 * 60 + 6));
    }

    #[test]
    fn a_denial_lengthens_the_expiry_for_a_tightened_quota() {
        let mut bucket = Bucket::drained(Quota::per_second(100));
        assert!(!bucket.take(Quota::per_day(100), 1, START));
        assert!(!bucket.take(Quota::per_day(100), 1, START + SECOND * 2));
    }

    #[test]
    fn an_ordinary_denial_writes_nothing() {
        let quota = Quota::per_minute(7);
        let mut bucket = Bucket::drained(quota);
        let before = bucket.0;
        assert!(!bucket.take(quota, 1, START + SECOND));
        assert!(!bucket.take(quota, 8, START + SECOND * 30));
        assert_eq!(bucket.0, before);
    }

    #[test]
    fn after_the_clock_goes_back_the_bucket_refills_at_its_rate() {
        let (quota, earlier) = (Quota::per_second(1), START - SECOND * 3_600);
        let mut bucket = Bucket::drained(quota);
        assert!(!bucket.take(quota, 1, earlier));
        assert!(!bucket.take(quota, 1, earlier + SECOND - Micros(1)));
        assert!(bucket.take(quota, 1, earlier + SECOND));
    }

    #[test]
    fn clocks_of_different_precision_mint_nothing() {
        let quota = Quota::per_second(10_000).burst(1);
        let mut bucket = Bucket::drained(quota);
        let reads = [START + Micros(900), START].into_iter().cycle().take(100);
        assert_eq!(reads.filter(|now| bucket.take(quota, 1, *now)).count(), 1);
    }

    #[test]
    fn reports_add_up_to_their_bound_with_their_fractions_and_lapse() {
        let quota = Quota::per_second(1).burst(10);
        let report =
            |cost, credit| Op::new(quota, Action::Report { credit, up_to: 10, until: START }, cost);
        let mut bucket = Bucket(None);
        let mut full_after = |op: Op, now| {
            bucket.run(op, now);
            op.load(bucket.0.as_ref(), now).time_until(&quota, 0)
        };
        assert_eq!(full_after(report(3, 750_000), START), Micros(2_250_000));
        assert_eq!(full_after(report(1, 500_000), START), Micros(2_750_000));
        assert_eq!(full_after(report(50, 0), START), Micros(9_750_000));
        assert_eq!(full_after(report(5, 0), START + SECOND * 5), Micros(4_750_000));
    }

    #[test]
    fn a_refund_stops_at_full_and_lapses() {
        let quota = Quota::per_day(5);
        let refund = |cost, until| Op::new(quota, Action::Refund { until, due: None }, cost);
        let mut bucket = Bucket::drained(quota);
        bucket.run(refund(5, START), START + Micros(1));
        assert!(!bucket.take(quota, 1, START + Micros(1)));
        bucket.run(refund(50, START + Micros(1)), START + Micros(1));
        assert!(bucket.take(quota, 5, START + Micros(1)));
        assert!(!bucket.take(quota, 1, START + Micros(1)));
    }

    #[test]
    fn the_longest_pause_wins_and_takes_no_token() {
        for quota in [Quota::per_hour(10), Quota::per_month(10)] {
            let mut bucket = Bucket(None);
            assert!(bucket.take(quota, 4, START));
            for seconds in [2, 3, 3, 1] {
                bucket.run(Op::new(quota, Action::Pause { length: SECOND * seconds }, 0), START);
            }
            assert!(!bucket.take(quota, 0, START + SECOND * 3 - Micros(1)));
            assert!(!bucket.take(quota, 7, START + SECOND * 3));
            assert!(bucket.take(quota, 6, START + SECOND * 3));
        }
    }

    #[test]
    fn no_window_admits_more_than_burst_plus_refill() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let quota = Quota::per_second(rng.u64(1..50)).burst(rng.u64(1..20));
            let (mut bucket, mut now, mut admitted) = (Bucket(None), START, Vec::new());
            for _ in 0..200 {
                now = now + Micros(rng.u64(..100_000));
                let cost = rng.u64(1..4);
                if bucket.take(quota, cost, now) {
                    admitted.push((now, cost));
                }
            }
            for (first, (from, _)) in admitted.iter().enumerate() {
                let mut total = 0;
                for (to, cost) in &admitted[first..] {
                    total += cost;
                    assert!(total <= quota.burst + quota.tokens * to.since(*from).0 / SECOND.0);
                }
            }
        }
    }
}
