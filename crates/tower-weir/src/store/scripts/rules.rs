//! Overrides and blocks in Redis.
//!
//! - `~rules` is a hash from `DIGEST LIMIT` to `END EFFECT`, where the effect is `block` or a
//!   quota as it prints. Its field `mark` names the last change, as `VERSION:STAMP`. The stamp
//!   tells a version from the same one of a history that was lost.
//! - `~rules:changes` has the last 10,000 changes by version, each as its mark and its line.
//! - `~rules:ends` has the fields by their ends, for clearing them out.
//!
//! A line is a field and its value, or a field alone for a rule that was cleared.

use std::sync::Once;

use super::{garbled, millis, parse_time, time_argument};
use crate::{
    Quota, StoreError,
    bucket::{MAX_PERIOD, Micros, Timestamp},
    error::Fault,
    store::{Digest, Name, Script, script::Code},
};

pub(crate) const MAX_RULES: usize = 100_000;

static READ: Code = Code::new(concat!(
    include_str!("clock.lua"),
    include_str!("grants.lua"),
    include_str!("rules_read.lua")
));
static WRITE: Code = Code::new(concat!(
    include_str!("clock.lua"),
    include_str!("grants.lua"),
    include_str!("rules_write.lua")
));
const KEYS: [&str; 3] = ["~rules", "~rules:changes", "~rules:ends"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Block,
    Override(Quota),
}

/// What holds for one client under one limit.
#[derive(Clone, Debug)]
pub(crate) struct Line {
    pub(crate) digest: Digest,
    pub(crate) limit: Name,
    /// With the time that it has left. `None` if there is no rule any more.
    pub(crate) rule: Option<(Effect, Micros)>,
}

pub(crate) enum News {
    /// Redis has no rules.
    None,
    Same,
    /// Those after the known mark, up to this one.
    Changes {
        mark: String,
        lines: Vec<Line>,
        has_more: bool,
    },
    /// The known mark is of no use, so these are some of all the rules.
    Page {
        mark: String,
        lines: Vec<Line>,
        next_cursor: Option<String>,
    },
}

pub(crate) fn read(mark: &str, cursor: &str, time: Timestamp) -> Script {
    let args = vec![time_argument(time), mark.to_owned(), cursor.to_owned()];
    Script { code: &READ, digest: Digest::FLEET, names: names(&KEYS[..2]), args }
}

pub(crate) fn news(reply: &[String]) -> Result<News, StoreError> {
    let (kind, now, mark, next, lines) = match reply {
        [kind] if kind == "none" => return Ok(News::None),
        [kind] if kind == "same" => return Ok(News::Same),
        [kind, now, mark, next, lines @ ..] => (kind, now, mark.clone(), next, lines),
        _ => return Err(garbled()),
    };
    let now = parse_time(now).ok_or_else(garbled)?;
    let lines = lines.iter().filter_map(|line| readable(line, now)).collect();
    let next_cursor = Some(next.clone()).filter(|next| !next.is_empty());
    match kind.as_str() {
        "changes" => Ok(News::Changes { mark, lines, has_more: next_cursor.is_some() }),
        "page" => Ok(News::Page { mark, lines, next_cursor }),
        _ => Err(garbled()),
    }
}

pub(crate) fn write(line: &Line, stamp: u64, time: Timestamp) -> Script {
    let (effect, length) = match line.rule {
        None => (String::new(), Micros::ZERO),
        Some((Effect::Block, length)) => ("block".to_owned(), length),
        Some((Effect::Override(quota), length)) => (quota.to_string(), length),
    };
    let args = vec![
        time_argument(time),
        format!("{} {}", line.digest.as_str(), line.limit.as_str()),
        effect,
        millis(length),
        format!("{stamp:x}"),
        MAX_RULES.to_string(),
    ];
    Script { code: &WRITE, digest: Digest::FLEET, names: names(&KEYS), args }
}

/// What a write has replaced.
pub(crate) fn replaced(reply: &[String]) -> Result<Option<Line>, StoreError> {
    match reply {
        [kind] if kind == "full" => Err(full()),
        [kind, now, old] if kind == "done" => Ok(parse_time(now).and_then(|now| parse(old, now))),
        _ => Err(garbled()),
    }
}

pub(crate) fn full() -> StoreError {
    let cause = format!("{MAX_RULES} overrides and blocks are in force, which is the most");
    StoreError::new(Fault::Full, cause)
}

fn names(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|name| (*name).to_owned()).collect()
}

fn readable(text: &str, now: Timestamp) -> Option<Line> {
    static WARNING: Once = Once::new();
    let line = parse(text, now);
    if line.is_none() {
        WARNING.call_once(|| {
            tracing::warn!("a rule in Redis cannot be read by this build, and is left out");
        });
    }
    line
}

fn parse(text: &str, now: Timestamp) -> Option<Line> {
    let mut words = text.splitn(4, ' ');
    let (digest, limit) = (Digest::parse(words.next()?)?, Name::new(words.next()?).ok()?);
    let Some(ends) = words.next() else { return Some(Line { digest, limit, rule: None }) };
    let left = parse_time(ends)?.since(now).min(MAX_PERIOD);
    let effect = match words.next()? {
        "block" => Effect::Block,
        quota => Effect::Override(quota.parse::<Quota>().ok()?.lowered_into_range()),
    };
    Some(Line { digest, limit, rule: (left > Micros::ZERO).then_some((effect, left)) })
}
