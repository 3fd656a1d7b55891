//! One metered request: its body is read, the limits decide, and its response gets a meter.

use std::{convert::identity, sync::Arc};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response, request::Parts};
use http_body::Body;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::{
    Decisions, RateLimitLayer, ResponseBody,
    internal::Reading,
    metering::{ModelCall, NoAnswer},
};

use crate::{
    MeteredBody, RequestBody, body,
    llm::{self, Call, CallMeter},
    meter::{HangUps, Meter},
    sources::SourceMeter,
};

/// In a request's extensions, says that its cost is read from its response. A proxy should be slow
/// to give up on such a request, since the work goes on and its cost would be unknown.
#[derive(Clone, Copy, Debug)]
pub struct Metered;

/// What a layer's services share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) limits: RateLimitLayer,
    pub(crate) hang_ups: HangUps,
}

impl Shared {
    pub(crate) fn new(limits: RateLimitLayer) -> Self {
        Self { limits, hang_ups: HangUps::new() }
    }

    /// `None` if no limit that covers the `request` has a cost to read.
    fn meter(
        &self,
        reading: Reading,
        call: Option<Call>,
        decisions: &Decisions,
    ) -> Option<Box<Meter>> {
        let limiter = self.limits.limiter();
        let sources = SourceMeter::new(limiter, reading.sources, decisions);
        let call = call.and_then(|call| CallMeter::new(limiter, call, decisions));
        Meter::new(sources, call, &self.hang_ups)
    }
}

pub(crate) async fn run<S, B, R>(
    shared: Arc<Shared>,
    inner: S,
    reading: Reading,
    mut parts: Parts,
    body: B,
) -> Result<Response<ResponseBody<MeteredBody<R>>>, S::Error>
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    B: Body<Data = Bytes> + Unpin + Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
{
    let Some(endpoint) = reading.model_call.then(|| llm::endpoint(&parts, &body)).flatten() else {
        parts.extensions.insert(None::<ModelCall>);
        // The rate limit layer knows what to do with the servers' own bodies, so it gets this one as it is.
        let request = Request::from_parts(parts, body);
        return limited(shared, inner, (reading, None), request, RequestBody::from).await;
    };
    let (api, has_headers) = (endpoint.api, reading.has_headers);
    let (body, call) = llm::read(endpoint, &mut parts, body).await;
    let call = match call {
        Err(refusal) if reading.is_enforced => return Ok(refusal.to_response(api).map(Into::into)),
        call => call.unwrap_or_default(),
    };
    let (described, call) = call.unzip();
    parts.extensions.insert::<Option<ModelCall>>(described);
    let request = Request::from_parts(parts, body);
    let response = limited(shared.clone(), inner, (reading, call), request, identity).await?;
    Ok(if call.is_some() {
        llm::in_own_terms(shared.limits.limiter(), api, has_headers, response).await
    } else {
        response
    })
}

fn limited<S, Q, B, R>(
    shared: Arc<Shared>,
    inner: S,
    (reading, call): (Reading, Option<Call>),
    request: Request<Q>,
    into_body: fn(Q) -> RequestBody<B>,
) -> impl Future<Output = Result<Response<ResponseBody<MeteredBody<R>>>, S::Error>> + Send
where
    S: Service<Request<RequestBody<B>>, Response = Response<R>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    Q: Send + 'static,
    B: Send + 'static,
    R: Body<Data = Bytes> + Send + 'static,
{
    let limits = shared.limits.clone();
    let forward = service_fn(move |mut request: Request<Q>| -> BoxFuture<'static, _> {
        let decisions = request.extensions().get::<Decisions>().cloned();
        let meter = decisions.as_ref().and_then(|it| shared.meter(reading.clone(), call, it));
        if let Some(meter) = &meter {
            meter.prepare_request(request.headers_mut());
            request.extensions_mut().insert(Metered);
        }
        let response = Some(Box::pin(inner.clone().oneshot(request.map(into_body))) as _);
        Box::pin(Awaited { response, meter }.answer(decisions.filter(|_| call.is_some())))
    });
    limits.layer(forward).oneshot(request)
}

/// A response that has yet to come. If it is dropped, the client has hung up.
struct Awaited<R: Body<Data = Bytes> + Send + 'static, E: Send + 'static> {
    response: Option<BoxFuture<'static, Result<Response<R>, E>>>,
    meter: Option<Box<Meter>>,
}

impl<R: Body<Data = Bytes> + Send + 'static, E: Send + 'static> Awaited<R, E> {
    /// The `decisions` go back with the response, for its headers.
    async fn answer(mut self, decisions: Option<Decisions>) -> Result<Response<MeteredBody<R>>, E> {
        // It stays in `self` meanwhile, where a hang-up finds it.
        let outcome = futures_util::future::OptionFuture::from(self.response.as_mut()).await;
        let meter = self.meter.take();
        let mut response = match outcome.expect("it is taken only by drop") {
            Ok(response) => response,
            Err(error) => {
                meter.into_iter().for_each(|mut meter| meter.see_failure(NoAnswer::Broken));
                return Err(error);
            }
        };
        if let Some(decisions) = decisions {
            response.extensions_mut().insert(llm::Forwarded(decisions));
        }
        Ok(body::metered(response, meter))
    }
}

impl<R: Body<Data = Bytes> + Send + 'static, E: Send + 'static> Drop for Awaited<R, E> {
    fn drop(&mut self) {
        let (Some(mut meter), Some(response)) = (self.meter.take(), self.response.take()) else {
            return;
        };
        let Some(hang_ups) = meter.see_hang_up().filter(|_| !std::thread::panicking()) else {
            return;
        };
        hang_ups.read_on(async move {
            if let Ok(response) = response.await {
                body::drain(body::metered(response, Some(meter)).into_body()).await;
            }
        });
    }
}
