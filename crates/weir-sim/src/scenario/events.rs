//! Picking the processes, what operators do, and what goes wrong.

use fastrand::Rng;

use super::{
    Action, Exit, FAULTS, Fault, Feature, Key, Order, Process, Restart, Scenario, Schedule,
    TRAFFIC, Terms, Trouble, one_in, pick,
};
use crate::time::{DAY, Ms, NEVER, SECOND, Span};

/// Early enough for the last rule to take effect while there is traffic.
const ORDERS: Span = Span::new(TRAFFIC.from + 200, 7_000);
const HOUR: Ms = 3_600 * SECOND;

pub(super) fn add(scenario: &mut Scenario, rng: &mut Rng) {
    add_instances(scenario, rng);
    add_orders(scenario, rng);
    add_faults(scenario, rng);
    // Nothing is flushed before the counts are read: the instances must have sent it all.
    let quiet = TRAFFIC.to + 2_500 + 10 * scenario.round_trip;
    add_command(scenario, quiet);
}

fn moment(within: Span, rng: &mut Rng) -> Ms {
    rng.u64(within.from..within.to)
}

fn add_instances(scenario: &mut Scenario, rng: &mut Rng) {
    let clock = scenario.redis_clock + HOUR - pick(rng, &[HOUR, HOUR - 40, 0, 2 * HOUR]);
    let (change, is_rolling) = (moment(ORDERS, rng), rng.bool());
    for number in 0..scenario.instances {
        let changes_quotas = match scenario.has(Feature::ChangedQuotas) {
            false => NEVER,
            true if !is_rolling => change,
            true if number > 0 && rng.bool() => NEVER,
            true => moment(ORDERS, rng),
        };
        let rests = scenario.has(Feature::UnevenTraffic) && number > 0 && rng.bool();
        let idle = rests.then(|| {
            let from = moment(Span::new(TRAFFIC.from - 500, FAULTS.to), rng);
            Span::new(from, from + rng.u64(2_000..8_000))
        });
        scenario.processes.push(Process {
            number,
            instance: Some(number),
            clock: clock + rng.u64(..20),
            starts: 0,
            exit: Exit::Never,
            changes_quotas,
            idle,
        });
    }
    if scenario.has(Feature::Replacements) {
        for _ in 0..rng.u8(1..=2) {
            replace(scenario, rng);
        }
    }
}

fn replace(scenario: &mut Scenario, rng: &mut Rng) {
    let (number, at) = (scenario.processes.len(), moment(FAULTS, rng));
    let old = &mut scenario.processes[rng.usize(..scenario.instances)];
    if old.exit == Exit::Never {
        let new = Process { number, starts: at, clock: old.clock + rng.u64(..20), ..*old };
        old.exit = if rng.bool() { Exit::Crash(at) } else { Exit::Flush(at) };
        scenario.processes.push(new);
    }
}

/// A process that starts for one operation, as the gateway's commands do.
fn add_command(scenario: &mut Scenario, at: Ms) -> usize {
    let number = scenario.processes.len();
    scenario.processes.push(Process {
        number,
        instance: None,
        clock: scenario.processes[0].clock,
        starts: at - 100,
        exit: Exit::Flush(at),
        changes_quotas: NEVER,
        idle: None,
    });
    number
}

fn add_orders(scenario: &mut Scenario, rng: &mut Rng) {
    let mut wanted = Vec::new();
    let own = |rng: &mut Rng| scenario.limits[0].key(usize::from(one_in(rng, 4)));
    let any = |rng: &mut Rng| {
        let has_tokens = |key: &Key| !scenario.limit(key.0).terms.schedule.is_places();
        let keys: Vec<_> = scenario.keys().filter(has_tokens).collect();
        if rng.bool() { own(rng) } else { pick(rng, &keys) }
    };
    let mut repeat = |feature, most: u8, choose: &dyn Fn(&mut Rng) -> (Key, Action)| {
        let count = if scenario.has(feature) { rng.u8(1..=most) } else { 0 };
        wanted.extend((0..count).map(|_| choose(rng)));
    };
    repeat(Feature::Rules, 4, &|rng| (own(rng), rule(scenario, rng)));
    repeat(Feature::Resets, 2, &|rng| (any(rng), Action::Reset));
    repeat(Feature::Pauses, 3, &|rng| {
        (any(rng), Action::Pause(pick(rng, &[200, 400, 700, 2_500, 2_500, DAY])))
    });
    repeat(Feature::Corrections, 5, &|rng| {
        (any(rng), Action::Charge(rng.u64(1..5 * scenario.cost)))
    });

    for (key, action) in wanted {
        let at = moment(ORDERS, rng);
        let is_administrative = !matches!(action, Action::Pause(_) | Action::Charge(_));
        let process = if is_administrative && (scenario.has(Feature::FarAway) || one_in(rng, 3)) {
            add_command(scenario, at)
        } else {
            let instance = rng.usize(..scenario.instances);
            let serving = scenario.processes.iter().position(|one| one.serves(instance, at));
            serving.expect("an instance always has a process")
        };
        scenario.orders.push(Order { at, process, key, action });
    }
    scenario.orders.sort_by_key(|order| order.at);
}

fn rule(scenario: &Scenario, rng: &mut Rng) -> Action {
    let (own, length) = (&scenario.limits[0], pick(rng, &[1_500, 3_000, DAY, 30 * DAY]));
    let other_period = Terms::new(6 * scenario.cost, Schedule::Smooth(3 * SECOND));
    // An override of the limit's period takes on its windows, so those must not change.
    let keeps_schedule = own.terms.schedule == own.changed.schedule;
    match rng.u8(..8) {
        0 | 1 => Action::Block(length),
        2 | 3 => Action::Clear,
        4 if keeps_schedule => Action::Override(own.terms.times(4), length),
        5 if keeps_schedule => {
            let (tokens, burst) = (2 * scenario.cost + 1, 2 * scenario.cost + 1);
            Action::Override(Terms { tokens, burst, ..own.terms }, length)
        }
        _ => Action::Override(other_period, pick(rng, &[1_500, 3_000, length])),
    }
}

fn add_faults(scenario: &mut Scenario, rng: &mut Rng) {
    let during = |rng: &mut Rng| {
        let from = moment(FAULTS, rng);
        Span::new(from, (from + rng.u64(20..3_000)).min(FAULTS.to))
    };
    let lasting = [Trouble::Cut, Trouble::Frozen, Trouble::Deaf];
    if scenario.has(Feature::Outage) {
        let (trouble, during) = (pick(rng, &lasting), during(rng));
        scenario.faults.push(Fault { instance: None, shard: None, trouble, during });
    }
    for _ in 0..if scenario.has(Feature::Faults) { rng.u8(1..=4) } else { 0 } {
        let (slow, other) = (Trouble::Slow(rng.u64(10..300)), pick(rng, &lasting));
        let trouble = pick(rng, &[slow, Trouble::Lossy, Trouble::Strays, other, other]);
        let instance = (!one_in(rng, 3)).then(|| rng.usize(..scenario.instances));
        let shard = one_in(rng, 3).then(|| rng.usize(..scenario.shards));
        scenario.faults.push(Fault { instance, shard, trouble, during: during(rng) });
    }
    if scenario.has(Feature::DataLoss) {
        let at = moment(FAULTS, rng);
        scenario.restart = Some(Restart {
            shard: one_in(rng, 3).then(|| rng.usize(..scenario.shards)),
            saved: if rng.bool() { 0 } else { rng.u64(TRAFFIC.from..at) },
            down: Span::new(at, at + pick(rng, &[1, 100, 500])),
        });
    }
}
