//! What handlers find in a request's extensions.

use std::{
    cell::Cell,
    fmt,
    net::IpAddr,
    sync::{Arc, Weak},
};

use http::Extensions;

use super::{
    places::{HeldPlaces, Places},
    stopwatch::Stopwatch,
};
use crate::{
    Decision,
    limiter::{DecisionList, Place},
};

/// The client's address and each limit's [`Decision`], from every
/// [`RateLimitLayer`](crate::RateLimitLayer) that the request has passed.
///
/// It is in the extensions of every forwarded request, exempt ones too.
///
/// ```
/// use axum::Extension;
/// use tower_weir::Decisions;
///
/// async fn handler(Extension(decisions): Extension<Decisions>) -> String {
///     format!("{:?} left", decisions.get("daily").map(|daily| daily.remaining()))
/// }
/// ```
#[derive(Clone)]
pub struct Decisions(Arc<OfLayer>);

thread_local! {
    /// What an earlier request has left, emptied, to spare the next one an allocation.
    static SPARE: Cell<Option<Arc<OfLayer>>> = const { Cell::new(None) };
}

#[derive(Default)]
struct OfLayer {
    client_ip: Option<IpAddr>,
    decisions: DecisionList,
    /// Not owned, so that a handler which keeps the decisions keeps no place by accident.
    places: Weak<Vec<Place>>,
    outer: Option<Decisions>,
}

impl Decisions {
    /// One more layer's, with those that `decide` fills in at once.
    #[inline]
    pub(super) fn new<T>(
        extensions: &Extensions,
        client_ip: Option<IpAddr>,
        decide: impl FnOnce(&mut DecisionList) -> T,
    ) -> (Self, T) {
        let outer = extensions.get::<Self>().cloned();
        let mut new = Self(SPARE.take().unwrap_or_default());
        let layer = new.unshared();
        layer.client_ip = client_ip;
        layer.outer = outer;
        let outcome = decide(&mut layer.decisions);
        (new, outcome)
    }

    /// Keeps its allocation for another request, unless a handler still has a clone.
    #[inline]
    pub(super) fn recycle(mut self) {
        let Some(layer) = Arc::get_mut(&mut self.0) else { return };
        layer.decisions.clear();
        layer.places = Weak::new();
        layer.outer = None;
        SPARE.set(Some(self.0));
    }

    /// For deciding them in the place where they stay, before any clone is made.
    #[inline]
    pub(super) fn innermost_mut(&mut self) -> &mut DecisionList {
        &mut self.unshared().decisions
    }

    /// Takes out the places that were given, before any clone is made.
    #[inline]
    pub(super) fn take_places(&mut self) -> Option<HeldPlaces> {
        self.innermost().iter().find(|decision| decision.is_for_a_place())?;
        let layer = self.unshared();
        let held = HeldPlaces::take_from(&mut layer.decisions)?;
        layer.places = Arc::downgrade(&held.0);
        Some(held)
    }

    #[inline]
    fn unshared(&mut self) -> &mut OfLayer {
        Arc::get_mut(&mut self.0).expect("it is not shared yet")
    }

    /// Those of the last layer that the request has reached.
    pub(super) fn innermost(&self) -> &[Decision] {
        &self.0.decisions
    }

    /// The client's address, as the innermost layer found it behind its trusted proxies.
    pub fn client_ip(&self) -> Option<IpAddr> {
        self.0.client_ip.or_else(|| self.0.outer.as_ref()?.client_ip())
    }

    /// The decision of the limit with this name, if it covered the request.
    pub fn get(&self, limit: &str) -> Option<&Decision> {
        let own = self.innermost().iter().find(|decision| decision.bucket().name() == limit);
        own.or_else(|| self.0.outer.as_ref()?.get(limit))
    }

    /// Every decision: the outermost layer's first, each in the order of its limits.
    pub fn iter(&self) -> impl Iterator<Item = &Decision> {
        let layers: Vec<&Self> = self.outwards().collect();
        layers.into_iter().rev().flat_map(Self::innermost)
    }

    /// A guard for the places that the request still holds, for work that outlasts its response.
    pub fn places(&self) -> Places {
        let held = self.outwards().filter_map(|layer| layer.0.places.upgrade().map(HeldPlaces));
        Places(held.collect())
    }

    /// `None` if no limit that covers the request [adapts](crate::Limit::adapt).
    pub fn stopwatch(&self) -> Option<Stopwatch> {
        Stopwatch::of(self.places().0.iter().flat_map(|held| held.0.iter()))
    }

    fn outwards(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.0.outer.as_ref())
    }
}

impl fmt::Debug for Decisions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}
