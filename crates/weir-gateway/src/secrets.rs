//! Errors that repeat nothing secret of the command line or of its files.
//!
//! A key or a password can be typed into any place, and an error tends to quote what it refuses.
//! So each passes through here on its way out.

use std::{env, path::Path};

use clap::error::{ContextKind, ErrorKind};
use tower_weir::internal::without_secrets;
use weir_envoy::Rules;

use crate::config::read_text;

const MOST_FILES: usize = 100;

/// An error about what the process was given.
pub(crate) fn of_input(error: &anyhow::Error) -> String {
    let mut given = String::new();
    // A directory may be anything else too, such as the path that `explain` is asked about.
    let mut may_be_rules = false;
    for word in env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()) {
        let value =
            word.split_once('=').filter(|_| word.starts_with("--")).map_or(&*word, |it| it.1);
        let path = Path::new(value);
        let is_rules = path.is_dir() && (may_be_rules || word.starts_with("--rules="));
        may_be_rules = ["--rules", "check"].contains(&&*word);
        let files = if path.is_file() || is_rules { Rules::files(path).ok() } else { None };
        match files {
            Some(files) => {
                given.extend(files.iter().take(MOST_FILES).flat_map(|file| read_text(file)))
            }
            None => given.push_str(value),
        }
        given.push('\n');
    }
    without_secrets(&format!("{error:#}"), &given)
}

/// An error about the command line's form.
pub(crate) fn of_usage(error: &clap::Error) -> String {
    let stray = match error.kind() {
        ErrorKind::UnknownArgument => error.get(ContextKind::InvalidArg),
        ErrorKind::InvalidSubcommand | ErrorKind::ArgumentConflict => {
            error.get(ContextKind::InvalidSubcommand)
        }
        _ => None,
    };
    let mut message = error.to_string();
    // A word that has no place is most likely a client.
    if let Some(word) = stray.map(ToString::to_string).filter(|word| !word.starts_with('-')) {
        message = message.replacen(&format!("'{word}'"), "(not shown)", 1);
    }
    let words: Vec<_> =
        env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    without_secrets(&message, &words.join(" "))
}
