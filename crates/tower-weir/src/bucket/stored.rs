//! A bucket as a store keeps it: a count for each schedule, and the marks of pauses and resets.
//!
//! `store/redis/lua` is the same for Redis.

use super::{Action, Count, Level, Micros, Op, Quota, Timestamp};

/// A clock this little behind a count is standing still, not set back:
/// instances that cannot call `TIME` read it only to the millisecond.
const CLOCK_JITTER: Micros = Micros::MILLISECOND;
const LONGEST_HOLD_UP: Micros = Micros::SECOND.times(5);
pub(crate) const MOST_COUNTS: usize = 4;

/// What belongs to the bucket, and to none of its counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub(crate) paused_until: Timestamp,
    /// When that pause was decided on.
    pub(crate) paused_at: Timestamp,
    /// A pause that was decided on before this is void.
    pub(crate) cleared_at: Timestamp,
    /// So is a refund of tokens that were taken before this.
    pub(crate) reset_at: Timestamp,
    /// A whole millisecond, after which the marks are forgotten.
    pub(crate) kept_until: Timestamp,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Stored {
    /// The count that was last written. Nearly always it is all there is.
    first: Option<Count>,
    rest: Option<Box<Rest>>,
}

#[derive(Clone, Debug, Default)]
struct Rest {
    counts: Vec<Count>,
    marks: Marks,
}

impl Stored {
    /// A whole millisecond. After it, nothing is lost by forgetting the bucket.
    #[inline]
    pub(crate) fn ends(&self) -> Timestamp {
        let first = self.first.as_ref().map_or(Timestamp(0), Count::ends);
        let Some(rest) = &self.rest else { return first };
        rest.counts.iter().map(Count::ends).fold(first.max(rest.marks.kept_until), Timestamp::max)
    }

    /// `now`, or the time of the last write if `now` was read just before it, by a
    /// thread that was then held up. That is no clock going back.
    #[inline]
    pub(crate) fn caught_up(&self, now: Timestamp) -> Timestamp {
        let written = self.first.as_ref().map_or(now, Count::at);
        if written > now + LONGEST_HOLD_UP { now } else { now.max(written) }
    }

    /// How much forgetting the bucket would give away, from 0 to 1.
    pub(crate) fn drained(&self, now: Timestamp) -> f32 {
        let paused = if self.marks(now).paused_until > now { 1.0 } else { 0.0 };
        self.counts(now).map(|count| count.drained(now)).fold(paused, f32::max)
    }

    /// The level that an operation under `quota` finds.
    #[inline]
    pub(crate) fn level_at(&self, quota: &Quota, now: Timestamp) -> Level {
        let level = match self.count(quota, now) {
            Some(count) if is_ahead(count, now) => Level { at: now, ..count.written(quota) },
            Some(count) => count.level_at(quota, now),
            None => self.first_level(quota, now),
        };
        match &self.rest {
            Some(rest) => level.paused_until(rest.marks.paused_until),
            None => level,
        }
    }

    /// Runs `op` so many `times` on the level that it `found` at `now`, and gives what it left.
    #[inline]
    pub(crate) fn apply(&mut self, op: &Op, found: Level, times: u64, now: Timestamp) -> Level {
        let left = match op.action {
            Action::Refund { taken_at, .. } if taken_at < self.marks(now).reset_at => found,
            _ => op.applied(found, times),
        };
        let is_changed = (left.used, left.credit) != (found.used, found.credit);
        if is_changed || self.count(&op.quota, now).is_some_and(|count| is_ahead(count, now)) {
            self.put(&op.quota, &left, now);
        }
        match op.action {
            Action::Pause { .. } | Action::Resume | Action::Reset if times > 0 => {
                self.mark(op, now)
            }
            _ => left,
        }
    }

    /// [`Count::take`], if the bucket has nothing but that count. It is far less work than
    /// [`level_at`](Self::level_at) and [`apply`](Self::apply), and a test holds it to their result.
    #[inline]
    pub(crate) fn take_usual(&mut self, quota: &Quota, cost: u64, now: Timestamp) -> Option<Level> {
        match (&mut self.first, &self.rest) {
            (Some(count), None) => count.take(quota, cost, now),
            _ => None,
        }
    }

