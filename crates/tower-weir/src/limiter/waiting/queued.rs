//! One request in one bucket's queue, and when it is to ask.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::{sync::Notify, time::sleep};

use super::{
    patience::{GRACE, shortest_wait},
    queue::{Entry, Queue, Standing},
};
use crate::{
    Source,
    bucket::{Action, Level, Micros, Op, Timestamp, Turn},
    limiter::{
        check::{attempt::Attempt, outcome::Outcome},
        core::Core,
    },
    store::{BucketId, Group},
};

/// The first in a queue asks this often at least. That renews its claim, and finds any reset.
const LONGEST_SILENCE: Micros = Micros::SECOND;
/// One that needs more than a token makes its claim this soon after it has become the first.
const CLAIMS_AFTER: Micros = Micros::MILLISECOND.times(20);
/// How often the first looks at its own process's level, which a refund may have raised.
const LOOKS_EVERY: Micros = Micros::MILLISECOND.times(100);
/// A full bucket loses its refill. So tokens that would fill it within this time of being due are
/// taken ahead, and the request sits out the rest.
const LATENESS: Micros = Micros::MILLISECOND.times(10);
const SHORTEST_PAUSE: Micros = Micros::MILLISECOND;
/// A place that another instance has freed shows only by asking, which is done less often the
/// longer that none has come.
const PAUSES_FOR_A_PLACE: (Micros, Micros) = (Micros::MILLISECOND.times(2), LOOKS_EVERY);

pub(super) struct QueuedRequest<'a> {
    core: &'a Core,
    /// As it was last tried, with the quota of any override.
    attempt: Attempt,
    standing: Standing,
    number: u64,
    wake: Arc<Notify>,
    state: State,
    /// The round in which it was last called to ask.
    called: Option<u64>,
    /// What its own last denial said.
    not_before: Timestamp,
    /// By when it asks, once it is the first.
    ask_by: Option<Timestamp>,
    /// The `since` of a claim that it may have in Redis.
    claim: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Out,
    InLane,
    Asking,
}

/// What ends a wait.
pub(super) enum Call {
    /// It is to ask, for tokens that may be this early.
    Ask(Micros),
    /// Its time is up, or would be before its tokens came.
    GiveUp,
}

impl<'a> QueuedRequest<'a> {
    /// For a request that this `attempt` has denied.
    pub(super) fn new(core: &'a Core, attempt: &Attempt, standing: Standing, number: u64) -> Self {
        core.queues.waiters_of(&attempt.check.bucket.name).fetch_add(1, Relaxed);
        Self {
            core,
            attempt: Attempt::new(attempt.check.clone(), attempt.client),
            standing,
            number,
            wake: Arc::default(),
            state: State::Out,
            called: None,
            not_before: Timestamp(0),
            ask_by: None,
            claim: None,
        }
    }

    pub(super) fn bucket(&self) -> BucketId {
        self.attempt.id()
    }

    /// Takes its place in the queue, or takes it again, after the denial of this `attempt`.
    pub(super) fn sit(&mut self, attempt: &Attempt, now: Timestamp) {
        let Some(outcome) = attempt.outcome() else { return };
        let (check, op) = (&attempt.check, attempt.check.op_on_share(outcome.share));
        let asked_for = std::mem::replace(&mut self.attempt.check, check.clone()).cost;
        if check.turn().is_some_and(|turn| turn.claims) {
            self.ask_by = Some(now + LONGEST_SILENCE);
        }
        // It was short only of what is kept for lighter clients, so the next lane may well fit.
        let yields = self.standing.is_fair
            && Level { kept: 0, ..outcome.level }.has_room(&op.quota, op.cost);
        let pause = match outcome.level.wait_for(&op.quota, op.cost) {
            _ if attempt.is_for_a_place() || attempt.is_behind_waiters => Micros::ZERO,
            Some(wait) if yields => wait.min(time_for(&op, op.cost) / 2).min(LOOKS_EVERY),
            wait => wait.unwrap_or(LONGEST_SILENCE) - self.early(),
        };
        self.not_before = now + pause.max(SHORTEST_PAUSE);
        let (was_asking, is_next) = (self.state == State::Asking, check.has_waited() && !yields);
        let is_light = check.turn().is_some_and(|turn| turn.heaviness < u16::MAX / 4);
        let is_decided_here = matches!(outcome.source, Source::Memory | Source::Fallback);
        let entry = Entry {
            cost: check.cost,
            weight: self.standing.weight,
            claims_here: was_asking && is_light && is_decided_here,
            wake: self.wake.clone(),
        };
        self.core.queues.change(self.bucket(), |queue| {
            queue.asking -= if was_asking { asked_for } else { 0 };
            if queue.last_served == Timestamp(0) {
                queue.last_served = now;
            }
            if attempt.is_for_a_place() && (was_asking || queue.first().is_none()) {
                queue.next_try = next_try_for_a_place(queue, now);
            } else if yields && was_asking {
                queue.next_try = self.not_before;
            }
            queue.push(&self.standing, self.number, entry, (is_next, self.called));
        });
        self.state = State::InLane;
    }

    /// Notes that its next try may leave a claim, which must end with it however that try ends.
    pub(super) fn note_claim(&mut self, since: Timestamp) {
        self.claim = Some(since);
    }

