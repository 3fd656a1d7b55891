//! The response body: the inner service's, or the layer's own.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::places::{HeldPlaces, Places};

pin_project! {
    /// The body of a [`RateLimitService`](crate::RateLimitService)'s response, or of a hyper client's behind a
    /// [`ClientLayer`](crate::client::ClientLayer).
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        kind: Kind<B>,
    }
}

pin_project! {
    #[project = KindProjection]
    #[derive(Debug)]
    enum Kind<B> {
        Inner { #[pin] body: B, places: Option<HeldPlaces> },
        Own { bytes: Bytes },
    }
}

impl<B> ResponseBody<B> {
    pub(super) fn inner(body: B, places: Option<HeldPlaces>) -> Self {
        Self { kind: Kind::Inner { body, places } }
    }

    /// With one layer's `places`.
    pub(crate) fn holding(body: B, mut places: Places) -> Self {
        Self::inner(body, places.0.pop())
    }

    pub(super) fn own(bytes: Bytes) -> Self {
        Self { kind: Kind::Own { bytes } }
    }
}

/// A body that is not the inner service's.
impl<B> From<Bytes> for ResponseBody<B> {
    fn from(bytes: Bytes) -> Self {
        Self::own(bytes)
    }
}

/// An empty body, which layers such as CORS need for their own responses.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::own(Bytes::new())
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match self.project().kind.project() {
            KindProjection::Inner { body, places: None } => body.poll_frame(cx),
            KindProjection::Inner { mut body, places } => {
                let frame = ready!(body.as_mut().poll_frame(cx));
                // Before the last bytes are sent, so that the client's next request finds room.
                if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) || body.is_end_stream() {
                    *places = None;
                }
                Poll::Ready(frame)
            }
            KindProjection::Own { bytes } if bytes.is_empty() => Poll::Ready(None),
            KindProjection::Own { bytes } => {
                Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes)))))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.kind {
            Kind::Inner { body, .. } => body.is_end_stream(),
            Kind::Own { bytes } => bytes.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.kind {
            Kind::Inner { body, .. } => body.size_hint(),
            Kind::Own { bytes } => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}
