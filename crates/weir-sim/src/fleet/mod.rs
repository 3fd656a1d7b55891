//! Playing a scenario: real limiters on paused time, through the public API alone.

mod buckets;
mod operations;
mod requests;

use std::{cell::RefCell, mem, rc::Rc};

use fastrand::Rng;
use tokio::task::{LocalSet, spawn_local};
use tower_weir::{Fallback, Limiter, Simulated};

use self::buckets::Buckets;
use crate::{
    history::History,
    network::Network,
    redis::{FIRST_PORT, HOST},
    scenario::{Exit, Feature, Process, Restart, Scenario, TIMEOUT},
    time::{Ms, Stopwatch, duration},
};

/// Longer than all faults last.
const PATIENCE: Ms = 20_000;

struct Fleet {
    scenario: Rc<Scenario>,
    buckets: Buckets,
    watch: Stopwatch,
    network: Network,
    /// Of each process that is running. Whatever is under way on one holds a clone.
    limiters: RefCell<Vec<Option<Rc<Limiter>>>>,
    history: RefCell<History>,
}

pub(crate) fn play(scenario: &Rc<Scenario>) -> History {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    LocalSet::new().block_on(&runtime.expect("a runtime without I/O builds"), run(scenario))
}

async fn run(scenario: &Rc<Scenario>) -> History {
    let (watch, mut rng) = (Stopwatch::start(), Rng::with_seed(!scenario.seed));
    let fleet = Rc::new(Fleet {
        scenario: scenario.clone(),
        buckets: Buckets::new(scenario),
        watch,
        network: Network::new(scenario, watch, rng.fork()),
        limiters: RefCell::new(vec![None; scenario.processes.len()]),
        history: RefCell::default(),
    });
    let mut tasks = Vec::new();
    for process in scenario.processes.iter().filter(|process| process.instance.is_some()) {
        tasks.push(spawn_local(fleet.clone().run_instance(*process, rng.u64(..))));
    }
    for client in 0..scenario.clients.len() {
        tasks.push(spawn_local(fleet.clone().send_traffic(client, rng.fork())));
    }
    for order in &scenario.orders {
        tasks.push(spawn_local(fleet.clone().carry_out(*order, rng.u64(..))));
    }
    tasks.extend(scenario.restart.map(|restart| spawn_local(fleet.clone().restart(restart))));
    for task in tasks {
        task.await.expect("a task of the fleet panicked");
    }
    watch.until(scenario.reader().starts).await;
    fleet.check_health();
    if let Err(error) = fleet.read_buckets(rng.u64(..)).await {
        fleet.complain("the counts could not be read", error.to_string());
    }
    let mut history = fleet.history.take();
    history.traffic = mem::take(&mut fleet.network.state().traffic);
    history.requests.sort_by_key(|request| request.during.from);
    history.operations.sort_by_key(|operation| operation.during.from);
    history
}

impl Fleet {
    fn complain(&self, kind: &'static str, details: String) {
        self.history.borrow_mut().complaints.push((kind, details));
    }

    fn limiter(&self, process: usize) -> Option<Rc<Limiter>> {
        self.limiters.borrow()[process].clone()
    }

    fn build(&self, process: &Process, seed: u64) -> Limiter {
        let dial = self.network.dial(&self.scenario, process);
        let time = duration(process.clock + self.watch.now());
        let mut builder = Limiter::builder()
            .redis([format!("redis://{HOST}:{FIRST_PORT}")])
            .timeout(duration(TIMEOUT))
            .local_capacity(1_000)
            .simulated(Simulated { dial, time, seed });
        if !self.scenario.count_themselves {
            builder = builder.instances(self.scenario.instances as u32);
        }
        builder.build().expect("the settings are sound")
    }

    async fn run_instance(self: Rc<Self>, process: Process, seed: u64) {
        // A moment early, so that it is there for a request that comes as it starts.
        self.watch.until(process.starts.saturating_sub(1)).await;
        let limiter = Rc::new(self.build(&process, seed));
        if self.scenario.limits.iter().any(|limit| limit.fallback == Fallback::Split) {
            limiter.count_instances();
        }
        self.limiters.borrow_mut()[process.number] = Some(limiter.clone());
        spawn_local(self.clone().note_ready(process.number, Limiter::clone(&limiter)));
        if process.exit == Exit::Never {
            return;
        }
        self.watch.until(process.stops()).await;
        self.limiters.borrow_mut()[process.number] = None;
        if let Exit::Flush(_) = process.exit {
            while Rc::strong_count(&limiter) > 1 {
                self.watch.until(self.watch.now() + 100).await;
            }
            if let Err(error) = limiter.flush(duration(PATIENCE)).await {
                self.complain("a flush failed", format!("process {}: {error}", process.number));
            }
        }
    }

    async fn note_ready(self: Rc<Self>, process: usize, limiter: Limiter) {
        let exits = self.watch.instant(self.scenario.processes[process].stops());
        let ready = tokio::time::timeout_at(exits, limiter.ready(duration(PATIENCE))).await;
        if let Ok(Ok(())) = ready {
            self.history.borrow_mut().ready.push((process, self.watch.now()));
        }
    }

    async fn restart(self: Rc<Self>, restart: Restart) {
        let shards = || (0..self.scenario.shards).filter(|shard| restart.strikes(*shard));
        self.watch.until(restart.saved).await;
        shards().for_each(|shard| self.network.state().nodes[shard].save());
        self.watch.until(restart.down.from).await;
        shards().for_each(|shard| self.network.state().nodes[shard].restart());
    }

    fn check_health(&self) {
        // A Redis that never answers within the timeout is rightly shown as a fault.
        if self.scenario.has(Feature::FarAway) {
            return;
        }
        for (process, limiter) in self.limiters.borrow().iter().enumerate() {
            let health = limiter.as_ref().map(|limiter| limiter.health());
            if let Some(health) = health.filter(|health| !health.is_healthy()) {
                self.complain("unhealthy at the end", format!("process {process}: {health:?}"));
            }
        }
    }
}
