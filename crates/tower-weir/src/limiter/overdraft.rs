//! Admitting a request ahead of Redis, and paying for it afterwards.
//!
//! A task of its own pays each bucket when it is due. Any other call to the bucket has what is
//! owed sent ahead of it.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::{Instant, sleep, timeout},
};

use super::{
    cache::{instalment::Instalment, overdrafts::Advance},
    check::{input::Check, outcome::Outcome},
    redis_backend::RedisBackend,
};
use crate::{
    Source,
    bucket::Timestamp,
    store::{BucketId, ClientId, Delivery, Reply, Ticket},
};

/// The most buckets that are paid in one tick.
const BATCH: usize = 512;
const TICK: Duration = Duration::from_millis(1);
/// How many more payments may be under way for each millisecond that Redis is away.
const A_MILLISECOND: usize = 128;

/// Admits `check` if its overdraft has room for it. Otherwise Redis is to be asked.
#[inline]
pub(super) fn admit(
    redis: &RedisBackend,
    client: ClientId,
    check: &Check,
    now: Timestamp,
) -> Option<Outcome> {
    let bucket = &check.bucket;
    // A cost of 0 would bring no payment, and so no news of others' debt.
    if bucket.overdraft == 0 || check.cost == 0 || bucket.quota.is_concurrent() {
        return None;
    }
    let advance =
        Advance { id: client.bucket(&bucket.name), op: &check.op(), overdraft: bucket.overdraft };
    let is_the_first = redis.ledger.overdrafts.is_empty();
    let payee = || redis.payee(client, bucket);
    let found = redis.ledger.advance(&advance, now, payee, |digest| redis.store.is_down(digest))?;
    if is_the_first {
        // If the tasks cannot start, the overdraft runs out and the next call says why.
        let _ = redis.store.start();
    }
    Some(Outcome::of(check, Source::Overdraft, 1, found, true))
}

pub(super) async fn run(redis: Arc<RedisBackend>) {
    let (overdrafts, mut window) = (&redis.ledger.overdrafts, Window::default());
    loop {
        window.forget_answered(redis.timeout);
        let now = redis.clock.now();
        window.add(pay(&redis, || overdrafts.take_due(window.room().min(BATCH), now)));
        sleep(TICK).await;
        if window.batches.is_empty() {
            match overdrafts.next_due() {
                Some(due) => {
                    let left = due.since(redis.clock.now()).to_duration();
                    if !left.is_zero() {
                        let _ = timeout(left, overdrafts.queued.notified()).await;
                    }
                }
                None => {
                    window = Window::default();
                    overdrafts.queued.notified().await;
                }
            }
        }
    }
}

/// Queues what these buckets are owed, so that the next call to each finds it paid.
pub(super) fn pay_ahead(redis: &Arc<RedisBackend>, buckets: &[BucketId]) {
    let overdrafts = &redis.ledger.overdrafts;
    if buckets.iter().any(|id| overdrafts.has(*id)) {
        let now = redis.clock.now();
        pay(redis, || overdrafts.take(buckets, now));
    }
}

/// Sends all that is owed without waiting, for a limiter that is being dropped.
pub(super) fn pay_last(redis: &Arc<RedisBackend>) {
    pay(redis, || redis.ledger.overdrafts.take_due(usize::MAX, Timestamp::NEVER));
}

/// Payments that left together.
struct Batch {
    sent_at: Instant,
    payments: usize,
    /// It is closed once all have their answers.
    answered: oneshot::Receiver<()>,
}

/// Queues the instalments that `take` gives, behind any payment that is being queued.
fn pay(redis: &Arc<RedisBackend>, take: impl FnOnce() -> Vec<Instalment>) -> Option<Batch> {
    // First, since a start takes back every instalment that is out.
    let _ = redis.store.start();
    let paying = redis.paying.lock();
    let mut instalments = take();
    for unreachable in instalments.extract_if(.., |it| redis.store.is_down(&it.payee.digest)) {
        redis.ledger.overdrafts.restore(&unreachable, redis.clock.now());
    }
    if instalments.is_empty() {
        return None;
    }
    let groups = instalments.iter().map(Instalment::group).collect();
    let tickets = redis.store.submit_together(groups, redis.patience);
    drop(paying);

    let (done, answered) = oneshot::channel();
    let batch = Batch { sent_at: Instant::now(), payments: instalments.len(), answered };
    let unconfirmed = Unconfirmed { redis: redis.clone(), instalments: instalments.into() };
    // Unconstrained, or each hundred answers would cost a turn behind all other tasks.
    redis.errand(tokio::task::unconstrained(async move {
        unconfirmed.hear(tickets).await;
        drop(done);
    }));
    Some(batch)
}

/// Instalments that have been sent. Those that are left when it is dropped are owed again.
struct Unconfirmed {
    redis: Arc<RedisBackend>,
    instalments: VecDeque<Instalment>,
}

impl Unconfirmed {
    async fn hear(mut self, tickets: Vec<Ticket<Reply>>) {
        let sent_at = self.redis.clock.now();
        let mut late = Vec::new();
        for ticket in tickets {
            let delivery = ticket.await;
            let Some(instalment) = self.instalments.pop_front() else { return };
            match delivery {
                Delivery::Answered(_) => self.redis.ledger.overdrafts.confirm(&instalment, sent_at),
                unanswered => {
                    self.instalments.push_back(instalment);
                    late.push(unanswered);
                }
            }
        }
        for delivery in late {
            let word = delivery.final_word().await;
            let Some(mut instalment) = self.instalments.pop_front() else { return };
            match word {
                Delivery::Answered(_) => instalment.note_run(),
                Delivery::NotRun(_) => {}
                Delivery::Lost(_) | Delivery::Late(..) => {
                    instalment.note_lost(|| unique(&self.redis))
                }
            }
            self.redis.ledger.overdrafts.restore(&instalment, self.redis.clock.now());
        }
    }
}

impl Drop for Unconfirmed {
    fn drop(&mut self) {
        for instalment in &mut self.instalments {
            instalment.note_lost(|| unique(&self.redis));
            self.redis.ledger.overdrafts.restore(instalment, self.redis.clock.now());
        }
    }
}

fn unique(redis: &RedisBackend) -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{:016x}:{}", redis.instance, NEXT.fetch_add(1, Relaxed))
}

/// Keeps so few payments under way that requests do not queue behind them in Redis, and so
/// many that distance does not slow them.
#[derive(Default)]
struct Window {
    batches: Vec<Batch>,
    /// The shortest time that a batch has taken, which is the distance.
    fastest: Option<Duration>,
}

impl Window {
    fn room(&self) -> usize {
        let size = BATCH + A_MILLISECOND * self.fastest.unwrap_or_default().as_millis() as usize;
        size.saturating_sub(self.batches.iter().map(|batch| batch.payments).sum())
    }

    fn add(&mut self, batch: Option<Batch>) {
        self.batches.extend(batch);
    }

    /// One that takes longer than `timeout` is forgotten too, so that a frozen primary does not
    /// hold up the others' payments.
    fn forget_answered(&mut self, timeout: Duration) {
        self.batches.retain_mut(|batch| {
            let took = batch.sent_at.elapsed();
            let is_answered = batch.answered.try_recv() != Err(TryRecvError::Empty);
            if is_answered {
                self.fastest = Some(self.fastest.map_or(took, |fastest| fastest.min(took)));
            }
            !is_answered && took < timeout
        });
    }
}
