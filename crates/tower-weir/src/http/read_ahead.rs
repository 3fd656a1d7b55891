//! Reading the start of a waiting request's body, so that its server notices a hang-up.
//!
//! In HTTP/1 the end of the connection comes after the body. Only axum's body can be put together
//! again, so any other is left alone.

use std::{
    any::Any,
    collections::VecDeque,
    mem,
    pin::Pin,
    task::{Context, Poll},
};

use axum::body::Body as AxumBody;
use bytes::Bytes;
use http::{Version, header::EXPECT, request::Parts};
use http_body::{Body, Frame, SizeHint};
use tokio::sync::{Semaphore, SemaphorePermit};

/// No more is read once this much has been.
const MOST_BYTES: u64 = 64 << 10;
/// So that a body in tiny chunks is bounded too.
const MOST_FRAMES: usize = 256;

/// Bounds all of this process's. A further body is left unread.
static ROOM: Semaphore = Semaphore::const_new(2_048);

type Polled = Option<Result<Frame<Bytes>, axum::Error>>;

/// What has been read, and then the rest.
pub(super) struct ReadAhead {
    read: VecDeque<Polled>,
    bytes: u64,
    rest: AxumBody,
    _room: SemaphorePermit<'static>,
}

impl ReadAhead {
    /// Takes the `body` over, if reading it can help.
    pub(super) fn of(request: &Parts, body: &mut dyn Any) -> Option<Box<Self>> {
        let body = body.downcast_mut::<AxumBody>().filter(|body| !body.is_end_stream())?;
        let helps = request.version < Version::HTTP_2 && !request.headers.contains_key(EXPECT);
        let _room = helps.then(|| ROOM.try_acquire().ok())??;
        Some(Box::new(Self { read: VecDeque::new(), bytes: 0, rest: mem::take(body), _room }))
    }

    pub(super) fn fill(&mut self, cx: &mut Context<'_>) {
        while self.bytes < MOST_BYTES
            && self.read.len() < MOST_FRAMES
            && matches!(self.read.back(), None | Some(Some(Ok(_))))
            && let Poll::Ready(polled) = Pin::new(&mut self.rest).poll_frame(cx)
        {
            self.bytes += length(&polled);
            self.read.push_back(polled);
        }
    }

    pub(super) fn put_back(self, body: &mut dyn Any) {
        if let Some(body) = body.downcast_mut::<AxumBody>() {
            *body = if self.read.is_empty() { self.rest } else { AxumBody::new(self) };
        }
    }
}

fn length(polled: &Polled) -> u64 {
    polled.iter().flatten().filter_map(Frame::data_ref).map(|data| data.len() as u64).sum()
}

impl Body for ReadAhead {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Polled> {
        let Some(polled) = self.read.pop_front() else {
            return Pin::new(&mut self.rest).poll_frame(cx);
        };
        self.bytes -= length(&polled);
        Poll::Ready(polled)
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.size_hint().exact();
        rest.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest.saturating_add(self.bytes))
        })
    }
}
