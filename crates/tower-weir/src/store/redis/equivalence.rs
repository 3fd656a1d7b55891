//! The Lua script on a real server against the Rust arithmetic, step by step.

use fastrand::Rng;
use weir_testkit::Server;

use super::script;
use crate::{
    bucket::{Action, Level, MAX_DEBT, Micros, Op, Quota, Spending, Stored, Timestamp, Turn},
    store::{Digest, Group, Name},
};

const YEAR: u64 = Micros::DAY.times(365).0;

/// Runs ahead of the unchanged script and gives it the clock in `ARGV[3]` and the
/// server's version, if any, in `ARGV[2]`. Expiries are kept beside the keys, and take
/// effect by that clock.
const FAKE_CLOCK: &str = r"
local real, clock, version = redis, tonumber(ARGV[3]), tonumber(ARGV[2])
local ARGV, ms = { ARGV[1] }, math.floor(clock / 1000)
for _, key in ipairs(KEYS) do
  if tonumber(real.call('GET', key .. ':expires') or ms) < ms then real.call('DEL', key, key .. ':expires') end
end
local function fake(command, ...)
  local key, value, unit, at, only_new = ...
  if command == 'TIME' then
    return { string.format('%d', math.floor(clock / 1e6)), string.format('%d', clock % 1e6) }
  elseif command == 'SET' then
    assert(type(at) == 'string' and at:match('^[1-9]%d*$'), 'a plain positive expiry')
    assert(unit == (version and 'PXAT' or 'PX'))
    if unit == 'PX' then at = string.format('%d', ms + at) end
    if only_new and real.call('EXISTS', key) == 1 then return false end
    return real.call('MSET', key, value, key .. ':expires', at)
  elseif command == 'PTTL' then
    return (real.call('GET', key .. ':expires') or ms - 2) - ms
  elseif command == 'DEL' then
    return real.call('DEL', key, key .. ':expires')
  end
  return real.call(command, ...)
end
local redis, ARGV = { call = fake, pcall = fake, REDIS_VERSION_NUM = version }, { ARGV[1] }
";

/// Spread evenly over the orders of magnitude.
fn any_size(rng: &mut Rng, most: u64) -> u64 {
    let limit = (most as f64).powf(rng.f64()) as u64;
    rng.u64(limit / 2..=limit).clamp(1, most.max(1))
}

fn any_quota(rng: &mut Rng) -> Quota {
    let quota = match rng.u8(..8) {
        0 => Quota::every(1, Micros(YEAR)).burst(rng.u64(1..=10)),
        1 => Quota::per_second(1_000_000_000).burst(any_size(rng, 1_000_000_000_000)),
        2 => Quota::every(1_000_000_000_000 - rng.u64(..9), Micros(YEAR - rng.u64(..9))),
        3 | 4 => Quota::per_second(rng.u64(1..20)).burst(rng.u64(1..30)),
        _ => {
            let tokens = any_size(rng, 1_000_000_000_000);
            Quota::every(tokens, Micros(any_size(rng, YEAR))).burst(any_size(rng, tokens * 4))
        }
    };
    match rng.u8(..8) {
        0 => quota.windowed(),
        1 => quota.counter(),
        _ => quota,
    }
    .lowered_into_range()
}

/// Among the zones are some whose clocks change at midnight, or by half an hour.
fn any_calendar(rng: &mut Rng) -> Quota {
    let zones = ["Europe/Berlin", "America/Havana", "America/Santiago", "Australia/Lord_Howe"];
    let zones = zones.into_iter().chain(["Pacific/Kiritimati", "Africa/Casablanca", "UTC"]);
    let zone = rng.choice(zones.collect::<Vec<_>>()).filter(|_| cfg!(feature = "timezones"));
    let period = rng.choice(["day", "day", "3days", "week", "month", "month", "12months"]).unwrap();
    let tokens = rng.u64(1..30);
    let quota = format!("{tokens}/{period}, timezone {}", zone.unwrap_or("UTC")).parse::<Quota>();
    let quota = quota.unwrap().burst(rng.u64(1..=3 * tokens));
    let anchored = quota.anchor(rng.u16(2020..2040), rng.u8(1..=12), rng.u8(27..=31));
    if rng.bool() { anchored } else { quota }.lowered_into_range()
}

/// Shortly before the end of a February, leap years included, or before clocks change.
fn any_eve(rng: &mut Rng, quota: &Quota) -> u64 {
    let spans = quota.calendar().unwrap().zone.spans();
    let change = rng.choice(&spans[..spans.len() - 1]).map(|span| u64::from(span.until));
    let march = (rng.u64(54..70) * 1_461 / 4 + 59) * 86_400;
    (change.filter(|_| rng.bool()).unwrap_or(march) - rng.u64(..200_000)) * Micros::SECOND.0
}

