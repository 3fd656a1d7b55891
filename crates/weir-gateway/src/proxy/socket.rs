//! A socket to the upstream that reads an early answer even after a write has failed.
//!
//! An upstream may refuse an upload and close without reading it. Our next write then
//! fails, and hyper gives up on the connection with the refusal still unread. So a failed
//! write is held back for a moment, in which hyper reads.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

use crate::send::poll_send;

const GRACE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub(crate) struct UpstreamSocket {
    tcp: TcpStream,
    failure: Option<(io::ErrorKind, Pin<Box<Sleep>>)>,
}

impl UpstreamSocket {
    pub(super) fn new(tcp: TcpStream) -> Self {
        Self { tcp, failure: None }
    }
}

impl AsyncRead for UpstreamSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled = buffer.filled().len();
        ready!(Pin::new(&mut self.tcp).poll_read(cx, buffer))?;
        // The write has taken the socket's error, and a body that ends at the close would look whole.
        Poll::Ready(match &self.failure {
            Some((kind, _)) if buffer.filled().len() == filled => Err((*kind).into()),
            _ => Ok(()),
        })
    }
}

impl AsyncWrite for UpstreamSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            if let Some((kind, grace)) = &mut self.failure {
                return grace.poll_unpin(cx).map(|()| Err((*kind).into()));
            }
            match ready!(poll_send(&self.tcp, cx, slices)) {
                Err(error) => self.failure = Some((error.kind(), Box::pin(sleep(GRACE)))),
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.tcp).poll_shutdown(cx)
    }
}

impl Connection for UpstreamSocket {
    fn connected(&self) -> Connected {
        self.tcp.connected()
    }
}
