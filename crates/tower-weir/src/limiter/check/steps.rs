//! What an admission does next. All that needs no waiting is done on the way.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    attempt::{Attempt, Attempts, Grouping, State, decide_all, is_denied},
    decision::DecisionList,
    finish,
    groups::{self, Groups},
    input::{Check, Checks},
    outcome::{Outcome, Status},
    placing,
    round::{Call, Calls, Round},
    screening, without_redis,
};
use crate::{
    Source,
    bucket::{Micros, Timestamp},
    limiter::{
        backend::Backend,
        core::Core,
        redis_backend::RedisBackend,
        waiting::{
            expected::Expectation,
            lookout::{self, Lookout},
            queueing,
        },
    },
    store::MemoryStore,
};

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The round is planned.
    Ask,
    Wait(Micros),
    /// All that is left is the lookout's answer.
    Look,
    Finish,
}

/// The working state of one admission.
#[derive(Default)]
pub(super) struct Work {
    pub(super) attempts: Attempts,
    pub(super) round: Round,
    /// While attempts are deferred.
    expectation: Option<Box<Expectation>>,
    /// From the end of a wait.
    lookout: Option<Box<Lookout>>,
    /// While the rules that it went by may be out of date: the checks as they came, and when.
    pub(super) unconfirmed: Option<Box<(Checks, Timestamp)>>,
}

impl Work {
    /// Makes attempts of the checks, and rules on those that no store needs to be asked about.
    pub(super) fn screen(&mut self, core: &Core, checks: &mut Checks, now: Timestamp) {
        for mut check in checks.drain(..) {
            let client = core.client(&check.bucket);
            if check.bucket.quota.is_concurrent() {
                check.cost = 1;
                check.let_wait(Micros::ZERO);
            }
            let mut attempt = Attempt::new(check, client);
            screening::apply_rules(core, &mut attempt, now);
            self.attempts.push(attempt);
        }
        screening::deny_impossible(&core.backend, &mut self.attempts, now);
        if let Some(waiter) = queueing::choose_waiter(core, &mut self.attempts)
            && self.attempts.len() > 1
            && queueing::is_wait_in_sight(core, &self.attempts[waiter], now)
        {
            queueing::deny_hopeless(core, &mut self.attempts, waiter, now);
            if !is_denied(&self.attempts) {
                self.defer_others(core, waiter, Micros::ZERO);
            }
        }
        screening::deny_known(core, &mut self.attempts, now);
    }

    /// The clock is read only if there is something left to do.
    #[inline]
    pub(super) fn next(&mut self, core: &Arc<Core>, now: impl Fn() -> Timestamp) -> Step {
        loop {
            let wait = self.prepare_to_wait(core);
            if is_denied(&self.attempts) {
                return Step::Finish;
            }
            if let Some((_, wait)) = wait {
                return Step::Wait(wait);
            }
            let groups = groups::next(&self.attempts);
            if groups.is_empty() {
                let Some(expectation) = self.expectation.take() else {
                    return if self.lookout.is_some() { Step::Look } else { Step::Finish };
                };
                drop(expectation);
                queueing::resume(&mut self.attempts);
                screening::deny_known(core, &mut self.attempts, now());
                continue;
            }
            match &core.backend {
                Backend::Memory(store) => self.take_in_memory(core, store, &groups, now()),
                Backend::Redis(redis) if self.take_on_overdraft(redis, &groups, &now) => {}
                Backend::Redis(redis) => {
                    if let Some(calls) = self.address(core, redis, groups, &now) {
                        self.round.plan(redis, &self.attempts, calls, now());
                        return Step::Ask;
                    }
                }
            }
        }
    }

    /// Waits for the rules to be refreshed, and starts over if they have changed for it.
    pub(super) async fn confirm(&mut self, core: &Core) {
        let Some((mut checks, came_at)) = self.unconfirmed.take().map(|boxed| *boxed) else {
            return;
        };
        if let Some(redis) = core.backend.redis() {
            let _ =
                redis.wait("rules", core.records.rulebook.freshness().until_trusted(came_at)).await;
        }
        let now = core.clock.now();
        let still_holds = |(check, attempt): (&Check, &Attempt)| {
            let mut bucket = check.bucket.clone();
            let is_blocked = core.records.rulebook.apply_to(&mut bucket, &core.keys, now);
            let was_blocked =
                attempt.outcome().is_some_and(|outcome| outcome.status == Status::Blocked);
            (bucket.quota, is_blocked) == (attempt.check.bucket.quota, was_blocked)
        };
        if !checks.iter().zip(&self.attempts).all(still_holds) {
            finish::release_all(core, &mut self.attempts);
            *self = Self::default();
            self.screen(core, &mut checks, now);
        }
    }

    /// Ends the wait, which the request `sat_out` or was turned out of.
    pub(super) fn end_wait(&mut self, core: &Core, sat_out: bool) {
        let Some(waiter) = self.attempts.iter().position(Attempt::is_queued) else { return };
        let attempt = &mut self.attempts[waiter];
        match attempt.state {
            State::Queued(outcome) if outcome.status != Status::Taken => {
                // It has waited for a pause to end, and holds nothing.
                attempt.check.max_wait = attempt.check.max_wait - outcome.queued;
                let denied = Outcome { status: Status::Short, queued: Micros::ZERO, ..outcome };
                attempt.state =
                    if sat_out { State::Open(Grouping::Any) } else { State::Decided(denied) };
            }
            State::Queued(outcome) if sat_out => {
                attempt.state = State::Decided(outcome);
                self.lookout = Some(Box::new(Lookout::post(core, &self.attempts, waiter)));
            }
            _ => finish::release(core, attempt, Status::Short),
        }
    }

