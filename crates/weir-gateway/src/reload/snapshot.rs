//! How the files that a reload reads stood at one time.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use weir_envoy::Rules;

use crate::{config, stamp::Stamp};

/// What a reload reads.
#[derive(Clone)]
pub(crate) enum Watched {
    /// With the files that it names.
    Config(PathBuf),
    /// The Envoy service's: a file, or a directory of them.
    Rules(PathBuf),
}

/// How the watched files stood at one time.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Snapshot {
    /// The text is compared, and not the time: editors and Kubernetes replace files through links.
    text: Option<String>,
    files: Vec<PathBuf>,
    /// A list of clients is too long to read at every look.
    stamps: Vec<Option<Stamp>>,
}

impl Snapshot {
    pub(crate) fn of(watched: &Watched) -> Self {
        Self::default().next(watched)
    }

    pub(super) fn next(&self, watched: &Watched) -> Self {
        let text = match watched {
            Watched::Config(path) => config::read_text(path).ok(),
            Watched::Rules(_) => None,
        };
        let files = match (watched, &text) {
            (Watched::Rules(path), _) => Rules::files(path).unwrap_or_default(),
            _ if text == self.text => self.files.clone(),
            (Watched::Config(path), Some(text)) => config::files_named_by(text, path),
            (Watched::Config(_), None) => Vec::new(),
        };
        Self { text, stamps: files.iter().map(|file| Stamp::of(file)).collect(), files }
    }
}

impl Snapshot {
    /// Each file's stamp. The config file has none, and goes by its text.
    fn by_file<'a>(
        &'a self,
        watched: &'a Watched,
    ) -> HashMap<&'a Path, (Option<&'a Stamp>, Option<&'a str>)> {
        let named = self
            .files
            .iter()
            .zip(&self.stamps)
            .map(|(file, stamp)| (&**file, (stamp.as_ref(), None)));
        let config = match watched {
            Watched::Config(path) => Some((&**path, (None, self.text.as_deref()))),
            Watched::Rules(_) => None,
        };
        named.chain(config).collect()
    }

    pub(super) fn files<'a>(&'a self, watched: &'a Watched) -> impl Iterator<Item = &'a Path> {
        self.by_file(watched).into_keys()
    }

    /// The files that are new or changed since `earlier`, and the rule files that have gone.
    pub(super) fn changed<'a>(&'a self, earlier: &'a Self, watched: &'a Watched) -> Vec<&'a Path> {
        let (now, before) = (self.by_file(watched), earlier.by_file(watched));
        let gone = before.keys().filter(|_| matches!(watched, Watched::Rules(_)));
        now.keys().chain(gone).filter(|file| now.get(*file) != before.get(*file)).copied().collect()
    }
}