    fn counts(&self, now: Timestamp) -> impl Iterator<Item = &Count> {
        let rest = self.rest.iter().flat_map(|rest| &rest.counts);
        self.first.iter().chain(rest).filter(move |count| !count.has_ended(now))
    }

    #[inline]
    fn count(&self, quota: &Quota, now: Timestamp) -> Option<&Count> {
        let is_it =
            |count: &&Count| count.quota().shares_count_with(quota) && !count.has_ended(now);
        self.first.as_ref().filter(is_it).or_else(|| self.rest.as_ref()?.counts.iter().find(is_it))
    }

    fn marks(&self, now: Timestamp) -> Marks {
        let marks = self.rest.as_ref().map(|rest| rest.marks);
        marks.filter(|marks| now.floor_millis() <= marks.kept_until).unwrap_or_default()
    }

    /// A schedule starts from zero. But one that differs from another only in its anchor or
    /// zone starts from that count, if it was last written in this window.
    fn first_level(&self, quota: &Quota, now: Timestamp) -> Level {
        if self.first.is_none() || !quota.is_windowed() {
            return Level::full(now);
        }
        let schedule = quota.schedule();
        let is_alike = |count: &&Count| {
            let (other, at) = (count.quota().schedule(), count.at());
            (other.kind, other.period) == (schedule.kind, schedule.period)
                && quota.turns(at.min(now), at.max(now)) == 0
        };
        let latest =
            self.counts(now).filter(is_alike).reduce(|a, b| if b.at() > a.at() { b } else { a });
        latest.map_or(Level::full(now), |count| Level { at: now, ..count.written(quota) })
    }

    #[inline]
    fn put(&mut self, quota: &Quota, level: &Level, now: Timestamp) {
        let count = Count::new(level, quota, self.count(quota, now));
        let was_first = self.first.replace(count);
        let is_other =
            |other: &Count| !other.quota().shares_count_with(quota) && !other.has_ended(now);
        if self.rest.is_none() && !was_first.as_ref().is_some_and(is_other) {
            return;
        }
        let others = &mut self.rest.get_or_insert_default().counts;
        others.splice(..0, was_first);
        others.retain(is_other);
        let soonest = (0..others.len()).min_by_key(|index| others[*index].ends());
        if let Some(soonest) = soonest.filter(|_| others.len() >= MOST_COUNTS) {
            others.remove(soonest);
        }
    }

    #[cold]
    fn mark(&mut self, op: &Op, now: Timestamp) -> Level {
        let mut marks = self.marks(now);
        if let Action::Pause { length, decided_at } = op.action {
            let (ends, decided_at) = (now + length, decided_at.min(now));
            if length > Micros::ZERO && decided_at >= marks.cleared_at && ends > marks.paused_until
            {
                let kept_until = marks.kept_until.max(ends.ceil_millis());
                marks = Marks { paused_until: ends, paused_at: decided_at, kept_until, ..marks };
            }
        } else {
            let kept_until = marks.kept_until.max(now.floor_millis() + Micros::HOUR);
            marks = Marks { paused_until: Timestamp(0), cleared_at: now, kept_until, ..marks };
        }
        if op.action == Action::Reset {
            marks = Marks { reset_at: now, kept_until: marks.kept_until.max(self.ends()), ..marks };
            *self = Self::default();
        }
        self.rest.get_or_insert_default().marks = marks;
        self.level_at(&op.quota, now)
    }
}

