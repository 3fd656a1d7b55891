//! A request's body, which may be dropped unread.
//!
//! In HTTP/1.1 the next request comes after it. A short rest is read, so that denied
//! calls do not cost a connection each. After a long one the connection closes, and the
//! response says so: a proxy would else send another client's request on it. In HTTP/2
//! any rest is read, since some clients lose the answer if its stream is reset.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Version, header::EXPECT};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::{activity::Activity, linger::discard};

const SHORT: u64 = 64 << 10;

/// The default is no body.
#[derive(Debug, Default)]
pub(crate) struct RequestBody {
    incoming: Option<Incoming>,
    /// `None` if there is no body.
    rest: Option<Arc<Rest>>,
}

/// How much of a body the connection has still to carry.
#[derive(Debug)]
pub(super) struct Rest {
    /// `u64::MAX` while that is not known, or the client waits to be asked for it.
    bytes: AtomicU64,
    pub(super) activity: Arc<Activity>,
    linger_timeout: Duration,
    is_http2: bool,
}

impl Rest {
    /// Whether leaving the body now would.
    pub(super) fn ends_the_connection(&self) -> bool {
        !self.is_http2 && self.bytes.load(Relaxed) > SHORT
    }
}

impl RequestBody {
    pub(super) fn wrap(
        request: Request<Incoming>,
        activity: &Arc<Activity>,
        linger_timeout: Duration,
    ) -> (Request<Self>, Option<Arc<Rest>>) {
        let is_http2 = request.version() == Version::HTTP_2;
        let rest = (!request.body().is_end_stream()).then(|| {
            activity.set_untouched_body(true);
            let length = request.body().size_hint().exact();
            let bytes =
                length.filter(|_| !request.headers().contains_key(EXPECT)).unwrap_or(u64::MAX);
            Arc::new(Rest {
                bytes: bytes.into(),
                activity: activity.clone(),
                linger_timeout,
                is_http2,
            })
        });
        (request.map(|incoming| Self { incoming: Some(incoming), rest: rest.clone() }), rest)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let (Some(incoming), Some(rest)) = (self.incoming.take(), self.rest.take()) else {
            return;
        };
        rest.activity.set_untouched_body(false);
        if rest.ends_the_connection() {
            rest.activity.note_unread_request();
        } else if rest.bytes.load(Relaxed) > 0 {
            // So that these bytes are not taken for the next request's headers.
            let exchange = rest.activity.start_request(None);
            tokio::spawn(async move {
                discard(incoming, rest.linger_timeout).await;
                drop(exchange);
            });
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.rest.iter().for_each(|rest| rest.activity.set_untouched_body(false));
        let Some(incoming) = &mut self.incoming else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *incoming).poll_frame(cx));
        let left = match &frame {
            Some(Ok(frame)) if frame.is_data() => incoming.size_hint().exact().unwrap_or(u64::MAX),
            Some(Ok(_)) | None => 0,
            Some(Err(_)) => u64::MAX,
        };
        if let Some(rest) = &self.rest {
            rest.bytes.store(left, Relaxed);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}
