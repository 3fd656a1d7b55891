//! Why a request got no response from the upstream.

use std::{error::Error, io};

pub(super) enum ForwardError {
    /// The request itself cannot be sent on.
    BadRequest,
    /// The client broke off its upload, of which a part may have been sent on.
    BadUpload,
    /// No connection could be opened, so nothing was sent.
    Unreached {
        cause: String,
        is_slow: bool,
    },
    Slow(String),
    /// A connection ended before the response came, as an idle one may while it is reused.
    Dropped(String),
    /// The upstream has said that it did nothing with the request.
    Unprocessed(String),
    Broken(String),
}

impl ForwardError {
    /// Whether the upstream has surely done nothing for the request.
    pub(super) fn is_unsent(&self) -> bool {
        matches!(self, Self::BadRequest | Self::Unreached { .. } | Self::Unprocessed(_))
    }

    pub(super) fn is_slow(&self) -> bool {
        matches!(self, Self::Slow(_) | Self::Unreached { is_slow: true, .. })
    }

    /// For an error in opening a connection.
    pub(super) fn connecting(error: &(dyn Error + 'static)) -> Self {
        let mut cause = describe(error);
        if let Some(cure) = chain(error)
            .filter_map(|error| error.downcast_ref())
            .find_map(tower_weir::internal::cure)
        {
            cause = format!("{cause}; {cure}");
        }
        Self::Unreached { cause, is_slow: has_kind(error, &[io::ErrorKind::TimedOut]) }
    }

    /// For an error on an open connection.
    pub(super) fn sending(error: &(dyn Error + 'static)) -> Self {
        use io::ErrorKind::{
            BrokenPipe, ConnectionAborted, ConnectionReset, TimedOut, UnexpectedEof,
        };
        let cause = describe(error);
        let mut of_hyper = chain(error).filter_map(|error| error.downcast_ref::<hyper::Error>());
        let of_http2 = chain(error).find_map(|error| error.downcast_ref::<h2::Error>());
        // h2 gives a GOAWAY only to the streams above the last one that it names.
        let was_turned_away = |error: &h2::Error| {
            error.is_remote()
                && (error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM))
        };
        if has_kind(error, &[TimedOut]) {
            Self::Slow(cause)
        } else if of_http2.is_some_and(was_turned_away) {
            Self::Unprocessed(cause)
        } else if of_hyper.any(|error| error.is_incomplete_message() || error.is_canceled())
            || of_http2.is_some_and(h2::Error::is_io)
            || has_kind(error, &[BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof])
        {
            Self::Dropped(cause)
        } else {
            Self::Broken(cause)
        }
    }
}

/// An `io::Error` leaves what it wraps out of its sources, so that is looked at too.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| match error.downcast_ref::<io::Error>() {
        Some(error) => Some(error.get_ref()?),
        None => (*error).source(),
    })
}

fn describe(error: &(dyn Error + 'static)) -> String {
    let mut causes: Vec<String> = chain(error).map(ToString::to_string).collect();
    causes.dedup();
    causes.join(": ")
}

fn has_kind(error: &(dyn Error + 'static), kinds: &[io::ErrorKind]) -> bool {
    chain(error)
        .filter_map(|error| error.downcast_ref::<io::Error>())
        .any(|error| kinds.contains(&error.kind()))
}