/// Whether the clock has been set back since the count was written.
#[inline]
fn is_ahead(count: &Count, now: Timestamp) -> bool {
    count.at() > now + CLOCK_JITTER
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket::Turn;

    const SECOND: Micros = Micros::SECOND;
    /// 15 January 2027, 08:00 UTC.
    const START: Timestamp = Timestamp(1_800_000_000_000_000);

    impl Stored {
        pub(crate) fn has_one_count_at(&self, now: Timestamp) -> bool {
            self.rest.is_none() && self.first.is_none_or(|count| !count.has_ended(now))
        }

        fn run(&mut self, op: Op, now: Timestamp) -> bool {
            let found = self.level_at(&op.quota, now);
            self.apply(&op, found, op.fits(&found).into(), now);
            op.fits(&found)
        }

        fn take(&mut self, quota: Quota, cost: u64, now: Timestamp) -> bool {
            self.run(Op::take(quota, cost), now)
        }

        fn used(&self, quota: Quota, now: Timestamp) -> u64 {
            self.level_at(&quota, now).used
        }

        fn after(quota: Quota, cost: u64) -> Self {
            let mut bucket = Self::default();
            assert!(bucket.take(quota, cost, START));
            bucket
        }
    }

    fn refund(quota: Quota, cost: u64, until: Timestamp) -> Op {
        Op::new(quota, Action::Refund { taken_at: START, until }, cost)
    }

    #[test]
    fn the_usual_take_is_the_general_one() {
        let (mut rng, mut usual) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..2_000 {
            let mut any = |bits: u32| rng.u64(1..1 << bits) >> rng.u32(..bits) | 1;
            let quota = Quota::every(any(40), Micros(any(45))).burst(any(40)).lowered_into_range();
            let (larger, step) = (Quota { tokens: quota.tokens * 2, ..quota }, any(40));
            let (mut bucket, mut now) = (Stored::default(), START);
            for _ in 0..50 {
                now = now + Micros(rng.u64(..step)) - Micros(rng.u64(..3));
                let others = [larger.lowered_into_range(), quota.windowed().lowered_into_range()];
                let quota = others.get(rng.usize(..60)).copied().unwrap_or(quota);
                let cost = rng.u64(..=quota.burst) >> rng.u32(..12);
                let (mut short, found) = (bucket.clone(), bucket.level_at(&quota, now));
                let take = Op::take(quota, cost);
                let Some(left) = short.take_usual(&quota, cost, now) else {
                    assert_eq!(short.first, bucket.first);
                    let charge = Op::new(quota, Action::Charge, cost);
                    let others = [refund(quota, cost, Timestamp::NEVER), charge];
                    bucket.run(others.get(rng.usize(..4)).copied().unwrap_or(take), now);
                    continue;
                };
                assert!(take.fits(&found), "{quota}");
                assert_eq!(left, bucket.apply(&take, found, 1, now), "{quota}");
                assert_eq!((short.first, bucket.rest.is_none()), (bucket.first, true), "{quota}");
                usual += 1;
            }
        }
        assert!(usual > 20_000, "{usual}");
    }

    #[test]
    fn polling_loses_no_fraction() {
        let quota = Quota::per_second(3);
        let mut bucket = Stored::after(quota, 3);
        let admitted =
            (1..=1_000).filter(|tick| bucket.take(quota, 1, START + Micros(tick * 10_000)));
        assert_eq!(admitted.count(), 30);
    }

    #[test]
    fn a_lowered_burst_applies_at_once() {
        let quota = Quota::per_day(100);
        let mut bucket = Stored::after(quota, 5);
        assert!(!bucket.take(quota.burst(10), 6, START));
        assert!(bucket.take(quota.burst(10), 5, START));
    }

    #[test]
    fn a_lowered_quota_refills_at_the_old_rate_until_it_admits_a_request() {
        let (higher, lower) = (Quota::per_hour(3_600), Quota::per_hour(10));
        let mut bucket = Stored::after(higher, 600);
        bucket.run(Op::new(lower, Action::Charge, 5), START);
        assert_eq!(bucket.used(higher, START), 605);
        assert!(!bucket.take(lower, 1, START + SECOND * 596 - Micros(1)));
        assert!(bucket.take(lower, 1, START + SECOND * 596));
        assert!(!bucket.take(lower, 1, START + SECOND * (596 + 360) - Micros(1)));
        assert!(bucket.take(lower, 1, START + SECOND * (596 + 360)));
    }

    #[test]
    fn waiters_under_a_lowered_quota_are_timed_by_its_own_rate() {
        let (higher, lower) = (Quota::per_second(1_000), Quota::per_second(10));
        let mut bucket = Stored::after(higher, 10);
        let wait =
            Op::new(lower, Action::TakeInTurn(Turn { early: 1_000_000, ..Turn::default() }), 1);
        assert_eq!((0..50).filter(|_| bucket.run(wait, START)).count(), 10);
        assert_eq!(bucket.used(lower, START + SECOND), 10);
    }

    #[test]
    fn schedules_do_not_touch_each_other_and_the_one_that_ends_soonest_goes() {
        let monthly = Quota::per_month(100);
        let mut bucket = Stored::after(monthly, 100);
        let others = [5, 1, 2, 3].map(|minutes| Quota::every(9, Micros::MINUTE * minutes));
        assert!(others.iter().all(|quota| bucket.take(*quota, 9, START)));
        assert_eq!(bucket.used(monthly, START), 100);
        assert_eq!(others.map(|quota| bucket.used(quota, START)), [9, 0, 9, 9]);
    }

    #[test]
    fn another_anchor_starts_from_the_count_only_if_it_was_written_in_its_window() {
        let (anchored, plain) = (Quota::per_month(900).anchor(2026, 1, 15), Quota::per_month(900));
        let (mut bucket, february) = (Stored::after(anchored, 800), START + Micros::DAY * 17);
        assert_eq!(bucket.used(plain, START + Micros::DAY), 800);
        assert!(bucket.take(plain, 1, february));
        assert_eq!([plain, anchored].map(|quota| bucket.used(quota, february)), [1, 800]);
    }

    #[test]
    fn after_the_clock_goes_back_the_bucket_refills_at_its_rate() {
        let (quota, earlier) = (Quota::per_second(1), START - SECOND * 3_600);
        let mut bucket = Stored::after(quota, 1);
        assert!(!bucket.take(quota, 1, earlier));
        assert!(!bucket.take(quota, 1, earlier + SECOND - Micros(1)));
        assert!(bucket.take(quota, 1, earlier + SECOND));
    }

    #[test]
    fn clocks_of_different_precision_mint_nothing() {
        let quota = Quota::per_second(10_000).burst(1);
        let mut bucket = Stored::after(quota, 1);
        let reads = [START + Micros(900), START].into_iter().cycle().take(100);
        assert_eq!(reads.filter(|now| bucket.take(quota, 1, *now)).count(), 1);
    }

    #[test]
    fn a_refund_stops_at_full_and_lapses() {
        let (quota, later) = (Quota::per_day(5), START + Micros(1));
        let mut bucket = Stored::after(quota, 5);
        bucket.run(refund(quota, 5, START), later);
        assert!(!bucket.take(quota, 1, later));
        bucket.run(refund(quota, 50, later), later);
        assert!(bucket.take(quota, 5, later));
        assert!(!bucket.take(quota, 1, later));
    }

    #[test]
    fn a_refund_from_before_a_reset_leaves_the_new_count_alone() {
        let (quota, later) = (Quota::per_month(10), START + SECOND);
        let mut bucket = Stored::after(quota, 6);
        bucket.run(Op::new(quota, Action::Reset, 0), later);
        assert!(bucket.take(quota, 7, later));
        bucket.run(refund(quota, 6, Timestamp::NEVER), later);
        assert_eq!(bucket.used(quota, later), 7);
    }

    #[test]
    fn the_longest_pause_wins_and_neither_it_nor_its_end_changes_a_count() {
        let pause = |seconds| Action::Pause { length: SECOND * seconds, decided_at: START };
        for quota in [Quota::per_hour(10), Quota::per_month(10)] {
            let mut bucket = Stored::after(quota, 4);
            for seconds in [2, 3, 3, 1] {
                bucket.run(Op::new(quota, pause(seconds), 0), START);
            }
            assert!(!bucket.take(quota, 0, START + SECOND * 3 - Micros(1)));
            assert!(bucket.take(quota, 0, START + SECOND * 3));

            let later = START + SECOND * 4;
            for action in [pause(86_400 * 40), Action::Resume, pause(9)] {
                bucket.run(Op::new(quota, action, 0), later);
            }
            assert!(!bucket.take(quota, 7, later));
            assert!(bucket.take(quota, 6, later));
        }
    }

    #[test]
    fn no_window_admits_more_than_burst_plus_refill() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..100 {
            let quota = Quota::per_second(rng.u64(1..50)).burst(rng.u64(1..20));
            let (mut bucket, mut now, mut admitted) = (Stored::default(), START, Vec::new());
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
