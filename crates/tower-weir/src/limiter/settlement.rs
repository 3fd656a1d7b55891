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
    Bucket, Check, Fallback,
    ledger::{Debt, Draw, Payee, Spending},
    payer,
    remote::Remote,
    ruling::Ruling,
};
use crate::{
    Source, StoreError,
    bucket::{Action, Level, MAX_DEBT, Op},
    store::{ClientId, Delivery, Reply},
};

/// What became of one entry of a call that was not answered in time.
#[derive(Default)]
pub(super) enum Fate {
    #[default]
    NotSent,
    Ended(Ending),
    Late(BoxFuture<'static, Ending>),
}

#[derive(Clone, Copy)]
pub(super) enum Ending {
    /// It took its tokens from this level.
    Took(Level),
    TookNothing,
    Lost,
}

impl Fate {
    /// The reply, or else the error and the fate of each of the call's `entries`.
    pub(super) fn of(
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

/// Books a check that the fallback admitted, of a request that went ahead.
pub(super) fn spent(remote: &Arc<Remote>, payee: Payee, check: &Check, share: u32, fate: Fate) {
    let (quota, at) = (check.bucket.quota, remote.clock.now());
    let spending = Spending { debt: Debt::Admitted, quota, share, tokens: check.cost, at };
    let ending = match fate {
        Fate::NotSent => return remote.ledger.owe(&payee, &spending, at),
        Fate::Ended(ending) => return owe_unless_taken(remote, &payee, &spending, ending),
        Fate::Late(ending) => ending,
    };
    remote.ledger.await_call(&payee, check.cost, at);
    let (books, check) = (remote.clone(), check.clone());
    remote.errand(async move {
        let ending = ending.await;
        let (now, whole) = (books.clock.now(), check.op());
        let withdrawn = books.ledger.end_call(&payee, check.cost, now);
        let tokens = check.cost - withdrawn;
        if let Ending::Took(_) = ending {
            books.ledger.note_paid(payee.id(), &Op { cost: tokens, ..whole }, now);
        }
        owe_unless_taken(&books, &payee, &Spending { tokens, ..spending }, ending);
        refund_if_taken(&books, payee, &check, withdrawn, ending);
    });
}

/// Books a check whose request did not go ahead.
pub(super) fn not_spent(remote: &Arc<Remote>, client: ClientId, check: &Check, fate: Fate) {
    let Fate::Late(ending) = fate else { return };
    let (books, payee, check) =
        (remote.clone(), remote.payee(client, &check.bucket), check.clone());
    remote.errand(async move { refund_if_taken(&books, payee, &check, check.cost, ending.await) });
}

/// Owes a counter the cost of a check that it denied.
///
/// The denial that takes it over its limit changes other instances' answers, and so is paid at
/// once. Those that follow change none, and wait for the payer: a flood stays out of Redis.
pub(super) fn denied(remote: &Arc<Remote>, client: ClientId, check: &Check, ruling: &Ruling) {
    let (bucket, at) = (&check.bucket, remote.clock.now());
    let (payee, quota) = (remote.payee(client, bucket), bucket.quota);
    let spending = Spending { debt: Debt::Charged, quota, share: 1, tokens: check.cost, at };
    remote.ledger.owe(&payee, &spending, at);
    if ruling.source == Source::Fallback || remote.store.is_down(&payee.digest) {
        charge_allowance(remote, &payee, bucket, Op::new(quota, Action::Charge, check.cost));
    } else if ruling.level.used <= quota.burst {
        payer::pay_ahead(remote, payee.id());
    }
}

/// Charges Redis, or owes it the charge. The receiver is ready within the timeout.
pub(super) fn charge(
    remote: &Arc<Remote>,
    client: ClientId,
    bucket: &Bucket,
    op: Op,
) -> oneshot::Receiver<()> {
    let (done, receiver) = oneshot::channel();
    let (payee, quota, at) = (remote.payee(client, bucket), bucket.quota, remote.clock.now());
    let is_charge = op.action == Action::Charge || op.is_owed_in_full();
    let debt = if is_charge { Debt::Charged } else { Debt::Admitted };
    let spending = Spending { debt, quota, share: 1, tokens: op.cost, at };
    if remote.store.is_down(&payee.digest) {
        charge_allowance(remote, &payee, bucket, op);
        remote.ledger.owe(&payee, &spending, at);
        return receiver;
    }
    payer::pay_ahead(remote, payee.id());
    let ticket = remote.store.submit(payee.group(op), remote.timeout);
    let (books, bucket) = (remote.clone(), bucket.clone());
    remote.errand(async move {
        let delivery = ticket.await;
        let Some(error) = delivery.error() else { return };
        books.note_failure(&payee.digest, error);
        charge_allowance(&books, &payee, &bucket, op);
        let _ = done.send(());
        let ending = Ending::of(&delivery.final_word().await, 0);
        owe_unless_taken(&books, &payee, &spending, ending);
    });
    receiver
}

fn charge_allowance(remote: &Remote, payee: &Payee, bucket: &Bucket, op: Op) {
    if matches!(bucket.fallback, Fallback::Local | Fallback::Split) {
        let price = op.cost.saturating_mul(remote.share(bucket).into()).min(MAX_DEBT);
        let op = Op { cost: price, ..op };
        remote
            .ledger
            .spend(&[Draw { id: payee.id(), op, quota: bucket.quota }], remote.clock.now());
    }
}

fn owe_unless_taken(remote: &Remote, payee: &Payee, spending: &Spending, ending: Ending) {
    match ending {
        Ending::Took(_) => return,
        Ending::TookNothing => remote.ledger.owe(payee, spending, remote.clock.now()),
        Ending::Lost => remote.ledger.owe_unsure(payee, spending, remote.clock.now()),
    }
    remote.dues_added.notify_one();
}

fn refund_if_taken(remote: &Arc<Remote>, payee: Payee, check: &Check, tokens: u64, ending: Ending) {
    if let Ending::Took(found) = ending
        && tokens > 0
    {
        let refund = Ruling::of(check, Source::Redis, 1, found, true).refund(check);
        drop(payer::refund(remote, payee, Op { cost: tokens, ..refund }));
    }
}
