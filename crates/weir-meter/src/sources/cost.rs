//! A cost, from the figures that a response has shown so far.

use tower_weir::internal::{CostSource, CostTerm};

use crate::unread::Unread;

/// What has been seen of one term.
#[derive(Clone, Copy, Default)]
pub(super) struct Figure {
    highest: Option<u64>,
    /// Why the last one could not be read. An earlier one may then have been a mere placeholder.
    unread: Option<Unread>,
}

impl Figure {
    pub(super) fn note(&mut self, figure: Result<u64, Unread>) {
        self.highest = self.highest.max(figure.ok());
        self.unread = figure.err();
    }

    pub(super) fn is_there(&self) -> bool {
        self.highest.is_some()
    }
}

/// What the figures of one limit come to.
pub(super) struct Cost {
    pub(super) tokens: Option<u64>,
    pub(super) unread: Option<Unread>,
    pub(super) is_in_headers: bool,
    /// It is the first choice, and all in headers, so the rest of the body cannot change it.
    pub(super) is_final: bool,
}

impl Cost {
    /// That of the first of the `sources` that has any of its terms. They have a figure each, in order.
    pub(super) fn of(sources: &[CostSource], mut figures: &[Figure]) -> Self {
        let mut unread = None;
        for (choice, source) in sources.iter().enumerate() {
            let own;
            (own, figures) = figures.split_at(source.terms().len());
            let own_unread = own.iter().find_map(|figure| figure.unread);
            if own.iter().any(Figure::is_there) {
                let tokens = own.iter().filter_map(|figure| figure.highest).sum();
                let is_header = |term: &CostTerm| matches!(term, CostTerm::Header(_));
                let is_whole = own.iter().all(Figure::is_there);
                let is_in_headers = source.terms().iter().all(is_header);
                let is_final = choice == 0 && is_whole && is_in_headers;
                return Self { tokens: Some(tokens), unread: own_unread, is_in_headers, is_final };
            }
            unread = unread.or(own_unread);
        }
        Self {
            tokens: None,
            unread: unread.or(Some(Unread::Missing)),
            is_in_headers: false,
            is_final: false,
        }
    }
}
