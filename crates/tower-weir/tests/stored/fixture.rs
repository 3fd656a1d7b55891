//! Puts a fixture into Redis as if it had just been written.
//!
//! The files in `fixtures` have these lines. Times are milliseconds since the Unix epoch.
//!
//! | Line | |
//! |---|---|
//! | `fixture NAME TIME` | starts a fixture, which was captured at that time |
//! | `key KEY TIME` | starts one of its keys, which expires at that time |
//! | `bucket HEX`, `denials HEX` | the key's string |
//! | `field NAME = TEXT` | a field of its hash |
//! | `member SCORE TEXT`, `place SCORE HEX` | a member of its sorted set |

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{Timestamp, ToSpan, tz::TimeZone};
use weir_testkit::Deployment;

pub(crate) const B572C3E: Release = Release(include_str!("fixtures/b572c3e.txt"));
pub(crate) const V28E8ABC: Release = Release(include_str!("fixtures/28e8abc.txt"));

const DAY_MS: i64 = 86_400_000;
/// In the text of a rule, only times are numbers this long.
const TIME_DIGITS: usize = 13;

/// The fixtures of one commit.
#[derive(Clone, Copy)]
pub(crate) struct Release(&'static str);

/// When a fixture's bucket gets tokens back, which decides how its expiry moves.
#[derive(Clone, Copy)]
pub(crate) enum Refill {
    Smooth,
    Daily,
    /// At midnight on this day of the month, in this time zone.
    Monthly(i8, &'static str),
}

/// A fixture in Redis.
pub(crate) struct Planted {
    /// Its first key, which is its bucket if it has one.
    pub(crate) key: &'static str,
    /// When that key expires, since the Unix epoch.
    pub(crate) expires: Duration,
    /// When it is as it was captured, since the Unix epoch.
    pub(crate) at: Duration,
}

/// The tests' servers run on this machine, so this is their clock too.
pub(crate) fn now() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap()
}

impl Release {
    pub(crate) fn plant(self, redis: &Deployment, name: &str, refill: Refill) -> Planted {
        let (_, rest) = self.0.split_once(&format!("\nfixture {name} ")).expect(name);
        let mut keys = rest.split("\n\n").next().unwrap().split("\nkey ");
        let captured: i64 = keys.next().unwrap().parse().unwrap();
        let now = i64::try_from(now().as_millis()).unwrap();
        let duration = |time: i64| Duration::from_millis(time.unsigned_abs());

        let mut first = None;
        for lines in keys {
            let (heading, values) = lines.split_once('\n').unwrap();
            let (key, expires) = heading.split_once(' ').unwrap();
            let refill = if values.starts_with("bucket") { refill } else { Refill::Smooth };
            let expires = refill.moved_expiry(expires.parse().unwrap(), captured, now);
            let mut write = redis::pipe();
            for line in values.lines() {
                write.add_command(write_command(key, line, now - captured));
            }
            write.cmd("PEXPIREAT").arg(key).arg(expires);
            write.exec(&mut redis.node_of(key).connection().unwrap()).unwrap();
            first.get_or_insert(Planted { key, expires: duration(expires), at: duration(now) });
        }
        first.unwrap()
    }
}

impl Refill {
    /// An expiry as far from `now` as it was from `captured`: in time, or else in windows.
    fn moved_expiry(self, expires: i64, mut captured: i64, mut now: i64) -> i64 {
        while let Some(end) = self.end_of_window(captured).filter(|end| *end <= expires) {
            (captured, now) = (end, self.end_of_window(now).unwrap());
        }
        now + expires - captured
    }

    fn end_of_window(self, time: i64) -> Option<i64> {
        match self {
            Self::Smooth => None,
            Self::Daily => Some(time - time % DAY_MS + DAY_MS),
            Self::Monthly(day, zone) => {
                let zone = TimeZone::get(zone).unwrap();
                let date = zone.to_datetime(Timestamp::from_millisecond(time).unwrap()).date();
                let turn = date.with().day(day).build().unwrap();
                let turn = if turn > date { turn } else { turn + 1.month() };
                Some(zone.to_timestamp(turn.at(0, 0, 0, 0)).unwrap().as_millisecond())
            }
        }
    }
}

/// The command that writes one line's value, with its times `shift` milliseconds later.
fn write_command(key: &str, line: &str, shift: i64) -> redis::Cmd {
    let (kind, rest) = line.split_once(' ').unwrap();
    let split = |separator| rest.split_once(separator).unwrap();
    let (name, arguments) = match kind {
        "bucket" => {
            let mut value = from_hex(rest);
            add_to(&mut value[1..8], shift * 1_000);
            ("SET", vec![value])
        }
        "denials" => {
            let mut value = from_hex(rest);
            for entry in value.chunks_exact_mut(10) {
                add_to(&mut entry[..6], shift);
            }
            ("SET", vec![value])
        }
        "field" => ("HSET", vec![split(" = ").0.into(), shifted(split(" = ").1, shift)]),
        "member" => ("ZADD", vec![shifted(split(" ").0, shift), shifted(split(" ").1, shift)]),
        "place" => ("ZADD", vec![shifted(split(" ").0, shift), from_hex(split(" ").1)]),
        _ => panic!("{line}"),
    };
    let mut command = redis::cmd(name);
    command.arg(key).arg(arguments);
    command
}

fn from_hex(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// Adds to a big-endian number of under 8 bytes.
fn add_to(bytes: &mut [u8], amount: i64) {
    let sum = bytes.iter().fold(0, |number, byte| (number << 8) | i64::from(*byte)) + amount;
    let length = bytes.len();
    bytes.copy_from_slice(&sum.to_be_bytes()[8 - length..]);
}

fn shifted(text: &str, shift: i64) -> Vec<u8> {
    let words = text.split(' ').map(|word| match word.parse::<i64>() {
        Ok(time) if word.len() == TIME_DIGITS => (time + shift).to_string(),
        _ => word.to_owned(),
    });
    words.collect::<Vec<_>>().join(" ").into_bytes()
}
