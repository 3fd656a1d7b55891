//! `forward_auth`: deciding on a request that another proxy describes.
//!
//! The call is turned into that request before the limits see it. Only one family of headers is read:
//! a proxy passes on those of the other as a client has made them up.

use std::{
    convert::Infallible,
    future::ready,
    net::SocketAddr,
    sync::{Arc, Once},
    task::{Context, Poll},
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{
    HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header::HOST,
    request::Parts, uri::PathAndQuery,
};
use http_body_util::{Either, Full};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use tower::Service;
use tower_weir::Policy;

use crate::{access_log, config::AuthHeaders, logging::Sampler, response::plain};

const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const ORIGINAL_METHOD: HeaderName = HeaderName::from_static("x-original-method");
const ORIGINAL_URL: HeaderName = HeaderName::from_static("x-original-url");
/// What a proxy may let through in a target, and a URI cannot hold. Limits decode it again.
const UNFIT: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

/// Whose calls are believed, which a reload may change.
#[derive(Clone)]
pub(crate) struct ForwardAuth(Arc<Shared>);

struct Shared {
    policy: ArcSwap<Policy>,
    headers: AuthHeaders,
    mistakes: Sampler,
}

/// Why a call gets no verdict.
enum Refusal {
    Untrusted,
    Lacks(HeaderName),
    /// The client's doing.
    Malformed(&'static str),
}

/// The answer to a call that the limits let through.
pub(crate) fn allow<B>(
    _: Request<B>,
) -> impl Future<Output = Result<Response<Full<Bytes>>, Infallible>> + use<B> {
    ready(Ok(Response::default()))
}

/// For a gateway that has no upstream, and is not in this mode. Its limits see only the call, so its
/// 200 would let every request through.
pub(crate) fn refusal_if_asked<B>(call: &Request<B>) -> Option<Response<Full<Bytes>>> {
    const FIX: &str = "a proxy asks for a verdict on another request; set forward_auth = true\n";
    static WARNED: Once = Once::new();
    [URI, ORIGINAL_URL].iter().any(|name| call.headers().contains_key(name)).then(|| {
        WARNED.call_once(|| tracing::error!("{}", FIX.trim_end()));
        plain(StatusCode::INTERNAL_SERVER_ERROR, FIX)
    })
}

impl ForwardAuth {
    pub(crate) fn new(policy: Policy, headers: AuthHeaders) -> Self {
        Self(Arc::new(Shared {
            policy: ArcSwap::from_pointee(policy),
            headers,
            mistakes: Sampler::default(),
        }))
    }

    pub(crate) fn reload(&self, policy: Policy) {
        self.0.policy.store(Arc::new(policy));
    }

    pub(crate) fn around<S>(&self, inner: S) -> Described<S> {
        Described { forward_auth: self.clone(), inner }
    }

    fn refuse(&self, refusal: Refusal, call: &Parts) -> Response<Full<Bytes>> {
        let fix = match refusal {
            Refusal::Malformed(cause) => return plain(StatusCode::BAD_REQUEST, cause),
            Refusal::Untrusted => {
                "if this peer is your proxy, add its address to trusted_proxies".to_owned()
            }
            Refusal::Lacks(header)
                if header == METHOD && call.headers.contains_key(ORIGINAL_URL) =>
            {
                "if this is ingress-nginx, set forward_auth_headers = \"x-original\"".to_owned()
            }
            Refusal::Lacks(header) => format!(
                "it lacks {header}; have the proxy set that, as in nginx's `proxy_set_header {header} {};`",
                nginx_variable(&header)
            ),
        };
        if let Some(skipped) = self.0.mistakes.sample() {
            let peer =
                call.extensions.get::<SocketAddr>().map(|peer| tracing::field::display(peer.ip()));
            tracing::error!(peer, skipped, "a forward-auth call gets a 500: {fix}");
        }
        plain(
            StatusCode::INTERNAL_SERVER_ERROR,
            "forward-auth is not set up for this call; the gateway's log has the fix\n",
        )
    }
}

fn nginx_variable(header: &HeaderName) -> &'static str {
    let known = [
        (METHOD, "$request_method"),
        (URI, "$request_uri"),
        (FORWARDED_HOST, "$host"),
        (ORIGINAL_METHOD, "$request_method"),
        (ORIGINAL_URL, "$scheme://$http_host$request_uri"),
    ];
    known
        .into_iter()
        .find(|(name, _)| name == header)
        .map_or("$remote_addr", |(_, variable)| variable)
}

/// Makes `call` the request that it describes.
fn describe(call: &mut Parts, policy: &Policy, headers: AuthHeaders) -> Result<(), Refusal> {
    if !call.extensions.get::<SocketAddr>().is_some_and(|peer| policy.trusts(peer.ip())) {
        return Err(Refusal::Untrusted);
    }
    let (method, (host, target)) = match headers {
        AuthHeaders::XForwarded => {
            let (method, target) = (filled(call, METHOD)?, filled(call, URI)?);
            // The host is empty for an HTTP/1.0 request without one.
            (method, (only(call, FORWARDED_HOST)?, target))
        }
        AuthHeaders::XOriginal => {
            let (method, url) = (filled(call, ORIGINAL_METHOD)?, filled(call, ORIGINAL_URL)?);
            (method, host_and_target(&url).ok_or(Refusal::Malformed("the URL is malformed\n"))?)
        }
    };
    if call.headers.get(policy.client_ip_header()).is_none_or(HeaderValue::is_empty) {
        return Err(Refusal::Lacks(policy.client_ip_header().clone()));
    }
    call.method = Method::from_bytes(method.as_bytes())
        .map_err(|_| Refusal::Malformed("the method is malformed\n"))?;
    call.uri = path_and_query(&target)
        .ok_or(Refusal::Malformed("the request target is not a path\n"))?
        .into();
    call.headers.insert(HOST, host);
    Ok(())
}

/// The host is the client's own text, so it ends at the first slash, whatever else is in it.
fn host_and_target(url: &HeaderValue) -> Option<(HeaderValue, HeaderValue)> {
    let rest =
        [&b"http://"[..], b"https://"].iter().find_map(|it| url.as_bytes().strip_prefix(*it))?;
    let (host, target) = rest.split_at(rest.iter().position(|byte| *byte == b'/')?);
    let is_plain = !host.iter().any(|byte| b"?#@\\".contains(byte));
    HeaderValue::from_bytes(host)
        .ok()
        .filter(|_| is_plain)
        .zip(HeaderValue::from_bytes(target).ok())
}

fn filled(call: &Parts, name: HeaderName) -> Result<HeaderValue, Refusal> {
    Some(only(call, name.clone())?).filter(|value| !value.is_empty()).ok_or(Refusal::Lacks(name))
}

/// Of two, one may be the client's.
fn only(call: &Parts, name: HeaderName) -> Result<HeaderValue, Refusal> {
    let mut values = call.headers.get_all(&name).into_iter();
    match (values.next(), values.next()) {
        (Some(value), None) => Ok(value.clone()),
        (None, _) => Err(Refusal::Lacks(name)),
        _ => Err(Refusal::Malformed("a header that describes the request is repeated\n")),
    }
}

/// Servers differ on whether a `#` ends the path, so a target with one is not taken.
fn path_and_query(target: &HeaderValue) -> Option<PathAndQuery> {
    let target = percent_encode(target.as_bytes(), UNFIT).to_string();
    let uri: Uri = target.parse().ok().filter(|_| !target.contains('#'))?;
    uri.into_parts().path_and_query
}

#[derive(Clone)]
pub(crate) struct Described<S> {
    forward_auth: ForwardAuth,
    inner: S,
}

impl<S, B, R> Service<Request<B>> for Described<S>
where
    S: Service<Request<B>, Response = Response<R>, Error = Infallible, Future: Send + 'static>,
    R: Send + 'static,
{
    type Response = Response<Either<R, Full<Bytes>>>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Request<B>) -> Self::Future {
        let (mut request, body) = call.into_parts();
        if let Err(refusal) =
            describe(&mut request, &self.forward_auth.0.policy.load(), self.forward_auth.0.headers)
        {
            return ready(Ok(self.forward_auth.refuse(refusal, &request).map(Either::Right)))
                .boxed();
        }
        access_log::note_described(&request);
        let verdict = self.inner.call(Request::from_parts(request, body));
        verdict.map(|Ok(response)| Ok(response.map(Either::Left))).boxed()
    }
}
