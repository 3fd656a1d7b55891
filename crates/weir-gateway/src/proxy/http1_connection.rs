//! One HTTP/1.1 connection to the upstream, driven by whichever task is using it.
//!
//! With a task of its own, each request would cross to that task and its response back.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Fuse, FusedFuture},
    task::AtomicWaker,
};
use http::{Request, Response};
use hyper::{
    body::Incoming,
    client::conn::{TrySendError, http1},
};

use super::{connector::Stream, upload::Upload};

pub(super) struct Http1Connection {
    sender: http1::SendRequest<Upload>,
    driver: Fuse<BoxFuture<'static, hyper::Result<()>>>,
    user: Arc<User>,
    /// Wakes the user, if there is one.
    waker: Waker,
}

/// The task that is waiting on a connection. One that has moved on is not woken by it.
#[derive(Default)]
struct User(AtomicWaker);

impl Wake for User {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

impl Http1Connection {
    pub(super) async fn over(stream: Stream, builder: &http1::Builder) -> hyper::Result<Self> {
        let (sender, connection) = builder.handshake(stream).await?;
        let (driver, user) = (connection.with_upgrades().boxed().fuse(), Arc::<User>::default());
        Ok(Self { sender, driver, waker: user.clone().into(), user })
    }

    /// Drives the connection until the response's head has come. An error has the request in
    /// it if none of that was sent.
    pub(super) fn exchange(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Upload>>>> {
        let response = self.sender.try_send_request(request);
        async move {
            // Unconstrained, or tokio could hide the response to make the task yield.
            let mut response = pin!(tokio::task::unconstrained(response));
            let outcome = poll_fn(|cx| {
                self.drive(cx);
                // It can only have come just now, so nobody needs waking.
                response.poll_unpin(&mut Context::from_waker(Waker::noop()))
            });
            let outcome = outcome.await;
            self.user.0.take();
            outcome
        }
    }

    /// Whether both bodies have passed, and it can take another request.
    pub(super) fn is_free(&self) -> bool {
        self.sender.is_ready()
    }

    /// Drives the connection until it is free, or else has closed or become a tunnel.
    pub(super) async fn finish(mut self) -> Option<Self> {
        poll_fn(|cx| {
            self.drive(cx);
            let is_over = self.is_free() || self.driver.is_terminated();
            if is_over { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        self.user.0.take();
        self.is_free().then_some(self)
    }

    /// For one that nobody uses, and so nobody has looked at.
    pub(super) fn is_still_open(&mut self) -> bool {
        self.drive(&Context::from_waker(Waker::noop()));
        self.is_free()
    }

    /// Ends it in good order, which TLS needs, as far as that takes no waiting.
    pub(super) fn close(self) {
        drop(self.sender);
        self.driver.now_or_never();
    }

    fn drive(&mut self, cx: &Context<'_>) {
        self.user.0.register(cx.waker());
        // An error goes to the response or to its body too.
        let _ = self.driver.poll_unpin(&mut Context::from_waker(&self.waker));
    }
}
