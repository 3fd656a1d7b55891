//! One check on its way to being a decision.

use smallvec::SmallVec;

use super::{input::Check, outcome::Outcome};
use crate::{
    Source,
    limiter::{outbox::unanswered::Unanswered, places::place::Place},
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
    /// It was denied for the sake of this process's waiters, and no store was asked.
    pub(crate) is_behind_waiters: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum State {
    /// It is to be taken now.
    Open(Grouping),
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
        // A waiter may ask again and again, and must not take its other limits' tokens each time.
        let is_awaited = check.turn().is_some_and(|turn| turn.claims);
        let state = State::Open(if is_awaited { Grouping::First } else { Grouping::Any });
        Self {
            check,
            client,
            state,
            unanswered: Unanswered::default(),
            place: None,
            is_behind_waiters: false,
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

    #[inline]
    pub(crate) fn outcome(&self) -> Option<&Outcome> {
        match &self.state {
            State::Decided(outcome) => Some(outcome),
            State::Open(_) => None,
        }
    }

    /// Whether it stops the request.
    #[inline]
    pub(crate) fn denies(&self) -> bool {
        !self.check.shadow && self.outcome().is_some_and(|outcome| !outcome.is_allowed())
    }

    #[inline]
    pub(crate) fn decide(&mut self, outcome: Outcome) {
        self.state = State::Decided(outcome);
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
        attempt.decide(Outcome::of(&attempt.check, source, 1, *level, reply.is_admitted()));
    }
}
