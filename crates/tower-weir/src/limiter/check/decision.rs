//! What one limit says to one request.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use smallvec::SmallVec;

use super::{
    input::Check,
    outcome::{Outcome, Status},
};
use crate::{
    Source,
    bucket::Micros,
    limiter::{
        bucket::Bucket,
        places::{ceiling::Ending, place::Place},
        usage::{bill::Bill, estimates::Taken, meter::Meter},
    },
    telemetry::OutcomeLabel,
};

pub(crate) type DecisionList = SmallVec<[Decision; 1]>;

/// What one limit says to one request.
///
/// A denial converts into its answer: an `http::Response<Bytes>`, an axum
/// response, or a `tonic::Status`.
///
/// One that a limiter gave for a [concurrent](crate::Quota::concurrent) quota holds its
/// place until it is dropped.
#[must_use = "a denial has no effect unless it is acted on"]
pub struct Decision {
    check: Check,
    outcome: Outcome,
    /// Made only for a refund or a reservation.
    taken: OnceLock<Arc<Taken>>,
    place: Option<Box<Place>>,
    /// If its request was admitted, and its limit has tracking.
    pub(crate) bill: Option<Arc<Bill>>,
}

impl Decision {
    #[inline]
    pub(crate) fn new(check: Check, outcome: Outcome) -> Self {
        Self { check, outcome, taken: OnceLock::new(), place: None, bill: None }
    }

    #[inline]
    pub(crate) fn holding(mut self, place: Option<Box<Place>>) -> Self {
        self.place = place;
        self
    }

    /// For a layer, which ties the place to the response instead.
    #[inline]
    pub(crate) fn take_place(&mut self) -> Option<Box<Place>> {
        self.place.take()
    }

