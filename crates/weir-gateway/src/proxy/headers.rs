//! The headers that a proxy drops and adds (RFC 9110, section 7.6.1).

use std::{io::Write, net::IpAddr};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Version,
    header::{CONNECTION, CONTENT_LENGTH, COOKIE, FORWARDED, HOST, TE, TRANSFER_ENCODING, UPGRADE},
    request::Parts,
};
use smallvec::SmallVec;
use tower_weir::Policy;

use crate::hop_by_hop::{has_token, is_hop_by_hop};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

fn names_client(name: &HeaderName, policy: &Policy) -> bool {
    name == FORWARDED
        || name == policy.client_ip_header()
        || name == "x-real-ip"
        || name.as_str().starts_with("x-forwarded-")
}

/// No other upgrade is passed on: a tunnel for `h2c` would carry requests past the limits.
pub(super) fn is_websocket<B>(request: &Request<B>) -> bool {
    has_token(request.headers(), UPGRADE, "websocket")
        && has_token(request.headers(), CONNECTION, "upgrade")
        && (request.version(), request.method()) == (Version::HTTP_11, &Method::GET)
}

fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    for name in headers.keys().filter(|name| unwanted(name)).cloned().collect::<SmallVec<[_; 4]>>()
    {
        headers.remove(name);
    }
}

pub(super) fn drop_hop_by_hop(headers: &mut HeaderMap, websocket: bool) {
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    remove_where(headers, is_hop_by_hop);
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

/// All of a header's lines, each followed by the `separator`.
fn lines_of(headers: &HeaderMap, name: &HeaderName, separator: &[u8]) -> SmallVec<[u8; 64]> {
    let mut text = SmallVec::new();
    for line in headers.get_all(name) {
        text.extend_from_slice(line.as_bytes());
        text.extend_from_slice(separator);
    }
    text
}

fn add_to_forwarded_for(headers: &mut HeaderMap, peer: IpAddr) {
    let mut chain = lines_of(headers, &X_FORWARDED_FOR, b", ");
    if write!(chain, "{peer}").is_ok()
        && let Ok(chain) = HeaderValue::from_bytes(&chain)
    {
        headers.insert(&X_FORWARDED_FOR, chain);
    }
}

/// Leaves the client's host in `Host`, whichever way it came.
pub(super) fn prepare_request(
    parts: &mut Parts,
    peer: Option<IpAddr>,
    policy: &Policy,
    websocket: bool,
) {
    let headers = &mut parts.headers;
    let takes_trailers = has_token(headers, TE, "trailers");
    let in_target =
        parts.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok());
    let host = in_target.or_else(|| headers.get(HOST).cloned());
    drop_hop_by_hop(headers, websocket);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // HTTP/2 may split cookies into lines, which HTTP/1.1 may not.
    if parts.version == Version::HTTP_2
        && let Some(cookies) = lines_of(headers, &COOKIE, b"; ").strip_suffix(b"; ")
        && let Ok(cookies) = HeaderValue::from_bytes(cookies)
    {
        headers.insert(COOKIE, cookies);
    }
    if !peer.is_some_and(|peer| policy.trusts(peer)) {
        remove_where(headers, |name| names_client(name, policy));
    }
    if let Some(peer) = peer {
        add_to_forwarded_for(headers, peer);
    }
    headers.entry(&X_FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    if let Some(host) = host {
        headers.entry(&X_FORWARDED_HOST).or_insert_with(|| host.clone());
        headers.insert(HOST, host);
    }
}