    /// Starts over if the bucket that the request has waited for turns out to be paused.
    pub(super) async fn look(&mut self, core: &Core) {
        let Some(lookout) = self.lookout.take() else { return };
        let waiter = lookout.waiter;
        let heard = lookout.level(core).await;
        let Attempt { client, check, .. } = &self.attempts[waiter];
        let level =
            heard.unwrap_or_else(|| core.backend.estimate(*client, check, core.clock.now()));
        if level.is_paused() {
            lookout::send_back(core, &mut self.attempts[waiter], level);
            self.defer_others(core, waiter, level.paused);
        }
    }

    /// Puts the counts right for a request that nobody waits for any more.
    ///
    /// Calls that have left are heard out. If Redis admitted them all, they stand:
    /// a client that hangs up gets no free use of a shared bucket.
    pub(super) async fn abandon(mut self, core: &Core) {
        if let Some(redis) = core.backend.redis() {
            self.round.call_off(redis, &self.attempts);
            self.round.receive(redis, &mut self.attempts).await;
        }
        self.confirm(core).await;
        let wait = self.prepare_to_wait(core);
        let is_decided = self.attempts.iter().all(|attempt| attempt.outcome().is_some());
        match wait {
            _ if is_denied(&self.attempts) => {
                finish::decisions(core, &mut self.attempts, &mut DecisionList::new())
            }
            Some((waiter, _)) => queueing::hang_up(core, &mut self.attempts, waiter).await,
            None if is_decided => {
                finish::decisions(core, &mut self.attempts, &mut DecisionList::new())
            }
            None => finish::release_all(core, &mut self.attempts),
        }
    }

    /// The attempt that the request must wait for, and how long. The others are deferred.
    #[inline]
    fn prepare_to_wait(&mut self, core: &Core) -> Option<(usize, Micros)> {
        let waiter = self.attempts.iter().position(Attempt::is_queued)?;
        let wait = self.attempts[waiter].outcome()?.queued;
        if self.expectation.is_none() && self.attempts.len() > 1 {
            self.defer_others(core, waiter, wait);
        }
        Some((waiter, wait))
    }

    fn defer_others(&mut self, core: &Core, waiter: usize, wait: Micros) {
        let expectation = queueing::defer_others(core, &mut self.attempts, waiter, wait);
        self.expectation = Some(Box::new(expectation));
    }

    /// One group after another, so a denied client never touches a shared bucket.
    fn take_in_memory(
        &mut self,
        core: &Arc<Core>,
        store: &MemoryStore,
        groups: &Groups,
        now: Timestamp,
    ) {
        for members in groups {
            let entry =
                |&member: &usize| (self.attempts[member].id(), self.attempts[member].check.op());
            if self.attempts[members[0]].is_for_a_place() {
                placing::decide_here(core, &mut self.attempts[members[0]]);
            } else {
                let reply =
                    store.run(&members.iter().map(entry).collect::<SmallVec<[_; 4]>>(), now);
                decide_all(&mut self.attempts, members, Source::Memory, &reply);
            }
            if is_denied(&self.attempts) || self.attempts[members[0]].is_queued() {
                return;
            }
        }
    }

    /// Admits the attempts of these groups that fit their overdrafts. Says whether there were any.
    #[inline]
    fn take_on_overdraft(
        &mut self,
        redis: &Arc<RedisBackend>,
        groups: &Groups,
        now: impl Fn() -> Timestamp,
    ) -> bool {
        let mut some_are_decided = false;
        for &member in groups.iter().flatten() {
            let attempt = &mut self.attempts[member];
            if attempt.check.bucket.overdraft > 0
                && let Some(outcome) =
                    without_redis::overdraw(redis, attempt.client, &attempt.check, now())
            {
                attempt.decide(outcome);
                some_are_decided = true;
            }
        }
        some_are_decided
    }

    /// The calls for these groups. If some primary is known to be down, its groups
    /// are decided by the fallback instead. That, or a place that is denied here, may
    /// spare the others the trip.
    #[inline]
    fn address(
        &mut self,
        core: &Arc<Core>,
        redis: &RedisBackend,
        groups: Groups,
        now: impl Fn() -> Timestamp,
    ) -> Option<Calls> {
        let (mut calls, mut some_are_decided) = (Calls::new(), false);
        for members in groups {
            if some_are_decided && is_denied(&self.attempts) {
                break;
            }
            let leader = &mut self.attempts[members[0]];
            let digest = redis.digest(&leader.check.bucket);
            if !redis.is_up(&digest) {
                without_redis::fall_back(core, &mut self.attempts, &members, digest, now());
                some_are_decided = true;
            } else if leader.is_for_a_place() && !placing::ask(core, leader, digest, now()) {
                some_are_decided = true;
            } else {
                calls.push(Call { members, digest });
            }
        }
        (!some_are_decided).then_some(calls)
    }
}
