//! The links between the processes and Redis, and what goes wrong on them.

mod connection;
mod link;

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
};

use fastrand::Rng;
use tower_weir::Dial;

use self::{connection::Connection, link::Link};
use crate::{
    history::Traffic,
    redis::{FIRST_PORT, Node},
    scenario::{Process, Scenario},
    time::Stopwatch,
};

/// Larger than any script, so that a command crosses in one piece.
const SOCKET_BUFFER: usize = 1 << 20;

/// Redis's end of all links.
#[derive(Clone)]
pub(crate) struct Network {
    watch: Stopwatch,
    /// Redis's clock at the start, in Unix microseconds.
    started_at: u64,
    state: Arc<Mutex<State>>,
}

pub(crate) struct State {
    pub(crate) nodes: Vec<Node>,
    pub(crate) traffic: Traffic,
    rng: Rng,
}

impl Network {
    pub(crate) fn new(scenario: &Scenario, watch: Stopwatch, mut rng: Rng) -> Self {
        let started_at = scenario.redis_clock * 1_000 + rng.u64(..1_000);
        let nodes = (0..scenario.shards).map(|shard| Node::new(shard, scenario.shards)).collect();
        let state = State { nodes, traffic: Traffic::default(), rng };
        Self { watch, started_at, state: Arc::new(Mutex::new(state)) }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the simulated Redis panicked")
    }

    /// How one process opens its connections.
    pub(crate) fn dial(&self, scenario: &Scenario, process: &Process) -> Dial {
        let link = |shard| Arc::new(Link::new(scenario, process, shard));
        let (network, links) = (self.clone(), Vec::from_iter((0..scenario.shards).map(link)));
        Arc::new(move |address| {
            let port = address.rsplit(':').next().and_then(|port| port.parse::<usize>().ok());
            let link = links[port.expect("an address has a port") - FIRST_PORT].clone();
            let network = network.clone();
            Box::pin(async move {
                network.watch.until(network.watch.now() + link.round_trip).await;
                if link.next_cut(network.watch.now()) == network.watch.now() {
                    return Err(io::ErrorKind::ConnectionRefused.into());
                }
                let (near_end, far_end) = tokio::io::duplex(SOCKET_BUFFER);
                tokio::spawn(Connection::new(network, link).serve(far_end));
                Ok(near_end)
            })
        })
    }
}
