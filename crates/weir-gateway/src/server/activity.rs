//! What a connection is doing, so that one watchdog can time its headers and
//! its idleness without a timer for each request.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::OwnedSemaphorePermit,
};

use crate::{access_log::AccessLine, send::poll_send};

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\
    content-type: text/plain\r\ncontent-length: 26\r\n\r\nthe headers took too long\n";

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

    pub(super) fn note_unread_request(&self) {
        self.has_unread_request.store(true, Relaxed);
    }

    pub(super) fn has_unread_request(&self) -> bool {
        self.has_unread_request.load(Relaxed)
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

/// A client's socket. It holds the connection's place, also once it has become a WebSocket.
pub(super) struct WatchedSocket {
    pub(super) tcp: TcpStream,
    activity: Arc<Activity>,
    _place: OwnedSemaphorePermit,
}

impl WatchedSocket {
    pub(super) fn new(
        tcp: TcpStream,
        activity: Arc<Activity>,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self { tcp, activity, _place: place }
    }
}

impl Drop for WatchedSocket {
    fn drop(&mut self) {
        if self.activity.timed_out.load(Relaxed) {
            let _ = self.tcp.try_write(TOO_SLOW);
        }
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.tcp).poll_read(cx, buffer))?;
        self.activity.heard.store(true, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.tcp).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll_send(&self.tcp, cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}
