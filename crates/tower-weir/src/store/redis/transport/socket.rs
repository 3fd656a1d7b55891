//! Keeping an error that a server sends before any command.
//!
//! A server that takes no more clients, or is in protected mode, says so at once and
//! closes. redis-rs drops a reply that no command is waiting for, and the cause with it.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A stream that reads nothing until it has been written to.
pub(super) struct ListensOnceAsked<S> {
    stream: S,
    has_asked: bool,
}

impl<S> ListensOnceAsked<S> {
    pub(super) fn new(stream: S) -> Self {
        Self { stream, has_asked: false }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ListensOnceAsked<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.has_asked {
            return Poll::Pending;
        }
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ListensOnceAsked<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        if !self.has_asked {
            self.has_asked = true;
            // One task both reads and writes, so this wakes the reader.
            cx.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
