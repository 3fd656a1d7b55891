//! A client's socket, and noticing that the client has closed it.

use std::{
    future::{pending, poll_fn},
    io::{self, IoSlice},
    net::Shutdown,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, ready},
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::OwnedSemaphorePermit,
};

use super::activity::Activity;
use crate::send::poll_send;

const TOO_SLOW: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n\
    content-type: text/plain\r\ncontent-length: 26\r\n\r\nthe headers took too long\n";

/// It holds the connection's place, also once it has become a WebSocket.
pub(super) struct WatchedSocket {
    /// It writes through this half too.
    tcp: OwnedReadHalf,
    activity: Arc<Activity>,
    _place: OwnedSemaphorePermit,
}

/// A second handle on the socket, which neither reads nor writes.
pub(super) struct HangUp(Option<OwnedWriteHalf>);

impl WatchedSocket {
    pub(super) fn new(
        tcp: TcpStream,
        activity: Arc<Activity>,
        place: OwnedSemaphorePermit,
    ) -> (Self, HangUp) {
        let (tcp, other) = tcp.into_split();
        (Self { tcp, activity, _place: place }, HangUp(Some(other)))
    }
}

impl HangUp {
    /// Ends if the client closes while its request's body is untouched, as that of a waiting request
    /// is. hyper would find the close only behind that body.
    pub(super) async fn behind_a_body(self, activity: &Activity) {
        let mut closed = pin!(self.closed());
        poll_fn(|cx| {
            if activity.has_untouched_body() { closed.as_mut().poll(cx) } else { Poll::Pending }
        })
        .await;
    }

    async fn closed(&self) {
        // Of all interests, only this one wakes for a close and not for data.
        #[cfg(target_os = "linux")]
        if let Some(tcp) = &self.0
            && tcp.ready(tokio::io::Interest::PRIORITY).await.is_ok_and(|it| it.is_read_closed())
        {
            return;
        }
        pending().await
    }
}

impl Drop for HangUp {
    fn drop(&mut self) {
        // Dropping the half would shut the socket for writing.
        self.0.take().into_iter().for_each(OwnedWriteHalf::forget);
    }
}

impl Drop for WatchedSocket {
    fn drop(&mut self) {
        if self.activity.has_timed_out() {
            let _ = self.tcp.as_ref().try_write(TOO_SLOW);
        }
    }
}

impl AsyncRead for WatchedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.tcp).poll_read(cx, buffer))?;
        self.activity.note_bytes();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for WatchedSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        poll_send(self.tcp.as_ref(), cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(match SockRef::from(self.tcp.as_ref()).shutdown(Shutdown::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotConnected => Ok(()),
            result => result,
        })
    }
}
