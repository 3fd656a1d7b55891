//! Lengths of time as people write them: `50ms`, `1.5 h`, `1h 30min`. Every setting is read and
//! printed here, and a rate's period has the same units.

use std::time::Duration;

use super::{MILLION, Micros, millionths};
use crate::ConfigError;

/// A rate counts these by the calendar. Elsewhere one is 30 days.
pub(super) const MONTHS: [&str; 3] = ["month", "months", "mo"];
/// Longest first. The first spelling is the one that is printed.
const UNITS: [(Micros, &[&str]); 8] = [
    (Micros::DAY.times(365), &["year", "years", "y", "yr", "yrs"]),
    (Micros::DAY.times(7), &["week", "weeks", "w", "wk", "wks"]),
    (Micros::DAY, &["day", "days", "d"]),
    (Micros::HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (Micros::MINUTE, &["min", "mins", "m", "minute", "minutes"]),
    (Micros::SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (Micros::MILLISECOND, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (Micros(1), &["us", "µs", "usec"]),
];

/// Reads numbers with their units, in any case, and adds them up.
///
/// # Errors
///
/// If a number has no unit, or a unit is not known.
pub fn parse_duration(text: &str) -> Result<Duration, ConfigError> {
    let (mut rest, mut sum) = (text.trim(), Micros::ZERO);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    loop {
        let (number, after) = rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        let (unit, after) =
            after.split_at(after.find(|c: char| !c.is_alphabetic()).unwrap_or(after.len()));
        let count = millionths(number).filter(|_| !unit.is_empty()).ok_or_else(|| {
            ConfigError::new(format!("{text:?} is not a duration with a unit, such as 50ms or 10s"))
        })?;
        let length = u128::from(unit_length(unit)?.0) * u128::from(count) / u128::from(MILLION);
        (rest, sum) = (after.trim_start(), sum + length.try_into().map_or(Micros::FOREVER, Micros));
        if rest.is_empty() {
            return Ok(sum.to_duration());
        }
    }
}

/// The same for a timeout or a wait.
///
/// # Errors
///
/// Also if it is longer than a day.
pub fn parse_short_duration(text: &str) -> Result<Duration, ConfigError> {
    let span = parse_duration(text)?;
    let is_short = span <= Micros::DAY.to_duration();
    is_short
        .then_some(span)
        .ok_or_else(|| ConfigError::new(format!("{text:?} is longer than a day")))
}

/// As it parses, in the longest unit that needs no fraction.
pub fn print_duration(duration: Duration) -> String {
    let (count, unit) = in_whole_units(Micros::of(duration));
    format!("{count}{unit}")
}

pub(super) fn in_whole_units(length: Micros) -> (u64, &'static str) {
    let fits = |(unit, _): &&(Micros, _)| length >= *unit && length.0.is_multiple_of(unit.0);
    UNITS.iter().find(fits).map_or((0, "s"), |(unit, names)| (length.0 / unit.0, names[0]))
}

pub(super) fn unit_length(unit: &str) -> Result<Micros, ConfigError> {
    let lower = unit.to_lowercase();
    if unit == "M" {
        return Err(ConfigError::new("\"M\" could be minutes or months; write min or month"));
    } else if MONTHS.contains(&lower.as_str()) {
        return Ok(Micros::DAY.times(30));
    }
    let known = UNITS.iter().find(|(_, names)| names.contains(&lower.as_str()));
    known.map(|(length, _)| *length).ok_or_else(|| {
        ConfigError::new(format!(
            "unknown unit {unit:?}; use ms, s, min, h, day, week, month or year"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_duration_parse_alike() {
        for text in ["90min", "1h 30m", "1H30MIN", " 1.5 hours ", "5_400s", "5400000ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(5_400)), "{text}");
        }
        assert_eq!(
            [parse_duration("0"), parse_duration("0s")],
            [Ok(Duration::ZERO), Ok(Duration::ZERO)]
        );
    }

    #[test]
    fn a_printed_duration_parses_back() {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..2_000 {
            let duration = (rng.choice(UNITS).unwrap().0 * rng.u64(..2_000)).to_duration();
            assert_eq!(parse_duration(&print_duration(duration)), Ok(duration));
        }
    }

    #[test]
    fn a_bad_duration_names_its_cause() {
        for (text, cause) in [
            ("", "with a unit"),
            ("50", "with a unit"),
            ("1h 30", "with a unit"),
            ("ms", "with a unit"),
            ("-1s", "with a unit"),
            ("1,5h", "with a unit"),
            ("1M", "minutes or months"),
            ("2 fortnights", "unknown unit"),
        ] {
            let error = parse_duration(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
