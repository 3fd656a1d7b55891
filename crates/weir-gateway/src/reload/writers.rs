//! Which files a writer has open, and which it has renamed into place.
//!
//! Only Linux tells, and not of another machine's writes, or of a file in a directory that is new.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

#[cfg(target_os = "linux")]
use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum Writing {
    Open,
    /// It was renamed into its place. One that was only closed may be opened again, as by `>>`.
    Whole,
}

#[derive(Default)]
pub(super) struct Writers {
    /// For each file, by its path without links. `None` if neither has been seen since the last load.
    files: HashMap<PathBuf, Option<Writing>>,
    #[cfg(target_os = "linux")]
    events: Option<(Inotify, HashMap<WatchDescriptor, PathBuf>)>,
}

impl Writers {
    pub(super) fn of(&self, file: &Path) -> Option<Writing> {
        *self.files.get(&file.canonicalize().ok()?)?
    }

    /// One of the files that are being written, if any is.
    pub(super) fn open_file(&self) -> Option<&Path> {
        let open = self.files.iter().find(|(_, writing)| **writing == Some(Writing::Open));
        open.map(|(file, _)| file.as_path())
    }

    pub(super) fn note_load(&mut self) {
        self.files.values_mut().for_each(|writing| _ = writing.take_if(|it| *it == Writing::Whole));
    }

    /// Sets which files there are.
    pub(super) fn watch<'a>(&mut self, files: impl Iterator<Item = &'a Path>) {
        let real = files.filter_map(|file| file.canonicalize().ok());
        self.files =
            real.map(|file| (file.clone(), self.files.get(&file).copied().flatten())).collect();
        #[cfg(target_os = "linux")]
        self.add_watches();
    }

    /// A file's own watch sees writes through a mount, and its directory's sees it being replaced.
    #[cfg(target_os = "linux")]
    fn add_watches(&mut self) {
        self.events = self.events.take().or_else(|| Some((Inotify::init().ok()?, HashMap::new())));
        let Some((inotify, watched)) = &mut self.events else { return };
        let mask = WatchMask::MODIFY | WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO;
        let paths = self.files.keys().flat_map(|file| file.ancestors().take(2));
        let add = |path: &Path| Some((inotify.watches().add(path, mask).ok()?, path.to_owned()));
        let old = std::mem::replace(watched, paths.filter_map(add).collect());
        for gone in old.into_keys().filter(|watch| !watched.contains_key(watch)) {
            let _ = inotify.watches().remove(gone);
        }
    }

    /// Takes in what has happened since the last call.
    #[cfg(target_os = "linux")]
    pub(super) fn update(&mut self) {
        let Some((inotify, watched)) = &mut self.events else { return };
        let mut buffer = [0; 4_096];
        while let Ok(events) = inotify.read_events(&mut buffer) {
            for event in events {
                if event.mask.contains(EventMask::Q_OVERFLOW) {
                    self.files.values_mut().for_each(|writing| *writing = None);
                }
                let Some(path) = watched.get(&event.wd) else { continue };
                let path = event.name.map_or(path.clone(), |name| path.join(name));
                let Some(writing) = self.files.get_mut(&path) else { continue };
                if event.mask.contains(EventMask::MODIFY) {
                    *writing = Some(Writing::Open);
                } else if event.mask.contains(EventMask::CLOSE_WRITE) {
                    *writing = None;
                } else if event.mask.contains(EventMask::MOVED_TO) {
                    *writing = Some(Writing::Whole);
                }
            }
        }
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn update(&mut self) {}
}
