//! Sending a request to the upstream: how, how long it is waited for, and whether twice.

use std::{pin::Pin, time::Duration};

use anyhow::Result;
use futures_util::{
    FutureExt, TryFutureExt,
    future::{Either, select},
};
use http::{
    HeaderValue, Request, Response, Uri, Version,
    header::{HOST, TRANSFER_ENCODING},
    request::Parts,
    uri::{PathAndQuery, Scheme},
};
use http_body::Body;
use tokio::{
    task::unconstrained,
    time::{Instant, Sleep, sleep},
};

use tower_weir::TimedBody;
use weir_meter::Metered;

use super::{
    connector::connectors,
    download::Download,
    error::ForwardError,
    http1::Http1Pool,
    http2::Http2Pool,
    spare::Spare,
    stacks::Stacks,
    upload::{RequestBody, Source, Upload},
};

use crate::{
    config::{ProxyConfig, UpstreamUrl},
    rpc,
};

const MOST_TIMERS_A_THREAD: usize = 1_024;

pub(super) type Outcome = Result<Response<Download>, ForwardError>;

pub(super) struct Upstream {
    url: UpstreamUrl,
    /// The `Host` of a request that does not keep the client's.
    host: HeaderValue,
    settings: ProxyConfig,
    http1: Http1Pool,
    http2: Http2Pool,
    /// The timers of answered requests, for reuse. Postponing a timer takes no lock. Starting
    /// and stopping one each take the lock that all of tokio's timers share.
    timers: Stacks<Pin<Box<Sleep>>>,
}

impl Upstream {
    pub(super) fn new(url: &UpstreamUrl, settings: &ProxyConfig) -> Result<Self> {
        let [http1, http2] = connectors(url, settings)?;
        let origin = Uri::builder().scheme(url.scheme.clone()).authority(url.authority.clone());
        Ok(Self {
            url: url.clone(),
            host: host(url).parse()?,
            settings: settings.clone(),
            http1: Http1Pool::new(http1, origin.path_and_query("/").build()?, settings),
            http2: Http2Pool::new(http2, settings),
            timers: Stacks::new(),
        })
    }

    /// The upstream may have acted on a request whose connection was dropped, so only an
    /// idempotent one is sent again (RFC 9110, section 9.2.2). HTTP/2 can say that it has not
    /// (RFC 9113, section 8.7), and then any may be.
    ///
    /// This and what it calls are no `async fn`s, each of which would keep a copy of the
    /// request's head in the future that every request allocates.
    pub(super) fn send(
        &self,
        mut parts: Parts,
        body: TimedBody<RequestBody>,
        websocket: bool,
    ) -> Result<impl Future<Output = Outcome>, ForwardError> {
        let asked = rpc::deadline(&parts).unwrap_or_default().min(self.settings.max_deadline.get());
        let patience =
            self.settings.patience(parts.extensions.get::<Metered>().is_some()).max(asked);
        self.address(&mut parts, &body, websocket)?;
        let (source, upload) = Source::new(body, parts.version == Version::HTTP_2);
        let is_harmless = parts.method.is_idempotent() && source.is_empty();
        let mut spare =
            (is_harmless || parts.version == Version::HTTP_2).then(|| Spare::of(&parts));
        let version = parts.version;
        let mut sending = self.send_once(Request::from_parts(parts, upload), false);
        Ok(async move {
            let (mut timer, mut earlier) = (self.timer(patience), None);
            loop {
                let error = match patiently(&mut sending, &source, &mut timer, patience).await {
                    Ok(response) => {
                        self.timers.push_within(MOST_TIMERS_A_THREAD, timer);
                        return Ok(tie_to(source, response));
                    }
                    Err(error) => error,
                };
                let is_safe = match error {
                    ForwardError::Unprocessed(_) => true,
                    ForwardError::Dropped(_) => is_harmless,
                    _ => false,
                };
                let again = spare.take().filter(|_| is_safe);
                let again = again.and_then(|head| {
                    head.into_request(self.origin(version), source.start_again()?)
                });
                let Some(again) = again else {
                    // The upstream may have worked on the first try.
                    return Err(earlier.filter(|_| error.is_unsent()).unwrap_or(error));
                };
                earlier = Some(error).filter(|error| !error.is_unsent());
                sending = self.send_once(again, true);
            }
        })
    }

