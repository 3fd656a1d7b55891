//! One request's place, from asking for it until it is given up.

use std::{panic::AssertUnwindSafe, sync::Arc};

use super::{
    ceiling::Ending,
    holders::{Lease, Taken},
    leases,
    timing::Timing,
};
use crate::{
    Source, StoreError,
    bucket::{Action, Level, Move, Op, Timestamp, Turn},
    limiter::{
        bucket::Fallback,
        check::{
            input::Check,
            outcome::{Outcome, Status},
        },
        core::Core,
        sharing::places::Bid,
    },
    store::{BucketId, Delivery, Digest, Group, Reply},
};

/// Dropping it frees the place, here and in Redis, whatever has become of its calls.
pub(crate) struct Place {
    /// No panic leaves the holders half changed.
    core: AssertUnwindSafe<Arc<Core>>,
    bucket: BucketId,
    holder: u64,
    /// Once it has been sent for.
    sent: Option<Lease>,
    /// Once its request is admitted, if the places adapt. No panic leaves it half changed either.
    timing: Option<AssertUnwindSafe<Arc<Timing>>>,
}

impl Place {
    /// Starts asking, unless `most` of this process's requests of its client and priority hold a place or are asking.
    /// `digest` is `None` without Redis.
    pub(crate) fn ask(
        core: &Arc<Core>,
        bucket: BucketId,
        check: &Check,
        digest: Option<Digest>,
        most: u64,
    ) -> Option<Box<Self>> {
        let (name, quota) = (check.bucket.name.clone(), check.bucket.quota);
        let turn = turn_of(check).map(|mut turn| {
            let now = core.clock.now();
            turn.ceiling =
                if turn.adapts { core.ceilings.lowered(bucket, quota.burst, now) } else { 0 };
            turn.insists = turn.is_fair()
                && !turn.may_wait
                && core.shares.refusals.is_insisting(bucket, &turn, now);
            turn
        });
        let lease = |holder| {
            Some(Lease {
                bucket,
                holder,
                digest: digest?,
                name,
                quota,
                turn,
                left_at: Timestamp(0),
            })
        };
        let rank = turn.map_or((0, 0), |turn| (turn.client, turn.tier));
        let holder = core.records.holders.ask(bucket, rank, most, lease)?;
        Some(Box::new(Self {
            core: AssertUnwindSafe(core.clone()),
            bucket,
            holder,
            sent: None,
            timing: None,
        }))
    }

    /// The call that asks Redis.
    pub(crate) fn entry(&mut self) -> Option<Group> {
        self.sent = self.core.records.holders.send(self.bucket, self.holder);
        self.sent.as_ref().map(|lease| lease.group(Move::Enter))
    }

    /// Rules as Redis did, if it answered in time.
    pub(crate) fn note_answer(
        &self,
        check: &Check,
        delivery: Delivery<Reply>,
    ) -> Result<Outcome, StoreError> {
        let (core, now) = (&self.core, self.core.clock.now());
        match delivery {
            Delivery::Answered(Reply { admitted, levels, ceiling }) => {
                let admitted = admitted > 0;
                if ceiling > 0 {
                    core.ceilings.note(self.bucket, ceiling, now);
                    check.bucket.name.show_ceiling(u64::from(ceiling) / 1_000);
                }
                core.records.holders.note_answer(
                    self.bucket,
                    self.holder,
                    levels[0].used,
                    admitted,
                    now,
                );
                if let Some(turn) = check.turn().filter(Turn::has_floors) {
                    core.shares.refusals.note_place(self.bucket, &turn, admitted, now);
                }
                Ok(Outcome::of(check, Source::Redis, 1, levels[0], admitted))
            }
            Delivery::NotRun(error) | Delivery::Lost(error) => Err(error),
            Delivery::Late(error, ticket) => {
                if let Some((redis, lease)) = core.backend.redis().zip(self.sent.clone()) {
                    let (backend, holders) = (redis.clone(), core.records.holders.clone());
                    redis.in_background(async move {
                        ticket.await.final_delivery().await;
                        leases::leave_if_gone(&backend, &holders, lease);
                    });
                }
                Err(error)
            }
        }
    }

