//! What a connection is doing, so that one watchdog can time its headers and
//! its idleness without a timer for each request.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::access_log::AccessLine;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    /// Waiting for the first request, or in the headers of this later one.
    Headers(u64),
    /// Waiting for the upstream.
    Busy,
    /// Waiting for the client to take more of a response, after this many pieces.
    Unread(u64),
    /// After this many requests.
    Idle(u64),
}

#[derive(Debug, Default)]
pub(super) struct Activity {
    started: AtomicU64,
    finished: AtomicU64,
    /// Responses that have more to give once the client makes room.
    unread: AtomicU64,
    pieces: AtomicU64,
    /// Bytes have come since the last request ended.
    heard: AtomicBool,
    /// Between HTTP/2 requests, bytes come that are no headers.
    http2: bool,
    timed_out: AtomicBool,
    /// The client may still be sending a request that has been answered.
    has_unread_request: AtomicBool,
    /// The request has a body that nothing has read from yet.
    has_untouched_body: AtomicBool,
}

impl Activity {
    pub(super) fn new(http2: bool) -> Self {
        Self { http2, ..Self::default() }
    }

    pub(super) fn phase(&self) -> Phase {
        let finished = self.finished.load(Relaxed);
        let started = self.started.load(Relaxed);
        if self.unread.load(Relaxed) > 0 {
            Phase::Unread(self.pieces.load(Relaxed))
        } else if started != finished {
            Phase::Busy
        } else if !self.http2 && (started == 0 || self.heard.load(Relaxed)) {
            Phase::Headers(started)
        } else {
            Phase::Idle(started)
        }
    }

    /// Has the socket answer 408 as it closes, if part of a request came.
    pub(super) fn time_out(&self) {
        self.timed_out.store(self.heard.load(Relaxed), Relaxed);
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.timed_out.load(Relaxed)
    }

    pub(super) fn note_bytes(&self) {
        self.heard.store(true, Relaxed);
    }

    pub(super) fn note_unread_request(&self) {
        self.has_unread_request.store(true, Relaxed);
    }

    pub(super) fn has_unread_request(&self) -> bool {
        self.has_unread_request.load(Relaxed)
    }

    pub(super) fn set_untouched_body(&self, is_untouched: bool) {
        self.has_untouched_body.store(is_untouched, Relaxed);
    }

    pub(super) fn has_untouched_body(&self) -> bool {
        self.has_untouched_body.load(Relaxed)
    }

    pub(super) fn start_request(self: &Arc<Self>, line: Option<Box<AccessLine>>) -> Exchange {
        self.started.fetch_add(1, Relaxed);
        Exchange { activity: self.clone(), unread: false, line }
    }
}

/// Lives from a request's headers to the end of its response.
#[derive(Debug)]
pub(super) struct Exchange {
    activity: Arc<Activity>,
    unread: bool,
    pub(super) line: Option<Box<AccessLine>>,
}

impl Exchange {
    fn set_unread(&mut self, unread: bool) {
        if unread && !self.unread {
            self.activity.unread.fetch_add(1, Relaxed);
        } else if !unread && self.unread {
            self.activity.unread.fetch_sub(1, Relaxed);
        }
        self.unread = unread;
        self.activity.pieces.fetch_add(unread.into(), Relaxed);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.set_unread(false);
        self.activity.heard.store(false, Relaxed);
        self.activity.finished.fetch_add(1, Relaxed);
    }
}

pin_project! {
    pub(super) struct WatchedBody<B> {
        #[pin]
        body: B,
        exchange: Exchange,
    }
}

impl<B> WatchedBody<B> {
    pub(super) fn new(body: B, mut exchange: Exchange) -> Self {
        exchange.set_unread(true);
        Self { body, exchange }
    }
}

impl<B: Body> Body for WatchedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = this.body.poll_frame(cx);
        this.exchange.set_unread(frame.is_ready());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
