//! One check on its way to being a decision.

use smallvec::SmallVec;

use super::{
    input::Check,
    outcome::{Outcome, Status},
};
use crate::{
    Source,
    bucket::Micros,
    limiter::{outbox::unanswered::Unanswered, permits::place::Place},
    store::{BucketId, ClientId, Reply},
};

pub(crate) type Attempts = SmallVec<[Attempt; 1]>;

pub(crate) struct Attempt {
    pub(crate) check: Check,
    pub(crate) client: ClientId,
    pub(crate) state: State,
    pub(crate) unanswered: Unanswered,
    /// For an attempt on a place, while it is asking or holding.
    pub(crate) place: Option<Box<Place>>,
    /// For how long pauses keep it waiting after its tokens were due.
    pub(crate) held_up: Micros,
}

#[derive(Clone, Copy)]
pub(crate) enum State {
    /// It is to be taken now.
    Open(Grouping),
    /// It is to be taken after the request's wait.
    Deferred,
    /// The request must wait: for the tokens that it has reserved, or else for the end of a pause.
    Queued(Outcome),
    Decided(Outcome),
}

/// With which others an open attempt is taken, and when.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Grouping {
    /// In one group with its identity's others.
    Any,
    /// Its group goes before the others, since it is likely to be denied.
    First,
    /// In a group of its own.
    Apart,
}

impl Attempt {
    #[inline]
    pub(crate) fn new(check: Check, client: ClientId) -> Self {
        let state = State::Open(Grouping::Any);
        Self {
            check,
            client,
            state,
            unanswered: Unanswered::default(),
            place: None,
            held_up: Micros::ZERO,
        }
    }

    #[inline]
    pub(crate) fn id(&self) -> BucketId {
        self.client.bucket(&self.check.bucket.name)
    }

    #[inline]
    pub(crate) fn is_for_a_place(&self) -> bool {
        self.check.bucket.quota.is_concurrent()
    }

    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open(_))
    }

    pub(crate) fn is_queued(&self) -> bool {
        matches!(self.state, State::Queued(_))
    }

    #[inline]
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            State::Queued(outcome) | State::Decided(outcome) => Some(outcome),
            State::Open(_) | State::Deferred => None,
        }
    }

    /// Whether it stops the request.
    #[inline]
    pub(crate) fn denies(&self) -> bool {
        !self.check.shadow && self.outcome().is_some_and(|outcome| !outcome.is_allowed())
    }

    #[inline]
    pub(crate) fn decide(&mut self, outcome: Outcome) {
        self.state = match self.check.may_wait() {
            true if outcome.queued > Micros::ZERO => State::Queued(outcome),
            true if self.can_wait_out_the_pause(&outcome) => State::Queued(Outcome {
                status: Status::Fits,
                queued: outcome.level.paused,
                ..outcome
            }),
            _ => State::Decided(outcome),
        };
    }

    /// A ban is not waited out.
    fn can_wait_out_the_pause(&self, outcome: &Outcome) -> bool {
        let op = self.check.op_on_share(outcome.share);
        outcome.status == Status::Short
            && outcome.level.is_paused()
            && self.check.ban_at_stake().is_none()
            && outcome
                .level
                .wait_for(&op.quota, op.cost)
                .is_some_and(|wait| wait <= self.check.max_wait)
    }
}

#[inline]
pub(crate) fn is_denied(attempts: &[Attempt]) -> bool {
    attempts.iter().any(Attempt::denies)
}

/// Decides a group's members as a store's reply does.
#[inline]
pub(crate) fn decide_all(
    attempts: &mut [Attempt],
    members: &[usize],
    source: Source,
    reply: &Reply,
) {
    for (&member, level) in members.iter().zip(&reply.levels) {
        let attempt = &mut attempts[member];
        attempt.decide(Outcome::of(&attempt.check, source, 1, *level, reply.admitted));
    }
}
