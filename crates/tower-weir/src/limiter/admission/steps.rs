//! What an admission does next. All that needs no waiting is done on the way.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    claim::{Claim, Claims, State, is_denied, rule_all},
    conclusion, fallback, groups,
    groups::Groups,
    lookout::{self, Lookout},
    placing, queueing,
    round::{Call, Calls, Round},
    screening,
};
use crate::{
    Check, Source,
    bucket::{Micros, Timestamp},
    limiter::{
        Checks, DecisionList,
        books::Books,
        core::Core,
        expected::Expectation,
        overdraft,
        remote::Remote,
        ruling::{Judgement, Ruling},
    },
    store::MemoryStore,
};

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// The round is planned.
    Ask,
    Wait(Micros),
    /// All that is left is to hear from the lookout.
    Look,
    Conclude,
}

/// The working state of one admission.
#[derive(Default)]
pub(super) struct Work {
    pub(super) claims: Claims,
    pub(super) round: Round,
    /// While claims are deferred.
    expectation: Option<Box<Expectation>>,
    /// From the end of a wait.
    lookout: Option<Box<Lookout>>,
    /// While the rules that it went by may be out of date: the checks as they came, and when.
    pub(super) unconfirmed: Option<Box<(Checks, Timestamp)>>,
}

impl Work {
    /// Makes claims of the checks, and rules on those that no store needs to be asked about.
    pub(super) fn screen(&mut self, core: &Core, checks: &mut Checks, now: Timestamp) {
        for mut check in checks.drain(..) {
            let client = core.client(&check.bucket);
            if check.bucket.quota.is_concurrent() {
                check.cost = 1;
                check.let_wait(Micros::ZERO);
            }
            let mut claim = Claim::new(check, client);
            screening::apply_rules(core, &mut claim, now);
            self.claims.push(claim);
        }
        screening::deny_impossible(&core.books, &mut self.claims, now);
        if let Some(waiter) = queueing::choose_waiter(core, &mut self.claims)
            && self.claims.len() > 1
            && queueing::is_wait_in_sight(core, &self.claims[waiter], now)
        {
            queueing::deny_hopeless(core, &mut self.claims, waiter, now);
            if !is_denied(&self.claims) {
                self.defer_others(core, waiter, Micros::ZERO);
            }
        }
        screening::deny_known(&core.books, &mut self.claims, now);
    }

