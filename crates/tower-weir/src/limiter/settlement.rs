//! Squaring what happened here with what Redis did, after a call had no answer in time.
//!
//! | The call | The tokens were spent | They were not |
//! |---|---|---|
//! | took nothing | owed | |
//! | took them | | refunded |
//! | was lost | owed as unsure | |

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use super::{
    bucket::{Bucket, Fallback},
    cache::{
        dues::Payee,
        tab::{Debt, Spending},
        tables::Draw,
    },
    check::{input::Check, outcome::Outcome},
    payer,
    redis_backend::RedisBackend,
};
use crate::{
    Source, StoreError,
    bucket::{Action, Level, MAX_DEBT, Op},
    store::{ClientId, Delivery, Reply},
};

/// What became of one entry of a call that was not answered in time.
#[derive(Default)]
pub(crate) enum Fate {
    #[default]
    NotSent,
    Ended(Ending),
    Late(BoxFuture<'static, Ending>),
}

#[derive(Clone, Copy)]
pub(crate) enum Ending {
    /// It took its tokens from this level.
    Took(Level),
    TookNothing,
    Lost,
}

impl Fate {
    /// The reply, or else the error and the fate of each of the call's `entries`.
    pub(crate) fn of(
        delivery: Delivery<Reply>,
        entries: usize,
    ) -> Result<Reply, (StoreError, Vec<Self>)> {
        let all = |ending| (0..entries).map(|_| Self::Ended(ending)).collect();
        match delivery {
            Delivery::Answered(reply) => Ok(reply),
            Delivery::NotRun(error) => Err((error, all(Ending::TookNothing))),
            Delivery::Lost(error) => Err((error, all(Ending::Lost))),
            Delivery::Late(error, ticket) => {
                let word = ticket.then(Delivery::final_word).map(Arc::new).boxed().shared();
                let late = |entry| word.clone().map(move |word| Ending::of(&word, entry)).boxed();
                Err((error, (0..entries).map(|entry| Self::Late(late(entry))).collect()))
            }
        }
    }
}

impl Ending {
    fn of(word: &Delivery<Reply>, entry: usize) -> Self {
        match word {
            Delivery::Answered(reply) if reply.admitted => Self::Took(reply.found[entry]),
            Delivery::Answered(_) | Delivery::NotRun(_) => Self::TookNothing,
            Delivery::Lost(_) | Delivery::Late(..) => Self::Lost,
        }
    }
}

/// Backend a check that the fallback admitted, of a request that went ahead.
pub(crate) fn spent(
    redis: &Arc<RedisBackend>,
    payee: Payee,
    check: &Check,
    share: u32,
    fate: Fate,
) {
    let (quota, at) = (check.bucket.quota, redis.clock.now());
    let spending = Spending { debt: Debt::Admitted, quota, share, tokens: check.cost, at };
    let ending = match fate {
        Fate::NotSent => return redis.ledger.owe(&payee, &spending, at),
        Fate::Ended(ending) => return owe_unless_taken(redis, &payee, &spending, ending),
        Fate::Late(ending) => ending,
    };
    redis.ledger.await_call(&payee, check.cost, at);
    let (backend, check) = (redis.clone(), check.clone());
    redis.errand(async move {
        let ending = ending.await;
        let (now, whole) = (backend.clock.now(), check.op());
        let withdrawn = backend.ledger.end_call(&payee, check.cost, now);
        let tokens = check.cost - withdrawn;
        if let Ending::Took(_) = ending {
            backend.ledger.note_paid(payee.id(), &Op { cost: tokens, ..whole }, now);
        }
        owe_unless_taken(&backend, &payee, &Spending { tokens, ..spending }, ending);
        refund_if_taken(&backend, payee, &check, withdrawn, ending);
    });
}

/// Backend a check whose request did not go ahead.
pub(crate) fn not_spent(redis: &Arc<RedisBackend>, client: ClientId, check: &Check, fate: Fate) {
    let Fate::Late(ending) = fate else { return };
    let (backend, payee, check) =
        (redis.clone(), redis.payee(client, &check.bucket), check.clone());
    redis.errand(async move { refund_if_taken(&backend, payee, &check, check.cost, ending.await) });
}

/// Owes a counter the cost of a check that it denied.
///
/// The denial that takes it over its limit changes other instances' answers, and so is paid at
/// once. Those that follow change none, and wait for the payer: a flood stays out of Redis.
pub(crate) fn denied(
    redis: &Arc<RedisBackend>,
    client: ClientId,
    check: &Check,
    outcome: &Outcome,
) {
    let (bucket, at) = (&check.bucket, redis.clock.now());
    let (payee, quota) = (redis.payee(client, bucket), bucket.quota);
    let spending = Spending { debt: Debt::Charged, quota, share: 1, tokens: check.cost, at };
    redis.ledger.owe(&payee, &spending, at);
    if outcome.source == Source::Fallback || redis.store.is_down(&payee.digest) {
        charge_allowance(redis, &payee, bucket, Op::new(quota, Action::Charge, check.cost));
    } else if outcome.level.used <= quota.burst {
        payer::pay_ahead(redis, payee.id());
    }
}

/// Charges Redis, or owes it the charge. The receiver is ready within the timeout.
pub(crate) fn charge(
    redis: &Arc<RedisBackend>,
    client: ClientId,
    bucket: &Bucket,
    op: Op,
) -> oneshot::Receiver<()> {
    let (done, receiver) = oneshot::channel();
    let (payee, quota, at) = (redis.payee(client, bucket), bucket.quota, redis.clock.now());
    let is_charge = op.action == Action::Charge || op.is_owed_in_full();
    let debt = if is_charge { Debt::Charged } else { Debt::Admitted };
    let spending = Spending { debt, quota, share: 1, tokens: op.cost, at };
    if redis.store.is_down(&payee.digest) {
        charge_allowance(redis, &payee, bucket, op);
        redis.ledger.owe(&payee, &spending, at);
        return receiver;
    }
    payer::pay_ahead(redis, payee.id());
    let ticket = redis.store.submit(payee.group(op), redis.timeout);
    let (backend, bucket) = (redis.clone(), bucket.clone());
    redis.errand(async move {
        let delivery = ticket.await;
        let Some(error) = delivery.error() else { return };
        backend.note_failure(&payee.digest, error);
        charge_allowance(&backend, &payee, &bucket, op);
        let _ = done.send(());
        let ending = Ending::of(&delivery.final_word().await, 0);
        owe_unless_taken(&backend, &payee, &spending, ending);
    });
    receiver
}

fn charge_allowance(redis: &RedisBackend, payee: &Payee, bucket: &Bucket, op: Op) {
    if matches!(bucket.fallback, Fallback::Local | Fallback::Split) {
        let price = op.cost.saturating_mul(redis.share(bucket).into()).min(MAX_DEBT);
        let op = Op { cost: price, ..op };
        redis.ledger.spend(&[Draw { id: payee.id(), op, quota: bucket.quota }], redis.clock.now());
    }
}

fn owe_unless_taken(redis: &RedisBackend, payee: &Payee, spending: &Spending, ending: Ending) {
    match ending {
        Ending::Took(_) => return,
        Ending::TookNothing => redis.ledger.owe(payee, spending, redis.clock.now()),
        Ending::Lost => redis.ledger.owe_unsure(payee, spending, redis.clock.now()),
    }
    redis.dues_added.notify_one();
}

fn refund_if_taken(
    redis: &Arc<RedisBackend>,
    payee: Payee,
    check: &Check,
    tokens: u64,
    ending: Ending,
) {
    if let Ending::Took(found) = ending
        && tokens > 0
    {
        let refund = Outcome::of(check, Source::Redis, 1, found, true).refund(check);
        drop(payer::refund(redis, payee, Op { cost: tokens, ..refund }));
    }
}
