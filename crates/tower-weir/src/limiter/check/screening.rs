//! Denying what no store needs to be asked about.

use super::{
    attempt::{Attempt, Grouping, State},
    groups,
    outcome::{Outcome, Status},
};
use crate::{
    Source,
    bucket::{Level, Timestamp},
    limiter::{
        backend::Backend, cache::last_seen::Forecast, core::Core, redis_backend::RedisBackend,
        waiting::standing,
    },
};

/// Gives an attempt the quota of its override, and denies it if its client is blocked or has
/// just been banned.
#[inline]
pub(super) fn apply_rules(core: &Core, attempt: &mut Attempt, now: Timestamp) {
    let source = core.backend.own_source();
    let is_blocked = core.records.rulebook.apply_to(&mut attempt.check.bucket, &core.keys, now);
    attempt.check.estimate_cost();
    if is_blocked {
        attempt.decide(Outcome::declared(Status::Blocked, source, Level::full(now)));
    } else if attempt.check.ban_at_stake().is_some()
        && let Some(left) = core.records.denial_counts.fresh_ban(attempt.id(), now)
    {
        let level = core.backend.estimate(attempt.client, &attempt.check, now);
        let banned = if level.is_paused() { level } else { level.paused_until(level.at + left) };
        attempt.decide(Outcome::declared(Status::Short, source, banned));
    }
}

/// Denies the checks that no level would fit.
#[inline]
pub(super) fn deny_impossible(backend: &Backend, attempts: &mut [Attempt], now: Timestamp) {
    for attempt in
        attempts.iter_mut().filter(|attempt| attempt.is_open() && attempt.check.never_fits())
    {
        let level = backend.estimate(attempt.client, &attempt.check, now);
        attempt.decide(Outcome::declared(Status::Short, backend.own_source(), level));
    }
}

/// Denies the open attempts that the cache knows Redis would.
///
/// All of a request's groups leave together, so one that is denied holds tokens of
/// the others for a round trip. So if a client's own bucket looks too short, calls
/// in flight included, it is asked first: it holds no more of a shared one than its own fits.
#[inline]
pub(super) fn deny_known(core: &Core, attempts: &mut [Attempt], now: Timestamp) {
    let Some(redis) = core.backend.redis() else { return };
    let holds_others = groups::are_several(attempts);
    for attempt in attempts.iter_mut().filter(|attempt| attempt.is_open()) {
        let check = &attempt.check;
        if check.turn().is_some_and(|turn| turn.claims) {
            // Its claim must reach Redis.
            continue;
        }
        let is_risky = holds_others && !check.shared && !check.shadow;
        let forecast = match (attempt.is_for_a_place(), is_risky) {
            (false, true) => redis.cache().forecast(attempt.id(), &check.op(), now),
            (false, false) => redis.cache().known_denial(attempt.id(), &check.op(), now),
            // A place may be free at any moment, so it is never known to be denied.
            (true, true)
                if core.records.holders.looks_full(attempt.id(), check.bucket.quota.burst, now) =>
            {
                Forecast::Doubtful
            }
            (true, _) => Forecast::MayFit,
        };
        let forecast = known_refusal(core, redis, attempt, now).map_or(forecast, Forecast::Short);
        match forecast {
            Forecast::Short(level) => {
                attempt.decide(Outcome::declared(Status::Short, Source::Cache, level));
            }
            Forecast::Doubtful if is_risky => attempt.state = State::Open(Grouping::First),
            Forecast::Doubtful | Forecast::MayFit => {}
        }
    }
}

/// The level, if it is short of what Redis has just told the attempt's client to leave for others.
#[inline]
fn known_refusal(
    core: &Core,
    redis: &RedisBackend,
    attempt: &Attempt,
    now: Timestamp,
) -> Option<Level> {
    let turn = attempt.check.turn().filter(|turn| turn.has_floors() && !turn.has_waited())?;
    let (kept, op) = (core.shares.refusals.kept(attempt.id(), &turn, now)?, attempt.check.op());
    if attempt.is_for_a_place() {
        return (op.cost > 0).then(|| Level::empty(&op.quota, now));
    }
    let level = Level { kept, ..redis.outbox().level(attempt.id(), &op.quota, now) };
    let arrives = level.at + redis.cache().round_trip(attempt.id());
    (op.cost > 0 && !op.fits(&level.refilled(&op.quota, arrives))).then_some(level)
}

/// Denies the open attempts that would take what others in this process are waiting for.
#[inline]
pub(super) fn deny_queued(core: &Core, attempts: &mut [Attempt], now: Timestamp) {
    for index in 0..attempts.len() {
        let Attempt { check, client, .. } = &attempts[index];
        let (id, takes) = (attempts[index].id(), check.cost > 0 && !check.shadow);
        if !core.queues.may_have(&check.bucket.name, id) || !takes || !attempts[index].is_open() {
            continue;
        }
        let ahead = core.queues.must_leave(id, &standing::of(core, attempts, index));
        if ahead == 0 || (attempts[index].is_for_a_place() && core.queues.take_spare_place(id)) {
            continue;
        }
        let (level, share) = core.backend.level_behind(*client, check, ahead, now);
        if !check.op_on_share(share).fits(&level) {
            let outcome = Outcome::declared(Status::Short, core.backend.own_source(), level);
            attempts[index].decide(Outcome { share, ..outcome });
            attempts[index].is_behind_waiters = true;
        }
    }
}
