//! Forwarding a request that was let in. Bodies stream both ways.

mod connector;
mod download;
mod error;
mod headers;
mod http1;
mod http1_connection;
mod http2;
mod socket;
mod spare;
mod stacks;
mod stream_place;
mod telemetry;
mod upload;
mod upstream;

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::Arc,
    task::{Context, Poll},
    time::Instant,
};

use anyhow::Result;
use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Method, Request, Response, StatusCode, Version, request::Parts};
use http_body::Body;
use http_body_util::{Either, Full};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tower_weir::{Decisions, Places, Policy, metering::NoAnswer};

use crate::{
    config::Config,
    forward_auth,
    hop_by_hop::{drop_connection_options, has_transfer_coding},
    logging::Sampler,
    response::plain,
};
pub(crate) use connector::{Connector, client_tls, connectors};
use download::Download;
use error::ForwardError;
use telemetry::UpstreamMetrics;
use upload::RequestBody;
use upstream::{Outcome, Upstream};

type Answer = Response<Either<Download, Full<Bytes>>>;

#[derive(Clone)]
pub(crate) struct Proxy(Arc<ProxyState>);

struct ProxyState {
    /// Without one, every request is answered 200.
    upstream: Option<Upstream>,
    policy: ArcSwap<Policy>,
    tunnels: Mutex<JoinSet<()>>,
    error_sampler: Sampler,
    /// Only where they can be read.
    metrics: Option<UpstreamMetrics>,
}

/// What waits with a request for its response.
struct Underway {
    client_upgrade: Option<OnUpgrade>,
    places: Option<Places>,
}

fn refusal(request: &Request<RequestBody>) -> Option<Answer> {
    if request.method() == Method::CONNECT {
        return Some(plain_answer(StatusCode::NOT_IMPLEMENTED, "CONNECT is not forwarded\n"));
    }
    let is_path = request.uri().path().starts_with('/');
    (!is_path).then(|| plain_answer(StatusCode::BAD_REQUEST, "the request target is not a path\n"))
}

/// Tells the limits why the gateway has made this answer up.
fn marked(mut answer: Answer, why: NoAnswer) -> Answer {
    answer.extensions_mut().insert(why);
    answer
}

fn plain_answer(status: StatusCode, text: &'static str) -> Answer {
    plain(status, text).map(Either::Right)
}

impl Proxy {
    pub(crate) fn new(config: &Config, policy: Policy) -> Result<Self> {
        let upstream =
            config.upstream.as_ref().map(|url| Upstream::new(&url.0, &config.proxy)).transpose()?;
        Ok(Self(Arc::new(ProxyState {
            upstream,
            policy: ArcSwap::from_pointee(policy),
            tunnels: Mutex::default(),
            error_sampler: Sampler::default(),
            metrics: config.admin.map(|_| UpstreamMetrics::new()),
        })))
    }

    /// Follows a reloaded config on whose forwarding headers are passed on.
    pub(crate) fn reload(&self, policy: Policy) {
        self.0.policy.store(Arc::new(policy));
    }

    /// Ends the WebSockets that are left, which frees their places.
    pub(crate) async fn close_tunnels(&self) {
        let mut tunnels = std::mem::take(&mut *self.0.tunnels.lock());
        tunnels.shutdown().await;
    }

    fn open_tunnel(&self, client: OnUpgrade, upstream: OnUpgrade, places: Option<Places>) {
        let mut tunnels = self.0.tunnels.lock();
        while tunnels.try_join_next().is_some() {}
        tunnels.spawn(async move {
            tunnel(client, upstream).await;
            drop(places);
        });
    }

    /// Makes the request's headers the upstream's.
    fn prepare(&self, parts: &mut Parts, is_websocket: bool) {
        let peer = parts.extensions.get::<SocketAddr>().map(|peer| peer.ip().to_canonical());
        headers::prepare_request(parts, peer, &self.0.policy.load(), is_websocket);
    }

