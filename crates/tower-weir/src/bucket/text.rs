//! Quotas as people write them: `10/s`, `600/min`, `5/15min`, `30r/m`, and with
//! options after commas: `1000/month, burst 2000, anchor 2026-01-31`, `2.50/day, money`, or
//! `5 concurrent, lease 10s`.

use std::{fmt, str::FromStr};

use super::{
    Date, Quota, Refill, Zone,
    duration::{MONTHS, in_whole_units, unit_length},
    millionths,
    quota::USUAL_LEASE,
};
use crate::ConfigError;

impl FromStr for Quota {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        parse(text).map_err(|error| error.within(format_args!("rate {text:?}")))
    }
}

fn parse(text: &str) -> Result<Quota, ConfigError> {
    // A comma before a digit is in a number, and is refused as that.
    let starts_option =
        |at: &usize| !text[at + 1..].starts_with(|next: char| next.is_ascii_digit());
    let Some(comma) = text.match_indices(',').map(|(at, _)| at).find(starts_option) else {
        return parse_rate(text, false);
    };
    let mut options = text[comma + 1..].split(',');
    let is_money = options.clone().any(|option| option.trim().eq_ignore_ascii_case("money"));
    let quota = options.try_fold(parse_rate(&text[..comma], is_money)?, with_option)?;
    quota.validate()?;
    Ok(quota)
}

fn with_option(quota: Quota, option: &str) -> Result<Quota, ConfigError> {
    let option = option.trim();
    let (word, value) = option.split_once(char::is_whitespace).unwrap_or((option, ""));
    match (word.to_ascii_lowercase().as_str(), value.trim()) {
        ("lease", length) if quota.is_concurrent() => {
            let (count, unit) = count_and_unit(length)?;
            Ok(Quota { period: unit_length(unit)? * count, ..quota })
        }
        _ if quota.is_concurrent() => {
            Err(ConfigError::new("concurrent takes no option but a lease"))
        }
        ("windowed", "") => Ok(quota.windowed()),
        ("counter", "") => Ok(quota.counter()),
        ("money", "") => Ok(quota),
        ("burst", _) if quota.is_money() && quota.tokens > 0 => {
            Ok(Quota { burst: money(value)?, ..quota })
        }
        ("burst", count) => Ok(quota.burst(whole_number(count)?)),
        ("anchor", date) => {
            date.parse().map(|Date { year, month, day }| quota.anchor(year, month, day))
        }
        ("timezone", name) => Ok(quota.in_zone(Zone::named(name)?)),
        _ => Err(ConfigError::new(format!(
            "unknown option {option:?}; use burst N, windowed, counter, money, anchor DATE or timezone NAME"
        ))),
    }
}

fn parse_rate(text: &str, is_money: bool) -> Result<Quota, ConfigError> {
    if let Some(places) = text.trim_end().to_ascii_lowercase().strip_suffix("concurrent") {
        let quota = Quota::concurrent(whole_number(places)?);
        return quota.validate().map(|()| quota);
    }
    let text = match text.to_ascii_lowercase().find("per") {
        Some(at) => format!("{}/{}", &text[..at], &text[at + 3..]),
        None => text.to_owned(),
    };
    let (tokens, period) = text.split_once('/').ok_or_else(|| {
        ConfigError::new("expected a count and a period, such as 10/s, 600/min or 5/15min")
    })?;
    // As nginx writes it: 10r/s.
    let tokens = tokens.trim().strip_suffix(['r', 'R']).unwrap_or(tokens);
    let (count, unit) = count_and_unit(period.trim())?;
    let tokens = if is_money { money(tokens)? } else { whole_number(tokens)? };
    let quota = match MONTHS.contains(&unit.to_lowercase().as_str()) {
        true => Quota::every_months(tokens, count.try_into().unwrap_or(u8::MAX)),
        false => Quota::every(tokens, unit_length(unit)? * count),
    };
    let quota = if is_money { quota.in_millionths() } else { quota };
    quota.validate_rate()?;
    Ok(quota)
}

fn count_and_unit(length: &str) -> Result<(u64, &str), ConfigError> {
    let (count, unit) = length.split_at(length.find(char::is_alphabetic).unwrap_or(length.len()));
    Ok((if count.is_empty() { 1 } else { whole_number(count)? }, unit))
}

fn whole_number(text: &str) -> Result<u64, ConfigError> {
    let text = text.trim();
    text.replace('_', "").parse().map_err(|_| {
        ConfigError::new(format!(
            "{text:?} is not a whole number in plain digits (write 1000/s, or 1/2s for a half)"
        ))
    })
}

fn money(text: &str) -> Result<u64, ConfigError> {
    let cause =
        || format!("{:?} is not an amount such as 2.50, with six decimals at most", text.trim());
    millionths(text).ok_or_else(|| ConfigError::new(cause()))
}

