//! Keeping what may be a key or a password out of what is printed.

const NOT_SHOWN: &str = "(not shown)";
const SHORTEST_SECRET: usize = 7;
const LONGEST_WORD: usize = 12;
/// A header with one of these in its name has a secret, however that is spelled.
const OF_SECRET_HEADERS: [&str; 8] =
    ["auth", "cookie", "key", "pass", "secret", "session", "signature", "token"];

/// The runs of `text` that are not made of plain words and small numbers, as settings' names are.
fn possible_secrets(text: &str) -> impl Iterator<Item = &str> {
    let is_plain = |part: &str| {
        let is_word = part.bytes().skip(1).all(|byte| byte.is_ascii_lowercase());
        let is_number = part.len() <= 4 && part.bytes().all(|byte| byte.is_ascii_digit());
        is_number || (is_word && part.len() <= LONGEST_WORD)
    };
    let runs = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
    runs.filter(move |run| run.len() >= SHORTEST_SECRET && !run.split(['_', '-']).all(is_plain))
}

/// `message`, without whatever it repeats of `given` that may be a secret. Files' names stay.
pub fn without_secrets(message: &str, given: &str) -> String {
    let is_a_file = |run: &&str| {
        let endings = [".toml", ".txt", ".csv", ".yaml", ".yml", ".json", ".html", ".pem", "/"];
        endings.iter().any(|ending| message.contains(&format!("{run}{ending}")))
    };
    let repeated = possible_secrets(given).flat_map(|run| [run.to_owned(), run.to_lowercase()]);
    let mut secrets: Vec<_> =
        repeated.filter(|run| message.contains(run) && !is_a_file(&&**run)).collect();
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
