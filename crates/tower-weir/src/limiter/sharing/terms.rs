//! A check's fair share, priority, weight and latency target. Few checks have any.

use std::sync::Arc;

use crate::{
    Identity, bucket::Turn, limiter::places::ceiling::Target, telemetry::DecisionCounters,
};

#[derive(Clone, Default)]
pub(crate) struct Terms {
    pub(crate) turn: Turn,
    /// Whose share it is, until that has been put into the turn.
    pub(super) client: Option<Identity>,
    pub(super) target: Option<Target>,
    pub(crate) class: Option<Arc<ClassLabel>>,
    /// Once its request has waited, its place in the order of arrival.
    pub(crate) number: Option<u64>,
}

/// A class as metrics and logs know it.
pub(crate) struct ClassLabel {
    pub(crate) name: Box<str>,
    pub(crate) counters: DecisionCounters,
}
