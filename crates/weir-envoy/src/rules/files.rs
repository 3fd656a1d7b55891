//! Finding and reading rule files.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::error::{Mistake, RulesError};

const MAX_FILES: usize = 10_000;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// Names that start with a dot are left out: Kubernetes keeps a second copy under them.
pub(super) fn list(path: &Path) -> Result<Vec<PathBuf>, RulesError> {
    let is_hidden = |entry: &DirEntry| {
        entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
    let mut files = Vec::new();
    for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Ok(_) => {}
            // An editor's lock, which is a link to nowhere.
            Err(error)
                if error.depth() > 0
                    && error
                        .path()
                        .and_then(Path::file_name)
                        .is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) => {}
            Err(error) => return Err(RulesError(format!("cannot read the rules: {error}"))),
        }
        if files.len() > MAX_FILES {
            return Err(RulesError(format!("{} has more than {MAX_FILES} files", path.display())));
        }
    }
    Ok(files)
}

pub(super) fn read(path: &Path) -> Result<String, RulesError> {
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| RulesError(format!("cannot read {name}: {error}")))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(RulesError(format!("{name} is larger than 16 MiB")));
    }
    String::from_utf8(bytes).map_err(|error| {
        let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        Mistake::at(line, "this is not UTF-8; save the file as UTF-8").in_file(&name)
    })
}