    /// Whether the cost fitted. A shadow limit says `false` for a request that it would deny.
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.outcome.is_allowed()
    }

    /// Whether the limit only reports.
    #[inline]
    pub fn is_shadow(&self) -> bool {
        self.check.shadow
    }

    /// The whole tokens left, or the free places, without those that are kept for others.
    #[inline]
    pub fn remaining(&self) -> u64 {
        let Outcome { status, share, level, .. } = self.outcome;
        let free = self.check.bucket.quota.burst.saturating_sub(level.used + level.kept);
        match status {
            Status::Unavailable | Status::Blocked => 0,
            Status::Short if self.check.bucket.quota.is_counter() => 0,
            _ if level.is_paused() => 0,
            _ if share > 1 => free / u64::from(share),
            _ => free,
        }
    }

    /// The tokens that are missing from a full bucket, [debt](Self::debt) included. Under a
    /// windowed quota with no larger burst, that is the use so far in this window.
    pub fn used(&self) -> u64 {
        self.outcome.level.used / u64::from(self.outcome.share)
    }

    /// The tokens used beyond the burst: charged afterwards, or used under a larger quota.
    pub fn debt(&self) -> u64 {
        let burst = self.check.bucket.quota.burst;
        self.outcome.level.used.saturating_sub(burst) / u64::from(self.outcome.share)
    }

    /// How long until the same cost would fit. `None` if it was allowed, or
    /// never will be: the cost is above the burst, the rate is 0, or the client is blocked.
    /// Nobody knows when a place will be free, so for a concurrent quota it is a second.
    pub fn retry_after(&self) -> Option<Duration> {
        let wait = match self.outcome.status {
            Status::Short if self.is_for_a_place() && !self.check.never_fits() => Micros::SECOND,
            Status::Short => {
                let op = self.check.op_on_share(self.outcome.share);
                self.outcome.level.wait_for(&op.quota, op.cost)?
            }
            Status::Unavailable => Micros::SECOND,
            Status::Taken | Status::Fits | Status::Blocked => return None,
        };
        Some(wait.to_duration())
    }

    /// Whether it was denied because the cost is above the quota's burst, so that no wait can help.
    pub fn never_fits(&self) -> bool {
        self.outcome.status == Status::Short && self.check.never_fits()
    }

    /// How long until the bucket is full, if nothing more is taken. Zero for a concurrent quota.
    pub fn full_after(&self) -> Duration {
        self.time_until(0).to_duration()
    }

    /// How long until the window ends, however much is used. For a quota that is not
    /// windowed, the same as [`full_after`](Self::full_after).
    pub fn reset_after(&self) -> Duration {
        let (quota, Outcome { level, .. }) = (&self.check.bucket.quota, self.outcome);
        match quota.is_windowed() && quota.tokens > 0 {
            true => quota.time_to_turn(level.at, 1).to_duration(),
            false => self.full_after(),
        }
    }

    /// Who decided.
    pub fn source(&self) -> Source {
        self.outcome.source
    }

    /// The bucket, which a handler may [`charge`](crate::Limiter::charge) further.
    #[inline]
    pub fn bucket(&self) -> &Bucket {
        &self.check.bucket
    }

    /// The tokens that were asked for.
    pub fn cost(&self) -> u64 {
        self.check.cost
    }

    /// What its limit [meters](crate::Limit::meter).
    pub fn meter(&self) -> Option<Meter> {
        self.check.call().map(|call| call.meter)
    }

    /// The name of the request's [`Class`](crate::Class), or `default` if it is in none.
    /// `None` if the limit has no classes.
    pub fn class(&self) -> Option<&str> {
        self.check.class()
    }

    /// Tells a limit that [adapts](Check::adapt) that the backend turned the work away or timed out.
    /// A layer finds that out by itself, and there this does nothing.
    pub fn report_overload(&self) {
        self.place.iter().for_each(|place| place.report(Ending::Overloaded));
    }

    /// The time until `remaining` grows. Zero for a full bucket.
    #[inline]
    pub(crate) fn next_token(&self) -> Micros {
        if self.is_unavailable() {
            return Micros::SECOND;
        }
        let wanted = (self.remaining() + 1) * u64::from(self.outcome.share);
        let (quota, level) = (&self.check.bucket.quota, &self.outcome.level);
        match level.wait_for(quota, wanted) {
            Some(wait) if !self.is_for_a_place() => wait,
            _ => self.time_until(0),
        }
    }

    fn time_until(&self, used: u64) -> Micros {
        let quota = &self.check.bucket.quota;
        match quota.tokens {
            0 => Micros::ZERO,
            _ if self.is_for_a_place() => Micros::ZERO,
            _ => self.outcome.level.time_until(quota, used),
        }
    }

    #[inline]
    pub(crate) fn is_for_a_place(&self) -> bool {
        self.check.bucket.quota.is_concurrent()
    }

    /// Whether it stops the request.
    #[inline]
    pub(crate) fn denies(&self) -> bool {
        !self.is_shadow() && !self.is_allowed()
    }

    /// Whether it was denied only because Redis did not answer, by [`Fallback::Deny`], or because
    /// the limiter [lets nobody wait](crate::Limiter::stop_waiting) any more, and not for being over the limit. A denial by a local bucket has the [source](Self::source)
    /// `Fallback`, and is over the limit as far as this instance knows.
    ///
    /// [`Fallback::Deny`]: crate::Fallback::Deny
    pub fn is_unavailable(&self) -> bool {
        self.outcome.status == Status::Unavailable
    }

    /// Whether the client has a [block](crate::Limiter::block). Over HTTP that is a 403.
    pub fn is_blocked(&self) -> bool {
        self.outcome.status == Status::Blocked
    }

    /// How much is left of the client's [ban](crate::Limit::ban), or of the bucket's
    /// [pause](crate::Limiter::pause).
    pub fn paused_for(&self) -> Option<Duration> {
        let left = self.outcome.level.paused;
        (left > Micros::ZERO).then(|| left.to_duration())
    }

    /// What a refund or a reservation works on, if the check took tokens.
    pub(crate) fn taken(&self) -> Option<(&Check, &Outcome, &Arc<Taken>)> {
        let taken = || self.taken.get_or_init(|| Arc::new(Taken::new(self.check.cost)));
        let took_tokens = self.outcome.status == Status::Taken && !self.is_for_a_place();
        took_tokens.then(|| (&self.check, &self.outcome, taken()))
    }

    #[inline]
    pub(crate) fn parts(&self) -> (&Check, &Outcome) {
        (&self.check, &self.outcome)
    }

    /// Counts it in `weir_decisions_total`.
    #[inline]
    pub(crate) fn count(&self) {
        let outcome = match (self.is_allowed(), self.is_shadow()) {
            (true, _) => OutcomeLabel::Allowed,
            (false, false) => OutcomeLabel::Denied,
            (false, true) => OutcomeLabel::ShadowDenied,
        };
        let (limit, source) = (&self.check.bucket.name, self.source());
        match self.check.class_label() {
            Some(class) => class.counters.count(limit.as_str(), Some(&class.name), outcome, source),
            None => limit.count(outcome, source),
        }
    }
}

impl fmt::Debug for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decision")
            .field("limit", &self.check.bucket.name)
            .field("allowed", &self.is_allowed())
            .field("shadow", &self.is_shadow())
            .field("remaining", &self.remaining())
            .field("retry_after", &self.retry_after())
            .field("never_fits", &self.never_fits())
            .field("source", &self.source())
            .finish_non_exhaustive()
    }
}
