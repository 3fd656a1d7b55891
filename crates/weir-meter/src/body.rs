//! A response's body, which a meter looks at as it passes.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::meter::Meter;

pin_project! {
    /// The body of a [`MeterService`](crate::MeterService)'s response. The cost is settled when it ends or is dropped.
    #[derive(Default)]
    pub struct MeteredBody<B> {
        #[pin]
        body: B,
        meter: Option<Box<Meter>>,
        hides_length: bool,
    }
}

impl<B> MeteredBody<B> {
    pub(crate) fn new(body: B, meter: Option<Box<Meter>>, hides_length: bool) -> Self {
        Self { body, meter, hides_length }
    }
}

impl<B: Body<Data = Bytes>> Body for MeteredBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let polled = ready!(this.body.as_mut().poll_frame(cx));
        let Some(meter) = this.meter else { return Poll::Ready(polled) };
        let has_ended = match &polled {
            None => true,
            Some(Ok(frame)) => {
                meter.see_frame(frame);
                frame.is_trailers() || this.body.is_end_stream() || meter.has_seen_all_bytes()
            }
            Some(Err(_)) => false,
        };
        if has_ended {
            meter.see_end();
        }
        // Settled before the last bytes leave, so that the client's next request finds it so.
        if has_ended || matches!(polled, Some(Err(_))) {
            *this.meter = None;
        }
        Poll::Ready(polled)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.hides_length { SizeHint::default() } else { self.body.size_hint() }
    }
}

impl<B: fmt::Debug> fmt::Debug for MeteredBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MeteredBody").field("body", &self.body).finish_non_exhaustive()
    }
}
