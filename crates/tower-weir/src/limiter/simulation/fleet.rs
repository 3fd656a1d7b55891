//! Playing a scenario: starting processes, sending their traffic, and making things happen.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::{
    task::{LocalSet, spawn_local},
    time::{sleep, timeout},
};

use super::{
    history::{End, History, Key, Line, Request},
    link::{Ends, Link, PATIENCE},
    scenario::{Event, METER, OWN, Scenario, TIMEOUT, TRAFFIC_ENDS, TRAFFIC_STARTS, Weather},
    server::{START, Server},
    store::{Links, SimulatedStore},
    streams::{self, LAST_STREAM},
};
use crate::{
    Decision, Limiter, Verdict,
    bucket::Micros,
    limiter::core::{Core, Setup},
    store::{Board, ClientIds, Clock, Keys},
};

/// Longer than any request, and than anything that one leaves to be done.
const LAST_REQUEST: Duration = Duration::from_secs(1);
const QUIET: Duration = Duration::from_millis(2_500);

struct Process {
    number: usize,
    limiter: Limiter,
    links: Arc<Links>,
    open_streams: Cell<usize>,
}

struct Fleet {
    scenario: Scenario,
    keys: Keys,
    server: Arc<Mutex<Server>>,
    rng: RefCell<Rng>,
    /// The process that each instance's requests go to.
    serving: RefCell<Vec<Rc<Process>>>,
    started: Cell<usize>,
    quotas_changed: Cell<bool>,
}

pub(super) async fn play(scenario: &Scenario) -> History {
    let keys = Keys::new("weir", None).unwrap();
    let fleet = Rc::new(Fleet {
        server: Arc::new(Mutex::new(Server::new(scenario, &keys))),
        rng: RefCell::new(Rng::with_seed(!scenario.seed)),
        scenario: scenario.clone(),
        keys,
        serving: RefCell::default(),
        started: Cell::new(0),
        quotas_changed: Cell::new(false),
    });
    let tasks = LocalSet::new();
    tasks.spawn_local(fleet.clone().run());
    tasks.await;
    fleet.server.lock().finish()
}

impl Fleet {
    async fn run(self: Rc<Self>) {
        let processes = (0..self.scenario.instances).map(|instance| self.start(instance)).collect();
        self.serving.replace(processes);
        let traffic =
            (0..self.scenario.clients.len()).map(|client| self.clone().send_traffic(client));
        tokio::join!(biased; join_all(traffic), self.make_events(), self.send_streams());
        sleep(LAST_REQUEST + QUIET).await;
        // Nothing is flushed: the payer must have done it all by itself.
        for process in self.serving.borrow().iter() {
            let remote = process.limiter.core.books.remote().unwrap();
            if !remote.ledger.payees(remote.clock.now(), |_| true).is_empty()
                || !remote.ledger.overdrafts.is_empty()
                || remote.has_errands()
            {
                self.complain(process, "it still owes");
            }
            if !process.limiter.health().is_healthy() {
                self.complain(process, "it is still unhealthy");
            }
        }
    }

    fn complain(&self, process: &Process, complaint: &str) {
        let complaint = format!("process {}: {complaint}", process.number);
        self.server.lock().history.complaints.push(complaint);
    }

    fn elapsed(&self) -> Micros {
        self.server.lock().elapsed()
    }

    async fn until(&self, moment: Micros) {
        sleep((moment - self.elapsed()).to_duration()).await;
    }

    fn start(&self, instance: usize) -> Rc<Process> {
        let (scenario, mut rng) = (&self.scenario, self.rng.borrow_mut().fork());
        let number = self.started.replace(self.started.get() + 1);
        let told = (!scenario.count_themselves).then_some(scenario.instances as u32);
        let board = Arc::new(Board::new(told));
        board.track((0..scenario.shards).map(|shard| shard.to_string()));
        // No two machines have the same time.
        let time = Micros(START.0) + self.elapsed() + Micros(rng.u64(..20_000));
        let clock = Clock::starting_at(time.to_duration());
        let setup = Setup {
            keys: self.keys.clone(),
            board: board.clone(),
            clock,
            ids: ClientIds::keyed(rng.u64(..), rng.u64(..)),
            local_capacity: 1_000,
            max_waiters: 1_000,
        };
        let mut kept = None;
        let core = Core::shared(setup, TIMEOUT.to_duration(), PATIENCE, |observer, companion| {
            let ends =
                Ends { process: number, server: self.server.clone(), board, clock, observer };
            let link = |shard: usize| {
                let faults = scenario.faults.iter().filter(|fault| fault.strikes(instance, shard));
                let (times, faults) = ((scenario.round_trip, TIMEOUT), faults.copied().collect());
                Link::new(ends.clone(), shard.to_string(), times, faults, rng.fork())
            };
            let links = Links::new((0..scenario.shards).map(link), companion);
            Box::new(SimulatedStore(kept.insert(links).clone()))
        });
        let limiter = Limiter::new(core);
        let _ = limiter.ready(Duration::ZERO).now_or_never();
        Rc::new(Process { number, limiter, links: kept.unwrap(), open_streams: Cell::new(0) })
    }

