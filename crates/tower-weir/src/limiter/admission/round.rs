//! One round trip: all of a request's groups leave together, and are all waited for.

use std::{mem, sync::Arc};

use smallvec::{SmallVec, smallvec};

use super::{
    claim::{Claim, Grouping, State, is_denied, rule_all},
    fallback,
    groups::Members,
    placing,
};
use crate::{
    Source, StoreError,
    bucket::Timestamp,
    error::Fault,
    limiter::{
        core::Core,
        party::{self, Seat},
        payer,
        remote::Remote,
        settlement::Fate,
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
    /// It has one plain claim, which does not know yet if there is a crowd.
    Allowed,
    Wanted,
}

#[derive(Default)]
pub(super) struct Round {
    planned: Calls,
    awaited: SmallVec<[(Call, Ticket<Reply>); 1]>,
    failed: Vec<Members>,
    /// For a lone claim whose call is shared, in place of a ticket.
    seat: Option<Seat>,
    sharing: Sharing,
}

impl Round {
    /// They count as in flight already: a server may screen many requests before it polls one.
    #[inline]
    pub(super) fn plan(&mut self, remote: &Remote, claims: &[Claim], calls: Calls, now: Timestamp) {
        for claim in members(&calls, claims) {
            let in_flight = remote.ledger.send(claim.id(), &claim.check.op(), now);
            if self.sharing == Sharing::Allowed
                && party::is_worth_it(claim.id(), &claim.check, in_flight, now)
            {
                self.sharing = Sharing::Wanted;
            }
        }
        self.planned = calls;
    }

    /// The lone claim needs no call of its own.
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

    /// For a lone plain claim, before it is planned.
    #[inline]
    pub(super) fn allow_party(&mut self) {
        self.sharing = Sharing::Allowed;
    }

    /// Drops the calls that are planned and not sent.
    pub(super) fn call_off(&mut self, remote: &Remote, claims: &[Claim]) {
        for claim in members(&mem::take(&mut self.planned), claims) {
            remote.ledger.miss(claim.id(), &claim.check.op(), remote.clock.now());
        }
    }

    #[inline]
    pub(super) fn send(&mut self, remote: &Arc<Remote>, claims: &mut [Claim]) {
        let calls = &mut self.planned;
        if calls.is_empty() {
            return;
        }
        let mut group = |call: &Call| {
            if let Some(entry) =
                claims[call.members[0]].place.as_mut().and_then(|place| place.entry())
            {
                return entry;
            }
            let entries = call.members.iter().map(|&member| {
                let (claim, op) = (&claims[member], claims[member].check.op());
                payer::pay_ahead(remote, claim.id());
                (claim.check.bucket.name.clone(), op)
            });
            let client = Some(claims[call.members[0]].client);
            Group { digest: call.digest, client, entries: entries.collect() }
        };
        if self.sharing == Sharing::Wanted {
            let group = group(&calls.swap_remove(0));
            self.seat = Some(party::start(remote, claims[0].id(), &claims[0].check, group));
        } else if calls.len() == 1 {
            let call = calls.swap_remove(0);
            let ticket = remote.store.submit(group(&call), remote.timeout);
            self.awaited.push((call, ticket));
        } else {
            let groups = calls.iter().map(group).collect();
            let tickets = remote.store.submit_together(groups, remote.timeout);
            self.awaited.extend(calls.drain(..).zip(tickets));
        }
    }

    /// Waits for every call, and rules as Redis did. If it is dropped, it can be called again.
    pub(super) async fn receive(&mut self, remote: &Remote, claims: &mut [Claim]) {
        if let Some(seat) = &self.seat {
            let delivery = seat.hear(&*remote.store).await;
            self.take_in(remote, claims, delivery);
        }
        while let Some((_, ticket)) = self.awaited.last_mut() {
            let delivery = ticket.await;
            self.take_in(remote, claims, delivery);
        }
    }

    /// Stops waiting for the calls that are left.
    pub(super) fn give_up(&mut self, remote: &Remote, claims: &mut [Claim], error: &StoreError) {
        while self.seat.is_some() || !self.awaited.is_empty() {
            self.take_in(remote, claims, Delivery::Lost(error.clone()));
        }
    }

    /// Has the fallback decide the groups that got no answer, unless the request is denied anyway.
    #[inline]
    pub(super) fn fall_back(&mut self, core: &Arc<Core>, claims: &mut [Claim]) {
        while let Some(members) = self.failed.pop() {
            if !is_denied(claims) {
                fallback::decide(core, claims, &members, core.clock.now());
            }
        }
    }

    /// Deals with the delivery of the last call that is awaited.
    #[inline]
    fn take_in(&mut self, remote: &Remote, claims: &mut [Claim], delivery: Delivery<Reply>) {
        let is_counted = self.seat.as_ref().is_none_or(Seat::is_first);
        let seated = |seat: Seat| Call { members: smallvec![0], digest: seat.digest() };
        let call = self.seat.take().map(seated).or_else(|| Some(self.awaited.pop()?.0));
        let Some(call) = call else { return };
        let leader = &mut claims[call.members[0]];
        if let Some(place) = &leader.place {
            return match place.hear(&leader.check, delivery) {
                Ok(ruling) => placing::rule(leader, ruling),
                Err(error) => self.fail(remote, call, &error),
            };
        }
        let (error, fates) = match Fate::of(delivery, call.members.len()) {
            Ok(reply) => return rule_all(claims, &call.members, Source::Redis, &reply),
            Err(failure) => failure,
        };
        // While a slot migrates, keys that are on both sides can only be asked for one by one.
        let is_torn = error.fault == Fault::TryAgain && call.members.len() > 1;
        let now = remote.clock.now();
        for (&member, fate) in call.members.iter().zip(fates) {
            let claim = &mut claims[member];
            if is_counted {
                remote.ledger.miss(claim.id(), &claim.check.op(), now);
            }
            claim.fate = fate;
            if is_torn {
                claim.state = State::Open(Grouping::Apart);
            }
        }
        if !is_torn {
            self.fail(remote, call, &error);
        }
    }

    fn fail(&mut self, remote: &Remote, call: Call, error: &StoreError) {
        remote.note_failure(&call.digest, error);
        self.failed.push(call.members);
    }
}

/// The claims of these calls that the ledger keeps an account for.
#[inline]
fn members<'a>(calls: &'a Calls, claims: &'a [Claim]) -> impl Iterator<Item = &'a Claim> {
    let all = calls.iter().flat_map(|call| &call.members).map(|member| &claims[*member]);
    all.filter(|claim| !claim.is_for_a_place())
}
