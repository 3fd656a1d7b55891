//! Setting and reading a check's terms.

use std::time::Duration;

use super::terms::{ClassLabel, Terms};
use crate::{
    Check, Identity,
    bucket::{Micros, Turn},
    limiter::places::ceiling::Target,
    store::Keys,
};

impl Check {
    /// Shares the bucket fairly between clients, as under [`Limit::fair_by`](crate::Limit::fair_by).
    /// It does nothing for a windowed quota.
    ///
    /// ```
    /// use tower_weir::{Bucket, Check, Identity, Limiter, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let queue = Bucket::new("queue", Identity::global(), Quota::per_hour(100))?;
    /// let job = |tenant| [Check::new(queue.clone(), 1).fair_by(Identity::new(tenant))];
    /// while limiter.check_all(job("noisy")).await.is_allowed() {}
    /// assert!(limiter.check_all(job("quiet")).await.is_allowed());
    /// # Ok(()) }
    /// ```
    pub fn fair_by(mut self, client: Identity) -> Self {
        self.terms_mut().client = Some(client);
        self.shared = true;
        self
    }

    /// Gives its client this many times the usual share, and as many turns in a queue. 0 counts as 1.
    pub fn weight(mut self, weight: u16) -> Self {
        self.terms_mut().turn.weight = if weight > 1 { weight } else { 0 };
        self
    }

    /// Sets its priority, on a scale from 0 to `highest` that all checks of the bucket use.
    /// A higher one goes first, as a [`Class`](crate::Class)'s does. It does nothing for a windowed quota.
    pub fn priority(mut self, priority: u8, highest: u8) -> Self {
        let turn = &mut self.terms_mut().turn;
        (turn.tier, turn.last_tier) = (highest.saturating_sub(priority), highest);
        self
    }

    /// Lets the places of a concurrent quota adapt, as under [`Limit::adapt`](crate::Limit::adapt).
    /// The work is timed until its decision is dropped, or is [marked](crate::Decision::report_overload).
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_weir::{Bucket, Check, Identity, Limiter, Quota};
    ///
    /// # async fn query() -> Result<(), ()> { Ok(()) }
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// # let limiter = Limiter::in_memory();
    /// let database = Bucket::new("database", Identity::global(), Quota::concurrent(100))?;
    /// let place = limiter.check_all([Check::new(database, 1).adapt(Duration::from_millis(200), 1)]).await;
    /// if place.is_allowed() && query().await.is_err() {
    ///     place.decisions()[0].report_overload();
    /// }
    /// # Ok(()) }
    /// ```
    pub fn adapt(mut self, latency: Duration, min: u64) -> Self {
        if self.bucket.quota.is_concurrent() {
            let terms = self.terms_mut();
            (terms.target, terms.turn.adapts) =
                (Some(Target { latency: Micros::of(latency), min }), true);
        }
        self
    }

    pub(crate) fn target(&self) -> Option<Target> {
        self.terms.as_ref()?.target
    }

    /// The name of its request's [`Class`](crate::Class), or `default` if that is in none.
    /// `None` if its limit has no classes.
    pub fn class(&self) -> Option<&str> {
        Some(&self.class_label()?.name)
    }

    #[inline]
    pub(crate) fn class_label(&self) -> Option<&ClassLabel> {
        self.terms.as_ref()?.class.as_deref()
    }

    /// Gives its turn the number that every instance knows its client by.
    #[inline]
    pub(crate) fn name_its_client(&mut self, keys: &Keys) {
        let Some(terms) = &mut self.terms else { return };
        if let Some(client) = terms.client.take() {
            let [a, b, c, d, ..] = client.digest(keys).bits();
            terms.turn.client = u32::from_le_bytes([a, b, c, d]).max(1);
        }
    }

    pub(crate) fn terms_mut(&mut self) -> &mut Terms {
        self.terms.get_or_insert_default()
    }

    /// `None` if its take is like any other.
    #[inline]
    pub(crate) fn turn(&self) -> Option<Turn> {
        let turn = self.terms.as_ref().map(|terms| terms.turn);
        if self.shadow && self.max_wait > Micros::ZERO {
            // It does not wait, so it takes the tokens that it would have waited for.
            let early = self.max_wait.0.try_into().unwrap_or(u32::MAX);
            return Some(Turn { early, ..turn.unwrap_or_default() });
        }
        turn.filter(|turn| *turn != Turn::default())
    }

    /// Whether its request has been in a queue.
    #[inline]
    pub(crate) fn has_waited(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.number.is_some())
    }
}
