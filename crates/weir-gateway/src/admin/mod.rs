//! The admin listener: a live page, `/metrics`, `/healthz` and `/status`. It changes nothing.

mod fleet;
pub(crate) mod recorder;
mod status;

use std::{convert::Infallible, net::SocketAddr, num::NonZeroU32, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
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
}

impl Admin {
    pub(crate) fn new(limiter: Limiter, metrics: PrometheusHandle, status: Status) -> Self {
        Self { limiter, metrics, status, fleet: FleetView::default() }
    }

    /// Serves in the background for as long as the process runs.
    pub(crate) fn start(self, address: SocketAddr, server: ServerConfig, log: &Log) -> Result<()> {
        let settings = ServerConfig { max_connections: CONNECTIONS, ..server };
        let server =
            Server::bind(address, settings, false, AccessLog::default()).context("admin")?;
        tracing::info!(address = %server.address(), "admin is listening");
        tokio::spawn(recorder::run_upkeep(self.metrics.clone(), log.dropped_lines()));
        let admin = Arc::new(self);
        let service = tower::service_fn(move |request: Request<RequestBody>| {
            let (admin, head) = (admin.clone(), request.into_parts().0);
            async move { Ok::<_, Infallible>(admin.answer(&head.method, head.uri.path()).await) }
        });
        tokio::spawn(server.serve(service, std::future::pending()));
        Ok(())
    }

    async fn answer(&self, method: &Method, path: &str) -> Response<Full<Bytes>> {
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