    /// The clock is read only if there is something left to do.
    #[inline]
    pub(super) fn next(&mut self, core: &Arc<Core>, now: impl Fn() -> Timestamp) -> Step {
        loop {
            let wait = self.prepare_to_wait(core);
            if is_denied(&self.claims) {
                return Step::Conclude;
            }
            if let Some((_, wait)) = wait {
                return Step::Wait(wait);
            }
            let groups = groups::next(&self.claims);
            if groups.is_empty() {
                let Some(expectation) = self.expectation.take() else {
                    return if self.lookout.is_some() { Step::Look } else { Step::Conclude };
                };
                drop(expectation);
                queueing::resume(&mut self.claims);
                screening::deny_known(&core.books, &mut self.claims, now());
                continue;
            }
            match &core.books {
                Books::Memory(store) => self.take_in_memory(core, store, &groups, now()),
                Books::Shared(remote) if self.take_on_overdraft(remote, &groups, &now) => {}
                Books::Shared(remote) => {
                    if let Some(calls) = self.address(core, remote, groups, &now) {
                        self.round.plan(remote, &self.claims, calls, now());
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
        if let Some(remote) = core.books.remote() {
            let _ = remote.wait("rules", core.rulebook.until_trusted(came_at)).await;
        }
        let now = core.clock.now();
        let still_holds = |(check, claim): (&Check, &Claim)| {
            let mut bucket = check.bucket.clone();
            let is_blocked = core.rulebook.apply_to(&mut bucket, &core.keys, now);
            let was_blocked =
                claim.ruling().is_some_and(|ruling| ruling.judgement == Judgement::Blocked);
            (bucket.quota, is_blocked) == (claim.check.bucket.quota, was_blocked)
        };
        if !checks.iter().zip(&self.claims).all(still_holds) {
            conclusion::release_all(core, &mut self.claims);
            *self = Self::default();
            self.screen(core, &mut checks, now);
        }
    }

    /// Ends the wait, which the request `sat_out` or was turned out of.
    pub(super) fn end_wait(&mut self, core: &Core, sat_out: bool) {
        let Some(waiter) = self.claims.iter().position(Claim::is_queued) else { return };
        let claim = &mut self.claims[waiter];
        match claim.state {
            State::Queued(ruling) if sat_out => {
                claim.state = State::Ruled(ruling);
                self.lookout = Some(Box::new(Lookout::post(core, &self.claims, waiter)));
            }
            _ => _ = conclusion::release(core, claim, Judgement::Short),
        }
    }

    /// Starts over if the bucket that the request has waited for turns out to be paused.
    pub(super) async fn look(&mut self, core: &Core) {
        let Some(lookout) = self.lookout.take() else { return };
        let waiter = lookout.waiter;
        let heard = lookout.hear(core).await;
        let Claim { client, check, .. } = &self.claims[waiter];
        let level = heard.unwrap_or_else(|| core.books.estimate(*client, check, core.clock.now()));
        if level.is_paused() {
            lookout::send_back(core, &mut self.claims[waiter], level);
            self.defer_others(core, waiter, level.paused);
        }
    }

    /// Puts the books right for a request that nobody waits for any more.
    ///
    /// Calls that have left are heard out. If Redis admitted them all, they stand:
    /// a client that hangs up gets no free use of a shared bucket.
    pub(super) async fn abandon(mut self, core: &Core) {
        if let Some(remote) = core.books.remote() {
            self.round.call_off(remote, &self.claims);
            self.round.receive(remote, &mut self.claims).await;
        }
        self.confirm(core).await;
        let wait = self.prepare_to_wait(core);
        let is_ruled = self.claims.iter().all(|claim| claim.ruling().is_some());
        match wait {
            _ if is_denied(&self.claims) => {
                conclusion::conclude(core, &mut self.claims, &mut DecisionList::new())
            }
            Some((waiter, _)) => queueing::hang_up(core, &mut self.claims, waiter).await,
            None if is_ruled => {
                conclusion::conclude(core, &mut self.claims, &mut DecisionList::new())
            }
            None => conclusion::release_all(core, &mut self.claims),
        }
    }

    /// The claim that the request must wait for, and how long. The others are deferred.
    #[inline]
    fn prepare_to_wait(&mut self, core: &Core) -> Option<(usize, Micros)> {
        let waiter = self.claims.iter().position(Claim::is_queued)?;
        let claim = &mut self.claims[waiter];
        let Ruling { queued: wait, level, .. } = *claim.ruling()?;
        if level.is_paused() && claim.check.ban_at_stake().is_some() {
            // A ban is not waited out.
            conclusion::release(core, claim, Judgement::Short);
            return None;
        }
        if self.expectation.is_none() && self.claims.len() > 1 {
            self.defer_others(core, waiter, wait);
        }
        Some((waiter, wait))
    }

    fn defer_others(&mut self, core: &Core, waiter: usize, wait: Micros) {
        let expectation = queueing::defer_others(core, &mut self.claims, waiter, wait);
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
                |&member: &usize| (self.claims[member].id(), self.claims[member].check.op());
            if self.claims[members[0]].is_for_a_place() {
                placing::decide_here(core, &mut self.claims[members[0]]);
            } else {
                let reply =
                    store.run(&members.iter().map(entry).collect::<SmallVec<[_; 4]>>(), now);
                rule_all(&mut self.claims, members, Source::Memory, &reply);
            }
            if is_denied(&self.claims) || self.claims[members[0]].is_queued() {
                return;
            }
        }
    }

    /// Admits the claims of these groups that fit their overdrafts. Says whether there were any.
    #[inline]
    fn take_on_overdraft(
        &mut self,
        remote: &Remote,
        groups: &Groups,
        now: impl Fn() -> Timestamp,
    ) -> bool {
        let mut some_are_ruled = false;
        for &member in groups.iter().flatten() {
            let claim = &mut self.claims[member];
            if claim.check.bucket.overdraft > 0
                && let Some(ruling) = overdraft::admit(remote, claim.client, &claim.check, now())
            {
                claim.rule(ruling);
                some_are_ruled = true;
            }
        }
        some_are_ruled
    }

    /// The calls for these groups. If some primary is known to be down, its groups
    /// are decided by the fallback instead. That, or a place that is denied here, may
    /// spare the others the trip.
    #[inline]
    fn address(
        &mut self,
        core: &Arc<Core>,
        remote: &Remote,
        groups: Groups,
        now: impl Fn() -> Timestamp,
    ) -> Option<Calls> {
        let (mut calls, mut some_are_ruled) = (Calls::new(), false);
        for members in groups {
            if some_are_ruled && is_denied(&self.claims) {
                break;
            }
            let leader = &mut self.claims[members[0]];
            let digest = remote.digest(&leader.check.bucket);
            if remote.store.is_down(&digest) {
                fallback::decide(core, &mut self.claims, &members, now());
                some_are_ruled = true;
            } else if leader.is_for_a_place() && !placing::ask(core, leader, digest, now()) {
                some_are_ruled = true;
            } else {
                calls.push(Call { members, digest });
            }
        }
        (!some_are_ruled).then_some(calls)
    }
}
