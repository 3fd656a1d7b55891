//! What becomes of a call to a shared store.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use tokio::sync::oneshot;

use crate::{StoreError, error::Fault};

#[derive(Debug)]
pub(crate) enum Delivery<A> {
    Answered(A),
    /// The call did not run and never will, so it is safe to send again.
    NotRun(StoreError),
    /// The call may have run, and no answer will come.
    Lost(StoreError),
    /// The call was sent, and its deadline has passed. The ticket tells how it ends.
    Late(StoreError, Ticket<A>),
}

/// The future of a call's [`Delivery`]. Dropping it does not stop the call.
#[derive(Debug)]
pub(crate) struct Ticket<A>(oneshot::Receiver<Delivery<A>>);

/// The store's end of a [`Ticket`].
#[derive(Debug)]
pub(crate) struct Responder<A>(oneshot::Sender<Delivery<A>>);

impl<A> Delivery<A> {
    /// Waits out a late call. The result is never `Late`.
    pub(crate) async fn final_delivery(mut self) -> Self {
        while let Self::Late(_, ticket) = self {
            self = ticket.await;
        }
        self
    }

    pub(crate) fn error(&self) -> Option<&StoreError> {
        match self {
            Self::Answered(_) => None,
            Self::NotRun(error) | Self::Lost(error) | Self::Late(error, _) => Some(error),
        }
    }

    pub(crate) fn in_time(self) -> Result<A, StoreError> {
        match self {
            Self::Answered(answer) => Ok(answer),
            Self::NotRun(error) | Self::Lost(error) | Self::Late(error, _) => Err(error),
        }
    }
}

impl<A> Ticket<A> {
    pub(crate) fn new() -> (Responder<A>, Self) {
        let (sender, receiver) = oneshot::channel();
        (Responder(sender), Self(receiver))
    }
}

impl<A> Future for Ticket<A> {
    type Output = Delivery<A>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Delivery<A>> {
        let ended =
            |_| Delivery::Lost(StoreError::new(Fault::Connection, "the Redis task has ended"));
        Pin::new(&mut self.0).poll(cx).map(|delivery| delivery.unwrap_or_else(ended))
    }
}

impl<A> Responder<A> {
    pub(crate) fn deliver(self, delivery: Delivery<A>) {
        let _ = self.0.send(delivery);
    }

    /// Tells the caller to stop waiting, and gives the responder for how the call ends.
    pub(crate) fn defer(self, error: StoreError) -> Self {
        let (responder, ticket) = Ticket::new();
        self.deliver(Delivery::Late(error, ticket));
        responder
    }
}
