//! Checks of one busy bucket that share a call.
//!
//! A check that finds a crowd in flight queues its call, and leaves it open. Those that come on
//! the same thread before the call leaves join it, and so need no digest, lock, route or
//! channel of their own. Redis runs the take once for each caller, in their order, so each
//! can tell from the reply how it fared. The calls of all threads then fold into one
//! entry, as any identical calls do.
//!
//! The cache counts only the first caller as in flight. What it knows is a lower bound in any case.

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
    limiter::{bucket::Bucket, redis_backend::RedisBackend},
    store::{BucketId, Callers, Delivery, Digest, Group, Reply, Ticket},
    telemetry,
};

/// A caller has the deadline of the call, which is no more than this ahead of its own.
const OPEN_FOR: Micros = Micros(250);

/// With this many checks of a bucket in flight, more are likely to come before a call leaves.
const CROWD: u64 = 3;
/// How many buckets can have a shared call on one thread.
const SLOTS_A_THREAD: usize = 16;

thread_local! {
    static LATEST: RefCell<[Option<Arc<SharedCall>>; SLOTS_A_THREAD]> = const { RefCell::new([const { None }; SLOTS_A_THREAD]) };
}

struct SharedCall {
    id: BucketId,
    /// A plain take of at least one token.
    op: Op,
    /// The first caller's. It had no room, and gets none until the edition ends.
    overdraft: u32,
    digest: Digest,
    callers: Arc<Callers>,
    shuts_at: Timestamp,
    /// The outbox's, before the bucket's changes were sent ahead of the call.
    edition: u32,
    /// The only runtime whose checks may join, if the thread might leave it undriven for another.
    only_on: Option<runtime::Id>,
    first_result: SetOnce<SharedResult>,
    /// If the first was that the call is late.
    final_result: SetOnce<SharedResult>,
}

/// A [`Delivery`] that many can read.
enum SharedResult {
    /// What the first caller left, and how many were admitted.
    Answered(Level, u16),
    NotRun(StoreError),
    Lost(StoreError),
    Late(StoreError),
}

pub(super) struct Caller {
    call: Arc<SharedCall>,
    ahead: u16,
}

/// Whether a plain check should start a shared call, if with it so many tokens are `in_flight`.
#[inline]
pub(super) fn is_worth_it(id: BucketId, check: &Check, in_flight: u64, now: Timestamp) -> bool {
    // The cache does not see how many a shared call had, so one that had a crowd is followed by another.
    let had_a_crowd = |call: &SharedCall| {
        call.id == id
            && now < call.shuts_at + Micros::MILLISECOND
            && u64::from(call.callers.callers()) >= CROWD
    };
    check.cost > 0
        && (in_flight / CROWD >= check.cost
            || LATEST.with_borrow(|latest| latest[slot(id)].as_deref().is_some_and(had_a_crowd)))
}

/// Queues `group`, which is that of `check` alone, and gives the first caller. The bucket's changes
/// up to this `edition` of the outbox are ahead of it.
pub(super) fn start(
    redis: &Arc<RedisBackend>,
    id: BucketId,
    check: &Check,
    group: Group,
    edition: u32,
) -> Caller {
    let (callers, closer) = Callers::open();
    let (digest, store) = (group.digest, redis.store());
    let (runtime, watchdog) = (Handle::try_current().ok(), store.watchdog());
    let ticket = store.submit_shared(group, closer, redis.timeout());
    let has_no_workers = |runtime: &&Handle| runtime.runtime_flavor() != RuntimeFlavor::MultiThread;
    let call = Arc::new(SharedCall {
        id,
        op: check.op(),
        overdraft: check.bucket.overdraft,
        digest,
        callers,
        shuts_at: redis.now() + OPEN_FOR,
        edition,
        only_on: runtime.as_ref().filter(has_no_workers).map(Handle::id),
        first_result: SetOnce::new(),
        final_result: SetOnce::new(),
    });
    // A task of its own, since any of the requests may be dropped.
    store.spawn(ResultSender(call.clone()).pass_on(ticket).boxed());
    if let Some((runtime, watchdog)) = runtime.zip(watchdog) {
        runtime.spawn(call.clone().watch(watchdog));
    }
    LATEST.with_borrow_mut(|latest| latest[slot(id)] = Some(call.clone()));
    Caller { call, ahead: 0 }
}

