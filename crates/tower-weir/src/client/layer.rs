//! The layer and its service.

use std::{
    fmt,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::{BoxFuture, join_all};
use http::StatusCode;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use super::{CallError, VendorLimit, VendorResponse, response};
use crate::{Limiter, Places};

/// Makes a client's calls, of the type `R`, wait for a vendor's limits. The [module](super) has an example.
///
/// A 429 [pauses](Limiter::pause) every bucket that has a rate, for as long as its `retry-after-ms` or
/// `Retry-After` says: a second if it has neither, and an hour at most. The caller gets that 429, and a
/// retry waits out the pause. So put a retry layer outside this one.
///
/// A response has the call's `Arc<Verdict>` in its extensions, with a decision for each limit in
/// order. With one of those, a [`Reservation`](crate::Reservation) settles an estimate.
#[must_use]
pub struct ClientLayer<R> {
    limiter: Limiter,
    max_wait: Duration,
    limits: Arc<[VendorLimit<R>]>,
}

impl<R> ClientLayer<R> {
    /// A call waits for up to `max_wait` (a day at most).
    pub fn new(limiter: Limiter, max_wait: Duration) -> Self {
        Self { limiter, max_wait, limits: Arc::default() }
    }

    /// Adds a limit. A call takes from all of them at once.
    pub fn limit(self, limit: VendorLimit<R>) -> Self {
        Self { limits: self.limits.iter().cloned().chain([limit]).collect(), ..self }
    }

    /// Passes on to the fleet what a response says, whose call was sent `age` ago.
    fn heed<T: VendorResponse>(&self, response: &T, age: Duration) -> impl Future + use<'_, R, T> {
        let (status, headers) = response.head();
        for limit in self.limits.iter() {
            let header = limit.remaining_header.as_ref();
            if let Some(remaining) = header.and_then(|name| response::number(headers, name)) {
                self.limiter.lower_remaining(&limit.bucket, remaining as u64, age);
            }
        }
        let pause = (status == StatusCode::TOO_MANY_REQUESTS).then(|| response::pause(headers));
        join_all(self.limits.iter().filter_map(|it| Some(self.limiter.pause(&it.bucket, pause?))))
    }
}

impl<S, R> Layer<S> for ClientLayer<R> {
    type Service = ClientService<S, R>;

    fn layer(&self, inner: S) -> Self::Service {
        ClientService { inner, layer: self.clone() }
    }
}

/// A client behind a [`ClientLayer`]. It is always ready, and readies the client once a call may go.
pub struct ClientService<S, R> {
    inner: S,
    layer: ClientLayer<R>,
}

impl<S, R> Service<R> for ClientService<S, R>
where
    S: Service<R, Response: VendorResponse + Send, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
{
    type Response = <S::Response as VendorResponse>::Holding;
    type Error = CallError<S::Error>;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: R) -> Self::Future {
        let Self { mut inner, layer } = self.clone();
        let checks: Vec<_> =
            layer.limits.iter().map(|it| it.check(&call).max_wait(layer.max_wait)).collect();
        Box::pin(async move {
            let mut verdict = layer.limiter.check_all(checks).await;
            if !verdict.is_allowed() {
                return Err(CallError::Denied(Box::new(verdict)));
            }
            poll_fn(|cx| inner.poll_ready(cx)).await.map_err(CallError::Client)?;
            let sent = Instant::now();
            let mut response = inner.call(call).await.map_err(CallError::Client)?;
            layer.heed(&response, sent.elapsed()).await;
            let places = Places::of(&mut verdict);
            response.extensions_mut().insert(Arc::new(verdict));
            Ok(response.holding(places))
        })
    }
}

impl<R> Clone for ClientLayer<R> {
    fn clone(&self) -> Self {
        Self { limiter: self.limiter.clone(), max_wait: self.max_wait, limits: self.limits.clone() }
    }
}

impl<S: Clone, R> Clone for ClientService<S, R> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<R> fmt::Debug for ClientLayer<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientLayer").field("limits", &self.limits).finish_non_exhaustive()
    }
}

impl<S: fmt::Debug, R> fmt::Debug for ClientService<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientService")
            .field("inner", &self.inner)
            .field("layer", &self.layer)
            .finish()
    }
}