    /// Notes that its request has been admitted with this `outcome` of its own attempt.
    pub(super) fn note_served(&mut self, outcome: &Outcome, now: Timestamp) {
        let (quota, level) = (self.attempt.check.bucket.quota, &outcome.level);
        let free = quota.burst.saturating_sub(level.used + level.kept) / u64::from(outcome.share);
        self.claim = self.claim.filter(|_| outcome.source != Source::Redis);
        self.leave(|queue| {
            queue.last_served = now;
            if quota.is_concurrent() {
                queue.free = queue.free.max(free.saturating_sub(queue.asking));
                queue.next_try = next_try_for_a_place(queue, now);
            }
        });
    }

    /// Waits until it is the first and its tokens are due, or until the `deadline`.
    pub(super) async fn wait(&mut self, deadline: Timestamp) -> Call {
        loop {
            let now = self.core.clock.now();
            let then = match self.next_step(deadline, now) {
                Ok(call) => return call,
                Err(then) => then,
            };
            tokio::select! {
                biased;
                () = self.wake.notified() => {}
                () = sleep(then.since(now).to_duration()) => {}
            }
        }
    }

    /// The error is when to look again.
    fn next_step(&mut self, deadline: Timestamp, now: Timestamp) -> Result<Call, Timestamp> {
        let if_first = |queue: &Queue| {
            let is_first = queue.first().is_some_and(|(_, number, _)| number == self.number);
            is_first.then_some((queue.asking, queue.free, queue.next_try))
        };
        let Some((asking, free, next_try)) =
            self.core.queues.read(self.bucket(), if_first).flatten()
        else {
            return if now < deadline { Err(deadline) } else { Ok(Call::GiveUp) };
        };
        let (early, wait) = (self.early(), shortest_wait(self.core, &self.attempt, asking, now));
        if wait > Micros::ZERO && now + wait > deadline + GRACE {
            return Ok(Call::GiveUp);
        }
        let due = match (self.attempt.is_for_a_place(), asking) {
            // Not at once, since its own last try may have freed the place.
            (true, _) if free > 0 => self.not_before,
            (true, 0) => next_try,
            (true, _) => Timestamp::NEVER,
            (false, 0) => {
                (now + (wait - early)).max(self.not_before).min(self.ask_by(now)).max(next_try)
            }
            (false, _) => (now + (wait - early)).max(self.not_before).max(next_try),
        };
        let grace = if self.attempt.is_for_a_place() { Micros::ZERO } else { GRACE };
        if due > now && due > deadline + grace {
            return if now < deadline {
                Err(deadline.min(now + LOOKS_EVERY))
            } else {
                Ok(Call::GiveUp)
            };
        }
        if due > now {
            return Err(due.min(now + LOOKS_EVERY));
        }
        self.core.queues.change(self.bucket(), |queue| {
            self.called = queue.round_of(&self.standing);
            queue.remove(&self.standing, self.number, true);
            queue.asking += self.attempt.check.cost;
            queue.free = queue.free.saturating_sub(1);
        });
        self.state = State::Asking;
        Ok(Call::Ask(early))
    }

    fn ask_by(&mut self, now: Timestamp) -> Timestamp {
        let is_large = self.attempt.check.cost > 1;
        *self.ask_by.get_or_insert(now + if is_large { CLAIMS_AFTER } else { LONGEST_SILENCE })
    }

    /// How long before they are due its tokens are to be taken.
    fn early(&self) -> Micros {
        let (op, redis) = (self.attempt.check.op(), self.core.backend.redis());
        if op.quota.is_windowed() || op.quota.is_concurrent() {
            return Micros::ZERO;
        }
        let round_trip = redis.map_or(Micros::ZERO, |to| to.cache().round_trip(self.bucket()));
        let round_trip = round_trip.min(redis.map_or(Micros::ZERO, |to| Micros::of(to.timeout())));
        LATENESS + round_trip - time_for(&op, op.quota.burst.saturating_sub(op.cost))
    }

    fn leave(&mut self, then: impl FnOnce(&mut Queue)) {
        let state = std::mem::replace(&mut self.state, State::Out);
        self.core.queues.change(self.bucket(), |queue| {
            match state {
                State::Out => {}
                State::InLane => queue.remove(&self.standing, self.number, false),
                State::Asking => queue.asking -= self.attempt.check.cost,
            }
            then(queue);
        });
    }
}

impl Drop for QueuedRequest<'_> {
    fn drop(&mut self) {
        // If this does not arrive, the claim runs out.
        if let Some((since, redis)) = self.claim.zip(self.core.backend.redis()) {
            let bucket = &self.attempt.check.bucket;
            let op =
                Op::new(bucket.quota, Action::TakeInTurn(Turn { since, ..Turn::default() }), 0);
            let group = Group::of_one(redis.digest(bucket), None, bucket.name.clone(), op);
            redis.submit_patiently(vec![group]);
        }
        if self.state != State::Out {
            self.leave(|_| {});
        }
        self.core.queues.waiters_of(&self.attempt.check.bucket.name).fetch_sub(1, Relaxed);
    }
}

fn time_for(op: &Op, tokens: u64) -> Micros {
    Level::default().with_used(tokens).time_to_refill(&op.quota, 0)
}

fn next_try_for_a_place(queue: &Queue, now: Timestamp) -> Timestamp {
    let (shortest, longest) = PAUSES_FOR_A_PLACE;
    now + (now.since(queue.last_served) / 8).clamp(shortest, longest)
}
