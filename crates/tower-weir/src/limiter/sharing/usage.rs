//! What each client of a fair bucket has lately been admitted in this process.
//! `store/redis/lua/shares.lua` is the same for the fleet.
//!
//! A client's usage is its tokens divided by its weight, and fades by e in each `memory`. It is kept
//! as the time at which it is 1, so the later of two is the higher. A client is heavy as far as its
//! usage is near the *top*: that of the heaviest one that is still being admitted.

use crate::{
    Check, Source,
    bucket::{Action, Micros, Op, Quota, Timestamp, Turn},
    limiter::{backend::Backend, check::outcome::Outcome, redis_backend::RedisBackend},
    store::{BucketId, Group, Record, Table},
};

const SHORTEST_MEMORY: Micros = Micros::SECOND.times(5);
/// After this many memories, nothing is left of a usage.
const MEMORIES_KEPT: u64 = 6;
/// The top falls by e with so many admissions of others.
const TOP_LASTS: f64 = 50.0;
/// The client under whose number the top is kept.
const TOP: u32 = 0;

#[derive(Clone, Copy, Default)]
struct Recent {
    is_one_at: f64,
    memory: Micros,
    expires: Timestamp,
}

impl Recent {
    fn at(&self, now: Timestamp) -> f64 {
        if now < self.expires {
            ((self.is_one_at - now.0 as f64) / self.memory.0 as f64).exp()
        } else {
            0.0
        }
    }
}

impl Record for Recent {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        self.expires
    }

    fn worth(&self, now: Timestamp) -> f32 {
        self.at(now) as f32
    }
}

pub(crate) struct Usage(Table<Recent>);

impl Usage {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    /// Tells a check of this `bucket` how heavy its client is, before it is decided here.
    #[inline]
    pub(crate) fn weigh(&self, bucket: BucketId, check: &mut Check, now: Timestamp) {
        let Some(turn) = fair_turn(check) else { return };
        let usage = |client| self.0.read(bucket.part(client, 0), |it| it.at(now));
        let (top, own) = (usage(TOP).unwrap_or(0.0), usage(turn.client).unwrap_or(0.0));
        let heaviness = if own > 0.0 { 1.0 / (1.0 + (top / own).powi(4) / 2.0) } else { 0.0 };
        check.terms_mut().turn.heaviness = (heaviness * f64::from(u16::MAX)) as u16;
    }

    /// Counts a check that has been admitted here.
    #[inline]
    pub(crate) fn record(&self, bucket: BucketId, check: &Check, now: Timestamp) {
        let Some(turn) = fair_turn(check) else { return };
        self.add(bucket, (&turn, &check.bucket.quota), check.cost as f64, 1.0, now);
    }

    /// Puts the usage right for a check with this `outcome`, whose cost has changed by so many `tokens`.
    pub(crate) fn recount(
        &self,
        backend: &Backend,
        (bucket, check): (BucketId, &Check),
        outcome: &Outcome,
        tokens: i64,
        now: Timestamp,
    ) {
        match (backend.redis(), fair_turn(check)) {
            (Some(redis), _) if outcome.source == Source::Redis => {
                recount_in_redis(redis, check, tokens)
            }
            (_, Some(turn)) if tokens != 0 => {
                self.add(bucket, (&turn, &check.bucket.quota), tokens as f64, 0.0, now);
            }
            _ => {}
        }
    }

    fn add(
        &self,
        bucket: BucketId,
        (turn, quota): (&Turn, &Quota),
        tokens: f64,
        admissions: f64,
        now: Timestamp,
    ) {
        let (memory, added) = (memory(quota), tokens / f64::from(turn.weight.max(1)));
        let own =
            self.change(bucket.part(turn.client, 0), memory, now, |own| (own + added).max(0.0));
        self.change(bucket.part(TOP, 0), memory, now, |top| {
            own.max(top * (-admissions / TOP_LASTS).exp())
        });
    }

    fn change(
        &self,
        id: BucketId,
        memory: Micros,
        now: Timestamp,
        change: impl FnOnce(f64) -> f64,
    ) -> f64 {
        let edit = |recent: &mut Recent| {
            let usage = change(recent.at(now));
            let is_one_at = now.0 as f64 + memory.0 as f64 * usage.ln();
            *recent = Recent { is_one_at, memory, expires: now + memory * MEMORIES_KEPT };
            usage
        };
        self.0.with(id, now, |shard| shard.edit(id, Recent::default, edit))
    }
}

/// [`Usage::recount`] for a check that Redis has admitted. A share is no count, so a change that is
/// lost is not sent again.
pub(crate) fn recount_in_redis(redis: &RedisBackend, check: &Check, tokens: i64) {
    let Some(turn) = fair_turn(check).filter(|_| tokens != 0) else { return };
    let op = Op::new(check.bucket.quota, Action::Recount { turn, tokens }, 1);
    let (digest, name) = (redis.digest(&check.bucket), check.bucket.name.clone());
    redis.submit_patiently(vec![Group::of_one(digest, None, name, op)]);
}

#[inline]
fn fair_turn(check: &Check) -> Option<Turn> {
    let quota = &check.bucket.quota;
    let is_smooth = !quota.is_windowed() && !quota.is_concurrent();
    check.turn().filter(|turn| turn.is_fair() && check.cost > 0 && is_smooth)
}

fn memory(quota: &Quota) -> Micros {
    quota.refill_time().clamp(SHORTEST_MEMORY, Micros::DAY)
}