/// As it parses: the rate, and then each option that is not the default.
impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_counter() {
            return write!(f, "{}, counter", self.without_counting());
        }
        let (count, unit) = in_whole_units(self.period);
        let (count, unit) =
            if self.months() > 0 { (self.months().into(), MONTHS[0]) } else { (count, unit) };
        let tokens = self.amount(self.tokens);
        match count {
            _ if self.is_concurrent() => write!(f, "{tokens} concurrent")?,
            1 => write!(f, "{tokens}/{unit}")?,
            _ => write!(f, "{tokens}/{count}{unit}")?,
        }
        if self.is_money() {
            f.write_str(", money")?;
        }
        if self.burst != self.tokens {
            write!(f, ", burst {}", self.amount(self.burst))?;
        }
        match self.refill {
            Refill::Smooth | Refill::LeasedRate | Refill::LeasedWindow | Refill::WindowedPlaces => {
                Ok(())
            }
            Refill::Window => f.write_str(", windowed"),
            Refill::Calendar => write_calendar(self, f),
            Refill::Places if self.period == USUAL_LEASE => Ok(()),
            Refill::Places => write!(f, ", lease {count}{unit}"),
        }
    }
}

fn write_calendar(quota: &Quota, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let has_anchor = quota.anchor != quota.usual_anchor();
    if has_anchor {
        write!(f, ", anchor {}", quota.anchor)?;
    }
    let is_known_as_a_calendar = has_anchor || quota.months() > 0;
    if quota.zone != Zone::UTC || !is_known_as_a_calendar {
        write!(f, ", timezone {}", quota.zone.name())?;
    }
    Ok(())
}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Quota({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bucket::Micros;

    #[test]
    fn spellings_of_one_rate_parse_alike() {
        for text in [
            "10/s",
            "10r/s",
            "10 R/s",
            "10/S",
            " 10 / second ",
            "10 per sec",
            "10/1s",
            "1_0/1000 ms",
        ] {
            assert_eq!(text.parse(), Ok(Quota::per_second(10)), "{text}");
        }
    }

    #[test]
    fn a_printed_rate_parses_back() {
        for text in ["600/min", "5/15min", "1000/day", "1/30day", "0/s", "1/year", "3/1500ms"] {
            assert_eq!(text.parse::<Quota>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn every_quota_parses_back() {
        let mut rng = fastrand::Rng::with_seed(6);
        let zones = ["UTC", "australia/perth", "America/New_York"].map(Zone::named);
        for _ in 0..5_000 {
            let mut any = || rng.u64(..) >> rng.u32(20..64);
            let (tokens, period, burst) = (any(), Micros(any()), any());
            let days = Quota::every(tokens, Micros::DAY * rng.u64(1..15));
            let months = Quota::every_months(tokens, rng.u8(1..=12));
            let places = Quota::concurrent(tokens).lease(period.to_duration());
            let mut quota =
                rng.choice([Quota::every(tokens, period), days, months, places]).unwrap();
            for _ in 0..rng.u8(..4) {
                quota = match rng.u8(..6) {
                    5 => quota.money(),
                    0 => quota.burst(burst),
                    3 => quota.counter(),
                    1 => quota.windowed(),
                    2 => quota.anchor(rng.u16(1970..1972), rng.u8(1..3), rng.u8(1..=31)),
                    _ => quota.in_zone(*rng.choice(&zones).unwrap().as_ref().unwrap_or(&Zone::UTC)),
                };
            }
            let quota = quota.lowered_into_range();
            assert_eq!(quota.to_string().parse(), Ok(quota));
        }
    }

    #[test]
    fn a_bad_rate_names_its_cause() {
        for (text, cause) in [
            ("10", "such as 10/s"),
            ("", "such as 10/s"),
            ("0.5/s", "whole number"),
            ("0.0000001/s, money", "six decimals"),
            ("1000001/month, money", "a million a period"),
            ("1,000/s", "whole number"),
            ("-1/s", "whole number"),
            ("10/fortnight", "unknown unit \"fortnight\""),
            ("10/", "unknown unit"),
            ("100/s5m", "unknown unit"),
            ("10/é", "unknown unit"),
            ("10/13months", "longer than 366 days"),
            ("10/0months", "shorter than 1 ms"),
            ("10/s, burst", "whole number"),
            ("10/s, burst 0", "the burst is 0"),
            ("10/s, bust 20", "unknown option \"bust 20\""),
            ("10/s, lease 5s", "unknown option"),
            ("5 concurrent, burst 6", "no option but a lease"),
            ("10/s,", "unknown option"),
            ("10/month, anchor 31.1.2026", "not a date such as"),
            ("10/month, anchor 2026-02-30", "has no day 30"),
            ("10/h, anchor 2026-01-31", "whole days"),
            ("10/day, timezone Mars/Olympus", "time zone"),
            ("10/M", "minutes or months"),
            ("10/0s", "shorter than 1 ms"),
            ("1/99999999999999999day", "longer than"),
        ] {
            let error = text.parse::<Quota>().unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
