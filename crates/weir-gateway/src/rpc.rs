//! Telling gRPC and Connect calls from other requests.

use std::time::Duration;

use http::{HeaderName, HeaderValue, Version, header::CONTENT_TYPE, request::Parts};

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
    let header = |name| request.headers.get(name)?.to_str().ok();
    let (count, unit) = if has_type(request, "application/grpc") {
        let text = header("grpc-timeout")?;
        text.split_at_checked(text.len().checked_sub(1)?)?
    } else if has_type(request, "application/connect+")
        || request.headers.contains_key(&CONNECT_VERSION)
    {
        (header("connect-timeout-ms")?, "m")
    } else {
        return None;
    };
    let unit = match unit {
        "H" => Duration::from_secs(3_600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    let count = count.parse::<u64>().ok()?.try_into().unwrap_or(u32::MAX);
    Some(unit.saturating_mul(count))
}
