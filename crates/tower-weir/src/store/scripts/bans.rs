//! The denials that count towards a ban. The ban itself is a pause of the client's bucket.
//!
//! `LIMIT~denials` is beside that bucket. It is a list of a time (6 bytes) and the number of
//! denials (4) in the sixtieth of the ban's window that starts then, or `!` just after
//! they have earned a ban.

use super::{millis, time_argument};
use crate::{
    bucket::{Micros, Timestamp},
    store::{Digest, Name, Script, script::Code},
};

static ADD_DENIALS: Code =
    Code::new(concat!(include_str!("clock.lua"), include_str!("denials.lua")));
static FORGET: Code = Code::new(include_str!("forget.lua"));

/// Only one instance is told that a ban is earned. Within this time it starts the ban, and the
/// others see that and count no more.
const TIME_TO_START: Micros = Micros::SECOND.times(3);

/// When denials earn a ban, and how long that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ban {
    pub(crate) after: u32,
    pub(crate) within: Micros,
    pub(crate) length: Micros,
}

/// What Redis makes of some denials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Counted,
    /// The caller is to start the ban.
    Earned,
    AlreadyBanned,
}

impl Standing {
    pub(crate) fn of(reply: &[String]) -> Self {
        match reply.first().map(String::as_str) {
            Some("earned") => Self::Earned,
            Some("banned") => Self::AlreadyBanned,
            _ => Self::Counted,
        }
    }
}

/// Adds `count` denials. The reply is a `Standing`.
pub(crate) fn add_denials(
    digest: Digest,
    limit: &Name,
    ban: Ban,
    count: u32,
    time: Timestamp,
) -> Script {
    let args = vec![
        time_argument(time),
        count.to_string(),
        ban.after.to_string(),
        millis(ban.within),
        millis(ban.length.min(TIME_TO_START)),
    ];
    Script { code: &ADD_DENIALS, digest, names: names(limit), args }
}

pub(crate) fn forget_denials(digest: Digest, limit: &Name) -> Script {
    Script { code: &FORGET, digest, names: names(limit), args: Vec::new() }
}

fn names(limit: &Name) -> Vec<String> {
    vec![format!("{}~denials", limit.as_str())]
}
