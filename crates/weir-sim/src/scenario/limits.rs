//! Picking the limits, and the clients that run into them.

use fastrand::Rng;
use tower_weir::Fallback;

use super::{
    Ban, Client, Feature, Limit, Scenario, Schedule, TRAFFIC, Terms, Whose, one_in, pick,
    terms::{FEBRUARY_28, MARCH_1, MARCH_15_IN_BERLIN},
};
use crate::time::{DAY, SECOND};

/// Each long schedule, and a midnight at which its window ends, if it has windows.
const LONG: &[(Schedule, u64)] = &[
    (Schedule::Smooth(DAY), MARCH_1),
    (Schedule::Window(DAY), MARCH_1),
    (Schedule::DayInBerlin, MARCH_15_IN_BERLIN),
    (Schedule::Month, MARCH_1),
    (Schedule::Month, MARCH_1),
    (Schedule::MonthFrom15thInBerlin, MARCH_15_IN_BERLIN),
    (Schedule::MonthFrom31st, FEBRUARY_28),
];

/// The first limit is the clients' own, which a heavy client runs into.
pub(super) fn add(scenario: &mut Scenario, rng: &mut Rng) {
    let (long, midnight) = pick(rng, LONG);
    scenario.redis_clock = match scenario.has(Feature::Midnight) {
        true => midnight - rng.u64(TRAFFIC.from + SECOND..TRAFFIC.to - SECOND),
        false => midnight + DAY / 2 + rng.u64(..60 * SECOND),
    };
    add_own_limit(scenario, long, rng);
    add_other_limits(scenario, long, rng);
    if scenario.has(Feature::Waiting) {
        let can_wait = |limit: &&mut Limit| {
            let is_short = !limit.terms.schedule.is_long() && !limit.changed.schedule.is_long();
            is_short && !limit.shadow && !limit.terms.is_counter
        };
        let mut candidates: Vec<_> = scenario.limits.iter_mut().filter(can_wait).collect();
        rng.shuffle(&mut candidates);
        for limit in candidates.into_iter().take(rng.usize(1..=3)) {
            limit.max_wait = rng.u64(50..900);
        }
    }
    if scenario.has(Feature::Overdrafts) {
        let can_overdraw = |limit: &&mut Limit| {
            !limit.terms.schedule.is_places() && !limit.is_fair && !limit.has_priorities
        };
        for limit in scenario.limits.iter_mut().filter(can_overdraw) {
            limit.overdraft = scenario.cost * pick(rng, &[0, 1, 2, 2, 5, 5, 20]);
        }
    }
}

fn add_own_limit(scenario: &mut Scenario, long: Schedule, rng: &mut Rng) {
    let (instances, cost) = (scenario.instances as u64, scenario.cost);
    let burst = instances * rng.u64(2..=3);
    let (mut terms, gap) = if scenario.has(Feature::LongQuota) {
        // Estimates that come back must still use it up.
        let most = if scenario.has(Feature::HighEstimates) { 14 } else { 36 };
        (Terms::new(rng.u64(8..=most) * cost, long), rng.u64(110..170))
    } else if one_in(rng, 4) {
        let requests = burst.clamp(3, 6);
        (Terms::new(requests * cost, Schedule::Window(SECOND)), 400 / requests)
    } else {
        let requests = rng.u64(3..=5);
        let terms = Terms::new(requests * cost, Schedule::Smooth(SECOND));
        (Terms { burst: burst * cost, ..terms }, 400 / requests)
    };
    terms.is_counter = terms.schedule.is_windowed() && one_in(rng, 8);
    let mut own = limit("own", Whose::Address, terms, rng);
    if scenario.has(Feature::ChangedQuotas) {
        own.changed = changed(terms, cost, rng);
        if rng.bool() {
            (own.terms, own.changed) = (own.changed, own.terms);
        }
    }
    if scenario.has(Feature::Bans) {
        own.ban = Some(Ban { after: rng.u32(1..7), length: pick(rng, &[1_500, DAY, DAY]) });
        // A share of the quota is what denies a client that sticks to one instance.
        if scenario.has(Feature::UnevenTraffic) && rng.bool() {
            own.fallback = Fallback::Split;
        }
    }
    scenario.limits.push(own);

    let mut gaps = vec![(true, gap), (false, rng.u64(500..1_200))];
    if scenario.has(Feature::UnevenTraffic) && !terms.schedule.is_long() {
        // Within the quota, and above one instance's share of it.
        gaps[1].1 = SECOND * cost * 5 / (terms.tokens * 4);
    }
    for (is_heavy, gap) in gaps {
        let sticks = scenario.has(Feature::UnevenTraffic) && (!is_heavy || one_in(rng, 3));
        let sticks_to = sticks.then(|| rng.usize(..scenario.instances));
        scenario.clients.push(Client { is_heavy, gap, sticks_to });
    }
}

