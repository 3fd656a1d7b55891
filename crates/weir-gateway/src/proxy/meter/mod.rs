//! Reading a response's true cost as it passes, for the limits with `settle_from`.
//!
//! A [`Meter`] only looks: it is shown each piece, and holds none back. `events` cuts a
//! stream into its events, and `cost` finds the number. The limits settle when it is dropped.

mod cost;
mod events;

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE, RANGE, TE},
};
use http_body::Frame;
use tower_weir::{Decisions, Limiter, Reservation, config::CostSource};

use crate::room::Room;
use crate::{config::Config, logging::Sampler};
use cost::Unread;
use events::Events;

/// The most of a JSON body, or of one event, that is kept to be read.
const LARGEST_DOCUMENT: usize = 4 << 20;

static UNREAD: LazyLock<Sampler> = LazyLock::new(Sampler::default);

/// The limits that settle, by name.
pub(super) struct Metered(HashMap<String, Arc<CostSource>>);

impl Metered {
    pub(super) fn of(config: &Config) -> Self {
        let sources = config.policy.limits().iter().filter_map(|limit| {
            Some((limit.name().to_owned(), Arc::new(limit.settle_from()?.clone())))
        });
        Self(sources.collect())
    }

    /// `None` if no limit that the request has taken from settles.
    pub(super) fn meter(&self, limiter: &Limiter, decisions: &Decisions) -> Option<Box<Meter>> {
        let dials = self.0.iter().filter_map(|(name, source)| {
            let decision = decisions.get(name).filter(|decision| decision.is_allowed())?;
            Some(Dial {
                limit: name.clone(),
                source: source.clone(),
                reservation: limiter.reservation(decision),
                estimate: decision.cost(),
                reading: Err(Unread::Missing),
            })
        });
        let dials: Vec<_> = dials.collect();
        (!dials.is_empty())
            .then(|| Box::new(Meter { dials, body: Reader::Off, room: Room::default() }))
    }
}

/// One request's.
pub(super) struct Meter {
    dials: Vec<Dial>,
    body: Reader,
    room: Room,
}

/// One limit's part.
struct Dial {
    limit: String,
    source: Arc<CostSource>,
    reservation: Reservation,
    estimate: u64,
    reading: Result<u64, Unread>,
}

enum Reader {
    Off,
    Json(Vec<u8>),
    Events(Events),
}

impl Reader {
    fn bytes_kept(&self) -> usize {
        match self {
            Self::Off => 0,
            Self::Json(body) => body.capacity(),
            Self::Events(events) => events.bytes_kept(),
        }
    }
}

impl Meter {
    /// Leaves the client no way to ask for an answer whose cost cannot be read.
    pub(super) fn prepare_request(&self, headers: &mut HeaderMap) {
        for dial in &self.dials {
            if dial.reads_body() {
                headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
                headers.remove(RANGE);
            } else {
                headers.insert(TE, HeaderValue::from_static("trailers"));
            }
        }
    }

    pub(super) fn see_head(&mut self, headers: &HeaderMap) {
        self.see_fields(headers);
        let is_plain = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"identity");
        let kind = headers.get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
        if !self.dials.iter().any(Dial::reads_body) {
            self.body = Reader::Off;
        } else if !headers.get_all(CONTENT_ENCODING).iter().all(is_plain) {
            read_document(&mut self.dials, Err(Unread::Compressed));
        } else if kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("text/event-stream")) {
            self.body = Reader::Events(Events::new(LARGEST_DOCUMENT));
        } else {
            self.body = Reader::Json(Vec::new());
        }
    }

    /// Whether a cost that is not in the headers may still come in a trailer.
    pub(super) fn awaits_trailers(&self) -> bool {
        self.dials.iter().any(|dial| !dial.reads_body() && dial.reading.is_err())
    }

    pub(super) fn see_frame(&mut self, frame: &Frame<Bytes>) {
        if let Some(trailers) = frame.trailers_ref() {
            self.see_fields(trailers);
        }
        let Some(bytes) = frame.data_ref() else { return };
        match &mut self.body {
            Reader::Off => {}
            Reader::Json(body) if body.len() + bytes.len() > LARGEST_DOCUMENT => {
                self.body = Reader::Off;
                read_document(&mut self.dials, Err(Unread::TooLarge));
            }
            Reader::Json(body) => body.extend_from_slice(bytes),
            Reader::Events(events) => {
                events.push(bytes, |data| read_document(&mut self.dials, data))
            }
        }
        if !self.room.fit(self.body.bytes_kept()) {
            self.body = Reader::Off;
            read_document(&mut self.dials, Err(Unread::TooLarge));
        }
    }

    fn see_fields(&mut self, fields: &HeaderMap) {
        for dial in &mut self.dials {
            if let CostSource::Header(name) = &*dial.source {
                dial.note(cost::in_fields(fields, name));
            }
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        match &mut self.body {
            Reader::Off => {}
            Reader::Json(body) => read_document(&mut self.dials, Ok(body)),
            Reader::Events(events) => events.end(|data| read_document(&mut self.dials, data)),
        }
        for dial in &self.dials {
            if let Err(unread) = dial.reading {
                let (limit, reason) = (dial.limit.clone(), unread.label());
                if let Some(skipped) = UNREAD.sample() {
                    tracing::warn!(limit, reason, skipped, "settle_from found no cost");
                }
                metrics::counter!("weir_costs_unread_total", "limit" => limit, "reason" => reason)
                    .increment(1);
            }
        }
    }
}

fn read_document(dials: &mut [Dial], document: Result<&[u8], Unread>) {
    for dial in dials {
        if let CostSource::Json(pointer) = &*dial.source {
            dial.note(document.and_then(|document| cost::in_json(document, pointer)));
        }
    }
}

impl Dial {
    fn reads_body(&self) -> bool {
        matches!(*self.source, CostSource::Json(_))
    }

    /// The last cost stands. If that cannot be read, an earlier one may have been a mere
    /// placeholder, so it does not lower the estimate.
    fn note(&mut self, cost: Result<u64, Unread>) {
        match (cost, self.reading) {
            (Err(Unread::Missing), _) => return,
            (Ok(cost), _) => self.reservation.set_cost(cost),
            (Err(_), Ok(earlier)) => self.reservation.set_cost(earlier.max(self.estimate)),
            (Err(_), Err(_)) => {}
        }
        self.reading = cost;
    }
}
