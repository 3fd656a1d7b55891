//! Matching paths. Servers disagree on what a path means, so it is read both
//! as it came and in every way that a server might tidy it.

use std::{borrow::Cow, fmt};

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::ConfigError;

/// What a server does with `;parameters`.
#[derive(Clone, Copy, PartialEq)]
enum Parameters {
    Kept,
    /// As Tomcat and Jetty do.
    DroppedBeforeDecoding,
    DroppedAfterDecoding,
}

/// One way to read a path. Every way decodes once, merges slashes, resolves dot
/// segments, ignores case, and drops a trailing slash.
#[derive(Clone, Copy)]
struct Reading {
    parameters: Parameters,
    splits_at_backslash: bool,
    splits_at_encoded_slash: bool,
}

impl Reading {
    const PLAIN: Self = Self {
        parameters: Parameters::Kept,
        splits_at_backslash: false,
        splits_at_encoded_slash: true,
    };

    fn all() -> impl Iterator<Item = Self> {
        use Parameters::*;
        [Kept, DroppedBeforeDecoding, DroppedAfterDecoding].into_iter().flat_map(|parameters| {
            [(false, false), (false, true), (true, false), (true, true)].map(
                |(splits_at_backslash, splits_at_encoded_slash)| Self {
                    parameters,
                    splits_at_backslash,
                    splits_at_encoded_slash,
                },
            )
        })
    }

    fn of(self, path: &str) -> Vec<u8> {
        let mut path = Cow::from(path);
        if self.parameters == Parameters::DroppedBeforeDecoding {
            path = path.split('/').map(without_parameters).collect::<Vec<_>>().join("/").into();
        }
        if !self.splits_at_encoded_slash {
            path = path.replace("%2f", "%252f").replace("%2F", "%252f").into();
        }
        let decoded = percent_decode_str(&path).decode_utf8_lossy().to_lowercase();
        let mut normal = Vec::with_capacity(decoded.len() + 1);
        for mut segment in decoded.split(|c| c == '/' || (c == '\\' && self.splits_at_backslash)) {
            if self.parameters == Parameters::DroppedAfterDecoding {
                segment = without_parameters(segment);
            }
            match segment {
                "" | "." => {}
                ".." => normal.truncate(normal.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
                _ => {
                    normal.push(b'/');
                    normal.extend_from_slice(segment.as_bytes());
                }
            }
        }
        if normal.is_empty() {
            normal.push(b'/');
        }
        normal
    }
}

fn without_parameters(segment: &str) -> &str {
    segment.split_once(';').map_or(segment, |(name, _)| name)
}

/// The one spelling that stands for all of a path's.
///
/// A reading that leaves a disputed character in place names nothing that a server has.
/// If the others still differ, a client could vary one while the server goes by another,
/// so all such paths get the same spelling.
pub(super) fn normalise(path: &str) -> Vec<u8> {
    let mut readings = readings(path);
    if readings.len() > 1 {
        let is_untidy = |path: &[u8]| {
            path.iter().copied().any(is_disputed) || path.windows(3).any(|bytes| bytes == b"%2f")
        };
        readings.retain(|reading| !is_untidy(reading));
        readings.dedup();
    }
    if readings.len() == 1 { readings.swap_remove(0) } else { b"ambiguous".to_vec() }
}

fn is_disputed(byte: u8) -> bool {
    matches!(byte, b';' | b'\\')
}

pub(super) type Readings = SmallVec<[Vec<u8>; 1]>;

/// All that servers take the path for. On most paths they agree.
pub(super) fn readings(path: &str) -> Readings {
    let has_encoded_slash = || path.contains("%2f") || path.contains("%2F");
    if percent_decode_str(path).any(is_disputed) || (path.contains('%') && has_encoded_slash()) {
        Reading::all().map(|reading| reading.of(path)).collect()
    } else {
        [Reading::PLAIN.of(path)].into()
    }
}

/// A prefix on segment boundaries, where `*`, `:name` and `{name}` stand for one segment, and
/// a `*` after other text for the rest of one.
#[derive(Clone, Debug)]
pub(super) struct Pattern {
    as_written: String,
    raw: Vec<u8>,
    /// As plain a spelling, for the characters that a pattern must encode.
    decoded: Vec<u8>,
    normal: Vec<u8>,
}

impl Pattern {
    pub(super) fn new(text: &str) -> Result<Self, ConfigError> {
        Ok(Self::of(&Self::with_stars(text)?, text))
    }

