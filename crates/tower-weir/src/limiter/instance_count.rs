//! Counting the instances, for the `split` fallback.
//!
//! The counter is a windowed bucket that every instance charges once a window, so
//! it needs no command, permission or clock beyond the script's own. Early in a
//! window it is too low, so the last window's count stands until it is overtaken.
//!
//! An instance that leaves takes its charge back, and charges a second counter.
//! That one tells the others to take it off the last window's count too.
//!
//! Counting costs four commands a second, and some services bill for each. So a limiter
//! that has no `split` limit takes part only while its requests come steadily.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{bucket::Fallback, redis_backend::RedisBackend};
use crate::{
    bucket::{Action, Level, Micros, Op, Quota, Timestamp},
    store::{Digest, Group, Name},
};

const WINDOW: Micros = Micros::SECOND.times(4);
/// A process that limits for less than this is a job, and takes no share from the servers.
const PROBATION: Micros = Micros::SECOND;
/// After this many readings in a row, every instance has had the time to be counted.
const READINGS_TO_SETTLE: u32 = 4;

/// Requests in this many ticks in a row are steady.
const STEADY: u32 = 3;

const MOST: u64 = 1_000_000;
const PRESENT: Quota = Quota::every(MOST, WINDOW).windowed();
const LEFT: Quota = Quota::every(MOST, Micros::HOUR).windowed();
const LOOK: Action = Action::Take;

#[derive(Default)]
pub(crate) struct InstanceCount {
    /// Since when the process has been limiting, or 0.
    limiting_since: AtomicU64,
    /// It has a limit whose fallback needs the count.
    has_split: AtomicBool,
    /// It has been asked since the last tick.
    was_asked: AtomicBool,
    /// The last window that it was counted in.
    counted_in: Mutex<Option<Timestamp>>,
}

/// The reading loop's state for the count. It ticks twice a second.
#[derive(Default)]
pub(crate) struct Counter {
    tally: Tally,
    busy_ticks: u32,
}

impl Counter {
    pub(crate) async fn tick(
        &mut self,
        redis: &RedisBackend,
        count: &InstanceCount,
        was_asked: bool,
    ) {
        self.busy_ticks = if was_asked { self.busy_ticks.saturating_add(1) } else { 0 };
        let (has_split, is_steady) = (count.has_split.load(Relaxed), self.busy_ticks >= STEADY);
        redis.board().set_in_use(has_split || is_steady);
        let is_of_interest = has_split || (is_steady && !redis.board().instances_are_fixed());
        let takes_part = is_of_interest && count.limiting_since.load(Relaxed) != 0;
        let reading = if takes_part { count.take_part(redis).await } else { None };
        match reading {
            Some(reading) => redis.board().count_instances(self.tally.record(reading)),
            None => self.tally.interrupt(),
        }
    }
}

impl InstanceCount {
    /// A limiter that only inspects is no instance.
    #[inline]
    pub(crate) fn note_limiting(&self, now: Timestamp) {
        if self.limiting_since.load(Relaxed) == 0 {
            self.limiting_since.store(now.0, Relaxed);
        }
    }

    /// Notes a call on a bucket with this fallback.
    #[inline]
    pub(crate) fn note_use(&self, fallback: Fallback, now: Timestamp) {
        self.note_limiting(now);
        raise(&self.was_asked);
        if fallback == Fallback::Split {
            self.note_split();
        }
    }

    /// Whether there has been a call since this was last asked.
    pub(crate) fn take_was_asked(&self) -> bool {
        self.was_asked.swap(false, Relaxed)
    }

    /// The same, without starting again.
    pub(crate) fn was_asked(&self) -> bool {
        self.was_asked.load(Relaxed)
    }

    pub(crate) fn note_split(&self) {
        raise(&self.has_split);
    }

    async fn take_part(&self, redis: &RedisBackend) -> Option<Reading> {
        let reading = call(redis, LOOK, LOOK).await?;
        let since = self.limiting_since.load(Relaxed);
        if since == 0 || redis.now() < Timestamp(since) + PROBATION {
            return Some(Reading { is_counted: false, ..reading });
        }
        let window = window_start(reading.present.at);
        // A charge without an answer may have run, so it is not tried again.
        let last_counted_in = self.counted_in.lock().replace(window);
        if last_counted_in == Some(window) {
            return Some(reading);
        }
        let reading = call(redis, Action::Charge, LOOK).await.unwrap_or(reading);
        if let Some(window) = &mut *self.counted_in.lock() {
            *window = window_start(reading.present.at);
        }
        Some(reading)
    }

