//! Keeping what may be a key or a password out of what is printed.

use std::path::Path;

pub(super) const NOT_SHOWN: &str = "(not shown)";
const SHORTEST_SECRET: usize = 7;
const LONGEST_WORD: usize = 12;
/// What starts with one of these is a key, however plain the rest is.
const OF_API_KEYS: [&str; 4] = ["sk_", "sk-", "pk_", "rk_"];
/// A header with one of these in its name has a secret, however that is spelled.
const OF_SECRET_HEADERS: [&str; 8] =
    ["auth", "cookie", "key", "pass", "secret", "session", "signature", "token"];

/// The pieces of `text` that are not made of plain words and small numbers, as settings' names are.
fn possible_secrets(text: &str) -> impl Iterator<Item = &str> {
    let is_plain = |part: &str| {
        let mut rest = part.bytes().skip(1);
        let is_word = rest.clone().all(|byte| byte.is_ascii_lowercase());
        let is_number = part.len() <= 4 && rest.all(|byte| byte.is_ascii_digit());
        is_number || (is_word && part.len() <= LONGEST_WORD)
    };
    let is_a_variable = |run: &str| {
        let is_capital = |byte: u8| byte.is_ascii_uppercase() || byte == b'_';
        ["WEIR_", "REDIS_"].iter().any(|start| run.starts_with(start))
            && run.bytes().all(is_capital)
    };
    let runs = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
    let runs = runs.filter(move |run| {
        OF_API_KEYS.iter().any(|start| run.starts_with(start))
            || !(run.split(['_', '-']).all(is_plain) || is_a_variable(run))
    });
    // Punctuation may cut a password into runs that are each too short.
    let is_jumbled = |word: &&str| {
        word.as_bytes().windows(2).any(|pair| match *pair {
            [first, second] if first.is_ascii_lowercase() && second.is_ascii_uppercase() => true,
            [first, second] => first.is_ascii_alphabetic() && second.is_ascii_digit(),
            _ => false,
        }) && word.contains(['!', '@', '#', '$', '%', '&', '+', '/'])
    };
    runs.chain(words(text).filter(is_jumbled)).filter(|piece| piece.len() >= SHORTEST_SECRET)
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter.is_whitespace() || "\"'`,".contains(letter))
}

/// `message`, without whatever it repeats of `given` that may be a secret. Files' names stay.
pub fn without_secrets(message: &str, given: &str) -> String {
    let is_a_file = |word: &&str| {
        let endings = [".toml", ".txt", ".csv", ".yaml", ".yml", ".json", ".html", ".pem"];
        endings.iter().any(|ending| word.contains(ending))
            || Path::new(word.trim_end_matches(':')).exists()
    };
    let files: Vec<&str> = words(message).filter(is_a_file).collect();
    let repeated = possible_secrets(given).flat_map(|run| [run.to_owned(), run.to_lowercase()]);
    let mut secrets: Vec<_> = repeated
        .filter(|run| message.contains(run) && !files.iter().any(|file| file.contains(run)))
        .collect();
    // One may be a part of another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets.iter().fold(message.to_owned(), |message, secret| message.replace(secret, NOT_SHOWN))
}

/// A glob of `when`, as it may be printed.
pub(super) fn shown_glob<'a>(header: &str, glob: &'a str) -> &'a str {
    let header = header.to_ascii_lowercase();
    let is_secret = OF_SECRET_HEADERS.iter().any(|sign| header.contains(sign))
        || (header != "user-agent" && possible_secrets(glob).next().is_some());
    if is_secret && glob != "*" { NOT_SHOWN } else { glob }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_whole_and_names_stay() {
        let shown = |word: &str| without_secrets(&format!("cannot use {word:?}"), word);
        for secret in [
            "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
            "P@ssw0rd!x9",
            "sk_live_4eC39Hq",
            "sk_live_4242",
        ] {
            assert_eq!(shown(secret), "cannot use \"(not shown)\"");
        }
        for name in ["WEIR_REDIS_URL", "api-v2-login", "100/15min", "/tmp/.tmpXy12Ab/pro.txt"] {
            assert!(shown(name).contains(name), "{name}");
        }
    }
}
