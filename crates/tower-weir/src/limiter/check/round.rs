//! One round trip: all of a request's groups leave together, and are all waited for.

use std::{mem, sync::Arc};

use smallvec::{SmallVec, smallvec};

use super::{
    attempt::{Attempt, Grouping, State, decide_all, is_denied},
    groups::Members,
    placing,
    shared_call::{self, Caller},
    without_redis,
};
use crate::{
    Source, StoreError,
    bucket::Timestamp,
    error::Fault,
    limiter::{
        core::Core,
        outbox::{flusher, unanswered::Unanswered},
        redis_backend::RedisBackend,
    },
    store::{Delivery, Digest, Group, Reply, Ticket},
};

/// A group, and where it goes.
pub(super) struct Call {
    pub(super) members: Members,
    pub(super) digest: Digest,
}

pub(super) type Calls = SmallVec<[Call; 1]>;

/// Whether further checks may join a round's call.
#[derive(Clone, Copy, Default, PartialEq)]
enum Sharing {
    #[default]
    No,
    /// It has one plain attempt, which does not know yet if there is a crowd.
    Allowed,
    Wanted,
}

#[derive(Default)]
pub(super) struct Round {
    planned: Calls,
    /// None of its calls left before this.
    planned_at: Timestamp,
    awaited: SmallVec<[(Call, Ticket<Reply>); 1]>,
    failed: Vec<Call>,
    /// For a lone attempt whose call is shared, in place of a ticket.
    caller: Option<Caller>,
    sharing: Sharing,
    /// Redis may have lost one of its buckets, which is then restored first.
    has_doubts: bool,
}

impl Round {
    /// They count as in flight already: a server may screen many requests before it polls one.
    #[inline]
    pub(super) fn plan(
        &mut self,
        redis: &RedisBackend,
        attempts: &[Attempt],
        calls: Calls,
        now: Timestamp,
    ) {
        for attempt in members(&calls, attempts) {
            let connection = |digest: &Digest| redis.connection(digest);
            let (in_flight, is_in_doubt) =
                redis.cache().note_sent(attempt.id(), &attempt.check.op(), now, connection);
            self.has_doubts |= is_in_doubt;
            if self.sharing == Sharing::Allowed
                && shared_call::is_worth_it(attempt.id(), &attempt.check, in_flight, now)
            {
                self.sharing = Sharing::Wanted;
            }
        }
        (self.planned, self.planned_at) = (calls, now);
    }

    /// The lone attempt needs no call of its own.
    #[inline]
    pub(super) fn join(&mut self, caller: Caller) {
        self.planned_at = caller.started_at();
        self.caller = Some(caller);
    }

    /// For a lone plain attempt, before it is planned.
    #[inline]
    pub(super) fn allow_sharing(&mut self) {
        self.sharing = Sharing::Allowed;
    }

    /// Drops the calls that are planned and not sent.
    pub(super) fn call_off(&mut self, redis: &RedisBackend, attempts: &[Attempt]) {
        for attempt in members(&mem::take(&mut self.planned), attempts) {
            redis.cache().note_unanswered(attempt.id(), &attempt.check.op(), redis.now());
        }
    }

    #[inline]
    pub(super) fn send(&mut self, redis: &Arc<RedisBackend>, attempts: &mut [Attempt]) {
        let (calls, has_doubts) = (&mut self.planned, mem::take(&mut self.has_doubts));
        if calls.is_empty() {
            return;
        }
        let edition =
            (self.sharing == Sharing::Wanted).then(|| redis.outbox().edition(attempts[0].id()));
        let mut group = |call: &Call| {
            if let Some(entry) =
                attempts[call.members[0]].place.as_mut().and_then(|place| place.entry())
            {
                return entry;
            }
            let entries = call.members.iter().map(|&member| {
                let (attempt, op) = (&attempts[member], attempts[member].check.op());
                // The edition may count a change that only the bucket's lock shows yet.
                flusher::send_ahead(redis, attempt.id(), has_doubts || edition.is_some());
                (attempt.check.bucket.name.clone(), op)
            });
            let client = Some(attempts[call.members[0]].client);
            Group { digest: call.digest, client, entries: entries.collect(), numbers: None }
        };
        if let Some(edition) = edition {
            let group = group(&calls.swap_remove(0));
            self.caller = Some(shared_call::start(
                redis,
                attempts[0].id(),
                &attempts[0].check,
                group,
                edition,
            ));
        } else if calls.len() == 1 {
            let call = calls.swap_remove(0);
            let ticket = redis.store().submit(group(&call), redis.timeout());
            self.awaited.push((call, ticket));
        } else {
            let groups = calls.iter().map(group).collect();
            let tickets = redis.store().submit_together(groups, redis.timeout());
            self.awaited.extend(calls.drain(..).zip(tickets));
        }
    }

