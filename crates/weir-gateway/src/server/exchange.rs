//! One request on its way to the handler, and its response on the way back.

use std::{cell::RefCell, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{FutureExt, future};
use http::{
    HeaderMap, HeaderValue, Request, Response, StatusCode, Uri,
    header::{CONNECTION, HOST},
};
use http_body_util::{Either, Full};
use hyper::body::Incoming;

use super::{
    activity::{Activity, WatchedBody},
    handler::Handler,
    request_body::RequestBody,
};
use crate::{
    access_log::{self, AccessLog},
    hop_by_hop::{drop_connection_options, has_transfer_coding},
    logging::Sampler,
    response::plain,
};

type Answer<B> = Response<WatchedBody<Either<B, Full<Bytes>>>>;

/// What all of a connection's requests pass through.
pub(super) struct ConnectionService<H> {
    /// The connection's own clone. One for each request would have all cores write the same reference counts.
    pub(super) handler: RefCell<H>,
    pub(super) peer: SocketAddr,
    pub(super) activity: Arc<Activity>,
    pub(super) linger_timeout: Duration,
    pub(super) refusals: Arc<Sampler>,
    pub(super) access_log: AccessLog,
}

impl<H: Handler> ConnectionService<H> {
    pub(super) fn answer(
        &self,
        mut request: Request<Incoming>,
    ) -> impl Future<Output = Result<Answer<H::Body>, Infallible>> + Send + use<H> {
        let mut exchange = self.activity.start_request(self.access_log.start_line(&mut request));
        let (mut request, rest) = RequestBody::wrap(request, &self.activity, self.linger_timeout);
        let response = if let Some((status, cause)) = refusal(request.uri(), request.headers()) {
            if let Some(skipped) = self.refusals.sample() {
                tracing::info!(cause = cause.trim_end(), skipped, "refused a malformed request");
            }
            future::ready(plain(status, cause).map(Either::Right)).left_future()
        } else {
            drop_connection_options(request.headers_mut());
            request.extensions_mut().insert(self.peer);
            if exchange.line.is_some() {
                let (head, body) = request.into_parts();
                access_log::note_sender(&head);
                request = Request::from_parts(head, body);
            }
            let handled = self.handler.borrow_mut().call(request);
            handled.map(|Ok(response)| response.map(Either::Left)).right_future()
        };
        response.map(move |mut response| {
            let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
            if let Some(rest) = rest.filter(|rest| rest.ends_the_connection() && !is_upgrade) {
                rest.activity.note_unread_request();
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            if let Some(line) = &mut exchange.line {
                line.note_status(response.status());
            }
            Ok(response.map(|body| WatchedBody::new(body, exchange)))
        })
    }
}

/// For a request that the upstream could read otherwise than the limits do (RFC 9112, 3.2 and 6.1).
fn refusal(target: &Uri, headers: &HeaderMap) -> Option<(StatusCode, &'static str)> {
    let mut hosts = headers.get_all(HOST).into_iter();
    if hosts.next().is_some_and(|host| is_malformed(host.as_bytes())) || hosts.next().is_some() {
        Some((StatusCode::BAD_REQUEST, "the Host header is repeated or malformed\n"))
    } else if target.authority().is_some_and(|host| host.as_str().contains('@')) {
        Some((StatusCode::BAD_REQUEST, "the request's target has a user name\n"))
    } else if has_transfer_coding(headers) {
        Some((StatusCode::NOT_IMPLEMENTED, "no transfer coding but chunked is taken\n"))
    } else {
        None
    }
}

/// Whether it has more than a name, and a port of digits.
fn is_malformed(host: &[u8]) -> bool {
    let has_address = host.starts_with(b"[") && host.contains(&b']');
    let after_address = host.iter().skip_while(|byte| has_address && **byte != b']');
    let mut port = after_address.skip_while(|byte| **byte != b':').skip(1);
    host.iter().any(|byte| b" \t/\\?#@".contains(byte)) || !port.all(u8::is_ascii_digit)
}
