//! A response body on its way to the client.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;

use super::{stream_place::StreamPlace, upload::Source};

pub(crate) struct Download {
    body: Incoming,
    _place: Option<StreamPlace>,
    source: Option<Source>,
}

impl Download {
    pub(super) fn new(body: Incoming, place: Option<StreamPlace>) -> Self {
        Self { body, _place: place, source: None }
    }

    /// Has the request's upload end when this does.
    pub(super) fn outlive(&mut self, source: Source) {
        self.source = Some(source);
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
