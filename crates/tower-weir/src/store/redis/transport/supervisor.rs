//! The task that keeps the routes current. No request ever waits for a refresh.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{
    Call,
    address::Address,
    connection::Connection,
    router::Router,
    survey,
    topology::{Layout, Topology},
};
use crate::{StoreError, error::Fault, telemetry};

const WHILE_BROKEN: Duration = Duration::from_millis(250);
/// A primary that Sentinel has replaced goes on answering for a while, and
/// says nothing. A Cluster node would redirect.
const SENTINEL_POLL: Duration = Duration::from_millis(500);
/// Only to learn of new replicas: a redirect or an open breaker asks for a refresh at once.
const CLUSTER_POLL: Duration = Duration::from_secs(61);
/// The least time between refreshes, however many redirects ask for one.
const PAUSE: Duration = Duration::from_millis(50);
/// How long one server has before the next is asked as well.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct Supervisor<C: Call> {
    router: Arc<Router<C>>,
    /// Asked if no primary or seed answers.
    replicas: Vec<Address>,
    /// The server that answered last.
    informant: Option<(Address, Connection)>,
    round: usize,
}

impl<C: Call> Supervisor<C> {
    pub(super) fn new(router: Arc<Router<C>>) -> Self {
        Self { router, replicas: Vec::new(), informant: None, round: 0 }
    }

    pub(super) async fn run(mut self) {
        loop {
            let started = Instant::now();
            self.refresh().await;
            sleep(PAUSE).await;
            let connector = &self.router.settings.connector;
            let interval = if !self.router.routes().is_whole() {
                WHILE_BROKEN
            } else if connector.sentinel_master.is_some() {
                SENTINEL_POLL
            } else if self.router.is_cluster() {
                CLUSTER_POLL
            } else {
                self.informant = None;
                Duration::MAX
            };
            tokio::select! {
                biased;
                () = sleep(interval.saturating_sub(started.elapsed())) => {}
                // The informant may be the very node that failed, or be cut off with it.
                () = self.router.refresh_requested() => self.informant = None,
            }
        }
    }

    async fn refresh(&mut self) {
        let first = self.router.routes().nodes.is_empty();
        match self.discover().await {
            Ok(topology) => {
                let connector = &self.router.settings.connector;
                if let Layout::Cluster(ranges) = &topology.layout {
                    self.replicas =
                        ranges.iter().flat_map(|range| range.replicas.clone()).collect();
                } else if first
                    && connector.sentinel_master.is_none()
                    && connector.target.seeds.len() > 1
                {
                    tracing::warn!(
                        "the Redis URLs are not of a Cluster, so only the first is used"
                    );
                }
                if let Some(caveat) = topology.caveat.as_deref().filter(|_| first) {
                    tracing::warn!("{caveat}");
                }
                self.router.install(&topology);
            }
            Err(error) if first => {
                telemetry::redis_error(error.fault);
                let settings = &self.router.settings;
                settings.board.report(&settings.connector.target.first().to_string(), Err(error));
            }
            Err(error) => tracing::debug!(cause = %error, "cannot refresh the Redis topology"),
        }
        self.router.mark_looked();
    }

    /// The first answer, from servers asked one head start apart: a frozen one holds nothing up.
    async fn discover(&mut self) -> Result<Topology, StoreError> {
        let informant = self.informant.take().filter(|_| self.router.routes().is_whole());
        let informant = informant.map(|(address, connection)| (address, Some(connection)));
        let others = self.candidates().into_iter().map(|address| (address, None));
        let mut candidates = informant.into_iter().chain(others);
        let connector = &self.router.settings.connector;
        let was_cluster = self.router.is_cluster();
        let mut asked = FuturesUnordered::new();
        let mut failure = StoreError::new(Fault::Connection, "no server to ask");
        loop {
            asked.extend(candidates.next().map(|(address, connection)| async move {
                (survey::ask(connector, &address, connection, was_cluster).await, address)
            }));
            tokio::select! {
                biased;
                answer = asked.next() => match answer {
                    Some((Ok((topology, connection)), address)) => {
                        self.informant = Some((address, connection));
                        return Ok(topology);
                    }
                    // What a server said explains more than that another is not there.
                    Some((Err(error), _)) if failure.fault == Fault::Connection => failure = error,
                    Some(_) => {}
                    None => return Err(failure),
                },
                () = sleep(HEAD_START) => {}
            }
        }
    }

    /// Working primaries, the seeds (whose names may now point elsewhere), then
    /// the rest. Each group takes turns, so one stale view cannot last.
    fn candidates(&mut self) -> Vec<Address> {
        self.round += 1;
        let routes = self.router.routes();
        let primaries = |down: bool| {
            let nodes =
                routes.nodes.iter().filter(|node| routes.is_cluster() && node.is_down() == down);
            nodes.map(|node| node.address.clone()).collect()
        };
        let seeds = self.router.settings.connector.target.seeds.clone();
        let mut candidates = indexmap::IndexSet::new();
        for mut group in [primaries(false), seeds, self.replicas.clone(), primaries(true)] {
            let turn = self.round % group.len().max(1);
            group.rotate_left(turn);
            candidates.extend(group);
        }
        candidates.into_iter().collect()
    }
}

impl<C: Call> Drop for Supervisor<C> {
    /// The runtime has gone, or the limiter has.
    fn drop(&mut self) {
        self.router.stop();
    }
}
