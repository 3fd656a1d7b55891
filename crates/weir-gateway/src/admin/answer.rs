//! The admin listener's responses, and reading a request's body.

use std::{io, time::Duration};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, LengthLimitError, Limited, combinators::UnsyncBoxBody};
use serde::Serialize;
use serde_json::json;
use tower_weir::internal::without_secrets;

use crate::{
    actions::problem::Problem,
    server::{HeldBody, RequestBody},
};

/// For an order or a look-up.
pub(super) const LARGEST_ORDER: usize = 64 << 10;
const LONGEST_UPLOAD: Duration = Duration::from_secs(60);
/// The page may load and ask nothing but this listener, and no other page may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub(super) type Answer = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(super) fn typed(content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    streamed(content_type, Full::new(body.into()).map_err(io::Error::other).boxed_unsync())
}

pub(super) fn streamed(
    content_type: &'static str,
    body: UnsyncBoxBody<Bytes, io::Error>,
) -> Answer {
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    headers.into_iter().fold(Response::new(body), |answer, (name, value)| with(answer, name, value))
}

pub(super) fn with(mut answer: Answer, name: HeaderName, value: &'static str) -> Answer {
    answer.headers_mut().insert(name, HeaderValue::from_static(value));
    answer
}

pub(super) fn json(value: &impl Serialize) -> Answer {
    typed("application/json", serde_json::to_string(value).unwrap_or_default() + "\n")
}

/// A problem document, as in RFC 9457.
pub(super) fn refusal(status: StatusCode, field: Option<&str>, detail: &str) -> Answer {
    let (title, code) = (status.canonical_reason(), status.as_u16());
    let document = json!({ "type": "about:blank", "title": title, "status": code, "detail": detail, "field": field });
    let mut answer = typed("application/problem+json", format!("{document}\n"));
    *answer.status_mut() = status;
    answer
}

/// It repeats nothing of what was `given` that may be a key.
pub(super) fn problem(problem: &Problem, given: &[u8]) -> Answer {
    // A command's flags are the API's fields.
    let cause = problem.cause().replace(" --", " ");
    let cause =
        without_secrets(&cause, &String::from_utf8_lossy(&given[..given.len().min(LARGEST_ORDER)]));
    match problem {
        Problem::Field(field, _) => {
            refusal(StatusCode::BAD_REQUEST, Some(field), &format!("{field}: {cause}"))
        }
        Problem::Unavailable(_) => refusal(StatusCode::SERVICE_UNAVAILABLE, None, &cause),
    }
}

pub(super) async fn read_body(body: RequestBody, most_bytes: usize) -> Result<Bytes, Answer> {
    match Limited::new(HeldBody::new(body, LONGEST_UPLOAD), most_bytes).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(refusal(
            StatusCode::PAYLOAD_TOO_LARGE,
            Some("body"),
            &format!("body: it has more than {most_bytes} bytes"),
        )),
        Err(error) => {
            Err(refusal(StatusCode::BAD_REQUEST, Some("body"), &format!("body: {error}")))
        }
    }
}