    /// Checks `text`, and writes each parameter as `*`.
    pub(super) fn with_stars(text: &str) -> Result<String, ConfigError> {
        let segments =
            text.split('/').map(|segment| if is_parameter(segment) { "*" } else { segment });
        let segments: Vec<&str> = segments.collect();
        let cause = if !text.starts_with('/') {
            "must start with /, and is no regular expression"
        } else if text.contains(['?', '#']) || text.contains(char::is_whitespace) {
            "must not hold a query, a fragment or a space"
        } else if segments.iter().any(|segment| in_braces(segment).is_some()) {
            "has a pattern inside a {parameter}; there are no regular expressions, and a plain \
             {name} stands for any segment"
        } else if segments.iter().any(|segment| has_misplaced_star(segment)) {
            "may use * only as a whole segment or at the end of one, and is no regular \
             expression; a path already covers all that is below it"
        } else if looks_like_an_expression(&segments.join("/")) {
            "is no regular expression or template: only *, and a whole segment of :name or {name}, \
             stand for any text. If a path really has such a character, percent-encode it, as %28 for ("
        } else {
            return Ok(segments.join("/"));
        };
        Err(ConfigError::new(format!("the path {text:?} {cause}")))
    }

    fn of(pattern: &str, as_written: &str) -> Self {
        let normal = Some(Reading::PLAIN.of(pattern)).filter(|normal| normal != b"/");
        Self {
            as_written: as_written.to_owned(),
            raw: pattern.trim_end_matches('/').into(),
            decoded: percent_decode_str(pattern.trim_end_matches('/')).collect(),
            normal: normal.unwrap_or_default(),
        }
    }

    pub(super) fn matches_raw(&self, path: &str) -> bool {
        is_prefix(&self.raw, path.as_bytes())
            || (self.decoded.len() < self.raw.len() && is_prefix(&self.decoded, path.as_bytes()))
    }

    pub(super) fn includes(&self, other: &Self) -> bool {
        is_prefix(&self.normal, &other.normal)
    }

    /// Whether some path is under both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| it.normal.split(|byte| *byte == b'/'));
        own.zip(others).all(|(one, other)| is_prefix(one, other) || is_prefix(other, one))
    }

    pub(super) fn matches_normalised(&self, path: &[u8]) -> bool {
        is_prefix(&self.normal, path)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_written)
    }
}

/// Whoever writes `.*` means all paths, and not those that start with a dot.
fn has_misplaced_star(segment: &str) -> bool {
    segment == ".*" || segment.strip_suffix('*').unwrap_or(segment).contains('*')
}

fn is_parameter(segment: &str) -> bool {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == '-')
    };
    // A path covers all that is below it, so a rest such as {*name} or {name...} is no different.
    let braced =
        in_braces(segment).map(|name| name.trim_start_matches('*').trim_end_matches("..."));
    segment.strip_prefix(':').or(braced).is_some_and(is_name)
}

fn in_braces(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}

fn looks_like_an_expression(pattern: &str) -> bool {
    pattern.contains(['\\', '[', '(', '|', '^', '{', '<'])
        || pattern.ends_with('$')
        || pattern.contains(".+")
        || pattern.contains(".*")
        || pattern.contains("/:")
}

fn is_prefix(pattern: &[u8], path: &[u8]) -> bool {
    let mut segments = path.split(|byte| *byte == b'/');
    pattern.split(|byte| *byte == b'/').all(|wanted| {
        segments.next().is_some_and(|segment| match wanted.strip_suffix(b"*") {
            Some(start) => !segment.is_empty() && segment.starts_with(start),
            None => segment == wanted,
        })
    })
}