fn any_op(rng: &mut Rng, quota: Quota, now: u64, plain: bool) -> Op {
    let near = |rng: &mut Rng| {
        Timestamp(now + any_size(rng, quota.refill_time().0)) - quota.refill_time() / 8
    };
    let action = match if plain { 0 } else { rng.u8(..25) } {
        0..=8 => Action::Take,
        9..=11 => Action::TakeInTurn(Turn {
            early: any_size(rng, u32::MAX.into()) as u32 - 1,
            tier: rng.u8(..3),
            last_tier: 2,
            ..Turn::default()
        }),
        12..=14 => Action::Charge,
        15..=18 => Action::Refund { taken_at: near(rng), until: near(rng) },
        19..=21 => Action::Report {
            credit: if quota.is_windowed() { 0 } else { rng.u64(..quota.period.0) },
            until: near(rng),
            excess: 0,
            kind: if rng.u8(..3) == 0 { Spending::Total } else { Spending::InFull },
        },
        22 => Action::Pause {
            length: Micros(any_size(rng, quota.period.0) - 1),
            decided_at: near(rng),
        },
        23 => Action::Resume,
        _ => Action::Reset,
    };
    let cost = match rng.u8(..12) {
        0 => 0,
        1 => quota.burst,
        2 => any_size(rng, MAX_DEBT),
        3..=6 => rng.u64(1..=quota.burst),
        _ => any_size(rng, quota.burst),
    };
    // A total comes from what remains, and so is never above the burst.
    let is_total = matches!(action, Action::Report { kind: Spending::Total, .. });
    Op::new(quota, action, if is_total { cost.min(quota.burst) } else { cost })
}

/// Mostly one of the same schedule, since those share a count.
fn changed(rng: &mut Rng, quota: Quota, any_quota: fn(&mut Rng) -> Quota) -> Quota {
    let other = any_quota(rng);
    match rng.u8(..4) {
        0 => other,
        1 if quota.calendar().is_some() => {
            Quota { anchor: other.anchor, zone: other.zone, ..quota }
        }
        _ => Quota { tokens: other.tokens(), burst: other.burst, ..quota }.lowered_into_range(),
    }
}

fn next_time(rng: &mut Rng, now: u64, quota: &Quota, stored: &Stored) -> u64 {
    let level = stored.level_at(quota, Timestamp(now));
    let next = match rng.u8(..16) {
        0 => now,
        1 => now - rng.u64(..2_000),
        2 => now - any_size(rng, YEAR),
        3 => now + any_size(rng, 3 * YEAR),
        4 if stored.ends().0 > now => stored.ends().0 + rng.u64(..3_000) - 1_000,
        5 => now + level.time_until(quota, level.used.saturating_sub(1)).0 - rng.u64(..2),
        _ => now + any_size(rng, quota.refill_time().0 / 2 + 1),
    };
    // Years 2000 to 2150, within which the script is exact.
    if (30 * YEAR..180 * YEAR).contains(&next) { next } else { 57 * YEAR }
}

/// Runs a group `times` over in Rust, as the script does in one go.
fn run_in_rust(
    buckets: &mut [Stored],
    group: &[(usize, Op)],
    times: u16,
    now: Timestamp,
) -> (Vec<Level>, u16) {
    let found: Vec<_> =
        group.iter().map(|(key, op)| op.facing(buckets[*key].level_at(&op.quota, now))).collect();
    let fits = |ahead: &u16| {
        group
            .iter()
            .zip(&found)
            .all(|((_, op), level)| op.fits(&op.applied(*level, (*ahead).into())))
    };
    let admitted = (0..times).take_while(fits).count() as u16;
    let apply = |((key, op), level): (&(usize, Op), Level)| {
        buckets[*key].apply(op, level, admitted.into(), now)
    };
    (group.iter().zip(found).map(apply).collect(), admitted)
}

#[test]
fn the_script_and_the_rust_arithmetic_agree_on_random_histories() {
    let [first, later, denied] = compare(any_quota, |rng, _| 57 * YEAR + rng.u64(..YEAR));
    assert!(first > 1_000 && later > 500 && denied > 100, "{first}, {later}, {denied}");
}

#[test]
fn they_agree_on_calendars_across_month_ends_leap_days_and_clock_changes() {
    let [first, later, denied] = compare(any_calendar, any_eve);
    assert!(first > 500 && later > 200 && denied > 100, "{first}, {later}, {denied}");
}

