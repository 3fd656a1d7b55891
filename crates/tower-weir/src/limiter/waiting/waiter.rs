//! One request's tries, from its first to its decisions.

use std::sync::Arc;

use tokio::time::sleep;

use super::{
    patience,
    queued::{Call, QueuedRequest},
    room::Pass,
    standing,
};
use crate::{
    bucket::{Micros, Timestamp},
    limiter::{
        check::{
            attempt::{Attempt, is_denied},
            decision::DecisionList,
            driver::Admission,
            input::{Check, Checks},
            outcome::{Outcome, Status},
        },
        core::Core,
        rules::refresh,
    },
    telemetry::Waiting,
};

/// How often a waiter looks whether its client has been blocked.
const BETWEEN_LOOKS_AT_RULES: Micros = Micros::MILLISECOND.times(500);

/// A request from its first denial on.
struct Waiter<'a> {
    core: &'a Arc<Core>,
    queued: Option<QueuedRequest<'a>>,
    pass: Pass<'a>,
    started: Timestamp,
    /// When it first asked from a queue, on the store's clock. Claims go by this and not by its arrival,
    /// since in a full queue every request is about as old as it may be.
    since: Option<Timestamp>,
    _counted: Waiting,
}

#[inline]
pub(crate) fn may_wait(checks: &[Check]) -> bool {
    checks.iter().any(Check::may_wait)
}

/// Decides on checks of which some may wait.
pub(crate) async fn decide(core: &Arc<Core>, mut checks: Checks, decisions: &mut DecisionList) {
    let (mut waiter, mut is_turned_out) = (None::<Waiter<'_>>, false);
    loop {
        let mut admission = Admission::new(core);
        admission.screen(&mut checks.clone());
        admission.run().await;
        let (attempts, now) = (admission.attempts(), core.clock.now());
        if !is_denied(attempts) {
            if let Some(waiter) = waiter {
                waiter.end(attempts, now).await;
            }
            return admission.conclude(decisions);
        }
        let waited = waiter.as_ref().map(|waiter| now.since(waiter.started));
        let awaited = patience::awaited(core, attempts, waited, now);
        if let Some(index) = awaited.filter(|_| waiter.is_none()) {
            waiter = Waiter::new(core, attempts, index, now);
        }
        let Some((index, waiter)) = awaited.zip(waiter.as_mut()).filter(|_| !is_turned_out) else {
            if awaited.is_some() && core.waiting_room.is_closed() {
                turn_away(attempts);
            }
            return admission.conclude(decisions);
        };
        waiter.sit(attempts, index, now);
        admission.undo();
        is_turned_out = waiter.wait(&mut checks, index).await;
    }
}

/// For a request that would have waited, had the limiter not stopped its queues.
fn turn_away(attempts: &mut [Attempt]) {
    for attempt in attempts.iter_mut().filter(|attempt| attempt.denies()) {
        if let Some(&outcome) = attempt.outcome() {
            attempt.decide(Outcome { status: Status::Unavailable, ..outcome });
        }
    }
}

impl<'a> Waiter<'a> {
    /// `None` if there is no room for it.
    fn new(
        core: &'a Arc<Core>,
        attempts: &[Attempt],
        index: usize,
        now: Timestamp,
    ) -> Option<Self> {
        let pass = core.waiting_room.enter(standing::of(core, attempts, index).client)?;
        Some(Self {
            core,
            queued: None,
            pass,
            started: now,
            since: None,
            _counted: Waiting::start(),
        })
    }

    /// Goes into the queue of the attempt with this `index`, or back into it.
    fn sit(&mut self, attempts: &[Attempt], index: usize, now: Timestamp) {
        let (attempt, number) = (&attempts[index], self.pass.number());
        self.queued.take_if(|queued| queued.bucket() != attempt.id());
        let new = || {
            QueuedRequest::new(self.core, attempt, standing::of(self.core, attempts, index), number)
        };
        self.queued.get_or_insert_with(new).sit(attempt, now);
    }

    /// Waits for the check with this `index`, and readies all for the next try.
    /// Says whether it must leave after that try, whichever limit is short.
    async fn wait(&mut self, checks: &mut [Check], index: usize) -> bool {
        let Some(queued) = &mut self.queued else { return true };
        let call = tokio::select! {
            biased;
            () = self.pass.turned_out() => None,
            call = queued.wait(self.started + checks[index].max_wait) => Some(call),
            () = until_blocked(self.core, checks) => None,
        };
        let now = self.core.backend.skew().to_theirs(self.core.clock.now());
        let since = *self.since.get_or_insert(now);
        for check in checks.iter_mut() {
            let may_wait = check.may_wait();
            let terms = check.terms_mut();
            terms.number = Some(self.pass.number());
            (terms.turn.claims, terms.turn.early) = (false, 0);
            if may_wait {
                terms.turn.since = since;
            }
        }
        let Some(Call::Ask(early)) = call else {
            self.queued = None;
            if call.is_some() {
                // If this limit fits after all, another may still be waited for.
                checks[index].max_wait = Micros::ZERO;
            }
            return call.is_none();
        };
        queued.note_claim(since);
        let turn = &mut checks[index].terms_mut().turn;
        (turn.claims, turn.early) = (true, early.0.try_into().unwrap_or(u32::MAX));
        false
    }

    /// Leaves the queue, and sits out the time by which the tokens were taken early.
    async fn end(mut self, attempts: &mut [Attempt], now: Timestamp) {
        let Some(mut queued) = self.queued.take() else { return };
        let Some(attempt) = attempts.iter_mut().find(|it| it.id() == queued.bucket()) else {
            return;
        };
        let Some(&outcome) = attempt.outcome() else { return };
        queued.note_served(&outcome, now);
        drop(queued);
        let quota = attempt.check.op_on_share(outcome.share).quota;
        let early = attempt.check.turn().map_or(Micros::ZERO, |turn| turn.early());
        let rest = outcome.level.time_to_refill(&quota, quota.burst).min(early);
        if rest > Micros::ZERO {
            sleep(rest.to_duration()).await;
            let level = outcome.level.refilled(&quota, outcome.level.at + rest);
            attempt.decide(Outcome { level, ..outcome });
        }
    }
}

async fn until_blocked(core: &Core, checks: &[Check]) {
    loop {
        sleep(BETWEEN_LOOKS_AT_RULES.to_duration()).await;
        let (rulebook, now) = (&core.records.rulebook, core.clock.now());
        refresh::tend(rulebook, core.backend.redis(), now);
        let is_blocked = |check: &Check| {
            !check.shadow && rulebook.apply_to(&mut check.bucket.clone(), &core.keys, now)
        };
        if checks.iter().any(is_blocked) {
            return;
        }
    }
}
