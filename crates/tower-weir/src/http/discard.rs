//! Reading on after a request has been answered in its service's place.
//!
//! A server closes a connection whose request is dropped unread. A client that is still sending then
//! gets a broken pipe in place of the denial, and a proxy in front answers 502.

use std::{any::Any, future::poll_fn, pin::Pin, time::Duration};

use bytes::Bytes;
use http::{header::EXPECT, request::Parts};
use http_body::Body;
use tokio::{runtime::Handle, time::timeout};

const MOST_BYTES: usize = 64 << 20;
const LONGEST: Duration = Duration::from_secs(10);

/// Reads the `body` in the background and throws it away, if it is one that a server is receiving.
/// The layer takes any type for a body, so those are told apart here.
pub(super) fn discard<B: 'static>(request: &Parts, body: B) {
    // This client waits to be asked for its body.
    if request.headers.contains_key(EXPECT) {
        return;
    }
    let body: &mut dyn Any = &mut Some(body);
    discard_as::<hyper::body::Incoming>(body);
    #[cfg(feature = "axum-08")]
    discard_as::<axum::body::Body>(body);
    #[cfg(feature = "tonic-014")]
    if request.version < http::Version::HTTP_2 {
        discard_as::<tonic::body::Body>(body);
    }
}

fn discard_as<B: Body<Data = Bytes> + Unpin + Send + 'static>(body: &mut dyn Any) {
    let body = body.downcast_mut::<Option<B>>().and_then(Option::take);
    let Some(mut body) = body.filter(|body| !body.is_end_stream()) else { return };
    let Ok(runtime) = Handle::try_current() else { return };
    let read = async move {
        let mut bytes = 0;
        while bytes < MOST_BYTES {
            let next = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await.and_then(Result::ok);
            let Some(frame) = next else { return };
            bytes += frame.data_ref().map_or(0, Bytes::len);
        }
    };
    runtime.spawn(async { timeout(LONGEST, read).await });
}
