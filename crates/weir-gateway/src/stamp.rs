//! Telling that a file has changed, without reading it.

use std::{os::unix::fs::MetadataExt, path::Path};

/// Writing to a file changes its `ctime`, and replacing it its inode.
#[derive(Clone, PartialEq)]
pub(crate) struct Stamp {
    inode: (u64, u64),
    changed: (i64, i64),
    bytes: u64,
}

impl Stamp {
    pub(crate) fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        let changed = (file.ctime(), file.ctime_nsec());
        Some(Self { inode: (file.dev(), file.ino()), changed, bytes: file.len() })
    }
}
