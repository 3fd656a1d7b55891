//! What the instances have for a secret and for `gather_slots`, which decide their keys' names.
//!
//! `~fingerprints` has a line for each pair of settings, the latest first: the fingerprint, and when
//! an instance with it last served.

use super::{millis, parse_time, time_argument};
use crate::{
    bucket::{Micros, Timestamp},
    store::{Digest, Script, script::Code},
};

static EXCHANGE: Code =
    Code::new(concat!(include_str!("clock.lua"), include_str!("fingerprints.lua")));

/// Longer than a fleet is ever idle.
pub(crate) const KEPT: Micros = Micros::DAY.times(35);

/// Whether the caller's own fingerprint is noted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Occasion {
    Serving,
    /// Only if there is none yet, since the process may be an operator's tool.
    Starting,
    Reading,
}

pub(crate) fn exchange(own: &str, occasion: Occasion, time: Timestamp) -> Script {
    let occasion = match occasion {
        Occasion::Serving => "serving",
        Occasion::Starting => "starting",
        Occasion::Reading => "reading",
    };
    let args = vec![time_argument(time), own.to_owned(), occasion.to_owned(), millis(KEPT)];
    Script { code: &EXCHANGE, digest: Digest::FLEET, names: vec!["~fingerprints".to_owned()], args }
}

#[derive(Default)]
pub(crate) struct Reply<'a> {
    pub(crate) time: Timestamp,
    pub(crate) was_empty: bool,
    /// Each fingerprint, with when it last served.
    pub(crate) seen: Vec<(&'a str, Timestamp)>,
}

pub(crate) fn parse(reply: &[String]) -> Option<Reply<'_>> {
    let [time, found, lines @ ..] = reply else { return None };
    let lines = lines.iter().filter_map(|line| line.split_once(' '));
    let seen = lines.filter_map(|(fingerprint, at)| Some((fingerprint, parse_time(at)?)));
    Some(Reply { time: parse_time(time)?, was_empty: found == "0", seen: seen.collect() })
}