/// Another rate, burst, period or anchor.
fn changed(terms: Terms, cost: u64, rng: &mut Rng) -> Terms {
    let akin = match terms.schedule {
        Schedule::Window(DAY) => Schedule::DayInBerlin,
        Schedule::DayInBerlin => Schedule::Window(DAY),
        Schedule::Month => Schedule::MonthFrom15thInBerlin,
        Schedule::MonthFrom15thInBerlin | Schedule::MonthFrom31st => Schedule::Month,
        Schedule::Smooth(period) => Schedule::Window(period),
        Schedule::Window(period) | Schedule::Places(period) => Schedule::Smooth(period),
    };
    let is_counter = terms.is_counter && akin.is_windowed();
    match rng.u8(..8) {
        0 => Terms::new(5 * cost, Schedule::Smooth(2 * SECOND)),
        1 => Terms::new(15 * cost, Schedule::Smooth(7 * DAY)),
        2 => Terms { schedule: akin, is_counter, ..terms },
        3 if !terms.is_counter => Terms { burst: terms.burst * 2, ..terms },
        4 if !terms.is_counter => Terms { tokens: terms.tokens * 2, ..terms },
        _ => terms.times(3),
    }
}

fn add_other_limits(scenario: &mut Scenario, long: Schedule, rng: &mut Rng) {
    let (instances, cost) = (scenario.instances as u64, scenario.cost);
    let roomy = Terms::new(100 * instances * cost, Schedule::Smooth(SECOND));
    let (is_fair, has_priorities) =
        (scenario.has(Feature::Shares), scenario.has(Feature::Priorities));
    if is_fair || has_priorities {
        let tight = Terms { burst: 6 * cost, ..Terms::new(2 * cost, Schedule::Smooth(SECOND)) };
        let all = limit("all", Whose::Everyone, tight, rng);
        scenario.limits.push(Limit { is_fair, has_priorities, ..all });
    } else if scenario.has(Feature::Crowd) {
        let tight = Terms::new(2 * cost, Schedule::Smooth(SECOND));
        let tight = Terms { burst: 2 * instances * cost, ..tight };
        scenario.limits.push(limit("all", Whose::Everyone, tight, rng));
    } else if one_in(rng, 5) {
        scenario.limits.push(limit("all", Whose::Everyone, roomy, rng));
    }
    if one_in(rng, 8) {
        scenario.limits.push(limit("second", pick(rng, &[Whose::Address, Whose::Key]), roomy, rng));
    }
    // It never runs out, so its count shows every token that was lost or counted twice.
    if !scenario.has(Feature::LongQuota) || one_in(rng, 3) {
        let endless = match long.is_windowed() {
            true => Terms::new(1_000_000, long),
            false => Terms { burst: 100_000, ..Terms::new(100, long) },
        };
        let whose = pick(rng, &[Whose::Address, Whose::Address, Whose::Key, Whose::Everyone]);
        scenario.limits.push(limit("meter", whose, endless, rng));
    }
    if one_in(rng, 8) {
        let terms = Terms::new(2 * cost, pick(rng, &[Schedule::Smooth(SECOND), long]));
        scenario.limits.push(Limit { shadow: true, ..limit("trial", Whose::Address, terms, rng) });
    }
    if scenario.has(Feature::Places) {
        let lease = pick(rng, &[SECOND, 3_600 * SECOND]);
        let terms = Terms::new(rng.u64(1..=4), Schedule::Places(lease));
        let fallback = pick(rng, &[Fallback::Local, Fallback::Split, Fallback::Deny]);
        let places = limit("places", Whose::Everyone, terms, rng);
        scenario.limits.push(Limit { fallback, is_fair, has_priorities, ..places });
    }
}

fn limit(name: &'static str, whose: Whose, terms: Terms, rng: &mut Rng) -> Limit {
    let fallback = match rng.u8(..16) {
        0 => Fallback::Allow,
        1 => Fallback::Deny,
        2..=7 => Fallback::Split,
        _ => Fallback::Local,
    };
    let (max_wait, overdraft, shadow, ban) = (0, 0, false, None);
    let (is_fair, has_priorities, changed) = (false, false, terms);
    Limit {
        name,
        whose,
        terms,
        changed,
        fallback,
        max_wait,
        overdraft,
        shadow,
        ban,
        is_fair,
        has_priorities,
    }
}
