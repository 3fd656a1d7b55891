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

/// Drops the hop-by-hop headers, and any others that are `unwanted`, in one pass over the names.
fn drop_unwanted(headers: &mut HeaderMap, websocket: bool, unwanted: impl Fn(&HeaderName) -> bool) {
    let mut names = SmallVec::<[HeaderName; 4]>::new();
    for name in headers.keys() {
        if is_hop_by_hop(name) || unwanted(name) {
            names.push(name.clone());
        }
    }
    for name in &names {
        if name == TRANSFER_ENCODING {
            headers.remove(CONTENT_LENGTH);
        }
        headers.remove(name);
    }
    if websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
}

pub(super) fn drop_hop_by_hop(headers: &mut HeaderMap, websocket: bool) {
    drop_unwanted(headers, websocket, |_| false);
}

/// A header's lines that are not empty, each followed by the `separator`.
fn lines_of(headers: &HeaderMap, name: &HeaderName, separator: &[u8]) -> SmallVec<[u8; 64]> {
    let mut text = SmallVec::new();
    for line in headers.get_all(name).iter().filter(|line| !line.is_empty()) {
        text.extend_from_slice(line.as_bytes());
        text.extend_from_slice(separator);
    }
    text
}

/// Adds `peer` to the `chain` of addresses, which is empty or ends in a separator.
fn forwarded_for(mut chain: SmallVec<[u8; 64]>, peer: IpAddr) -> Option<HeaderValue> {
    match peer {
        // `Display` would take several times as long.
        IpAddr::V4(peer) => {
            for octet in peer.octets() {
                chain.extend(itoa::Buffer::new().format(octet).bytes());
                chain.push(b'.');
            }
            chain.pop();
        }
        IpAddr::V6(peer) => write!(chain, "{peer}").ok()?,
    }
    HeaderValue::from_bytes(&chain).ok()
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
    let is_trusted = peer.is_some_and(|peer| policy.trusts(peer));
    drop_unwanted(headers, websocket, |name| !is_trusted && names_client(name, policy));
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
    let chain =
        if is_trusted { lines_of(headers, &X_FORWARDED_FOR, b", ") } else { SmallVec::new() };
    if let Some(chain) = peer.and_then(|peer| forwarded_for(chain, peer)) {
        headers.insert(&X_FORWARDED_FOR, chain);
    }
    headers.entry(&X_FORWARDED_PROTO).or_insert(const { HeaderValue::from_static("http") });
    if let Some(host) = in_target {
        headers.insert(HOST, host);
    }
    if let Some(host) = headers.get(HOST).cloned() {
        headers.entry(&X_FORWARDED_HOST).or_insert(host);
    }
}
