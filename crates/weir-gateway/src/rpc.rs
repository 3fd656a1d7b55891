//! Telling gRPC and Connect calls from other requests.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Version, header::CONTENT_TYPE, request::Parts};

static CONNECT_TIMEOUT: HeaderName = HeaderName::from_static("connect-timeout-ms");
static CONNECT_VERSION: HeaderName = HeaderName::from_static("connect-protocol-version");

fn has_type(request: &Parts, start: &str) -> bool {
    let kind = request.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    kind.starts_with(start.as_bytes())
}

pub(crate) fn needs_http2(request: &Parts) -> bool {
    request.version == Version::HTTP_2
        && has_type(request, "application/grpc")
        && !has_type(request, "application/grpc-web")
}

/// How long the caller says it will wait. Many servers send a stream's headers
/// only with its first message.
pub(crate) fn deadline(request: &Parts) -> Option<Duration> {
    if has_type(request, "application/grpc") {
        return tower_weir::internal::grpc_timeout(&request.headers);
    }
    let millis = request.headers.get(&CONNECT_TIMEOUT)?;
    let is_connect =
        has_type(request, "application/connect+") || request.headers.contains_key(&CONNECT_VERSION);
    millis.to_str().ok()?.parse().ok().filter(|_| is_connect).map(Duration::from_millis)
}
