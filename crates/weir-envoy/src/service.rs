//! The routes: `ShouldRateLimit`, gRPC health, `/healthcheck` and `/json`.

use std::{
    convert::Infallible,
    error::Error,
    fmt, io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use tonic::{Status, body::Body, server::Grpc};
use tonic_health::{
    ServingStatus,
    pb::health_server::HealthServer,
    server::{HealthReporter, HealthService},
};
use tonic_prost::ProstCodec;
use tower::{Service, service_fn};
use tower_weir::{Decision, Limiter};

use crate::{
    Rule, Rules,
    answer::answer,
    call::{MAX_CALL_BYTES, Outcome, Plan},
    capped::Capped,
    json, metadata,
    proto::{Answer, Call, Code},
};

const SHOULD_RATE_LIMIT: &str = "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";
const HEALTH: &str = "/grpc.health.v1.Health/";
/// The whole server, and the name that probes of envoyproxy/ratelimit ask for.
const HEALTH_NAMES: [&str; 2] = ["", "ratelimit"];

const TOO_LARGE: &str = "a call is larger than 4 MiB";
const MALFORMED: &str = "a call is malformed";

type Hook<T> = Arc<dyn Fn(&T) + Send + Sync>;
type RuleHook = Arc<dyn Fn(&Rule, &Decision) + Send + Sync>;

/// Answers Envoy's `ShouldRateLimit` (v3), gRPC health checks, `GET /healthcheck` and
/// `POST /json`. Clones are cheap, and share their rules.
///
/// It is healthy without Redis too, since it still limits. A call may have 256 descriptors of 64
/// entries each, and 4 MiB in all. Envoy waits 20 ms by default, so give the limiter a shorter
/// [timeout](tower_weir::LimiterBuilder::timeout) than that.
#[derive(Clone)]
pub struct EnvoyService(Arc<Shared>);

#[derive(Clone)]
struct Shared {
    limiter: Limiter,
    rules: Arc<ArcSwap<Rules>>,
    health: HealthReporter,
    is_retired: Arc<AtomicBool>,
    on_decision: Option<RuleHook>,
    on_refusal: Option<Hook<str>>,
}

impl EnvoyService {
    /// A service that counts in `limiter`.
    pub fn new(limiter: Limiter, rules: Rules) -> Self {
        if rules.has_split() {
            limiter.count_instances();
        }
        let health = HealthReporter::new();
        for name in HEALTH_NAMES {
            // Nothing else holds its lock yet.
            tokio::task::unconstrained(health.set_service_status(name, ServingStatus::Serving))
                .now_or_never();
        }
        Self(Arc::new(Shared {
            limiter,
            rules: Arc::new(ArcSwap::from_pointee(rules)),
            health,
            is_retired: Arc::default(),
            on_decision: None,
            on_refusal: None,
        }))
    }

    /// Calls `hook` for each descriptor that has a limit.
    #[must_use]
    pub fn on_decision(mut self, hook: impl Fn(&Rule, &Decision) + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).on_decision = Some(Arc::new(hook));
        self
    }

    /// Calls `hook` with the cause, for each call that is malformed or out of bounds. Envoy lets
    /// such a request through, unless it has `failure_mode_deny`.
    #[must_use]
    pub fn on_refusal(mut self, hook: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).on_refusal = Some(Arc::new(hook));
        self
    }

    /// The rules in force.
    pub fn rules(&self) -> Arc<Rules> {
        self.0.rules.load_full()
    }

    /// Puts other rules in force, here and in all clones. Counts carry over.
    pub fn replace(&self, rules: Rules) {
        if rules.has_split() {
            self.0.limiter.count_instances();
        }
        self.0.rules.store(Arc::new(rules));
    }

    /// Has health checks fail from now on, while calls are still answered. Call it a few checks
    /// before the server stops, so that Envoy turns to other instances first.
    pub async fn retire(&self) {
        self.0.is_retired.store(true, Relaxed);
        for name in HEALTH_NAMES {
            self.0.health.set_service_status(name, ServingStatus::NotServing).await;
        }
    }

    async fn judge(&self, call: &Call) -> Result<Answer, String> {
        let rules = self.0.rules.load_full();
        let plan = Plan::of(call, &rules).inspect_err(|cause| self.note_refusal(cause))?;
        let decided = plan.decide(&self.0.limiter).await;
        let outcomes = plan.outcomes(&decided);
        plan.charge_single_hits(&outcomes, &self.0.limiter);
        for outcome in &outcomes {
            if let (Some(hook), Outcome::Counted(counted)) = (&self.0.on_decision, outcome) {
                hook(counted.rule, counted.decision);
            }
        }
        let dynamic_metadata =
            rules.options.dynamic_metadata.then(|| metadata::of(call, &outcomes));
        Ok(Answer { dynamic_metadata, ..answer(&outcomes, &rules.options) })
    }

    fn note_refusal(&self, cause: &str) {
        if let Some(hook) = &self.0.on_refusal {
            hook(cause);
        }
    }

    async fn answer_grpc(self, request: Request<Body>) -> Response<Body> {
        let service = &self;
        let method = service_fn(|call: tonic::Request<Capped<Call>>| async move {
            service
                .judge(call.get_ref())
                .await
                .map(tonic::Response::new)
                .map_err(Status::invalid_argument)
        });
        let response = Grpc::new(ProstCodec::new())
            .max_decoding_message_size(MAX_CALL_BYTES)
            .unary(method, request)
            .await;
        match response.extensions().get::<Status>().map(Status::code) {
            Some(tonic::Code::OutOfRange) => self.note_refusal(TOO_LARGE),
            Some(tonic::Code::Internal) => self.note_refusal(MALFORMED),
            Some(tonic::Code::Unknown) => {
                self.note_refusal("a call was not read to its end in time")
            }
            _ => {}
        }
        response
    }

    async fn answer_json<B>(self, body: B) -> Response<Body>
    where
        B: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>>,
    {
        let body = match Limited::new(body, MAX_CALL_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            Err(error) if error.is::<LengthLimitError>() => {
                self.note_refusal(TOO_LARGE);
                return plain(StatusCode::PAYLOAD_TOO_LARGE, format!("{TOO_LARGE}\n"));
            }
            Err(error) => {
                let (status, cause) = unread(&*error);
                self.note_refusal(cause);
                return plain(status, format!("{cause}\n"));
            }
        };
        let answer = match json::call(&body) {
            Ok(call) => self.judge(&call).await,
            Err(error) => {
                // The error may quote a value, so only the caller is given it.
                self.note_refusal(MALFORMED);
                Err(error.to_string())
            }
        };
        match answer {
            Ok(answer) => {
                let is_over = answer.overall_code() == Code::OverLimit;
                let status = if is_over { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
                typed(status, "application/json", json::answer(&answer))
            }
            Err(cause) => plain(StatusCode::BAD_REQUEST, cause + "\n"),
        }
    }
}

