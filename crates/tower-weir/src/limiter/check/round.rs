//! One round trip: all of a request's groups leave together, and are all waited for.

use std::{mem, sync::Arc};

use smallvec::{SmallVec, smallvec};

use super::{
    attempt::{Attempt, Grouping, State, decide_all, is_denied},
    fallback,
    groups::Members,
    placing,
    shared_call::{self, Seat},
};
use crate::{
    Source, StoreError,
    bucket::Timestamp,
    error::Fault,
    limiter::{core::Core, payer, redis_backend::RedisBackend, settlement::Fate},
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
    awaited: SmallVec<[(Call, Ticket<Reply>); 1]>,
    failed: Vec<Members>,
    /// For a lone attempt whose call is shared, in place of a ticket.
    seat: Option<Seat>,
    sharing: Sharing,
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
            let in_flight = redis.ledger.send(attempt.id(), &attempt.check.op(), now);
            if self.sharing == Sharing::Allowed
                && shared_call::is_worth_it(attempt.id(), &attempt.check, in_flight, now)
            {
                self.sharing = Sharing::Wanted;
            }
        }
        self.planned = calls;
    }

    /// The lone attempt needs no call of its own.
    #[inline]
    pub(super) fn take_seat(&mut self, seat: Seat) {
        self.seat = Some(seat);
    }

    #[inline]
    pub(super) fn seat(&self) -> Option<&Seat> {
        self.seat.as_ref()
    }

    #[inline]
    pub(super) fn leave_seat(&mut self) {
        self.seat = None;
    }

    /// For a lone plain attempt, before it is planned.
    #[inline]
    pub(super) fn allow_party(&mut self) {
        self.sharing = Sharing::Allowed;
    }

    /// Drops the calls that are planned and not sent.
    pub(super) fn call_off(&mut self, redis: &RedisBackend, attempts: &[Attempt]) {
        for attempt in members(&mem::take(&mut self.planned), attempts) {
            redis.ledger.miss(attempt.id(), &attempt.check.op(), redis.clock.now());
        }
    }

    #[inline]
    pub(super) fn send(&mut self, redis: &Arc<RedisBackend>, attempts: &mut [Attempt]) {
        let calls = &mut self.planned;
        if calls.is_empty() {
            return;
        }
        let mut group = |call: &Call| {
            if let Some(entry) =
                attempts[call.members[0]].place.as_mut().and_then(|place| place.entry())
            {
                return entry;
            }
            let entries = call.members.iter().map(|&member| {
                let (attempt, op) = (&attempts[member], attempts[member].check.op());
                payer::pay_ahead(redis, attempt.id());
                (attempt.check.bucket.name.clone(), op)
            });
            let client = Some(attempts[call.members[0]].client);
            Group { digest: call.digest, client, entries: entries.collect() }
        };
        if self.sharing == Sharing::Wanted {
            let group = group(&calls.swap_remove(0));
            self.seat =
                Some(shared_call::start(redis, attempts[0].id(), &attempts[0].check, group));
        } else if calls.len() == 1 {
            let call = calls.swap_remove(0);
            let ticket = redis.store.submit(group(&call), redis.timeout);
            self.awaited.push((call, ticket));
        } else {
            let groups = calls.iter().map(group).collect();
            let tickets = redis.store.submit_together(groups, redis.timeout);
            self.awaited.extend(calls.drain(..).zip(tickets));
        }
    }

    /// Waits for every call, and rules as Redis did. If it is dropped, it can be called again.
    pub(super) async fn receive(&mut self, redis: &RedisBackend, attempts: &mut [Attempt]) {
        if let Some(seat) = &self.seat {
            let delivery = seat.hear(&*redis.store).await;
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
        while self.seat.is_some() || !self.awaited.is_empty() {
            self.take_in(redis, attempts, Delivery::Lost(error.clone()));
        }
    }

    /// Has the fallback decide the groups that got no answer, unless the request is denied anyway.
    #[inline]
    pub(super) fn fall_back(&mut self, core: &Arc<Core>, attempts: &mut [Attempt]) {
        while let Some(members) = self.failed.pop() {
            if !is_denied(attempts) {
                fallback::decide(core, attempts, &members, core.clock.now());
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
        let is_counted = self.seat.as_ref().is_none_or(Seat::is_first);
        let seated = |seat: Seat| Call { members: smallvec![0], digest: seat.digest() };
        let call = self.seat.take().map(seated).or_else(|| Some(self.awaited.pop()?.0));
        let Some(call) = call else { return };
        let leader = &mut attempts[call.members[0]];
        if let Some(place) = &leader.place {
            return match place.hear(&leader.check, delivery) {
                Ok(outcome) => placing::rule(leader, outcome),
                Err(error) => self.fail(redis, call, &error),
            };
        }
        let (error, fates) = match Fate::of(delivery, call.members.len()) {
            Ok(reply) => return decide_all(attempts, &call.members, Source::Redis, &reply),
            Err(failure) => failure,
        };
        // While a slot migrates, keys that are on both sides can only be asked for one by one.
        let is_torn = error.fault == Fault::TryAgain && call.members.len() > 1;
        let now = redis.clock.now();
        for (&member, fate) in call.members.iter().zip(fates) {
            let attempt = &mut attempts[member];
            if is_counted {
                redis.ledger.miss(attempt.id(), &attempt.check.op(), now);
            }
            attempt.fate = fate;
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
        self.failed.push(call.members);
    }
}

/// The attempts of these calls that the ledger keeps an account for.
#[inline]
fn members<'a>(calls: &'a Calls, attempts: &'a [Attempt]) -> impl Iterator<Item = &'a Attempt> {
    let all = calls.iter().flat_map(|call| &call.members).map(|member| &attempts[*member]);
    all.filter(|attempt| !attempt.is_for_a_place())
}
