//! `settle_from`: one response's figures, from its head to its end. The limits settle when they are dropped.

mod cost;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, header::TE};
use tower_weir::{
    Decisions, Limiter, Reservation,
    internal::{CostSource, CostTerm},
};

use self::cost::{Cost, Figure};
use crate::{
    read::{self, Reader},
    unread::{Unread, number},
};

pub(crate) struct SourceMeter {
    limits: Vec<Metered>,
    /// `None` if no cost is in the body, or it cannot be read.
    body: Option<Reader>,
    has_ended: bool,
}

struct Metered {
    limit: Arc<str>,
    /// The first that is there counts.
    sources: Arc<[CostSource]>,
    /// One for each term of the sources.
    figures: Vec<Figure>,
    reservation: Reservation,
    estimate: u64,
}

impl SourceMeter {
    /// `None` if none of the `limits` covers the request.
    pub(crate) fn new(
        limiter: &Limiter,
        limits: Vec<(Arc<str>, Arc<[CostSource]>)>,
        decisions: &Decisions,
    ) -> Option<Self> {
        let metered = |(limit, sources): (Arc<str>, Arc<[CostSource]>)| {
            let decision = decisions.get(&limit)?;
            Some(Metered {
                figures: vec![Figure::default(); terms(&sources).count()],
                limit,
                sources,
                reservation: limiter.reservation(decision),
                estimate: decision.cost(),
            })
        };
        let limits: Vec<_> = limits.into_iter().filter_map(metered).collect();
        (!limits.is_empty()).then(|| Self { limits, body: None, has_ended: false })
    }

    /// Leaves the client no way to ask for an answer whose cost cannot be read.
    pub(crate) fn prepare_request(&self, headers: &mut HeaderMap) {
        for term in self.terms() {
            if let CostTerm::Json(_) = term {
                read::ask_for_plain_body(headers);
            } else {
                headers.insert(TE, HeaderValue::from_static("trailers"));
            }
        }
    }

    /// For a request that nothing has worked on.
    pub(crate) fn cancel(&mut self) {
        self.limits.drain(..).for_each(|limit| limit.reservation.cancel());
    }

    pub(crate) fn see_head(&mut self, headers: &HeaderMap) {
        let depth = |term: &CostTerm| match term {
            CostTerm::Json(pointer) => Some(pointer.len()),
            CostTerm::Header(_) => None,
        };
        if read::is_plain(headers) {
            self.body = self.terms().filter_map(depth).max().map(|it| Reader::new(headers, it));
        } else {
            note(&mut self.limits, |term| depth(term).map(|_| Err(Unread::Compressed)));
        }
        self.see_fields(headers);
    }

    /// Whether a cost that is not in the headers may still come in a trailer.
    pub(crate) fn awaits_trailers(&self) -> bool {
        let mut all = self.limits.iter().flat_map(|it| terms(&it.sources).zip(&it.figures));
        all.any(|(term, figure)| matches!(term, CostTerm::Header(_)) && !figure.is_there())
    }

    /// For a response that has come to its end, and was not cut off.
    pub(crate) fn see_end(&mut self) {
        self.has_ended = true;
    }

    pub(crate) fn see_bytes(&mut self, bytes: &[u8]) {
        let Some(body) = &mut self.body else { return };
        body.push(bytes, &mut |value| {
            note(&mut self.limits, |term| match term {
                CostTerm::Json(pointer) if value.is_at(pointer) => {
                    Some(value.text.map_or(Err(Unread::NotANumber), number))
                }
                _ => None,
            });
        });
    }

    /// Of several lines, the last.
    pub(crate) fn see_fields(&mut self, fields: &HeaderMap) {
        note(&mut self.limits, |term| {
            let CostTerm::Header(name) = term else { return None };
            let text = fields.get_all(name).iter().next_back()?.to_str();
            Some(text.map_or(Err(Unread::NotANumber), number))
        });
    }

    fn terms(&self) -> impl Iterator<Item = &CostTerm> {
        self.limits.iter().flat_map(|limit| terms(&limit.sources))
    }
}

fn terms(sources: &[CostSource]) -> impl Iterator<Item = &CostTerm> {
    sources.iter().flat_map(CostSource::terms)
}

/// Notes the figures that `read` finds. Each limit's cost is kept up to date, since a `flush` may settle it at any time.
fn note(limits: &mut [Metered], read: impl Fn(&CostTerm) -> Option<Result<u64, Unread>>) {
    for limit in limits {
        let mut has_changed = false;
        for (term, figure) in terms(&limit.sources).zip(&mut limit.figures) {
            if let Some(found) = read(term) {
                figure.note(found);
                has_changed = true;
            }
        }
        if has_changed {
            limit.set_cost(false, false);
        }
    }
}

impl Metered {
    /// Only a finished answer whose figures could be read lowers the estimate. Gives why they could not.
    fn set_cost(&self, has_ended: bool, is_body_whole: bool) -> Option<Unread> {
        let cost = Cost::of(&self.sources, &self.figures);
        let is_finished = if cost.is_in_headers { has_ended } else { is_body_whole };
        let unread = cost.unread.or((has_ended && !is_finished).then_some(Unread::Missing));
        let is_sure = (is_finished || cost.is_final) && unread.is_none();
        let least = if is_sure { 0 } else { self.estimate };
        self.reservation.set_cost(cost.tokens.unwrap_or(0).max(least));
        unread
    }
}

impl Drop for SourceMeter {
    fn drop(&mut self) {
        let is_body_whole = self.body.as_ref().is_some_and(|body| body.is_whole(self.has_ended));
        for limit in &self.limits {
            if let Some(unread) = limit.set_cost(self.has_ended, is_body_whole) {
                unread.report("settle_from", &limit.limit);
            }
        }
    }
}
