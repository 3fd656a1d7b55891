//! The places that a request holds behind a layer.

use std::{fmt, sync::Arc};

use crate::{Decision, Verdict, limiter::Place};

/// Those that one layer gave. They are free once the last clone is dropped.
#[derive(Clone)]
pub(super) struct HeldPlaces(pub(super) Arc<Vec<Place>>);

impl HeldPlaces {
    /// `None` if the `decisions` were given no place.
    pub(super) fn take_from(decisions: &mut [Decision]) -> Option<Self> {
        let places: Vec<_> =
            decisions.iter_mut().filter_map(|it| Some(*it.take_place()?)).collect();
        (!places.is_empty()).then(|| Self(Arc::new(places)))
    }
}

/// Keeps a request's places under [concurrent](crate::Quota::concurrent) limits taken.
///
/// The layer holds them until the response's body has ended. Work that goes on after
/// that, such as a WebSocket, takes one of these with it:
///
/// ```
/// use axum::{Extension, extract::WebSocketUpgrade, response::Response};
/// use tower_weir::Decisions;
///
/// async fn handler(Extension(decisions): Extension<Decisions>, ws: WebSocketUpgrade) -> Response {
///     let places = decisions.places();
///     ws.on_upgrade(async |mut socket| {
///         while let Some(Ok(_message)) = socket.recv().await {}
///         drop(places);
///     })
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use = "it keeps the places only until it is dropped"]
pub struct Places(pub(super) Vec<HeldPlaces>);

impl Places {
    /// Takes them out of a `verdict`.
    pub(crate) fn of(verdict: &mut Verdict) -> Self {
        Self(Vec::from_iter(HeldPlaces::take_from(&mut verdict.0)))
    }

    #[cfg(feature = "reqwest-013")]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Debug for HeldPlaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.len().fmt(f)
    }
}
