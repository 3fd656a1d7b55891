//! Which writes are still in a long-lived count after Redis has lost its data.

use super::books::{Books, Entry, Kind};
use crate::{
    history::{Fate, Request},
    time::{Ms, Span},
};

/// What a loss of Redis's data does to the writes before it.
pub(super) struct Survival<'a> {
    books: &'a Books<'a>,
    /// The moment of the loss, if that may be before the judged span ends.
    loss: Option<Ms>,
    /// The newest state that is on Redis's disk, or that a surviving instance saw.
    known: Ms,
    is_restoring: bool,
    asker: Option<usize>,
}

impl<'a> Survival<'a> {
    pub(super) fn new(books: &'a Books<'a>, during: Span, request: Option<&Request>) -> Self {
        let timing = &books.run.timing;
        let loss = timing.loss.map(|loss| loss.from).filter(|at| *at <= during.to);
        let seen = books.entries.iter().filter(|entry| {
            let is_before = loss.is_some_and(|loss| entry.made.to < loss);
            is_before && entry.kind == Kind::Redis && timing.survives(entry.process)
        });
        let saved = books.run.scenario.restart.map_or(0, |restart| restart.saved);
        let known = seen.map(|entry| entry.made.from).fold(saved, Ms::max);
        let asker = request.map(|request| request.process);
        Self { books, loss, known, is_restoring: timing.is_restoring(during), asker }
    }

    /// Whether a write that has arrived is surely in the count.
    pub(super) fn keeps(&self, entry: &Entry<'_>, lands: Span) -> bool {
        if self.loss.is_none_or(|loss| lands.from > loss) {
            return true;
        }
        // A survivor either saw its write in a reply, or sends it again.
        let survives = self.books.run.timing.survives(entry.process);
        match self.is_restoring {
            // Only the asker's memory is sure to be back: it goes ahead of its check.
            true => survives && self.asker == Some(entry.process),
            false => survives || lands.to < self.known,
        }
    }

    pub(super) fn straddles(&self, lands: Span) -> bool {
        self.loss.is_some_and(|loss| lands.contains(loss))
    }

    /// A write that ran and was not answered before the loss is sent again. Its receipt is gone,
    /// but another instance may have seen its tokens and restore them.
    pub(super) fn may_repeat(&self, entry: &Entry<'_>, lands: Span) -> bool {
        let Some(loss) = self.loss.filter(|loss| lands.contains(*loss)) else { return false };
        let mut calls = self.books.run.timing.mishaps(entry.process, Span::new(lands.from, loss));
        calls.any(|call| matches!(call.fate, Fate::ReplyLost { .. } | Fate::Stray { .. }))
    }
}
