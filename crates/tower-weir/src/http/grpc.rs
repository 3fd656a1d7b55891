//! Refusals as gRPC: HTTP 200 with the status in the headers, and no body.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, StatusCode, header::CONTENT_TYPE};

use super::refusal::Denial;
use crate::Rejection;

const GRPC: &str = "application/grpc";
const LONGEST_PUSHBACK: Duration = Duration::from_secs(60);

const INVALID_ARGUMENT: u16 = 3;
const PERMISSION_DENIED: u16 = 7;
const RESOURCE_EXHAUSTED: u16 = 8;
const INTERNAL: u16 = 13;
const UNAVAILABLE: u16 = 14;

/// The content type to answer in, if the request is gRPC or gRPC-Web.
pub(super) fn content_type(request: &HeaderMap) -> Option<&'static str> {
    let sent = request.get(CONTENT_TYPE)?.as_bytes();
    let starts_with = |kind: &&str| {
        sent.get(..kind.len()).is_some_and(|s| s.eq_ignore_ascii_case(kind.as_bytes()))
    };
    ["application/grpc-web-text", "application/grpc-web", GRPC].into_iter().find(starts_with)
}

pub(super) fn rejected(rejection: &Rejection, content_type: &'static str) -> Response<Bytes> {
    let code = match rejection.status() {
        StatusCode::BAD_REQUEST => INVALID_ARGUMENT,
        StatusCode::FORBIDDEN => PERMISSION_DENIED,
        _ => INTERNAL,
    };
    trailers_only(content_type, code, &rejection.to_string())
}

/// How long a gRPC call says that it will wait.
pub fn grpc_timeout(request: &HeaderMap) -> Option<Duration> {
    let text = request.get("grpc-timeout")?.to_str().ok()?;
    let (count, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3_600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit.saturating_mul(count.parse::<u64>().ok()?.try_into().unwrap_or(u32::MAX)))
}

pub(super) fn denied(
    denial: &Denial<'_>,
    content_type: &'static str,
    timeout: Option<Duration>,
) -> Response<Bytes> {
    let code = if denial.is_unavailable { UNAVAILABLE } else { RESOURCE_EXHAUSTED };
    let message = denial.message();
    let mut response = trailers_only(content_type, code, &message);
    let headers = response.headers_mut();
    // A client with a retry policy sleeps for the pushback, even past its deadline. A negative one
    // tells it not to retry.
    let millis = denial.retry_after_millis();
    let longest = timeout.unwrap_or(LONGEST_PUSHBACK).min(LONGEST_PUSHBACK);
    let pushback = millis.filter(|millis| Duration::from_millis(*millis) <= longest);
    headers.insert(
        "grpc-retry-pushback-ms",
        pushback.map_or(HeaderValue::from(-1), HeaderValue::from),
    );
    if let Some(millis) = millis {
        let details = status_with_retry_info(code, &message, millis);
        if let Ok(details) = HeaderValue::try_from(STANDARD_NO_PAD.encode(details)) {
            headers.insert("grpc-status-details-bin", details);
        }
    }
    response
}

fn trailers_only(content_type: &'static str, code: u16, message: &str) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert("grpc-status", code.into());
    // Our messages are printable ASCII, of which gRPC escapes only this.
    if let Ok(message) = HeaderValue::try_from(message.replace('%', "%25")) {
        headers.insert("grpc-message", message);
    }
    response
}

/// A `google.rpc.Status` holding a `google.rpc.RetryInfo`. Four small messages
/// do not justify a protobuf compiler in every user's build.
fn status_with_retry_info(code: u16, message: &str, millis: u64) -> Vec<u8> {
    let any =
        [nested(1, b"type.googleapis.com/google.rpc.RetryInfo"), nested(2, &retry_info(millis))];
    [number(1, code.into()), nested(2, message.as_bytes()), nested(3, &any.concat())].concat()
}

pub(super) fn retry_info(millis: u64) -> Vec<u8> {
    let delay = Duration::from_millis(millis);
    nested(1, &[number(1, delay.as_secs()), number(2, delay.subsec_nanos().into())].concat())
}

fn number(field: u8, value: u64) -> Vec<u8> {
    [vec![field << 3], varint(value)].concat()
}

fn nested(field: u8, bytes: &[u8]) -> Vec<u8> {
    [&[field << 3 | 2][..], &varint(bytes.len() as u64), bytes].concat()
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

#[cfg(feature = "tonic-014")]
mod status {
    use tonic::Status;

    use super::{CONTENT_TYPE, Denial, GRPC, denied, rejected};
    use crate::{Decision, HeaderStyle, Rejection, Verdict, http::fields};

    fn of(decisions: &[Decision]) -> Status {
        if let Some(block) = Rejection::of_block(decisions) {
            return block.into();
        }
        let Some(denial) = Denial::of(decisions) else { return Status::ok("") };
        let mut headers = denied(&denial, GRPC, None).into_parts().0.headers;
        headers.remove(CONTENT_TYPE);
        fields::append(&mut headers, HeaderStyle::Ietf, decisions);
        Status::from_header_map(&headers).unwrap_or_else(|| Status::resource_exhausted(""))
    }

    /// The status that the layer would give, such as `RESOURCE_EXHAUSTED`, or `OK` if allowed.
    impl From<Decision> for Status {
        fn from(decision: Decision) -> Self {
            of(&[decision])
        }
    }

    /// The status that the layer would give, such as `RESOURCE_EXHAUSTED`, or `OK` if allowed.
    impl From<Verdict> for Status {
        fn from(verdict: Verdict) -> Self {
            of(verdict.decisions())
        }
    }

    /// The `INVALID_ARGUMENT`, `PERMISSION_DENIED` or `INTERNAL` that the layer would give.
    impl From<Rejection> for Status {
        fn from(rejection: Rejection) -> Self {
            let mut headers = rejected(&rejection, GRPC).into_parts().0.headers;
            headers.remove(CONTENT_TYPE);
            Self::from_header_map(&headers).unwrap_or_else(|| Self::internal(""))
        }
    }
}