/// Joins a plain check to the others, if its bucket has a shared call that is open.
#[inline(always)]
pub(super) fn join(
    redis: &RedisBackend,
    id: BucketId,
    bucket: &Bucket,
    cost: u64,
    now: Timestamp,
) -> Option<Caller> {
    LATEST.with_borrow(|latest| {
        let call = latest[slot(id)].as_ref().filter(|call| now < call.shuts_at)?;
        let is_here = |only_on| Handle::try_current().is_ok_and(|runtime| runtime.id() == only_on);
        if (call.id, call.op, call.overdraft) != (id, Op::take(bucket.quota, cost), bucket.overdraft)
            // A later change must be sent first.
            || call.edition != redis.outbox().edition(id)
            || !call.only_on.is_none_or(is_here)
        {
            return None;
        }
        Some(Caller { ahead: call.callers.enter()?, call: call.clone() })
    })
}

#[inline]
fn slot(id: BucketId) -> usize {
    id.client_bits() % SLOTS_A_THREAD
}

impl SharedCall {
    /// One watchdog for all the callers, where the store's tasks are on another runtime.
    async fn watch(self: Arc<Self>, watchdog: BoxFuture<'static, StoreError>) {
        tokio::select! {
            biased;
            _ = self.first_result.wait() => {}
            error = watchdog => self.lose(&error),
        }
    }

    /// Whatever has been said already stands.
    fn lose(&self, error: &StoreError) {
        for result in [&self.first_result, &self.final_result] {
            let _ = result.set(SharedResult::Lost(error.clone()));
        }
    }
}

/// Tells a shared call what became of its call. If it is dropped first, the call is lost.
struct ResultSender(Arc<SharedCall>);

impl ResultSender {
    async fn pass_on(self, ticket: Ticket<Reply>) {
        let (first, late) = self.result_of(ticket.await);
        let _ = self.0.first_result.set(first);
        if let Some(late) = late {
            let (last, _) = self.result_of(late.await.final_delivery().await);
            let _ = self.0.final_result.set(last);
        }
    }

    fn result_of(&self, delivery: Delivery<Reply>) -> (SharedResult, Option<Ticket<Reply>>) {
        match delivery {
            Delivery::Answered(Reply { admitted, levels, .. }) => {
                (SharedResult::Answered(levels[0], admitted), None)
            }
            Delivery::NotRun(error) => (SharedResult::NotRun(error), None),
            Delivery::Lost(error) => (SharedResult::Lost(error), None),
            Delivery::Late(error, ticket) => (SharedResult::Late(error), Some(ticket)),
        }
    }
}

impl Drop for ResultSender {
    fn drop(&mut self) {
        if matches!(self.0.first_result.get(), None | Some(SharedResult::Late(_))) {
            self.0.lose(&StoreError::new(Fault::Connection, "the Redis task has ended"));
        }
    }
}

impl Caller {
    /// Whether the cache counts it as in flight.
    pub(super) fn is_first(&self) -> bool {
        self.ahead == 0
    }

    #[inline]
    pub(super) fn started_at(&self) -> Timestamp {
        self.call.shuts_at - OPEN_FOR
    }

    pub(super) fn digest(&self) -> Digest {
        self.call.digest
    }

    /// Waits for the call. If it is dropped, it can be called again.
    pub(super) async fn delivery(&self, redis: &Arc<RedisBackend>) -> Delivery<Reply> {
        let result = self.call.first_result.wait().await;
        let SharedResult::Late(error) = result else { return self.own_part(result) };
        let (responder, ticket) = Ticket::new();
        let caller = Self { call: self.call.clone(), ahead: self.ahead };
        let follow = async move {
            responder.deliver(caller.own_part(caller.call.final_result.wait().await))
        };
        redis.store().spawn(follow.boxed());
        Delivery::Late(error.clone(), ticket)
    }

    /// The level that it left and whether it was admitted, if the call is answered in time.
    #[inline]
    pub(super) async fn answer(&self) -> Option<(Level, bool)> {
        match self.call.first_result.wait().instrument(telemetry::redis_span("check")).await {
            SharedResult::Answered(first, admitted) => Some(self.share_of(*first, *admitted)),
            _ => None,
        }
    }

    #[inline]
    fn share_of(&self, first: Level, admitted: u16) -> (Level, bool) {
        let after_the_first = self.ahead.min(admitted.saturating_sub(1));
        (self.call.op.applied(first, after_the_first.into()), self.ahead < admitted)
    }

    /// What a call of its own would have been told.
    fn own_part(&self, result: &SharedResult) -> Delivery<Reply> {
        match result {
            SharedResult::Answered(first, admitted) => {
                let (level, is_admitted) = self.share_of(*first, *admitted);
                Delivery::Answered(Reply {
                    admitted: is_admitted.into(),
                    levels: smallvec![level],
                    ceiling: 0,
                })
            }
            SharedResult::NotRun(error) => Delivery::NotRun(error.clone()),
            SharedResult::Lost(error) | SharedResult::Late(error) => Delivery::Lost(error.clone()),
        }
    }
}