    /// Rules by this process's own holders: as the memory store, or as the fallback.
    pub(crate) fn decide_here(&self, check: &Check) -> Outcome {
        let (core, now) = (&self.core, self.core.clock.now());
        let (source, fallback, share) = match core.backend.redis() {
            Some(redis) => (Source::Fallback, check.bucket.fallback, redis.share(&check.bucket)),
            None => (Source::Memory, Fallback::Local, 1),
        };
        let ceiling =
            check.target().map(|_| core.ceilings.open(self.bucket, check.bucket.quota.burst, now));
        ceiling.iter().for_each(|places| check.bucket.name.show_ceiling(*places));
        let mut outcome = Outcome::declared(Status::Unavailable, source, Level::full(now));
        core.records.holders.decide(self.bucket, self.holder, now, |taken| {
            // As with tokens, a share is the whole at `share` times the price.
            let used = (taken.here * u64::from(share)).max(taken.here + taken.elsewhere);
            let found = Level::full(now).with_used(used);
            outcome = match fallback {
                Fallback::Deny => outcome,
                Fallback::Allow => {
                    Outcome::of(check, source, 1, check.op().applied(found, 1), true)
                }
                _ => {
                    let op = check.op_on_share(share);
                    // A share has room for one request, however low the ceiling.
                    let open = ceiling
                        .map_or(op.quota.burst, |places| places.max(op.cost).min(op.quota.burst));
                    let kept = op.quota.burst - open
                        + self.kept(check, op.cost, (open, used), &taken, now);
                    let found = Level { kept, ..found };
                    let fits = op.fits(&found);
                    Outcome::of(check, source, share, op.applied(found, fits.into()), fits)
                }
            };
            outcome.status == Status::Taken
        });
        outcome
    }

    /// How many of the `open` places a check must leave, if so many are `used` and each has this `price`.
    fn kept(
        &self,
        check: &Check,
        price: u64,
        (open, used): (u64, u64),
        taken: &Taken,
        now: Timestamp,
    ) -> u64 {
        let Some(turn) = turn_of(check).filter(Turn::has_floors) else { return 0 };
        let (places, free) = (open / price, open.saturating_sub(used) / price);
        let held = if turn.is_fair() { taken.by_its_client } else { 0 };
        let bid = Bid { turn, held, places, free };
        self.core.shares.places.judge(self.bucket, &bid, now) * price
    }
}

/// A check that may wait always has one, since less is kept from it than from one that may not.
fn turn_of(check: &Check) -> Option<Turn> {
    match check.may_wait() {
        true => Some(Turn { may_wait: true, ..check.turn().unwrap_or_default() }),
        false => check.turn(),
    }
}

/// Places that adapt.
impl Place {
    /// For when its request is admitted with this `outcome`.
    pub(crate) fn start_timing(&mut self, check: &Check, outcome: &Outcome) {
        let Some(target) = check.target() else { return };
        let digest = self.core.backend.redis().map(|redis| redis.digest(&check.bucket));
        let bucket = (check.bucket.name.clone(), check.bucket.quota, digest);
        let timing = Timing::start(target, bucket, outcome.level.used, self.core.clock);
        self.timing = Some(AssertUnwindSafe(Arc::new(timing)));
    }

    pub(crate) fn timing(&self) -> Option<&Arc<Timing>> {
        self.timing.as_deref()
    }

    /// Moves the ceiling by how its request has fared. Only the first call counts.
    pub(crate) fn report(&self, ending: Ending) {
        let Some((timing, sample)) = self.timing().and_then(|it| Some((it, it.stop(ending)?)))
        else {
            return;
        };
        let (core, range) = (&self.core, (timing.target, timing.quota.burst));
        let adjustment = core.ceilings.adjust(self.bucket, range, &sample, core.clock.now());
        // One that is lost is made up for by the next.
        if let Some(((redis, digest), adjustment)) =
            core.backend.redis().zip(timing.digest).zip(adjustment)
            && redis.is_up(&digest)
        {
            let op = Op::new(timing.quota, Action::Adjust(adjustment), 0);
            redis.submit_patiently(vec![Group::of_one(digest, None, timing.name.clone(), op)]);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.report(Ending::Served);
        let removed = self.core.records.holders.remove(self.bucket, self.holder);
        let (had_a_place, lease) = removed.unwrap_or_default();
        if let Some((redis, lease)) = self.core.backend.redis().zip(lease) {
            leases::leave(redis, &self.core.records.holders, lease);
        }
        if had_a_place {
            self.core.queues.note_free_place(self.bucket);
        }
    }
}