/// Gives how many entries the script admitted in line, at the start of a run and behind others, and
/// in how many runs it denied one there.
fn compare(any_quota: fn(&mut Rng) -> Quota, any_start: fn(&mut Rng, &Quota) -> u64) -> [usize; 3] {
    let server = Server::start();
    let load = |source: &str| server.query(&["SCRIPT", "LOAD", &format!("{FAKE_CLOCK}{source}")]);
    let sha: String = load(script::SOURCE);
    let never_in_line: String = load(&script::SOURCE.replace("action <= 1 and", "false and"));
    let marking: String = load(&script::SOURCE.replace("0, 0, used_before", "1, 0, used_before"));
    assert!(sha != never_in_line && sha != marking);
    let mut connection = server.connection().unwrap();
    let (mut admitted_groups, mut denied_groups, mut in_line) = (0, 0, [0; 3]);
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let key = |index: usize| format!("{seed}:{index}~2");
        let version = if seed % 2 == 0 { "0x070000" } else { "" };
        let mut quotas = [(); 3].map(|()| any_quota(rng));
        let (mut buckets, mut now) = (<[Stored; 3]>::default(), any_start(rng, &quotas[0]));
        for step in 0..60 {
            let focus = rng.usize(..3);
            if rng.u8(..8) == 0 {
                quotas[focus] = changed(rng, quotas[focus], any_quota);
            }
            let before = now;
            now = match rng.u8(..20) {
                0 => any_start(rng, &quotas[focus]),
                _ => next_time(rng, now, &quotas[focus], &buckets[focus]),
            };
            if now < before {
                // The two forget what has ended at different moments, and this would bring it back.
                let is_plain = |bucket: &Stored| bucket.has_one_count_at(Timestamp(before));
                now = if buckets.iter().all(is_plain) { now } else { before };
            }
            let (mut keys, mut input, mut expected) =
                (Vec::new(), script::Input::new(Timestamp(before)), Vec::new());
            for _ in 0..rng.u8(1..4) {
                let times = if rng.u8(..4) == 0 { rng.u16(2..40) } else { 1 };
                let group: Vec<_> = (0..rng.usize(1..4).min(rng.usize(1..4)))
                    .map(|offset| (focus + offset) % 3)
                    .map(|index| (index, any_op(rng, quotas[index], now, times > 1)))
                    .collect();
                keys.extend(group.iter().map(|(index, _)| key(*index)));
                let entries = group.iter().map(|(_, op)| (Name::unchecked("api"), *op)).collect();
                let sent = Group { digest: Digest::FLEET, client: None, entries, numbers: None };
                input.add(&sent, times, !expected.is_empty());
                let (found, admitted) = run_in_rust(&mut buckets, &group, times, Timestamp(now));
                *(if admitted > 0 { &mut admitted_groups } else { &mut denied_groups }) += 1;
                expected.extend(
                    group.iter().zip(found).map(|((_, op), level)| (*op, times, level, admitted)),
                );
            }
            let input = input.finish(&script::Options::default());
            let mut run = |sha: &str| -> Vec<u8> {
                let mut call = redis::cmd("EVALSHA");
                call.arg(sha).arg(keys.len()).arg(&keys).arg(input).arg(version).arg(now);
                call.query(&mut connection).unwrap()
            };
            let reply = run(&sha);
            if expected.iter().all(|(.., admitted)| *admitted == 0) {
                // Denials can be repeated, and say more than the level.
                let again = run(&sha);
                assert_eq!(again, run(&never_in_line), "seed {seed}, step {step}");
                in_line[2] += usize::from(again != run(&marking));
            }
            let mut reply = reply.as_slice();
            for (entry, &(op, times, level, admitted)) in expected.iter().enumerate() {
                in_line[entry.min(1)] += usize::from(reply[0] == 0xB2);
                let found = super::reply::decode(&mut reply, &op, times, &mut Default::default())
                    .map(|answer| (answer.level, answer.admitted));
                assert_eq!(
                    found,
                    Some((level, admitted)),
                    "seed {seed}, step {step}, {expected:?}"
                );
            }
            let expiries = (0..3).map(|index| key(index) + ":expires").collect::<Vec<_>>();
            let expiries: Vec<Option<u64>> =
                redis::cmd("MGET").arg(expiries).query(&mut connection).unwrap();
            let live = |millis: &u64| *millis >= now / 1_000;
            let in_redis: Vec<_> = expiries.into_iter().map(|millis| millis.filter(live)).collect();
            let in_rust = buckets
                .each_ref()
                .map(|stored| Some(stored.ends().window(Micros::MILLISECOND)).filter(live));
            assert_eq!(in_redis, in_rust, "seed {seed}, step {step}");
        }
    }
    assert!(admitted_groups > 5_000 && denied_groups > 5_000, "{admitted_groups}, {denied_groups}");
    in_line
}
