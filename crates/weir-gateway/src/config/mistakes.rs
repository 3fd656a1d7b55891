//! Saying what is wrong with a file's text, and where, without repeating what may be a secret.

/// An unknown key this like a known one is a slip, and safe to print.
const NEAR_MISS: f64 = 0.85;
const LONGEST_SETTING: usize = 24;
/// Those that are easily written below a class.
const OF_A_LIMIT: [&str; 3] = ["max_wait", "fair_by", "adapt"];
const LONGEST_WORD: usize = 12;
/// Text this long may be a secret.
const SHORTEST_TOKEN: usize = 16;

pub(super) fn line_of(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// The cause of `error`, which came of parsing `text`.
pub(super) fn explain(error: &toml::de::Error, text: &str, top_level: &[String]) -> String {
    let line = line_around(text, error.span().unwrap_or_default().start);
    if let Some((character, name)) = lookalike(line) {
        let code = u32::from(character);
        return format!(
            "there is {name} (U+{code:04X}), as text from a web page may have; retype it"
        );
    }
    match unknown_key_of(error) {
        Some((key, _)) if top_level.iter().any(|known| known == key) => {
            format!("unknown key here: `{key}` belongs at the top of the file, above any [table]")
        }
        Some((key @ ("priority" | "weight"), _)) => {
            format!("unknown key here: `{key}` belongs in a [[limit.class]]")
        }
        Some((key, _)) if OF_A_LIMIT.contains(&key) => {
            format!(
                "unknown key here: `{key}` belongs right under [[limit]], above any [[limit.class]]"
            )
        }
        Some((key, expected)) => unknown_key(key, expected, line),
        None => without_tokens(&reword(error.message())),
    }
}

/// The key, and the list of those that were expected.
pub(super) fn unknown_key_of(error: &toml::de::Error) -> Option<(&str, &str)> {
    error.message().strip_prefix("unknown field `")?.rsplit_once("`, expected ")
}

/// The keys in such a list.
pub(super) fn listed(expected: &str) -> impl Iterator<Item = &str> {
    expected.split('`').skip(1).step_by(2)
}

/// For a `key` at `offset` that is none of those of the `top_level`.
pub(super) fn unknown_at_top(key: &str, text: &str, offset: usize, top_level: &[String]) -> String {
    unknown_key(key, &format!("one of `{}`", top_level.join("`, `")), line_around(text, offset))
}

/// A character outside strings and comments that looks like one that would be right.
fn lookalike(line: &str) -> Option<(char, &'static str)> {
    let mut quote = None;
    let bare = line.chars().filter(|character| {
        match (quote, *character) {
            (None, '"' | '\'') => quote = Some(*character),
            (Some(open), close) if open == close => quote = None,
            _ => {}
        }
        quote.is_none()
    });
    bare.take_while(|character| *character != '#').find_map(|character| {
        let name = match character {
            '\u{a0}' | '\u{2007}' | '\u{202f}' => "a no-break space",
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {
                "an invisible character"
            }
            '\u{2018}'..='\u{201f}' => "a curly quote",
            _ if character.is_whitespace() && !character.is_ascii() => "an unusual space",
            _ => return None,
        };
        Some((character, name))
    })
}

fn line_around(text: &str, offset: usize) -> &str {
    let line = text.lines().nth(line_of(text.as_bytes(), offset) - 1).unwrap_or_default();
    line.strip_prefix('\u{feff}').filter(|_| offset <= line.len()).unwrap_or(line)
}

/// An API key that was meant for `overrides` is an unknown key too, so only some are named.
fn unknown_key(key: &str, expected: &str, line: &str) -> String {
    let mut known = listed(expected);
    let is_slip = known.any(|known| strsim::jaro_winkler(known, &key.to_lowercase()) >= NEAR_MISS);
    let is_word = key.split(['_', '-']).all(|part| {
        part.len() <= LONGEST_WORD && part.bytes().all(|byte| byte.is_ascii_lowercase())
    });
    let may_give_a_quota = ["rate", "burst", "/", "[limit."].iter().any(|sign| line.contains(sign));
    if key.len() <= LONGEST_SETTING && (is_slip || (is_word && !may_give_a_quota)) {
        format!("unknown key `{key}`, expected {expected}")
    } else {
        format!(
            "unknown key (not shown, in case it is an API key, which belongs in a limit's \
             `overrides`), expected {expected}"
        )
    }
}

/// Leaves out quoted values that look like an API key.
fn without_tokens(message: &str) -> String {
    let is_token = |text: &str| {
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        text.len() >= SHORTEST_TOKEN && text.bytes().all(fits)
    };
    let parts = message.split('"').map(|part| if is_token(part) { "(not shown)" } else { part });
    parts.collect::<Vec<_>>().join("\"")
}

/// serde's message in TOML's words, and without a misplaced string.
fn reword(message: &str) -> String {
    let misplaced = message.strip_prefix("invalid type: string ");
    match misplaced.and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, expected)) => format!("expected {expected}, not a string"),
        None => message.replace("missing field", "missing key"),
    }
    .replace("u64", "a whole number")
    .replace("u32", "a whole number")
    .replace("i32", "a whole number")
    .replace("u16", "a whole number up to 65535")
    .replace(
        "expected a sequence",
        "expected a list; a limit starts with [[limit]], and a class with [[limit.class]]",
    )
}
