//! One entry of an audit trail, and its text.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use crate::{
    bucket::{Micros, Quota, Timestamp},
    store::{
        Digest, Name, program_name,
        scripts::{audit::Trail, millis, parse_time, time_argument},
    },
};

/// In characters.
const LONGEST_TEXT: usize = 500;
const ACTIONS: [&str; 7] =
    ["override", "block", "clear", "reset", "unconfirmed_clear", "unconfirmed_reset", "ban"];

/// Who makes a change, and why.
#[derive(Debug)]
pub(crate) struct Author {
    who: String,
    reason: String,
    trail: Trail,
}

impl Author {
    pub(crate) fn new(who: &str, reason: &str, trail: Trail) -> Self {
        let on_one_line = |text: &str| {
            let letters = text.trim().chars().take(LONGEST_TEXT);
            letters.map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
        };
        Self { who: on_one_line(who), reason: on_one_line(reason), trail }
    }

    fn this_program() -> Arc<Self> {
        static PROGRAM: LazyLock<Arc<Author>> = LazyLock::new(|| {
            Arc::new(Author::new(&format!("program {}", program_name()), "", Trail::Programs))
        });
        PROGRAM.clone()
    }
}

/// One change to one client under one limit, from [`Limiter::audit`](crate::Limiter::audit).
#[derive(Clone, Debug)]
pub struct AuditEntry {
    /// On Redis's clock.
    pub(crate) at: Timestamp,
    stamp: u64,
    action: &'static str,
    digest: Digest,
    limit: Name,
    length: Micros,
    quota: Option<Quota>,
    author: Arc<Author>,
    pub(crate) trail: Trail,
}

/// What an entry is about.
#[derive(Clone, Copy)]
pub(crate) enum Deed {
    Override(Quota, Micros),
    Block(Micros),
    Clear,
    Reset,
    /// These were sent, and ended in an error. Redis may have made them all the same.
    UnconfirmedClear,
    UnconfirmedReset,
    Ban(Micros),
}

impl AuditEntry {
    /// Without an `author`, it is the program's own doing.
    pub(crate) fn new(
        deed: Deed,
        (digest, limit): (Digest, Name),
        author: Option<Arc<Author>>,
        (at, stamp): (Timestamp, u64),
    ) -> Self {
        let (action, length, quota) = match deed {
            Deed::Override(quota, length) => ("override", length, Some(quota)),
            Deed::Block(length) => ("block", length, None),
            Deed::Clear => ("clear", Micros::ZERO, None),
            Deed::Reset => ("reset", Micros::ZERO, None),
            Deed::UnconfirmedClear => ("unconfirmed_clear", Micros::ZERO, None),
            Deed::UnconfirmedReset => ("unconfirmed_reset", Micros::ZERO, None),
            Deed::Ban(length) => ("ban", length, None),
        };
        let author = author.unwrap_or_else(Author::this_program);
        let trail = if matches!(deed, Deed::Ban(_)) { Trail::Bans } else { author.trail };
        Self { at, stamp, action, digest, limit, length, quota, author, trail }
    }

    /// When it was made, by Redis's clock.
    pub fn at(&self) -> SystemTime {
        UNIX_EPOCH + self.at.since(Timestamp(0)).to_duration()
    }

    /// As given to [`acting_as`](crate::Limiter::acting_as), or else `program` and the executable's name.
    pub fn who(&self) -> &str {
        &self.author.who
    }

    /// Empty if none was given.
    pub fn reason(&self) -> &str {
        &self.author.reason
    }

    /// `override`, `block`, `clear`, `reset` or `ban`. One that was sent and ended in an error, and so may
    /// have been made, is `unconfirmed_clear` or `unconfirmed_reset`.
    pub fn action(&self) -> &str {
        self.action
    }

    /// The limit's name.
    pub fn limit(&self) -> &str {
        self.limit.as_str()
    }

    /// The client's [digest](crate::Limiter::digest).
    pub fn digest(&self) -> &str {
        self.digest.as_str()
    }

    /// That of an override.
    pub fn quota(&self) -> Option<Quota> {
        self.quota
    }

    /// How long an override, a block or a ban was to last.
    pub fn duration(&self) -> Option<Duration> {
        (self.length > Micros::ZERO).then(|| self.length.to_duration())
    }

    pub(crate) fn to_text(&self) -> String {
        let Self { stamp, action, .. } = self;
        let (at, length) = (time_argument(self.at), millis(self.length));
        let quota = self.quota.map(|quota| quota.to_string()).unwrap_or_default();
        let (digest, limit, who, reason) = (self.digest(), self.limit(), self.who(), self.reason());
        format!("{at}\t{stamp:x}\t{action}\t{digest}\t{limit}\t{length}\t{quota}\t{who}\t{reason}")
    }

    pub(crate) fn parse(text: &str, trail: Trail) -> Option<Self> {
        const LATEST: Timestamp = Timestamp(7_000_000_000_000_000);
        let cells: Vec<&str> = text.split('\t').collect();
        let [at, stamp, action, digest, limit, length, quota, who, reason, ..] = cells[..] else {
            return None;
        };
        let time = |millis| parse_time(millis).filter(|time| *time < LATEST);
        Some(Self {
            at: time(at)?,
            stamp: u64::from_str_radix(stamp, 16).ok()?,
            action: ACTIONS.into_iter().find(|it| *it == action)?,
            digest: Digest::parse(digest)?,
            limit: Name::new(limit).ok()?,
            length: time(length)?.since(Timestamp(0)),
            quota: quota.parse().ok(),
            author: Arc::new(Author::new(who, reason, trail)),
            trail,
        })
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (self.stamp, self.digest) == (other.stamp, other.digest)
    }
}