    fn timer(&self, length: Duration) -> Pin<Box<Sleep>> {
        let Some(mut timer) = self.timers.pop() else { return Box::pin(sleep(length)) };
        timer.as_mut().reset(Instant::now() + length);
        timer
    }

    /// Makes the client's request one for the upstream.
    fn address(
        &self,
        parts: &mut Parts,
        body: &impl Body,
        websocket: bool,
    ) -> Result<(), ForwardError> {
        let http2 = (self.settings.http2 || rpc::needs_http2(parts)) && !websocket;
        parts.version = if http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        parts.uri = self.uri(&parts.uri, parts.version).ok_or(ForwardError::BadRequest)?;
        // That is where hyper keeps the case.
        if !self.settings.preserve_header_case {
            parts.extensions.clear();
        }
        if http2 {
            parts.headers.remove(HOST);
        } else if !self.settings.preserve_host || !parts.headers.contains_key(HOST) {
            parts.headers.insert(HOST, self.host.clone());
        }
        // Unless told, hyper takes a GET of unknown length to have no body.
        if !http2 && body.size_hint().exact().is_none() && !body.is_end_stream() {
            parts.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        Ok(())
    }

    fn send_once(
        &self,
        request: Request<Upload>,
        is_second_try: bool,
    ) -> impl Future<Output = Outcome> + Unpin {
        if request.version() == Version::HTTP_2 {
            let sending = Box::pin(self.http2.send(request));
            sending
                .map_ok(|(response, place)| response.map(|body| Download::new(body, Some(place))))
                .left_future()
        } else {
            let sending = Box::pin(self.http1.send(request, is_second_try));
            sending.map_ok(|response| response.map(|body| Download::new(body, None))).right_future()
        }
    }

    /// What a target starts with. In HTTP/1.1 that is nothing.
    fn origin(&self, version: Version) -> http::uri::Builder {
        if version != Version::HTTP_2 {
            return Uri::builder();
        }
        Uri::builder().scheme(self.url.scheme.clone()).authority(self.url.authority.clone())
    }

    fn uri(&self, asked: &Uri, version: Version) -> Option<Uri> {
        let target = asked.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let uri = self.origin(version);
        match self.url.base.as_str() {
            "" if version != Version::HTTP_2 => Some(target.into()),
            "" => uri.path_and_query(target).build().ok(),
            _ if has_dot_dot(asked.path()) => None,
            base => uri.path_and_query(format!("{base}{target}")).build().ok(),
        }
    }
}

/// Without the port, if that is the scheme's own.
fn host(url: &UpstreamUrl) -> &str {
    let usual_port = if url.scheme == Scheme::HTTPS { 443 } else { 80 };
    if url.authority.port_u16() == Some(usual_port) {
        url.authority.host()
    } else {
        url.authority.as_str()
    }
}

/// An upstream that has refused a request may never read the rest.
fn tie_to(source: Source, mut response: Response<Download>) -> Response<Download> {
    match response.status().as_u16() {
        400.. => response.body_mut().outlive(source),
        _ => source.release(),
    }
    response
}

/// Waits for a response until `patience` has passed with no more of the request sent.
async fn patiently(
    mut sending: impl Future<Output = Outcome> + Unpin,
    source: &Source,
    timer: &mut Pin<Box<Sleep>>,
    patience: Duration,
) -> Outcome {
    loop {
        // Unconstrained, or an upstream that keeps the task busy would hide the timer.
        let outcome = match select(&mut sending, unconstrained(&mut *timer)).await {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        };
        match (outcome, source.progress()) {
            (Some(Err(_)), Some(upload)) if upload.failed => return Err(ForwardError::BadUpload),
            (Some(outcome), _) => return outcome,
            (None, Some(upload)) if upload.last_moved + patience > timer.deadline() => {
                timer.as_mut().reset(upload.last_moved + patience);
            }
            (None, _) => return Err(ForwardError::Slow(format!("no response in {patience:?}"))),
        }
    }
}

/// Such a path could leave the base, or come back into it past the limits on paths.
fn has_dot_dot(path: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\', ';']).any(|segment| segment == "..")
}
