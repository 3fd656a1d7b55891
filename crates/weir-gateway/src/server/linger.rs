//! Reading on after an answer that was given early.
//!
//! Closing a socket with bytes unread resets the connection. A client that is still
//! sending then gets a broken pipe in place of the answer, and a proxy takes the gateway
//! for dead. So what is left of the request is read and thrown away, within bounds.

use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy, sink},
    time::timeout,
};

const MOST_BYTES: u64 = 64 << 20;

/// Ends our side of the connection, and reads until the client ends its own.
pub(super) async fn linger(tcp: &mut (impl AsyncRead + AsyncWrite + Unpin), longest: Duration) {
    let _ = tcp.shutdown().await;
    let _ = timeout(longest, copy(&mut tcp.take(MOST_BYTES), &mut sink())).await;
}

/// Reads one request's body, and leaves its connection open.
pub(super) async fn discard(body: Incoming, longest: Duration) {
    let mut body = Limited::new(body, MOST_BYTES as usize);
    let _ = timeout(longest, async { while let Some(Ok(_)) = body.frame().await {} }).await;
}
