//! What a seed decides: the processes, the limits, the traffic, the operations and the faults.

mod events;
mod features;
mod limits;
mod terms;

use std::fmt;

use fastrand::Rng;
use tower_weir::Fallback;

pub(crate) use self::{
    features::{Feature, Features},
    terms::{Schedule, Terms},
};
use crate::time::{Ms, NEVER, Span};

pub(crate) const TIMEOUT: Ms = 50;
/// The instances have counted each other by its start.
pub(crate) const TRAFFIC: Span = Span::new(2_000, 10_000);
/// Enough traffic follows to see the fleet recover.
const FAULTS: Span = Span::new(3_200, 6_400);
/// How long after its connection has closed a command may still run.
pub(crate) const LATEST_STRAY: Ms = 1_500;

#[derive(Debug)]
pub(crate) struct Scenario {
    pub(crate) seed: u64,
    pub(crate) features: Features,
    pub(crate) instances: usize,
    /// The instances are not told their number.
    pub(crate) count_themselves: bool,
    pub(crate) shards: usize,
    pub(crate) round_trip: Ms,
    /// What Redis's clock says at the start, in Unix milliseconds.
    pub(crate) redis_clock: u64,
    /// Of every request.
    pub(crate) cost: u64,
    pub(crate) processes: Vec<Process>,
    pub(crate) limits: Vec<Limit>,
    pub(crate) clients: Vec<Client>,
    pub(crate) orders: Vec<Order>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) restart: Option<Restart>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    pub(crate) number: usize,
    /// Whose requests it serves. `None` for an operator's command, which runs next to Redis.
    pub(crate) instance: Option<usize>,
    /// What its clock says at the start of the run, in Unix milliseconds.
    pub(crate) clock: u64,
    pub(crate) starts: Ms,
    pub(crate) exit: Exit,
    /// From then on it goes by each limit's changed quota.
    pub(crate) changes_quotas: Ms,
    /// Its requests go to other instances meanwhile.
    pub(crate) idle: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exit {
    Never,
    /// It gets no more requests, finishes those that it has, and flushes.
    Flush(Ms),
    Crash(Ms),
}

impl Process {
    pub(crate) fn stops(&self) -> Ms {
        match self.exit {
            Exit::Never => NEVER,
            Exit::Flush(at) | Exit::Crash(at) => at,
        }
    }

    pub(crate) fn crashes(&self) -> Option<Ms> {
        if let Exit::Crash(at) = self.exit { Some(at) } else { None }
    }