    /// Waits for every call, and decides as Redis did. If it is dropped, it can be called again.
    pub(super) async fn receive(&mut self, redis: &Arc<RedisBackend>, attempts: &mut [Attempt]) {
        if let Some(caller) = &self.caller {
            let delivery = caller.delivery(redis).await;
            self.take_in(redis, attempts, delivery);
        }
        while let Some((_, ticket)) = self.awaited.last_mut() {
            let delivery = ticket.await;
            self.take_in(redis, attempts, delivery);
        }
    }

    /// Stops waiting for the calls that are left.
    pub(super) fn give_up(
        &mut self,
        redis: &RedisBackend,
        attempts: &mut [Attempt],
        error: &StoreError,
    ) {
        while self.caller.is_some() || !self.awaited.is_empty() {
            self.take_in(redis, attempts, Delivery::Lost(error.clone()));
        }
    }

    /// Has the fallback decide the groups that got no answer, unless the request is denied anyway.
    #[inline]
    pub(super) fn fall_back(&mut self, core: &Arc<Core>, attempts: &mut [Attempt]) {
        while let Some(Call { members, digest }) = self.failed.pop() {
            if !is_denied(attempts) {
                without_redis::fall_back(core, attempts, &members, digest, core.clock.now());
            }
        }
    }

    /// Deals with the delivery of the last call that is awaited.
    #[inline]
    fn take_in(
        &mut self,
        redis: &RedisBackend,
        attempts: &mut [Attempt],
        delivery: Delivery<Reply>,
    ) {
        let is_counted = self.caller.as_ref().is_none_or(Caller::is_first);
        let shared = |caller: Caller| Call { members: smallvec![0], digest: caller.digest() };
        let call = self.caller.take().map(shared).or_else(|| Some(self.awaited.pop()?.0));
        let Some(call) = call else { return };
        let leader = &mut attempts[call.members[0]];
        if let Some(place) = &leader.place {
            return match place.note_answer(&leader.check, delivery) {
                Ok(outcome) => placing::rule(leader, outcome),
                Err(error) => self.fail(redis, call, &error),
            };
        }
        let (error, endings) = match Unanswered::of(delivery, call.members.len(), self.planned_at) {
            Ok(reply) => return decide_all(attempts, &call.members, Source::Redis, &reply),
            Err(failure) => failure,
        };
        // While a slot migrates, keys that are on both sides can only be asked for one by one.
        // And a value that cannot be read is to fail no other bucket.
        let is_torn =
            matches!(error.fault, Fault::TryAgain | Fault::ForeignValue) && call.members.len() > 1;
        let now = redis.now();
        for (&member, ending) in call.members.iter().zip(endings) {
            let attempt = &mut attempts[member];
            if is_counted {
                redis.cache().note_unanswered(attempt.id(), &attempt.check.op(), now);
            }
            attempt.unanswered = ending;
            if is_torn {
                attempt.state = State::Open(Grouping::Apart);
            }
        }
        if !is_torn {
            self.fail(redis, call, &error);
        }
    }

    fn fail(&mut self, redis: &RedisBackend, call: Call, error: &StoreError) {
        redis.note_failure(&call.digest, error);
        self.failed.push(call);
    }
}

/// The attempts of these calls that the cache counts.
#[inline]
fn members<'a>(calls: &'a Calls, attempts: &'a [Attempt]) -> impl Iterator<Item = &'a Attempt> {
    let all = calls.iter().flat_map(|call| &call.members).map(|member| &attempts[*member]);
    all.filter(|attempt| !attempt.is_for_a_place())
}
