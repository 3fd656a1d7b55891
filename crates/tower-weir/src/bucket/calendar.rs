//! Windows of days or months, which start at midnight in some zone and differ in length.
//!
//! They are numbered from the anchor, forwards and backwards. `store/redis/lua/calendar.lua`
//! is the same arithmetic, so that Redis can apply it to its own clock.

use super::{Date, Micros, Timestamp, Zone};

/// 400 years have this many days and months.
const CYCLE: (i64, i64) = (146_097, 4_800);
/// No further than this is counted ahead, which keeps every product in range.
const MOST_WINDOWS: u64 = 1 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Calendar {
    pub(crate) length: Length,
    pub(super) anchor: Date,
    pub(crate) zone: Zone,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Length {
    Days(i64),
    Months(i64),
}

impl Calendar {
    /// How many windows start after `from`, and by `to`.
    pub(super) fn turns(&self, from: Timestamp, to: Timestamp) -> u64 {
        (self.window(to) - self.window(from)).max(0) as u64
    }

    /// The start of the window that is `windows` after the one that `from` is in.
    pub(crate) fn turn_after(&self, from: Timestamp, windows: u64) -> Timestamp {
        let start = self.start(self.window(from) + windows.min(MOST_WINDOWS) as i64);
        Timestamp(0) + Micros::SECOND * start.max(0) as u64
    }

    /// The anchor's month number and its day of the month, and its days from the epoch.
    pub(crate) fn anchor(&self) -> (i64, u8, i64) {
        (self.anchor.month_number(), self.anchor.day, self.first_day(0))
    }

    fn window(&self, time: Timestamp) -> i64 {
        let days = time.window(Micros::DAY) as i64 - self.first_day(0);
        // One more than the mean length gives is never too few, in any zone.
        let mut window = 1 + match self.length {
            Length::Days(length) => days.div_euclid(length),
            Length::Months(length) => (days * CYCLE.1).div_euclid(length * CYCLE.0),
        };
        while self.start(window) > time.window(Micros::SECOND) as i64 {
            window -= 1;
        }
        window
    }

    /// In seconds from the epoch.
    fn start(&self, window: i64) -> i64 {
        self.zone.start_of(self.first_day(window))
    }

    fn first_day(&self, window: i64) -> i64 {
        let month = self.anchor.month_number();
        match self.length {
            Length::Days(length) => self.anchor.day_in(month) + window * length,
            Length::Months(length) => self.anchor.day_in(month + window * length),
        }
    }
}

impl Zone {
    /// The date in this zone at that `time`, in days from the epoch.
    pub(crate) fn day_at(self, time: Timestamp) -> u32 {
        Calendar { length: Length::Days(1), anchor: Date::EPOCH, zone: self }.window(time).max(0)
            as u32
    }
}

#[cfg(all(test, feature = "timezones"))]
mod tests {
    use jiff::{ToSpan, civil, tz::TimeZoneDatabase};

    use super::*;
    use crate::Quota;

    fn at(text: &str) -> Timestamp {
        Timestamp(text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64)
    }

    fn turns(quota: &str, from: &str, expected: &[&str]) {
        let calendar = quota.parse::<Quota>().unwrap().calendar().unwrap();
        for (count, turn) in (1..).zip(expected) {
            assert_eq!(calendar.turn_after(at(from), count), at(turn), "{quota}: {turn}");
            assert_eq!(calendar.turns(at(from), at(turn) - Micros(1)), count - 1);
            assert_eq!(calendar.turns(at(from), at(turn)), count);
        }
    }

    #[test]
    fn an_anchor_on_the_31st_falls_back_to_the_end_of_a_shorter_month() {
        let quota = "5/month, anchor 2026-01-31";
        turns(quota, "2026-02-01T00Z", &["2026-02-28T00Z", "2026-03-31T00Z", "2026-04-30T00Z"]);
        turns(quota, "2028-01-31T00Z", &["2028-02-29T00Z", "2028-03-31T00Z"]);
        turns(quota, "2025-11-29T00Z", &["2025-11-30T00Z", "2025-12-31T00Z"]);
    }

    #[test]
    fn a_day_whose_clocks_change_has_23_or_25_hours() {
        let quota = "5/day, timezone Europe/Berlin";
        turns(quota, "2026-03-28T12Z", &["2026-03-28T23Z", "2026-03-29T22Z"]);
        turns(quota, "2026-10-24T12Z", &["2026-10-24T22Z", "2026-10-25T23Z"]);
    }

    #[test]
    fn weeks_of_a_calendar_start_on_monday_unless_they_have_an_anchor() {
        turns("5/week, timezone Asia/Tokyo", "2026-12-25T00Z", &["2026-12-27T15Z"]);
        turns("5/week, anchor 2026-01-04", "2026-12-25T00Z", &["2026-12-27T00Z"]);
    }

    #[test]
    fn windows_start_where_jiff_says_in_every_zone() {
        let (database, mut rng) = (TimeZoneDatabase::bundled(), fastrand::Rng::with_seed(5));
        for name in database.available().map(|name| name.to_string()) {
            let (zone, tz) = (Zone::named(&name).unwrap(), database.get(&name).unwrap());
            let first = civil::date(rng.i16(2021..2090), 1, rng.i8(25..=31));
            let anchor = first.to_string().parse().unwrap();
            let days = (0..366).map(|n| (Length::Days(1), n, first + n.days()));
            let months = (0..30).map(|n| (Length::Months(3), n, first + (3 * n).months()));
            for (length, window, date) in days.chain(months) {
                let start = tz.to_timestamp(date.into()).unwrap().as_microsecond();
                let (calendar, start) =
                    (Calendar { length, anchor, zone }, Timestamp(start as u64));
                let found = [start - Micros(1), start].map(|time| calendar.window(time));
                assert_eq!(found, [window - 1, window], "{name}, {date}");
            }
        }
    }
}
