//! Timing the inner service for limits that adapt, and judging its response.

use std::{
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use super::places::HeldPlaces;
use crate::limiter::{Ending, Place, Timing};

/// Times a request for the limits that [adapt](crate::Limit::adapt).
///
/// A client that uploads slowly is no slow backend. Under axum the layer sees to that. With
/// another server, take this from the request's [`Decisions`](crate::Decisions), and put it
/// [around the body](Self::around).
#[derive(Clone)]
pub struct Stopwatch(Vec<Arc<Timing>>);

impl Stopwatch {
    pub(super) fn of<'a>(places: impl Iterator<Item = &'a Place>) -> Option<Self> {
        Some(Self(places.filter_map(Place::timing).cloned().collect()))
            .filter(|it| !it.0.is_empty())
    }

    /// Leaves out the time that reading `body` spends waiting for the client.
    pub fn around<B>(self, body: B) -> TimedBody<B> {
        TimedBody { body, stopwatch: Some(self) }
    }
}

impl fmt::Debug for Stopwatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopwatch").finish_non_exhaustive()
    }
}

pin_project! {
    /// A request's body, which stops a [`Stopwatch`] while it waits for the client.
    #[derive(Debug, Default)]
    pub struct TimedBody<B> {
        #[pin]
        body: B,
        stopwatch: Option<Stopwatch>,
    }
}

/// With no stopwatch.
impl<B> From<B> for TimedBody<B> {
    fn from(body: B) -> Self {
        Self { body, stopwatch: None }
    }
}

impl<B: Body> Body for TimedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let polled = this.body.poll_frame(cx);
        // A body that breaks off is the client's doing too.
        let is_running = matches!(polled, Poll::Ready(None | Some(Ok(_))));
        this.stopwatch
            .iter()
            .flat_map(|it| &it.0)
            .for_each(|timing| timing.set_running(is_running));
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A request's places until the inner service has answered.
pub(super) struct Awaiting(pub(super) Option<HeldPlaces>);

impl Awaiting {
    /// Puts the stopwatch around an axum `body`.
    #[inline]
    pub(super) fn time<B: 'static>(
        &self,
        #[cfg_attr(not(feature = "axum-08"), allow(unused))] body: &mut B,
    ) {
        #[cfg(feature = "axum-08")]
        if let Some(held) = &self.0
            && let Some(body) = (body as &mut dyn std::any::Any).downcast_mut::<axum::body::Body>()
            && let Some(stopwatch) = Stopwatch::of(held.0.iter()).filter(|_| !body.is_end_stream())
        {
            *body = axum::body::Body::new(stopwatch.around(std::mem::take(body)));
        }
    }

    /// Gives the places, which go on with the response's body.
    #[inline]
    pub(super) fn end<R, E>(&mut self, outcome: &Result<Response<R>, E>) -> Option<HeldPlaces> {
        let held = self.0.take()?;
        let ending = outcome.as_ref().map_or(Ending::Overloaded, ending_of);
        held.0.iter().for_each(|place| place.report(ending));
        Some(held)
    }
}

impl Drop for Awaiting {
    #[inline]
    fn drop(&mut self) {
        self.0
            .iter()
            .flat_map(|held| held.0.iter())
            .for_each(|place| place.report(Ending::Unclear));
    }
}

fn ending_of<R>(response: &Response<R>) -> Ending {
    // A gRPC client sets its own deadline, so that is no sign of an overload.
    const UNAVAILABLE: &[u8] = b"14";
    match (response.status(), response.headers().get("grpc-status").map(|code| code.as_bytes())) {
        (StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT, _)
        | (_, Some(UNAVAILABLE)) => Ending::Overloaded,
        (status, None | Some(b"0")) if status.as_u16() < 400 => Ending::Served,
        _ => Ending::Unclear,
    }
}