    async fn make_events(self: &Rc<Self>) {
        for &(moment, event) in &self.scenario.events {
            self.until(moment).await;
            match event {
                Event::EmptyStore => self.server.lock().empty(),
                Event::ChangeQuotas => self.quotas_changed.set(true),
                Event::Reset { client } => {
                    let bucket = self.scenario.limit(OWN).unwrap().bucket(client, false);
                    let limiter = self.serving.borrow()[0].limiter.clone();
                    spawn_local(async move { limiter.reset(&bucket).await });
                }
                Event::Replace { instance, crashes } => {
                    let new = self.start(instance);
                    let old = std::mem::replace(&mut self.serving.borrow_mut()[instance], new);
                    spawn_local(self.clone().retire(old, crashes));
                }
            }
        }
    }

    async fn retire(self: Rc<Self>, process: Rc<Process>, crashes: bool) {
        if crashes {
            self.server.lock().history.crashed.push(process.number);
            return process.links.crash();
        }
        sleep(LAST_REQUEST).await;
        while process.open_streams.get() > 0 {
            sleep(LAST_REQUEST).await;
        }
        if process.limiter.flush(TRAFFIC_ENDS.to_duration()).await.is_err() {
            self.complain(&process, "it could not flush");
        }
    }

    /// Evenly over the instances, and with no regard for the answers.
    async fn send_traffic(self: Rc<Self>, client: usize) {
        let (gap, mut rng) = (self.scenario.clients[client].gap, self.rng.borrow_mut().fork());
        let mut next = TRAFFIC_STARTS + Micros(rng.u64(..gap.0));
        for instance in (0..self.scenario.instances).cycle() {
            self.until(next).await;
            let process = self.serving.borrow()[instance].clone();
            spawn_local(self.clone().request(process, client, rng.fork()));
            next = next + gap / 2 + Micros(rng.u64(..gap.0));
            if next >= TRAFFIC_ENDS {
                return;
            }
        }
    }

    async fn send_streams(self: &Rc<Self>) {
        let mut rng = self.rng.borrow_mut().fork();
        self.until(TRAFFIC_STARTS).await;
        while self.elapsed() < LAST_STREAM {
            let process = self.serving.borrow()[rng.usize(..self.scenario.instances)].clone();
            spawn_local(self.clone().stream(process, rng.fork()));
            sleep(Duration::from_millis(rng.u64(..120))).await;
        }
    }

    async fn stream(self: Rc<Self>, process: Rc<Process>, rng: Rng) {
        process.open_streams.update(|open| open + 1);
        let through = (process.number, &process.limiter);
        let stream = streams::play(&self.scenario, through, || self.elapsed(), rng).await;
        self.server.lock().history.streams.push(stream);
        process.open_streams.update(|open| open - 1);
    }

    async fn request(self: Rc<Self>, process: Rc<Process>, client: usize, mut rng: Rng) {
        let (scenario, limiter) = (&self.scenario, &process.limiter);
        let mut one_in = |count| scenario.weather == Weather::Chaos && rng.u8(..count) == 0;
        let (hangs_up, is_refunded, is_charged) = (one_in(25), one_in(15), one_in(10));
        let patience = if hangs_up { Duration::from_millis(rng.u64(..80)) } else { LAST_REQUEST };
        let (sent, before, changed) = (self.elapsed(), limiter.health(), self.quotas_changed.get());

        let checks =
            scenario.limits.iter().map(|limit| limit.check(client, scenario.cost, changed));
        let verdict = timeout(patience, limiter.check_all(checks)).await.ok();
        let (ended, after) = (self.elapsed(), limiter.health());
        let decisions = verdict.as_ref().map_or(&[][..], Verdict::decisions);
        let end = match verdict.as_ref().map(Verdict::is_allowed) {
            None => End::HungUp,
            Some(false) => End::Denied,
            Some(true) if is_refunded => End::Refunded,
            Some(true) => End::Admitted,
        };
        let mut refunded_at = None;
        if end == End::Refunded {
            sleep(Duration::from_millis(rng.u64(..300))).await;
            refunded_at = Some(self.elapsed());
            decisions.iter().for_each(|decision| limiter.refund(decision));
        }
        let mut charged = 0;
        if let Some(meter) = scenario.limit(METER).filter(|_| is_charged && end == End::Admitted) {
            charged = rng.u64(1..20);
            limiter.charge(&meter.bucket(client, changed), charged).await;
        }

        let line = |decision: &Decision| Line {
            key: Key::of(scenario.limit(decision.bucket().name()).unwrap(), client),
            allowed: decision.is_allowed(),
            source: decision.source(),
        };
        let counts = [before.instances(), after.instances()];
        self.server.lock().history.requests.push(Request {
            sent,
            ended,
            process: process.number,
            client,
            end,
            lines: decisions.iter().map(line).collect(),
            refunded_at,
            charged,
            counted: (counts[0].min(counts[1]), counts[0].max(counts[1])),
            was_unhealthy: !after.is_healthy() || before != after,
        });
    }
}
