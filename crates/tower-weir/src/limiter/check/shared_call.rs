//! Checks of one busy bucket that share a call.
//!
//! A check that finds a crowd in flight queues its call with the door open. Those that come on
//! the same thread before the call leaves take a seat, and so need no digest, lock, route or
//! channel of their own. Redis runs the take once for each, in the order of the seats, so each
//! can tell from the first one's reply how it fared. The parties of all threads then fold into one
//! entry, as any identical calls do.
//!
//! The ledger counts only the first seat as in flight. What it knows is a lower bound in any case.

use std::{cell::RefCell, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use smallvec::smallvec;
use tokio::{
    runtime::{self, Handle, RuntimeFlavor},
    sync::SetOnce,
};
use tracing::Instrument;

use super::input::Check;
use crate::{
    StoreError,
    bucket::{Level, Micros, Op, Timestamp},
    error::Fault,
    limiter::redis_backend::RedisBackend,
    store::{BucketId, Callers, Delivery, Digest, Group, Reply, SharedStore, Ticket},
    telemetry,
};

/// A seat has the deadline of the call, which is no more than this ahead of its own.
const OPEN_FOR: Micros = Micros(250);

/// With this many checks of a bucket in flight, more are likely to come before a call leaves.
const CROWD: u64 = 3;
/// How many buckets can have a party on one thread.
const ROOMS: usize = 16;

thread_local! {
    static LATEST: RefCell<[Option<Arc<SharedCall>>; ROOMS]> = const { RefCell::new([const { None }; ROOMS]) };
}

/// What checks must have in common to share a call.
#[derive(PartialEq)]
struct Terms {
    id: BucketId,
    /// A plain take of at least one token.
    op: Op,
    /// As the store counted them before the check.
    amendments: u64,
}

impl Terms {
    #[inline]
    fn of(redis: &RedisBackend, id: BucketId, check: &Check) -> Self {
        Self { id, op: check.op(), amendments: redis.store.amendments() }
    }
}

struct SharedCall {
    terms: Terms,
    digest: Digest,
    door: Arc<Callers>,
    shuts_at: Timestamp,
    /// The only runtime whose checks may join, if the thread might leave it undriven for another.
    only_on: Option<runtime::Id>,
    first_word: SetOnce<Word>,
    /// If the first was that the call is late.
    final_word: SetOnce<Word>,
}

/// A [`Delivery`] that many can read.
enum Word {
    /// What the first seat found, and how many had room.
    Answered(Level, u64),
    NotRun(StoreError),
    Lost(StoreError),
    Late(StoreError),
}

pub(super) struct Seat {
    party: Arc<SharedCall>,
    ahead: u16,
}

/// Whether a plain check should start a party, if with it so many tokens are `in_flight`.
#[inline]
pub(super) fn is_worth_it(id: BucketId, check: &Check, in_flight: u64, now: Timestamp) -> bool {
    // The ledger does not see how many a party had, so one that had a crowd is followed by another.
    let had_a_crowd = |party: &SharedCall| {
        party.terms.id == id
            && now < party.shuts_at + Micros::MILLISECOND
            && u64::from(party.door.callers()) >= CROWD
    };
    let may_share = check.cost > 0 && check.bucket.overdraft == 0;
    may_share
        && (in_flight / CROWD >= check.cost
            || LATEST.with_borrow(|latest| latest[room(id)].as_deref().is_some_and(had_a_crowd)))
}

/// Queues `group`, which is that of `check` alone, and gives the first seat.
pub(super) fn start(redis: &RedisBackend, id: BucketId, check: &Check, group: Group) -> Seat {
    let (door, closer) = Callers::open();
    let (terms, digest) = (Terms::of(redis, id, check), group.digest);
    let (runtime, watchdog) = (Handle::try_current().ok(), redis.store.watchdog());
    let ticket = redis.store.submit_open(group, closer, redis.timeout);
    let has_no_workers = |runtime: &&Handle| runtime.runtime_flavor() != RuntimeFlavor::MultiThread;
    let party = Arc::new(SharedCall {
        terms,
        digest,
        door,
        shuts_at: redis.clock.now() + OPEN_FOR,
        only_on: runtime.as_ref().filter(has_no_workers).map(Handle::id),
        first_word: SetOnce::new(),
        final_word: SetOnce::new(),
    });
    // A task of its own, since any of the requests may be dropped.
    redis.store.spawn(Messenger(party.clone()).pass_on(ticket).boxed());
    if let Some((runtime, watchdog)) = runtime.zip(watchdog) {
        runtime.spawn(party.clone().watch(watchdog));
    }
    LATEST.with_borrow_mut(|latest| latest[room(id)] = Some(party.clone()));
    Seat { party, ahead: 0 }
}

/// A seat for a plain check, if its bucket has a party that is open.
#[inline(always)]
pub(super) fn join(
    redis: &RedisBackend,
    id: BucketId,
    check: &Check,
    now: Timestamp,
) -> Option<Seat> {
    LATEST.with_borrow(|latest| {
        let party = latest[room(id)].as_ref().filter(|party| now < party.shuts_at)?;
        // What the bucket is owed must be sent first.
        let is_owed = || redis.ledger.has_dues(id) || redis.ledger.overdrafts.has(id);
        let is_here = |only_on| Handle::try_current().is_ok_and(|runtime| runtime.id() == only_on);
        if party.terms != Terms::of(redis, id, check)
            || is_owed()
            || !party.only_on.is_none_or(is_here)
        {
            return None;
        }
        Some(Seat { ahead: party.door.enter()?, party: party.clone() })
    })
}

#[inline]
fn room(id: BucketId) -> usize {
    id.client_bits() % ROOMS
}

impl SharedCall {
    /// One watchdog for all the seats, where the store's tasks are on another runtime.
    async fn watch(self: Arc<Self>, watchdog: BoxFuture<'static, StoreError>) {
        tokio::select! {
            biased;
            _ = self.first_word.wait() => {}
            error = watchdog => self.lose(&error),
        }
    }

    /// Whatever has been said already stands.
    fn lose(&self, error: &StoreError) {
        for word in [&self.first_word, &self.final_word] {
            let _ = word.set(Word::Lost(error.clone()));
        }
    }
}

/// Tells a party what became of its call. If it is dropped first, the call is lost.
struct Messenger(Arc<SharedCall>);

impl Messenger {
    async fn pass_on(self, ticket: Ticket<Reply>) {
        let (first, late) = self.word(ticket.await);
        let _ = self.0.first_word.set(first);
        if let Some(late) = late {
            let (last, _) = self.word(late.await.final_word().await);
            let _ = self.0.final_word.set(last);
        }
    }

    fn word(&self, delivery: Delivery<Reply>) -> (Word, Option<Ticket<Reply>>) {
        match delivery {
            Delivery::Answered(Reply { admitted, found }) => {
                let Op { quota, cost, .. } = self.0.terms.op;
                let free = if admitted { quota.burst.saturating_sub(found[0].used) } else { 0 };
                (Word::Answered(found[0], free / cost), None)
            }
            Delivery::NotRun(error) => (Word::NotRun(error), None),
            Delivery::Lost(error) => (Word::Lost(error), None),
            Delivery::Late(error, ticket) => (Word::Late(error), Some(ticket)),
        }
    }
}

impl Drop for Messenger {
    fn drop(&mut self) {
        if matches!(self.0.first_word.get(), None | Some(Word::Late(_))) {
            self.0.lose(&StoreError::new(Fault::Connection, "the Redis task has ended"));
        }
    }
}

impl Seat {
    /// Whether the ledger counts it as in flight.
    pub(super) fn is_first(&self) -> bool {
        self.ahead == 0
    }

    pub(super) fn digest(&self) -> Digest {
        self.party.digest
    }

    /// Waits for the call. If it is dropped, it can be called again.
    pub(super) async fn hear(&self, store: &dyn SharedStore) -> Delivery<Reply> {
        let word = self.party.first_word.wait().await;
        let Word::Late(error) = word else { return self.own_part(word) };
        let (stub, ticket) = Ticket::new();
        let seat = Self { party: self.party.clone(), ahead: self.ahead };
        let follow = async move { stub.deliver(seat.own_part(seat.party.final_word.wait().await)) };
        store.spawn(follow.boxed());
        Delivery::Late(error.clone(), ticket)
    }

    /// The level that it found and whether it was admitted, if the call is answered in time.
    #[inline]
    pub(super) async fn answer(&self) -> Option<(Level, bool)> {
        match self.party.first_word.wait().instrument(telemetry::redis_span("check")).await {
            Word::Answered(first, room) => Some(self.share_of(*first, *room)),
            _ => None,
        }
    }

    #[inline]
    fn share_of(&self, first: Level, room: u64) -> (Level, bool) {
        let ahead = u64::from(self.ahead);
        (self.party.terms.op.applied(first, ahead.min(room)), ahead < room)
    }

    /// What a call of its own would have been told.
    fn own_part(&self, word: &Word) -> Delivery<Reply> {
        match word {
            Word::Answered(first, room) => {
                let (found, admitted) = self.share_of(*first, *room);
                Delivery::Answered(Reply { admitted, found: smallvec![found] })
            }
            Word::NotRun(error) => Delivery::NotRun(error.clone()),
            Word::Lost(error) | Word::Late(error) => Delivery::Lost(error.clone()),
        }
    }
}
