//! The admin listener: a live page, `/metrics`, `/healthz` and `/status`. It changes nothing.

mod access;
mod fleet;
pub(crate) mod recorder;
mod status;

use std::{convert::Infallible, net::SocketAddr, num::NonZeroU32, path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use http_body_util::Full;
use metrics_exporter_prometheus::PrometheusHandle;
use tower_weir::Limiter;

use crate::{
    access_log::AccessLog,
    config::ServerConfig,
    logging::Log,
    response::plain,
    server::{RequestBody, Server},
};
pub(crate) use access::read_tokens;
use fleet::FleetView;
pub(crate) use status::{LimitRow, Loaded, Status};

const CONNECTIONS: NonZeroU32 = NonZeroU32::new(128).unwrap();
const PAGE: &str = include_str!("page.html");
/// The page may load nothing, and talk only to this listener.
const PAGE_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; \
    style-src 'unsafe-inline'; img-src data:; connect-src 'self'; base-uri 'none'";

pub(crate) struct Admin {
    limiter: Limiter,
    metrics: PrometheusHandle,
    status: Status,
    fleet: FleetView,
    tokens: Option<PathBuf>,
}

impl Admin {
    pub(crate) fn new(
        limiter: Limiter,
        metrics: PrometheusHandle,
        status: Status,
        tokens: Option<PathBuf>,
    ) -> Self {
        Self { limiter, metrics, status, fleet: FleetView::default(), tokens }
    }

    /// Serves in the background for as long as the process runs.
    pub(crate) fn start(self, address: SocketAddr, server: ServerConfig, log: &Log) -> Result<()> {
        self.tokens.as_deref().map(read_tokens).transpose().context("admin_tokens")?;
        let settings = ServerConfig { max_connections: CONNECTIONS, ..server };
        let server =
            Server::bind(address, settings, false, AccessLog::default()).context("admin")?;
        tracing::info!(address = %server.address(), "admin is listening");
        tokio::spawn(recorder::run_upkeep(self.metrics.clone(), log.dropped_lines()));
        let admin = Arc::new(self);
        let service = tower::service_fn(move |request: Request<RequestBody>| {
            let (admin, head) = (admin.clone(), request.into_parts().0);
            async move { Ok::<_, Infallible>(admin.answer(&head).await) }
        });
        tokio::spawn(server.serve(service, std::future::pending()));
        Ok(())
    }

    async fn answer(&self, request: &Parts) -> Response<Full<Bytes>> {
        let (method, path) = (&request.method, request.uri.path());
        let is_public = ["/metrics", "/healthz"].contains(&path);
        if !is_public && !access::is_allowed(request, self.tokens.as_deref()).await {
            let cause =
                "from another host, only /metrics and /healthz need no token of admin_tokens\n";
            let mut response = plain(StatusCode::UNAUTHORIZED, cause);
            let challenge = HeaderValue::from_static("Basic realm=\"weir\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
            return response;
        }
        if ![Method::GET, Method::HEAD].contains(method) {
            let mut response =
                plain(StatusCode::METHOD_NOT_ALLOWED, "the admin listener is read-only\n");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        match path {
            "/" => {
                let mut response = typed("text/html; charset=utf-8", PAGE);
                let policy = HeaderValue::from_static(PAGE_POLICY);
                response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
                response
            }
            // Also without Redis: an outage must take no instance out of service.
            "/healthz" => plain(StatusCode::OK, "ok\n"),
            "/metrics" => typed("text/plain; version=0.0.4", self.metrics.render()),
            "/status" => {
                typed("application/json", format!("{:#}\n", self.status.to_json(&self.limiter)))
            }
            "/fleet" => {
                let json = self.fleet.json(&self.limiter, self.status.shows_clients()).await;
                typed("application/json", json)
            }
            _ => plain(StatusCode::NOT_FOUND, "there are /, /metrics, /healthz and /status\n"),
        }
    }
}

fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body.into()));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;

    #[tokio::test]
    async fn another_host_gets_only_the_metrics_and_the_health_without_a_token() {
        let tokens = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&tokens, "TOKEN,NAME\n# support\nhunter2-hunter2-hunter2,ada\n").unwrap();
        let status = Status::new(Loaded { limits: Vec::new(), shows_clients: false });
        let metrics = PrometheusBuilder::new().build_recorder().handle();
        let admin = Admin::new(Limiter::in_memory(), metrics, status, Some(tokens.path().into()));
        for (peer, shown, expected) in [
            ("10.0.0.1:1", "", 401),
            ("10.0.0.1:1", "Bearer ", 401),
            ("10.0.0.1:1", "Bearer ada", 401),
            ("10.0.0.1:1", "Bearer # support", 401),
            ("10.0.0.1:1", "Bearer hunter2-hunter2-hunter2", 200),
            ("10.0.0.1:1", "Basic YTpodW50ZXIyLWh1bnRlcjItaHVudGVyMg==", 200),
            ("10.0.0.1:1", "Bearer TOKEN", 401),
            ("127.0.0.6:1", "", 401),
            ("127.0.0.1:1", "", 200),
            ("[::ffff:127.0.0.1]:1", "", 200),
        ] {
            for path in ["/", "/status", "/fleet", "/metrics", "/healthz"] {
                let request = Request::get(path).extension(peer.parse::<SocketAddr>().unwrap());
                let request = request.header(header::AUTHORIZATION, shown).body(()).unwrap();
                let expected =
                    if ["/metrics", "/healthz"].contains(&path) { 200 } else { expected };
                let status = admin.answer(&request.into_parts().0).await.status();
                assert_eq!(status, expected, "{peer} {shown} {path}");
            }
        }
    }
}
