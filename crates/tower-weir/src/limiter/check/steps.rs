//! What an admission does next. All that needs no waiting is done on the way.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    attempt::{Attempt, Attempts, decide_all, is_denied},
    decision::DecisionList,
    finish,
    groups::{self, Groups},
    input::{Check, Checks},
    outcome::Status,
    placing,
    round::{Call, Calls, Round},
    screening, without_redis,
};
use crate::{
    Source,
    bucket::Timestamp,
    limiter::{backend::Backend, core::Core, redis_backend::RedisBackend},
    store::MemoryStore,
};

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The round is planned.
    Ask,
    Finish,
}

/// The working state of one admission.
#[derive(Default)]
pub(super) struct Work {
    pub(super) attempts: Attempts,
    pub(super) round: Round,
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
            }
            check.name_its_client(&core.keys);
            let mut attempt = Attempt::new(check, client);
            screening::apply_rules(core, &mut attempt, now);
            self.attempts.push(attempt);
        }
        screening::deny_impossible(&core.backend, &mut self.attempts, now);
        screening::deny_known(core, &mut self.attempts, now);
        screening::deny_queued(core, &mut self.attempts, now);
    }

    /// The clock is read only if there is something left to do.
    #[inline]
    pub(super) fn next(&mut self, core: &Arc<Core>, now: impl Fn() -> Timestamp) -> Step {
        loop {
            if is_denied(&self.attempts) {
                return Step::Finish;
            }
            let groups = groups::next(&self.attempts);
            if groups.is_empty() {
                return Step::Finish;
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

    /// Puts the counts right for a request that nobody waits for any more.
    ///
    /// Calls that have left are waited for. If Redis admitted them all, they stand:
    /// a client that hangs up gets no free use of a shared bucket. One that had to wait pays nothing.
    pub(super) async fn abandon(mut self, core: &Core) {
        if let Some(redis) = core.backend.redis() {
            self.round.call_off(redis, &self.attempts);
            self.round.receive(redis, &mut self.attempts).await;
        }
        self.confirm(core).await;
        let stands = match is_denied(&self.attempts) {
            true => !self.attempts.iter().any(|attempt| attempt.check.may_wait()),
            false => {
                self.attempts.iter().all(|it| it.outcome().is_some() && !it.check.has_waited())
            }
        };
        if stands {
            // No backend has been asked, so there is nothing to time.
            self.attempts.iter_mut().for_each(|attempt| attempt.place = None);
            finish::decisions(core, &mut self.attempts, &mut DecisionList::new());
        } else {
            finish::release_all(core, &mut self.attempts);
        }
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
            if self.attempts[members[0]].is_for_a_place() {
                placing::decide_here(core, &mut self.attempts[members[0]]);
            } else {
                let take = |&member: &usize| {
                    let attempt = &mut self.attempts[member];
                    core.shares.usage.weigh(attempt.id(), &mut attempt.check, now);
                    (attempt.id(), attempt.check.op())
                };
                let reply = store.run(&members.iter().map(take).collect::<SmallVec<[_; 4]>>(), now);
                decide_all(&mut self.attempts, members, Source::Memory, &reply);
                for &member in members.iter().filter(|_| reply.is_admitted()) {
                    let attempt = &self.attempts[member];
                    core.shares.usage.record(attempt.id(), &attempt.check, now);
                }
            }
            if is_denied(&self.attempts) {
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
                && attempt.check.turn().is_none()
                && let Some(outcome) = without_redis::overdraw(
                    redis,
                    attempt.client,
                    &attempt.check.bucket,
                    attempt.check.cost,
                    now(),
                )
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
