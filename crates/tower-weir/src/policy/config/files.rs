//! The files that a config names: lists of clients, and the texts of denials.

use std::{fs, io::Read, path::Path};

use crate::ConfigError;

const MIB: u64 = 1 << 20;
const MOST_PAGE_BYTES: u64 = MIB;
/// Enough for [`MOST_LINES`] of `sha256:` and a short comment.
const MOST_LIST_BYTES: u64 = 256 * MIB;
const MOST_LINES: usize = 2_500_000;

pub(super) const BOM: char = '\u{feff}';

pub(super) fn read_page(path: &Path) -> Result<String, ConfigError> {
    Ok(read(path, MOST_PAGE_BYTES)?.trim_start_matches(BOM).to_owned())
}

pub(super) fn content_type(path: &Path) -> Result<String, ConfigError> {
    match mime_guess::from_path(path).first_raw() {
        Some(text) if text.starts_with("text/") => Ok(format!("{text}; charset=utf-8")),
        Some(other) => Ok(other.to_owned()),
        None => Err(fault(path, "its extension gives no content type, as .json or .txt would")),
    }
}

pub(super) fn read_list(path: &Path) -> Result<String, ConfigError> {
    let text = read(path, MOST_LIST_BYTES)?;
    if text.lines().nth(MOST_LINES).is_some() {
        return Err(fault(path, &format!("it has more than {MOST_LINES} lines")));
    }
    if text.trim_start_matches(BOM).trim().is_empty() {
        let cause =
            "it is empty, as after an export that failed; for no clients, write a line of #";
        return Err(fault(path, cause));
    }
    Ok(text)
}

fn read(path: &Path, most_bytes: u64) -> Result<String, ConfigError> {
    let unreadable = |error| ConfigError::new(format!("cannot read {}: {error}", path.display()));
    let too_large = || fault(path, &format!("it is larger than {} MiB", most_bytes / MIB));
    // Opening a pipe could wait for good.
    let metadata = fs::metadata(path).map_err(unreadable)?;
    if !metadata.is_file() {
        return Err(fault(path, "it is not a plain file"));
    }
    if metadata.len() > most_bytes {
        return Err(too_large());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    let file = fs::File::open(path).map_err(unreadable)?;
    if file.take(most_bytes + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > most_bytes {
        return Err(too_large());
    }
    String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|byte| *byte == b'\n').count();
        fault(path, &format!("line {line} is not UTF-8; save the file as UTF-8"))
    })
}

fn fault(path: &Path, cause: &str) -> ConfigError {
    ConfigError::new(cause).within(path.display())
}
