//! What few checks have: the terms on which they share their bucket.

use std::sync::Arc;

use crate::{Check, Identity, bucket::Turn, store::Keys, telemetry::DecisionCounters};

#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub(crate) turn: Turn,
    /// Whose share it is, until that has been [put into the turn](Check::name_its_client).
    client: Option<Identity>,
    pub(crate) class: Option<Arc<ClassLabel>>,
    /// Once its request has waited, its place in the order of arrival.
    pub(crate) number: Option<u64>,
}

/// A class as metrics and logs know it.
pub(crate) struct ClassLabel {
    pub(crate) name: Box<str>,
    pub(crate) counters: DecisionCounters,
}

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
        self.terms.as_ref().map(|terms| terms.turn).filter(|turn| *turn != Turn::default())
    }

    /// Whether its request has been in a queue.
    #[inline]
    pub(crate) fn has_waited(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.number.is_some())
    }
}
