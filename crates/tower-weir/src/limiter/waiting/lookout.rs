//! Making sure that a bucket was not paused while a request waited for its tokens.
//!
//! Any instance may have paused it, so Redis is asked once more when the wait ends.
//! That call leaves with those of the request's other limits.

use crate::{
    Source,
    bucket::{Level, Micros, Op},
    limiter::{
        check::{
            attempt::{Attempt, Grouping, State},
            finish::release,
            outcome::{Outcome, Status},
        },
        core::Core,
    },
    store::{Group, Reply, Ticket},
};

pub(crate) struct Lookout {
    pub(crate) waiter: usize,
    /// `None` if there is no Redis to ask, or it is down.
    ticket: Option<Ticket<Reply>>,
}

impl Lookout {
    pub(crate) fn post(core: &Core, attempts: &[Attempt], waiter: usize) -> Self {
        let bucket = &attempts[waiter].check.bucket;
        let ticket = core.backend.redis().and_then(|redis| {
            let look = Op::take(bucket.quota, 0);
            // As no client's, so that the cache does not take it for a denial.
            let group = Group::of_one(redis.digest(bucket), None, bucket.name.clone(), look);
            redis.is_up(&group.digest).then(|| redis.store().submit(group, redis.timeout()))
        });
        Self { waiter, ticket }
    }

    /// The waiter's bucket, if Redis says in time how it stands.
    pub(crate) async fn level(self, core: &Core) -> Option<Level> {
        let delivery = core.backend.redis()?.wait("check", self.ticket?).await.ok()?;
        Some(delivery.in_time().ok()?.levels[0])
    }
}

/// Sends a waiter whose bucket is `paused` back, with what is left of its `max_wait`.
///
/// It keeps its tokens if the bucket has room for them and for all that refills until the
/// pause ends. Otherwise they are lost, as the refill of a full bucket is: if all kept
/// theirs, more than a burst would leave together.
pub(crate) fn send_back(core: &Core, waiter: &mut Attempt, paused: Level) {
    let Some(&outcome) = waiter.outcome() else { return };
    let quota = waiter.check.bucket.quota;
    waiter.check.max_wait = waiter.check.max_wait - outcome.queued;
    waiter.held_up = waiter.held_up + paused.paused;
    let has_room = if quota.is_windowed() {
        quota.turns(paused.at, paused.at + paused.paused) == 0
    } else {
        let when_due = Level { used: quota.burst - waiter.check.cost, ..Level::default() };
        waiter.held_up < when_due.time_until(&quota, 0)
    };
    let keeps_its_tokens = has_room && outcome.source != Source::Fallback;
    if !keeps_its_tokens {
        if let Some(redis) = core.backend.redis() {
            waiter.unanswered.undo(redis, waiter.client, &waiter.check, None);
        }
        waiter.held_up = Micros::ZERO;
        waiter.state = State::Open(Grouping::Any);
        return;
    }
    waiter.state = State::Queued(Outcome { level: paused, queued: paused.paused, ..outcome });
    if paused.paused > waiter.check.max_wait {
        release(core, waiter, Status::Short);
    }
}
