//! A call on its way, with its deadline and whoever waits for it.

use std::{mem, time::Duration};

use crate::{
    StoreError,
    store::{Delivery, Responder, Slot},
};

/// Anything to ask of Redis whose keys share a slot.
pub(crate) trait Call: Send + Unpin + 'static {
    type Answer: Send + 'static;

    fn slot(&self) -> Slot;
}

enum State<A> {
    /// Its caller is waiting.
    Awaited(Responder<A>),
    /// Its caller has moved on, and still wants to know how it ends.
    Overdue(Responder<A>),
    AnsweredInTime,
    /// The breaker is testing the node with it.
    Probing,
    ProbePassed,
    Over,
}

pub(crate) struct Job<C: Call> {
    pub(crate) call: C,
    state: State<C::Answer>,
    pub(super) deadline: Duration,
    /// No request waits for it, so it is sent to a node that is only slow.
    pub(super) is_patient: bool,
    /// How much of the deadline Redis has used.
    pub(super) waited: Duration,
    /// How often it was sent and not run.
    pub(crate) bounces: u8,
    /// Sent on by `ASK`, so it needs `ASKING`.
    pub(crate) asking: bool,
    /// Shares its command with no other keys.
    pub(crate) alone: bool,
}

impl<C: Call> Job<C> {
    pub(super) fn new(
        call: C,
        deadline: Duration,
        is_patient: bool,
        responder: Responder<C::Answer>,
    ) -> Self {
        Self { is_patient, ..Self::in_state(call, deadline, State::Awaited(responder)) }
    }

    pub(super) fn probe(call: C, deadline: Duration) -> Self {
        Self { alone: true, ..Self::in_state(call, deadline, State::Probing) }
    }

    fn in_state(call: C, deadline: Duration, state: State<C::Answer>) -> Self {
        let waited = Duration::ZERO;
        Self {
            call,
            state,
            deadline,
            is_patient: false,
            waited,
            bounces: 0,
            asking: false,
            alone: false,
        }
    }

    /// Whether its deadline is still running.
    pub(crate) fn is_awaited(&self) -> bool {
        matches!(self.state, State::Awaited(_) | State::Probing)
    }

    pub(super) fn is_probe(&self) -> bool {
        matches!(self.state, State::Probing)
    }

    pub(super) fn is_passed_probe(&self) -> bool {
        matches!(self.state, State::ProbePassed)
    }

    pub(super) fn was_answered_within(&self, timeout: Duration) -> bool {
        self.is_passed_probe()
            || (matches!(self.state, State::AnsweredInTime) && self.waited <= timeout)
    }

    /// Counts `time` against the deadline. Says whether that used it up.
    pub(super) fn wait(&mut self, time: Duration) -> bool {
        self.waited += time;
        self.is_awaited() && self.waited >= self.deadline
    }

    pub(crate) fn answer(&mut self, answer: C::Answer) {
        let next = match self.state {
            State::Awaited(_) => State::AnsweredInTime,
            State::Probing => State::ProbePassed,
            _ => State::Over,
        };
        self.end(next, Delivery::Answered(answer));
    }

    /// Ends a job that did not run.
    pub(crate) fn refuse(&mut self, error: StoreError) {
        self.end(State::Over, Delivery::NotRun(error));
    }

    /// Ends a job that may have run.
    pub(super) fn lose(&mut self, error: StoreError) {
        self.end(State::Over, Delivery::Lost(error));
    }

    /// Lets the caller of a job that was sent move on.
    pub(crate) fn stop_waiting(&mut self, error: StoreError) {
        let state = mem::replace(&mut self.state, State::Over);
        self.state = match state {
            State::Awaited(responder) => State::Overdue(responder.defer(error)),
            State::Probing => State::Over,
            other => other,
        };
    }

    fn end(&mut self, next: State<C::Answer>, delivery: Delivery<C::Answer>) {
        let state = mem::replace(&mut self.state, next);
        if let State::Awaited(responder) | State::Overdue(responder) = state {
            responder.deliver(delivery);
        }
    }
}
