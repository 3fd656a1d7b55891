//! What a seed decides: the limits, the traffic and the faults. Times count from the start.

use fastrand::Rng;

use crate::{
    Bucket, Check, Fallback, Identity, Quota,
    bucket::{Micros, Skew},
};

pub(super) const TIMEOUT: Micros = ms(50);
/// The instances have counted each other by then.
pub(super) const TRAFFIC_STARTS: Micros = ms(2_000);
pub(super) const FAULTS_START: Micros = ms(3_500);
pub(super) const FAULTS_END: Micros = ms(7_000);
pub(super) const TRAFFIC_ENDS: Micros = ms(9_500);

/// A limit that never runs out or refills, so that its bucket counts what was spent.
pub(super) const METER: &str = "meter";
/// The limit that a drained client runs into.
pub(super) const OWN: &str = "own";
pub(super) const ALL: &str = "all";
/// A meter for the streams, which take this much of it and settle.
pub(super) const BILL: &str = "bill";
pub(super) const ESTIMATE: u64 = 10;
const ENDLESS: Quota = Quota::per_day(100).burst(100_000);

pub(super) const fn ms(count: u64) -> Micros {
    Micros::MILLISECOND.times(count)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Weather {
    /// Redis may be far, but answers in time.
    Calm,
    /// All links fail together, once.
    Outage,
    /// Anything, and clients hang up and get refunds.
    Chaos,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Whose {
    Address,
    /// A second identity of the same client.
    Key,
    Everyone,
}

#[derive(Clone, Debug)]
pub(super) struct Limit {
    pub(super) name: &'static str,
    pub(super) whose: Whose,
    pub(super) quota: Quota,
    /// The quota from `Event::ChangeQuotas` on.
    pub(super) changed: Quota,
    pub(super) fallback: Fallback,
    pub(super) max_wait: Micros,
    pub(super) overdraft: u64,
    pub(super) shadow: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Client {
    /// It sends more than its quota. The others are well under theirs.
    pub(super) is_drained: bool,
    pub(super) gap: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trouble {
    /// The round trip is this much longer, give or take half.
    Slow(Micros),
    /// Connections are refused.
    Cut,
    /// Calls get through only once it is over.
    Frozen,
    /// Calls run, and their replies get through only once it is over.
    Deaf,
    /// One call in four ends its connection, before or after it has run.
    Lossy,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct LinkFault {
    /// `None` for all of them.
    pub(super) instance: Option<usize>,
    pub(super) shard: Option<usize>,
    pub(super) trouble: Trouble,
    pub(super) from: Micros,
    pub(super) until: Micros,
}

impl LinkFault {
    pub(super) fn strikes(&self, instance: usize, shard: usize) -> bool {
        self.instance.is_none_or(|own| own == instance) && self.shard.is_none_or(|own| own == shard)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    EmptyStore,
    Reset {
        client: usize,
    },
    ChangeQuotas,
    /// A new process takes an instance's place. The old one flushes, or crashes.
    Replace {
        instance: usize,
        crashes: bool,
    },
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) seed: u64,
    pub(super) weather: Weather,
    pub(super) instances: usize,
    /// The instances are not told their number.
    pub(super) count_themselves: bool,
    pub(super) shards: usize,
    pub(super) round_trip: Micros,
    pub(super) server_clock: Skew,
    pub(super) cost: u64,
    pub(super) limits: Vec<Limit>,
    /// The limit on everyone is meant to run out.
    pub(super) is_crowded: bool,
    pub(super) clients: Vec<Client>,
    /// The streams' limit, which they keep full.
    pub(super) places: Quota,
    pub(super) places_fallback: Fallback,
    pub(super) faults: Vec<LinkFault>,
    pub(super) events: Vec<(Micros, Event)>,
}

impl Scenario {
    pub(super) fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let weathers = [Weather::Calm, Weather::Outage, Weather::Chaos, Weather::Chaos];
        let mut scenario = Self {
            seed,
            weather: pick(rng, weathers),
            instances: rng.usize(1..=4),
            count_themselves: rng.bool(),
            shards: pick(rng, [1, 3]),
            round_trip: ms(pick(rng, [0, 2, 10, 30])),
            server_clock: Skew(pick(rng, [0, 40_000, -3_600_000_000, 3_600_000_000])),
            cost: pick(rng, [1, 1, 3]),
            limits: Vec::new(),
            is_crowded: false,
            clients: Vec::new(),
            places: Quota::concurrent(rng.u64(1..=5))
                .lease(ms(pick(rng, [1_000, 3_600_000])).to_duration()),
            places_fallback: pick(rng, [Fallback::Local, Fallback::Split, Fallback::Deny]),
            faults: Vec::new(),
            events: Vec::new(),
        };
        scenario.add_own_limit_and_clients(rng);
        scenario.add_other_limits(rng);
        scenario.add_faults(rng);
        scenario.add_overdrafts(rng);
        scenario
    }

    pub(super) fn limit(&self, name: &str) -> Option<&Limit> {
        self.limits.iter().find(|limit| limit.name == name)
    }

    /// The places and the bill, which are of different identities.
    pub(super) fn stream_buckets(&self) -> [Bucket; 2] {
        let places = Bucket::new("streams", Identity::global(), self.places).unwrap();
        [
            places.fallback(self.places_fallback),
            Bucket::new(BILL, Identity::new(BILL), ENDLESS).unwrap(),
        ]
    }

    fn add_own_limit_and_clients(&mut self, rng: &mut Rng) {
        let (instances, requests) = (self.instances as u64, rng.u64(8..=16));
        let burst = instances * rng.u64(4..=6);
        let quota = match rng.u8(..4) {
            0 => Quota::per_second(requests.max(burst) * self.cost).windowed(),
            _ => Quota::per_second(requests * self.cost).burst(burst * self.cost),
        };
        let mut own = Limit::new(OWN, Whose::Address, quota, rng);
        if self.weather == Weather::Chaos {
            let tripled = Quota { tokens: quota.tokens * 3, burst: quota.burst * 3, ..quota };
            let [before, after] = pick(rng, [[quota, quota], [quota, tripled], [tripled, quota]]);
            own = Limit { quota: before, changed: after, ..own };
        }
        let gap_at = |quota: Quota| Micros::SECOND * self.cost / quota.tokens;
        let drained = Client { is_drained: true, gap: gap_at(own.highest()) * 2 / 5 };
        let light = Client { is_drained: false, gap: gap_at(quota) * 3 * instances };
        self.clients.extend([drained].repeat(rng.usize(1..=2)));
        self.clients.extend([light].repeat(rng.usize(1..=4)));
        self.limits.push(own);
    }

    fn add_other_limits(&mut self, rng: &mut Rng) {
        let (own, instances) = (self.limits[0].highest(), self.instances as u64);
        // Room for all that the own limit can admit, on every instance at once and in a share.
        let roomy = |clients: u64| {
            let times = 3 * clients * (instances + 2);
            Quota::per_second(own.tokens * times).burst(own.burst * times)
        };
        for (name, whose) in [("second", Whose::Address), ("key", Whose::Key)] {
            if rng.u8(..3) == 0 {
                self.limits.push(Limit::new(name, whose, roomy(1), rng));
            }
        }
        if rng.u8(..4) > 0 {
            self.is_crowded = rng.u8(..3) == 0;
            let tight = Quota::per_second(self.limits[0].lowest().tokens / 2);
            let tight = tight.burst(2 * instances * self.cost);
            let quota = if self.is_crowded { tight } else { roomy(2) };
            self.limits.push(Limit::new(ALL, Whose::Everyone, quota, rng));
        }
        if rng.u8(..4) == 0 {
            let waiter = rng.usize(..self.limits.len());
            self.limits[waiter].max_wait = ms(rng.u64(50..400));
        }
        if rng.u8(..4) > 0 {
            let whose = pick(rng, [Whose::Address, Whose::Everyone]);
            self.limits.push(Limit::new(METER, whose, ENDLESS, rng));
        }
        if rng.u8(..5) == 0 {
            let trial = Limit::new("trial", Whose::Address, Quota::per_second(self.cost), rng);
            self.limits.push(Limit { shadow: true, ..trial });
        }
        rng.shuffle(&mut self.limits);
    }

    fn add_overdrafts(&mut self, rng: &mut Rng) {
        if rng.u8(..3) == 0 {
            for limit in &mut self.limits {
                limit.overdraft = self.cost * pick(rng, [0, 1, 2, 5, 20]);
            }
        }
    }

    fn add_faults(&mut self, rng: &mut Rng) {
        let moment = |rng: &mut Rng| ms(rng.u64(FAULTS_START.0 / 1_000..FAULTS_END.0 / 1_000));
        let fault = |rng: &mut Rng, trouble| {
            let from = moment(rng);
            let until = (from + ms(rng.u64(20..3_000))).min(FAULTS_END);
            LinkFault { instance: None, shard: None, trouble, from, until }
        };
        let lasting = [Trouble::Cut, Trouble::Frozen, Trouble::Deaf];
        match self.weather {
            Weather::Calm => {}
            Weather::Outage => {
                let trouble = pick(rng, lasting);
                self.faults.push(fault(rng, trouble));
            }
            Weather::Chaos => {
                for _ in 0..rng.u8(1..=5) {
                    let slow = Trouble::Slow(ms(rng.u64(10..200)));
                    let other = pick(rng, lasting);
                    let trouble = pick(rng, [slow, slow, Trouble::Lossy, other, other, other]);
                    let instance = (rng.u8(..3) > 0).then(|| rng.usize(..self.instances));
                    let shard = rng.bool().then(|| rng.usize(..self.shards));
                    self.faults.push(LinkFault { instance, shard, ..fault(rng, trouble) });
                }
                self.events.push((moment(rng), Event::ChangeQuotas));
                for _ in 0..rng.u8(..3) {
                    let reset = Event::Reset { client: rng.usize(..self.clients.len()) };
                    let instance = rng.usize(..self.instances);
                    let replace = Event::Replace { instance, crashes: rng.bool() };
                    let event = pick(rng, [Event::EmptyStore, reset, replace, replace]);
                    self.events.push((moment(rng), event));
                }
                self.events.sort_by_key(|(at, _)| *at);
            }
        }
    }
}

impl Limit {
    fn new(name: &'static str, whose: Whose, quota: Quota, rng: &mut Rng) -> Self {
        let fallback = match rng.u8(..20) {
            0 => Fallback::Allow,
            1 => Fallback::Deny,
            2..=10 => Fallback::Split,
            _ => Fallback::Local,
        };
        Self {
            name,
            whose,
            quota,
            changed: quota,
            fallback,
            max_wait: Micros::ZERO,
            overdraft: 0,
            shadow: false,
        }
    }

    pub(super) fn highest(&self) -> Quota {
        std::cmp::max_by_key(self.quota, self.changed, Quota::tokens)
    }

    pub(super) fn lowest(&self) -> Quota {
        std::cmp::min_by_key(self.quota, self.changed, Quota::tokens)
    }

    pub(super) fn bucket(&self, client: usize, is_changed: bool) -> Bucket {
        let identity = match self.whose {
            Whose::Address => Identity::ip([10, 0, 0, client as u8].into()),
            Whose::Key => Identity::from_sha256([client as u8; 32]),
            Whose::Everyone => Identity::global(),
        };
        let quota = if is_changed { self.changed } else { self.quota };
        Bucket::new(self.name, identity, quota)
            .unwrap()
            .fallback(self.fallback)
            .overdraft(self.overdraft)
    }

    pub(super) fn check(&self, client: usize, cost: u64, is_changed: bool) -> Check {
        let check = Check::new(self.bucket(client, is_changed), cost);
        check.max_wait(self.max_wait.to_duration()).shadow(self.shadow)
    }
}

fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).unwrap()
}
