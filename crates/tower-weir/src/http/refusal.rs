//! The responses that the layer gives in place of the inner service's.

use std::{cmp::Reverse, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_TYPE, RETRY_AFTER, VARY},
};

use super::{accept::prefers_html, fields};
use crate::{Decision, HeaderStyle, Rejection, Verdict, bucket::Micros, policy::Denied};

const PROBLEM: &str = "application/problem+json";
const PROBLEM_TYPES: &str = "https://iana.org/assignments/http-problem-types";

/// The 400, 403 or 500 that the layer would give.
impl From<Rejection> for Response<Bytes> {
    fn from(rejection: Rejection) -> Self {
        let status = rejection.status();
        let (title, code) = (status.canonical_reason().unwrap_or_default(), status.as_u16());
        problem(status, format!(r#"{{"title":"{title}","status":{code},"detail":"{rejection}"}}"#))
    }
}

/// What a request's decisions come to, if some deny.
#[derive(Debug)]
pub(super) struct Denial<'a> {
    decisions: &'a [Decision],
    /// No limit found its bucket short: they could not be checked.
    pub(super) is_unavailable: bool,
    /// The longest wait. `None` if some limit will never let the request in.
    pub(super) retry_after: Option<Duration>,
}

impl<'a> Denial<'a> {
    pub(super) fn of(decisions: &'a [Decision]) -> Option<Self> {
        let denying = || decisions.iter().filter(|decision| decision.denies());
        denying().next()?;
        let is_unavailable = denying().all(Decision::is_unavailable);
        Some(Self { decisions, is_unavailable, retry_after: Verdict::longest_wait(decisions) })
    }

    /// The limits' names, which need no escaping anywhere.
    fn violated(&self) -> Vec<&str> {
        let is_cause = |d: &&Decision| d.denies() && d.is_unavailable() == self.is_unavailable;
        self.decisions.iter().filter(is_cause).map(|decision| decision.bucket().name()).collect()
    }

    /// For protocols that have a line of text with their error code.
    pub(super) fn message(&self) -> String {
        let cause = if self.is_unavailable { "cannot be checked" } else { "exceeded" };
        let why = Verdict::misfit(self.decisions).map(|why| format!("; {why}")).unwrap_or_default();
        format!("rate limit {cause}: {}{why}", self.violated().join(", "))
    }

    pub(super) fn retry_after_millis(&self) -> Option<u64> {
        self.retry_after.map(|wait| Micros::of(wait).rounded_up_to(Micros::MILLISECOND))
    }

    fn retry_after_seconds(&self) -> Option<u64> {
        self.retry_after.map(|wait| Micros::of(wait).rounded_up_to(Micros::SECOND).max(1))
    }

    pub(super) fn to_http(&self) -> Response<Bytes> {
        self.to_problem(match self.is_unavailable {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::TOO_MANY_REQUESTS,
        })
    }

    fn to_problem(&self, status: StatusCode) -> Response<Bytes> {
        let (kind, title) = match self.is_unavailable {
            true => ("temporary-reduced-capacity", "Service Unavailable"),
            false => ("quota-exceeded", "Too Many Requests"),
        };
        let (code, violated) = (status.as_u16(), self.violated().join(r#"",""#));
        let detail = Verdict::misfit(self.decisions).map(|why| format!(r#","detail":"{why}""#));
        let detail = detail.unwrap_or_default();
        let body = format!(
            r#"{{"type":"{PROBLEM_TYPES}#{kind}","title":"{title}","status":{code},"violated-policies":["{violated}"]{detail}}}"#
        );
        let mut response = problem(status, body);
        self.add_retry_after(response.headers_mut());
        response
    }

    /// In the policy's own form. That tells a client that it is over a limit, so a 503 stays.
    pub(super) fn to_custom(&self, form: &Denied, request: &HeaderMap) -> Response<Bytes> {
        if self.is_unavailable {
            return self.to_http();
        }
        let usual_type = form.body.as_ref().and_then(|body| body.content_type.to_str().ok());
        let html =
            form.html.as_ref().filter(|_| prefers_html(request, usual_type.unwrap_or(PROBLEM)));
        let mut response = match html.or(form.body.as_ref()) {
            Some(page) => {
                let body = page.fill(self.slowest_limit(), self.retry_after_seconds());
                own(form.status, page.content_type.clone(), body)
            }
            None => self.to_problem(form.status),
        };
        if form.html.is_some() {
            response.headers_mut().insert(VARY, HeaderValue::from_static("accept"));
        }
        self.add_retry_after(response.headers_mut());
        response
    }

    /// The first of the limits that the client must wait the longest for.
    fn slowest_limit(&self) -> &str {
        let short = self.decisions.iter().filter(|d| d.denies() && !d.is_unavailable());
        let slowest = short.min_by_key(|d| Reverse(d.retry_after().unwrap_or(Duration::MAX)));
        slowest.map_or("", |decision| decision.bucket().name())
    }

    pub(super) fn add_retry_after(&self, headers: &mut HeaderMap) {
        if let Some(seconds) = self.retry_after_seconds() {
            headers.entry(RETRY_AFTER).or_insert_with(|| seconds.into());
        }
    }
}

fn problem(status: StatusCode, body: String) -> Response<Bytes> {
    own(status, HeaderValue::from_static(PROBLEM), body)
}

pub(super) fn own(
    status: StatusCode,
    kind: HeaderValue,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, kind);
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

fn answer(decisions: &[Decision]) -> Response<Bytes> {
    if let Some(block) = Rejection::of_block(decisions) {
        return block.into();
    }
    let mut response = Denial::of(decisions).map(|denial| denial.to_http()).unwrap_or_default();
    fields::append(response.headers_mut(), HeaderStyle::Ietf, decisions);
    response
}

/// The 429, 403 or 503 that the layer would give, or an empty 200 if it was allowed.
impl From<Decision> for Response<Bytes> {
    fn from(decision: Decision) -> Self {
        answer(&[decision])
    }
}

/// The 429, 403 or 503 that the layer would give, or an empty 200 if it was allowed.
impl From<Verdict> for Response<Bytes> {
    fn from(verdict: Verdict) -> Self {
        answer(verdict.decisions())
    }
}

#[cfg(feature = "axum-08")]
macro_rules! into_response {
    ($($answer:ty),+) => {$(
        /// The response that it converts into.
        impl axum::response::IntoResponse for $answer {
            fn into_response(self) -> axum::response::Response {
                Response::<Bytes>::from(self).map(axum::body::Body::from)
            }
        }
    )+};
}

#[cfg(feature = "axum-08")]
into_response!(Decision, Verdict, Rejection);
