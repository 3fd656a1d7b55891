//! The response future. It boxes only when a decision has to be waited for.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, request::Parts};
use pin_project_lite::pin_project;
use tower_service::Service;

#[cfg(feature = "axum-08")]
use super::read_ahead::ReadAhead;
use super::{
    ResponseBody,
    discard::discard,
    response::{Next, OnResponse},
};

/// What stays out of the boxed future, so that it need not be `Send` or `'static`.
pub(super) struct Parked<S, B> {
    inner: S,
    body: B,
    #[cfg(feature = "axum-08")]
    read_ahead: Option<Box<ReadAhead>>,
}

impl<S, B: 'static> Parked<S, B> {
    pub(super) fn new(inner: S, body: B) -> Self {
        Self {
            inner,
            body,
            #[cfg(feature = "axum-08")]
            read_ahead: None,
        }
    }

    /// For a `request` that may wait.
    #[cfg(feature = "axum-08")]
    pub(super) fn reading_ahead(mut self, request: &Parts) -> Self {
        self.read_ahead = ReadAhead::of(request, &mut self.body);
        self
    }

    /// Polls the `decision`. The body is whole again once that is ready.
    #[inline]
    fn poll_beside<T>(&mut self, decision: &mut BoxFuture<'_, T>, cx: &mut Context<'_>) -> Poll<T> {
        let polled = decision.as_mut().poll(cx);
        #[cfg(feature = "axum-08")]
        match self.read_ahead.take_if(|_| polled.is_ready()) {
            Some(read) => read.put_back(&mut self.body),
            None => self.read_ahead.iter_mut().for_each(|read| read.fill(cx)),
        }
        polled
    }
}

pin_project! {
    /// The future of a [`RateLimitService`](crate::RateLimitService)'s response.
    pub struct ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        #[pin]
        state: State<S, B, S::Future>,
    }
}

pin_project! {
    #[project = Projection]
    #[project_replace = Owned]
    enum State<S, B, F> {
        Deciding { next: BoxFuture<'static, (Next, Parts)>, parked: Parked<S, B> },
        Readying { allowed: Box<(Parts, OnResponse)>, parked: Parked<S, B> },
        Forwarded { #[pin] future: F, on_response: Option<OnResponse> },
        Answered { response: Box<Response<Bytes>> },
        Done,
    }
}

impl<S: Service<Request<B>>, B> ResponseFuture<S, B> {
    pub(super) fn deciding(next: BoxFuture<'static, (Next, Parts)>, parked: Parked<S, B>) -> Self {
        Self { state: State::Deciding { next, parked } }
    }

    pub(super) fn forward(future: S::Future, on_response: OnResponse) -> Self {
        Self { state: State::Forwarded { future, on_response: Some(on_response) } }
    }

    pub(super) fn answer(response: Box<Response<Bytes>>) -> Self {
        Self { state: State::Answered { response } }
    }
}

impl<S, B, R> Future for ResponseFuture<S, B>
where
    S: Service<Request<B>, Response = Response<R>>,
    B: 'static,
{
    type Output = Result<Response<ResponseBody<R>>, S::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut state = self.project().state;
        loop {
            match state.as_mut().project() {
                Projection::Deciding { next, parked } => match ready!(parked.poll_beside(next, cx))
                {
                    (Next::Answer(response), parts) => {
                        let answered = State::Answered { response };
                        if let Owned::Deciding { parked, .. } =
                            state.as_mut().project_replace(answered)
                        {
                            discard(&parts, parked.body);
                        }
                    }
                    (Next::Forward(on_response), parts) => {
                        if let Owned::Deciding { parked, .. } =
                            state.as_mut().project_replace(State::Done)
                        {
                            state.set(State::Readying {
                                allowed: Box::new((parts, on_response)),
                                parked,
                            });
                        }
                    }
                },
                Projection::Readying { parked, .. } => {
                    ready!(parked.inner.poll_ready(cx))?;
                    if let Owned::Readying { allowed, mut parked } =
                        state.as_mut().project_replace(State::Done)
                    {
                        let (parts, on_response) = *allowed;
                        on_response.places.time(&mut parked.body);
                        let future = parked.inner.call(Request::from_parts(parts, parked.body));
                        state.set(State::Forwarded { future, on_response: Some(on_response) });
                    }
                }
                Projection::Forwarded { future, on_response } => {
                    let outcome = ready!(future.poll(cx));
                    let mut on_response =
                        on_response.take().expect("it is not polled after its end");
                    let places = on_response.places.end(&outcome);
                    let mut response = outcome?;
                    on_response.apply(&mut response);
                    return Poll::Ready(Ok(response.map(|body| ResponseBody::inner(body, places))));
                }
                Projection::Answered { response } => {
                    return Poll::Ready(Ok(std::mem::take(&mut **response).map(ResponseBody::own)));
                }
                Projection::Done => panic!("ResponseFuture is polled after a panic"),
            }
        }
    }
}

impl<S: Service<Request<B>>, B> fmt::Debug for ResponseFuture<S, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