    fn start<'a>(
        &self,
        upstream: &'a Upstream,
        mut request: Request<RequestBody>,
    ) -> Result<(impl Future<Output = Outcome> + use<'a>, Underway), ForwardError> {
        let client_upgrade =
            headers::is_websocket(&request).then(|| hyper::upgrade::on(&mut request));
        let (mut parts, body) = request.into_parts();
        self.prepare(&mut parts, client_upgrade.is_some());
        let places =
            client_upgrade.as_ref().and_then(|_| parts.extensions.get().map(Decisions::places));
        let decisions = (!body.is_end_stream()).then(|| parts.extensions.get()).flatten();
        let body = match decisions.and_then(Decisions::stopwatch) {
            Some(stopwatch) => stopwatch.around(body),
            None => body.into(),
        };
        let sending = upstream.send(parts, body, client_upgrade.is_some())?;
        Ok((sending, Underway { client_upgrade, places }))
    }

    fn finish(&self, underway: Underway, mut response: Response<Download>) -> Answer {
        let Underway { client_upgrade, places } = underway;
        if has_transfer_coding(response.headers()) {
            return self.report(&ForwardError::Broken(
                "it used a transfer coding other than chunked".into(),
            ));
        }
        let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        match client_upgrade {
            Some(client) if switching => {
                self.open_tunnel(client, hyper::upgrade::on(&mut response), places);
            }
            None if switching => {
                return self.report(&ForwardError::Broken("it switched protocols unasked".into()));
            }
            _ => {}
        }
        response.map(Either::Left)
    }

    fn report(&self, error: &ForwardError) -> Answer {
        let answer = match error {
            ForwardError::BadRequest | ForwardError::BadUpload => {
                plain_answer(StatusCode::BAD_REQUEST, "the request cannot be forwarded as it is\n")
            }
            ForwardError::Unreached { cause, .. }
            | ForwardError::Unprocessed(cause)
            | ForwardError::Slow(cause)
            | ForwardError::Dropped(cause)
            | ForwardError::Broken(cause) => {
                let (status, text) = match error.is_slow() {
                    true => (StatusCode::GATEWAY_TIMEOUT, "the upstream did not answer in time\n"),
                    false => (StatusCode::BAD_GATEWAY, "the upstream failed\n"),
                };
                if let Some(skipped) = self.0.error_sampler.sample() {
                    tracing::warn!(status = status.as_u16(), cause, skipped, "the upstream failed");
                }
                plain_answer(status, text)
            }
        };
        match (error.is_unsent(), error.is_slow()) {
            (true, _) => marked(answer, NoAnswer::NotSent),
            (false, true) => marked(answer, NoAnswer::TimedOut),
            (false, false) => marked(answer, NoAnswer::Broken),
        }
    }
}

/// Drops what was meant for the upstream's connection. This comes after the meter, which may need it.
pub(crate) fn for_the_client<B>(mut response: Response<B>) -> Response<B> {
    let switching = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    drop_connection_options(response.headers_mut());
    headers::drop_hop_by_hop(response.headers_mut(), switching);
    *response.version_mut() = Version::HTTP_11;
    response
}

async fn tunnel(client: OnUpgrade, upstream: OnUpgrade) {
    if let Ok((client, upstream)) = tokio::try_join!(client, upstream) {
        let _ =
            tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(upstream))
                .await;
    }
}

impl tower::Service<Request<RequestBody>> for Proxy {
    type Response = Answer;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Answer, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<RequestBody>) -> Self::Future {
        if let Some(refusal) = refusal(&request).filter(|_| self.0.upstream.is_some()) {
            return Box::pin(std::future::ready(Ok(marked(refusal, NoAnswer::NotSent))));
        }
        let proxy = self.clone();
        Box::pin(async move {
            let Some(upstream) = &proxy.0.upstream else {
                let answer = forward_auth::refusal_if_asked(&request);
                return Ok(answer
                    .unwrap_or_else(|| plain(StatusCode::OK, "ok\n"))
                    .map(Either::Right));
            };
            let (sending, underway) = match proxy.start(upstream, request) {
                Ok(started) => started,
                Err(error) => return Ok(proxy.report(&error)),
            };
            let timing = proxy.0.metrics.as_ref().map(|metrics| (metrics, Instant::now()));
            let outcome = sending.await;
            if let Some((metrics, sent_at)) = timing {
                metrics.record(&outcome, sent_at);
            }
            Ok(match outcome {
                Ok(response) => proxy.finish(underway, response),
                Err(error) => proxy.report(&error),
            })
        })
    }
}
