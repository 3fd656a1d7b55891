//! Putting the count right after a take that had no answer in time.
//!
//! The fallback has decided in its place, and what that admitted is in the outbox. So the take
//! is always one too many, and is undone. If its reply was lost, the count shows whether it can
//! have run. Where others have written since, it is taken to have: none is ever counted twice.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};

use super::refund::Refund;
use crate::{
    Source, StoreError,
    bucket::{Level, Timestamp},
    limiter::{
        check::{input::Check, outcome::Outcome},
        redis_backend::RedisBackend,
        sharing::usage::recount_in_redis,
    },
    store::{ClientId, Delivery, Reply},
};

/// How one entry of a call ends, if it was sent and not answered in time.
#[derive(Default)]
pub(crate) struct Unanswered(Option<BoxFuture<'static, Ending>>);

#[derive(Clone, Copy)]
enum Ending {
    /// It took its tokens, and left this level.
    Took(Level),
    TookNothing,
    /// It left no sooner than this, on the process's clock.
    Lost(Timestamp),
}

impl Unanswered {
    /// The reply, or else the error and what becomes of each of the `entries` of a call that `left` then.
    #[inline]
    pub(crate) fn of(
        delivery: Delivery<Reply>,
        entries: usize,
        left: Timestamp,
    ) -> Result<Reply, (StoreError, Vec<Self>)> {
        let error = match delivery {
            Delivery::Answered(reply) => return Ok(reply),
            Delivery::NotRun(ref error)
            | Delivery::Lost(ref error)
            | Delivery::Late(ref error, _) => error.clone(),
        };
        let last = delivery.final_delivery().map(Arc::new).boxed().shared();
        let of_entry = |entry| {
            let ending = move |last: Arc<Delivery<Reply>>| match &*last {
                Delivery::Answered(reply) if reply.is_admitted() => {
                    Ending::Took(reply.levels[entry])
                }
                Delivery::Answered(_) | Delivery::NotRun(_) => Ending::TookNothing,
                Delivery::Lost(_) | Delivery::Late(..) => Ending::Lost(left),
            };
            Self(Some(last.clone().map(ending).boxed()))
        };
        Err((error, (0..entries).map(of_entry).collect()))
    }

    /// Has the take undone, once it is known how it has ended. `kept` is the fallback's outcome, if
    /// that counts the tokens.
    #[inline]
    pub(crate) fn undo(
        &mut self,
        redis: &Arc<RedisBackend>,
        client: ClientId,
        check: &Check,
        kept: Option<Outcome>,
    ) {
        let Some(ending) = self.0.take().filter(|_| check.cost > 0) else { return };
        let (key, backend) = (redis.key(client, &check.bucket), redis.clone());
        let check = check.clone();
        redis.in_background(async move {
            match (ending.await, kept) {
                (Ending::Took(level), _) => {
                    let refund = Outcome::of(&check, Source::Redis, 1, level, true).refund(&check);
                    backend.outbox().refund(&key, Refund::of_take(refund), backend.now());
                    recount_in_redis(&backend, &check, -(check.cost as i64));
                }
                (Ending::Lost(left), Some(kept)) => {
                    let refund = Refund::of_lost_take(kept.refund_in_store(&check), left);
                    backend.outbox().refund(&key, refund, backend.now());
                }
                // For a denied request it would take back others' use, if this take has not run.
                (Ending::Lost(_), None) | (Ending::TookNothing, _) => {}
            }
        });
    }
}