    pub(crate) fn serves(&self, instance: usize, at: Ms) -> bool {
        self.instance == Some(instance) && (self.starts..self.stops()).contains(&at)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Whose {
    Address,
    /// A second identity of the same client.
    Key,
    Everyone,
}

#[derive(Debug)]
pub(crate) struct Limit {
    pub(crate) name: &'static str,
    pub(crate) whose: Whose,
    pub(crate) terms: Terms,
    /// The quota after a process has changed its quotas.
    pub(crate) changed: Terms,
    pub(crate) fallback: Fallback,
    pub(crate) max_wait: Ms,
    pub(crate) overdraft: u64,
    pub(crate) shadow: bool,
    pub(crate) ban: Option<Ban>,
    pub(crate) is_fair: bool,
    /// Heavy clients have the lower of two.
    pub(crate) has_priorities: bool,
}

/// The denials that earn it may be spread over the whole run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ban {
    pub(crate) after: u32,
    pub(crate) length: Ms,
}

/// A bucket: its limit's name, and its client unless it is everyone's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Key(pub(crate) &'static str, pub(crate) Option<usize>);

impl Limit {
    pub(crate) fn key(&self, client: usize) -> Key {
        Key(self.name, (self.whose != Whose::Everyone).then_some(client))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Client {
    /// It sends more than its own limit allows.
    pub(crate) is_heavy: bool,
    /// Between its requests, on average.
    pub(crate) gap: Ms,
    /// The one instance that it sends to, if it does not spread its requests evenly.
    pub(crate) sticks_to: Option<usize>,
}

/// An operation that a process is to make.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub(crate) at: Ms,
    pub(crate) process: usize,
    pub(crate) key: Key,
    pub(crate) action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Override(Terms, Ms),
    Block(Ms),
    Clear,
    Reset,
    Pause(Ms),
    Charge(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trouble {
    /// The round trip is this much longer, give or take half.
    Slow(Ms),
    /// Connections break, and new ones are refused.
    Cut,
    /// Commands get through only once it is over.
    Frozen,
    /// Commands run, and their replies get through only once it is over.
    Deaf,
    /// One command in four breaks its connection, before or after it has run.
    Lossy,
    /// The same, and what was on its way runs much later.
    Strays,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    /// `None` for all of them.
    pub(crate) instance: Option<usize>,
    pub(crate) shard: Option<usize>,
    pub(crate) trouble: Trouble,
    pub(crate) during: Span,
}

/// Redis stops, and comes back without its latest data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Restart {
    /// `None` for all of them.
    pub(crate) shard: Option<usize>,
    /// When the state that it comes back with was saved. At 0 it is empty.
    pub(crate) saved: Ms,
    pub(crate) down: Span,
}

impl Restart {
    pub(crate) fn strikes(&self, shard: usize) -> bool {
        self.shard.is_none_or(|own| own == shard)
    }
}

impl Scenario {
    pub(crate) fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let features = Features::pick(rng);
        let round_trip = match features.has(Feature::FarAway) {
            true => pick(rng, &[70, 150, 150, 150, 150, 400, 900]),
            false => pick(rng, &[0, 0, 2, 2, 10, 20]),
        };
        let mut scenario = Self {
            seed,
            instances: pick(rng, &[1, 2, 2, 2, 3, 3, 4]),
            count_themselves: one_in(rng, 3),
            shards: pick(rng, &[1, 1, 3]),
            round_trip,
            redis_clock: 0,
            cost: pick(rng, &[1, 1, 3, 10]),
            features,
            processes: Vec::new(),
            limits: Vec::new(),
            clients: Vec::new(),
            orders: Vec::new(),
            faults: Vec::new(),
            restart: None,
        };
        limits::add(&mut scenario, rng);
        events::add(&mut scenario, rng);
        scenario
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.has(feature)
    }

    pub(crate) fn limit(&self, name: &str) -> &Limit {
        self.limits.iter().find(|limit| limit.name == name).expect("the scenario has that limit")
    }

    /// The longest that a request may wait in queues.
    pub(crate) fn max_wait(&self) -> Ms {
        self.limits.iter().map(|limit| limit.max_wait).max().unwrap_or(0)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Key> {
        self.limits.iter().flat_map(|limit| {
            let clients = if limit.whose == Whose::Everyone { 1 } else { self.clients.len() };
            (0..clients).map(|client| limit.key(client))
        })
    }

    /// Every quota that a bucket may be judged by.
    pub(crate) fn terms_of(&self, key: Key) -> impl Iterator<Item = Terms> {
        let overrides = self.orders.iter().filter_map(move |order| match order.action {
            Action::Override(terms, _) if order.key == key => Some(terms),
            _ => None,
        });
        [self.limit(key.0).terms, self.limit(key.0).changed].into_iter().chain(overrides)
    }

    /// One quota for each of a bucket's counts.
    pub(crate) fn schedules_of(&self, key: Key) -> Vec<Terms> {
        let mut distinct: Vec<Terms> = Vec::new();
        for terms in self.terms_of(key) {
            if distinct.iter().all(|known| known.schedule != terms.schedule) {
                distinct.push(terms);
            }
        }
        distinct
    }

    /// The process that reads the counts when all is quiet.
    pub(crate) fn reader(&self) -> &Process {
        self.processes.last().expect("the reader is added last")
    }

    pub(crate) fn round_trip_of(&self, process: &Process) -> Ms {
        if process.instance.is_some() { self.round_trip } else { 0 }
    }

    /// All that goes wrong on a process's links. To them a restart or a crash is a cut.
    pub(crate) fn faults_of(&self, process: &Process) -> impl Iterator<Item = Fault> {
        let cut = |shard, during| Fault { instance: None, shard, trouble: Trouble::Cut, during };
        let restart = self.restart.map(|restart| cut(restart.shard, restart.down));
        let crash = process.crashes().map(|at| cut(None, Span::new(at, NEVER)));
        let own = process.instance;
        let strikes = move |fault: &Fault| own.is_some() && fault.instance.or(own) == own;
        self.faults.iter().copied().filter(strikes).chain(restart).chain(crash)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)?;
        self.1.iter().try_for_each(|client| write!(f, "#{client}"))
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list<T: fmt::Debug>(f: &mut fmt::Formatter<'_>, items: &[T]) -> fmt::Result {
            items.iter().try_for_each(|item| writeln!(f, "{item:?}"))
        }
        let Self { seed, features, instances, shards, round_trip, redis_clock, cost, .. } = self;
        writeln!(f, "seed {seed}: {features:?}, cost {cost}")?;
        writeln!(f, "{instances} instances, which count themselves: {}", self.count_themselves)?;
        writeln!(f, "{shards} shards, {round_trip} ms away, with the clock at {redis_clock}")?;
        list(f, &self.processes)?;
        list(f, &self.limits)?;
        list(f, &self.clients)?;
        list(f, &self.orders)?;
        list(f, &self.faults)?;
        list(f, self.restart.as_slice())
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(crate) fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}