impl<B> Service<Request<B>> for EnvoyService
where
    B: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        if request.uri().path() == "/json" && request.method() == Method::POST {
            return self.clone().answer_json(request.into_body()).map(Ok).boxed();
        }
        let request = request.map(Body::new);
        let is_grpc = || {
            request
                .headers()
                .get(CONTENT_TYPE)
                .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
        };
        let response = match request.uri().path() {
            SHOULD_RATE_LIMIT => return self.clone().answer_grpc(request).map(Ok).boxed(),
            "/json" => plain(StatusCode::METHOD_NOT_ALLOWED, "/json takes POST\n"),
            "/healthcheck" if self.0.is_retired.load(Relaxed) => {
                plain(StatusCode::INTERNAL_SERVER_ERROR, "stopping\n")
            }
            "/healthcheck" => plain(StatusCode::OK, "OK"),
            path if path.starts_with(HEALTH) => {
                return HealthServer::new(HealthService::from_health_reporter(
                    self.0.health.clone(),
                ))
                .call(request);
            }
            _ if is_grpc() => {
                let cause =
                    "only envoy.service.ratelimit.v3 is served; set transport_api_version: V3";
                self.note_refusal(cause);
                Status::unimplemented(cause).into_http()
            }
            _ => plain(StatusCode::NOT_FOUND, "there are /healthcheck and POST /json\n"),
        };
        std::future::ready(Ok(response)).boxed()
    }
}

impl fmt::Debug for EnvoyService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnvoyService")
            .field("limiter", &self.0.limiter)
            .field("rules", &self.0.rules.load())
            .finish()
    }
}

/// What to say of a body that failed with this error.
fn unread(error: &(dyn Error + 'static)) -> (StatusCode, &'static str) {
    let mut causes = std::iter::successors(Some(error), |error| Error::source(*error));
    match causes.find_map(|error| error.downcast_ref().map(io::Error::kind)) {
        Some(io::ErrorKind::TimedOut) => {
            (StatusCode::REQUEST_TIMEOUT, "a call took too long to send")
        }
        Some(io::ErrorKind::OutOfMemory) => {
            (StatusCode::SERVICE_UNAVAILABLE, "too many large calls are being sent")
        }
        _ => (StatusCode::BAD_REQUEST, "the body was cut off"),
    }
}

fn plain(status: StatusCode, text: impl Into<Bytes>) -> Response<Body> {
    typed(status, "text/plain; charset=utf-8", text)
}

fn typed(status: StatusCode, kind: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Body::new(Full::new(body.into())));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
