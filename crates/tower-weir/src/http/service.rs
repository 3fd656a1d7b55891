//! The service: one request's way through a policy.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use arc_swap::Guard;
use http::{Request, Response, request::Parts};
use tower_service::Service;

use super::{
    Decisions, ResponseBody, ResponseFuture,
    discard::discard,
    future::Parked,
    response::{Next, OnResponse, next_step, rejected},
    shared::Shared,
};
use crate::{
    limiter::{Admission, Checks, waiter},
    policy::CompiledPolicy,
};

/// A service behind a [`RateLimitLayer`](crate::RateLimitLayer), as `tower::Layer::layer` makes it.
///
/// It keeps the inner error type, and is ready when the inner service is. It throws away the body
/// of a denied upload, for up to 10 s and 64 MiB, so that the client gets its answer. Under axum it reads
/// the first 64 KiB of a waiting request's body, so that the server notices a hang-up.
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    inner: S,
    shared: Arc<Shared>,
}

impl<S> RateLimitService<S> {
    pub(super) fn new(inner: S, shared: Arc<Shared>) -> Self {
        Self { inner, shared }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service. Calls made on it directly are not limited.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The inner service, without the limits.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

/// So that tonic's `add_service` takes a service with limits of its own.
#[cfg(feature = "tonic-014")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for RateLimitService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, B, R> Service<Request<B>> for RateLimitService<S>
where
    S: Service<Request<B>, Response = Response<R>> + Clone,
    B: 'static,
{
    type Response = Response<ResponseBody<R>>;
    type Error = S::Error;
    type Future = ResponseFuture<S, B>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline]
    fn call(&mut self, request: Request<B>) -> Self::Future {
        let policy = self.shared.policy.load();
        let (mut parts, body) = request.into_parts();
        let client_ip = policy.resolver.client(&parts);
        let mut checks = Checks::new();
        // A plain policy has only its client to find, and any other its checks.
        let found = match &policy.plain {
            Some(plain) => plain.client(&policy, &parts, client_ip),
            None => policy.add_checks(&parts, client_ip, &mut checks).map(|()| None),
        };
        let client = match found {
            Ok(client) => client,
            Err(rejection) => {
                discard(&parts, body);
                return ResponseFuture::answer(Box::new(rejected(&policy, &parts, rejection)));
            }
        };
        let plain = policy.plain.as_ref().zip(client.as_ref());
        let (decisions, is_allowed) = Decisions::new(&parts.extensions, client_ip, |decisions| {
            let (plain, client) = plain?;
            plain.check.decide(&self.shared.limiter.core, client, decisions)
        });
        match (is_allowed, plain) {
            (Some(true), Some((plain, _))) if !plain.does_more => {
                let on_response = OnResponse::plain(&policy, &mut parts, decisions);
                ResponseFuture::forward(
                    self.inner.call(Request::from_parts(parts, body)),
                    on_response,
                )
            }
            (Some(_), _) => self.act(&policy, parts, body, decisions),
            (None, _) => {
                if let Some((plain, client)) = plain {
                    checks.push(plain.check.of(*client));
                }
                self.admit(policy, parts, body, &mut checks, decisions)
            }
        }
    }
}

impl<S: Clone> RateLimitService<S> {
    /// Has the `checks` decided, now or in the future.
    #[inline(never)]
    fn admit<B: 'static>(
        &mut self,
        policy: Guard<Arc<CompiledPolicy>>,
        mut parts: Parts,
        body: B,
        checks: &mut Checks,
        mut decisions: Decisions,
    ) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        let shared = &self.shared;
        if waiter::may_wait(checks) {
            let checks = std::mem::take(checks);
            // Readiness can be a scarce permit, so a request that may wait lets go of it.
            self.inner = self.inner.clone();
            let parked = Parked::new(self.inner.clone(), body);
            #[cfg(feature = "axum-08")]
            let parked = parked.reading_ahead(&parts);
            let (shared, policy) = (shared.clone(), Guard::into_inner(policy));
            let next = Box::pin(async move {
                waiter::decide(&shared.limiter.core, checks, decisions.innermost_mut()).await;
                (next_step(&shared, &policy, &mut parts, decisions), parts)
            });
            return ResponseFuture::deciding(next, parked);
        }
        let mut admission = Admission::new(&shared.limiter.core);
        if admission.begin(checks, decisions.innermost_mut()) {
            drop(admission);
            return self.act(&policy, parts, body, decisions);
        }
        // The readied service goes with the request.
        let clone = self.inner.clone();
        let inner = std::mem::replace(&mut self.inner, clone);
        let (shared, policy) = (shared.clone(), Guard::into_inner(policy));
        let mut admission = admission.detach();
        let next = Box::pin(async move {
            admission.finish(decisions.innermost_mut()).await;
            (next_step(&shared, &policy, &mut parts, decisions), parts)
        });
        ResponseFuture::deciding(next, Parked::new(inner, body))
    }

    /// Forwards or answers a request that has been decided.
    #[inline(never)]
    fn act<B: 'static>(
        &mut self,
        policy: &Arc<CompiledPolicy>,
        mut parts: Parts,
        mut body: B,
        decisions: Decisions,
    ) -> ResponseFuture<S, B>
    where
        S: Service<Request<B>>,
    {
        match next_step(&self.shared, policy, &mut parts, decisions) {
            Next::Forward(on_response) => {
                on_response.places.time(&mut body);
                let request = Request::from_parts(parts, body);
                ResponseFuture::forward(self.inner.call(request), on_response)
            }
            Next::Answer(response) => {
                discard(&parts, body);
                ResponseFuture::answer(response)
            }
        }
    }
}