    /// Takes this instance off the count, until it limits again. While the counters'
    /// primary is down, it only stops taking part, and can be called again.
    pub(crate) async fn leave(&self, redis: &RedisBackend) {
        self.limiting_since.store(0, Relaxed);
        if !redis.is_reachable(&Digest::FLEET) {
            return;
        }
        let counted_in = self.counted_in.lock().take();
        if let Some(window) = counted_in {
            let until = window + WINDOW - Micros(1);
            let refund = Action::Refund { taken_at: window, until };
            call(redis, refund, Action::Charge).await;
        }
    }
}

/// Reading first keeps the flag's cache line shared between cores.
#[inline]
fn raise(flag: &AtomicBool) {
    if !flag.load(Relaxed) {
        flag.store(true, Relaxed);
    }
}

fn window_start(at: Timestamp) -> Timestamp {
    at - at.into_window(WINDOW)
}

#[derive(Clone, Copy)]
struct Reading {
    present: Level,
    left: u64,
    /// This instance is among those present.
    is_counted: bool,
}

/// Runs an action on each of the two counters.
async fn call(redis: &RedisBackend, on_present: Action, on_left: Action) -> Option<Reading> {
    let op = |quota, action| Op::new(quota, action, u64::from(action != LOOK));
    let (on_present, on_left) = (op(PRESENT, on_present), op(LEFT, on_left));
    // Apart, since two keys cannot be asked for together while their slot migrates.
    let run = async |name, op: Op| {
        let group = Group::of_one(Digest::FLEET, None, Name::unchecked(name), op);
        Some(redis.run(group).await.ok()?.levels[0])
    };
    let calls = futures_util::future::join(run("~instances", on_present), run("~left", on_left));
    let (present, left) = calls.await;
    Some(Reading { present: present?, left: left?.used, is_counted: true })
}

/// Counts are kept with the departures so far added, so that each later one lowers them.
#[derive(Debug, Default)]
struct Tally {
    window: u64,
    readings_in_a_row: u32,
    is_settled: bool,
    highest: u64,
    /// The highest count since the start of the last window that settled.
    previous: u64,
    departures: u64,
    last_left: u64,
}

impl Tally {
    fn record(&mut self, reading: Reading) -> u32 {
        let window = reading.present.at.window(WINDOW);
        if window != self.window {
            let kept = if self.is_settled { 0 } else { self.previous };
            self.previous = self.highest.max(kept);
            self.window = window;
            self.highest = 0;
            self.readings_in_a_row = 0;
            self.is_settled = false;
        }
        self.readings_in_a_row += 1;
        self.is_settled |= self.readings_in_a_row >= READINGS_TO_SETTLE;
        // The counter starts again every hour.
        self.departures += reading.left.checked_sub(self.last_left).unwrap_or(reading.left);
        self.last_left = reading.left;
        let present = reading.present.used + u64::from(!reading.is_counted);
        self.highest = self.highest.max(present + self.departures);
        (self.highest.max(self.previous) - self.departures).clamp(1, MOST) as u32
    }

    fn interrupt(&mut self) {
        self.readings_in_a_row = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn see(tally: &mut Tally, second: u64, present: u64, left: u64) -> u32 {
        let at = Timestamp(0) + Micros::SECOND * second;
        let present = Level { used: present, ..Level::full(at) };
        tally.record(Reading { present, left, is_counted: true })
    }

    #[test]
    fn the_count_rises_at_once_and_falls_only_after_a_whole_window() {
        let mut tally = Tally::default();
        let mut count = |second, present| see(&mut tally, second, present, 0);
        assert_eq!([count(40, 1), count(41, 5), count(42, 5), count(43, 5)], [1, 5, 5, 5]);
        assert_eq!(count(44, 1), 5, "the others have not charged yet");
        assert_eq!([count(83, 1), count(84, 1)], [5, 5], "an outage cut those windows short");
        assert_eq!([count(85, 3), count(86, 3), count(87, 3), count(88, 1)], [5, 5, 5, 3]);
    }

    #[test]
    fn a_count_that_rose_late_in_a_window_stands_into_the_next() {
        let mut tally = Tally::default();
        assert_eq!([see(&mut tally, 43, 3, 0), see(&mut tally, 44, 1, 0)], [3, 3]);
    }

    #[test]
    fn a_departure_counts_at_once_and_only_once() {
        let mut tally = Tally::default();
        let mut count = |second, present, left| see(&mut tally, second, present, left);
        assert_eq!([40, 41, 42, 43].map(|second| count(second, 5, 70)), [5; 4]);
        assert_eq!([count(44, 1, 71), count(45, 4, 71), count(46, 3, 72)], [4, 4, 3]);
        assert_eq!([count(47, 3, 72), count(48, 1, 0)], [3, 3]);
    }
}
