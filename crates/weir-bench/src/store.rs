//! The limiter on Redis against the plain design.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use redis::aio::ConnectionLike;
use tower_weir::{Bucket, Identity, Limiter, Quota, Source};
use weir_testkit::{Cluster, Server};

use crate::{
    Plan,
    load::{self, Contender, IN_FLIGHT, Turn},
    plain::{self, Plain},
    report::{Report, Target},
};

pub(crate) const MANY: usize = 100_000;
/// Never drained and slow to refill, so every decision reads a key and writes it.
pub(crate) const ROOMY: Quota = Quota::per_second(1).burst(300_000_000);

#[derive(Clone)]
pub(crate) struct Weir {
    limiter: Limiter,
    buckets: Arc<[Bucket]>,
    must_allow: bool,
}

impl Weir {
    pub(crate) async fn new(
        url: &str,
        quota: Quota,
        clients: usize,
        must_allow: bool,
    ) -> Result<Self> {
        // A fallback fails the run, and one stall of a shared machine should not.
        let limiter =
            Limiter::builder().redis([url]).timeout(Duration::from_millis(500)).build()?;
        limiter.ready(Duration::from_secs(10)).await?;
        let bucket =
            |client| Bucket::new("api", Identity::ip(plain::address(client).into()), quota);
        Ok(Self {
            limiter,
            buckets: (0..clients).map(bucket).collect::<Result<_, _>>()?,
            must_allow,
        })
    }
}

impl Contender for Weir {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let decision = self.limiter.check(&self.buckets[client], 1).await;
        let source = decision.source();
        ensure!(source != Source::Fallback, "a decision came from the fallback");
        ensure!(
            !self.must_allow || (decision.is_allowed() && source == Source::Redis),
            "{decision:?}"
        );
        Ok(source == Source::Redis)
    }
}

#[derive(Clone, Copy)]
struct Load {
    title: &'static str,
    quota: Quota,
    clients: usize,
    in_flight: usize,
    target: Target,
}

impl Load {
    fn new(title: &'static str, clients: usize, target: Target) -> Self {
        Self { title, quota: ROOMY, clients, in_flight: IN_FLIGHT, target }
    }

    async fn turn(
        self,
        contender: &impl Contender,
        servers: &[Server],
        plan: Plan,
    ) -> Result<Turn> {
        let before = cpu_seconds(servers)?;
        let turn = load::run(contender, self.in_flight, self.clients, plan.turn).await?;
        Ok(Turn {
            redis_cpu: Some((cpu_seconds(servers)? - before) / turn.decisions as f64),
            ..turn
        })
    }

    async fn compare(
        self,
        servers: &[Server],
        connection: impl ConnectionLike + Clone + Send + 'static,
        plan: Plan,
        report: &mut Report,
    ) -> Result<()> {
        let must_allow = self.quota == ROOMY;
        let ours = Weir::new(&servers[0].url(), self.quota, self.clients, must_allow).await?;
        let theirs = Plain::new(connection, self.quota, self.clients, must_allow).await?;
        let (ours, theirs) =
            (|| self.turn(&ours, servers, plan), || self.turn(&theirs, servers, plan));
        report.compare(
            self.title,
            "plain",
            self.target,
            load::interleave(self.title, plan, ours, theirs).await?,
        );
        Ok(())
    }

    async fn on_one_server(self, plan: Plan, report: &mut Report) -> Result<()> {
        let servers = [Server::start()];
        self.compare(&servers, plain::single(&servers[0].url()).await?, plan, report).await
    }
}

fn cpu_seconds(servers: &[Server]) -> Result<f64> {
    let fields = servers
        .iter()
        .flat_map(|server| ["used_cpu_sys", "used_cpu_user"].map(|name| server.info(name)));
    fields.map(|seconds| Ok(seconds.context("INFO has no CPU time")?.parse::<f64>()?)).sum()
}

pub(crate) async fn hot_key(plan: Plan, report: &mut Report) -> Result<()> {
    Load::new("One hot key, allowed", 1, Target::AtLeast(10.0)).on_one_server(plan, report).await
}

pub(crate) async fn flood(plan: Plan, report: &mut Report) -> Result<()> {
    let load = Load::new("One client flooding 10/s", 1, Target::AtLeast(30.0));
    Load { quota: Quota::per_second(10), ..load }.on_one_server(plan, report).await?;
    let rounds = &report.comparisons.last().context("just added")?.rounds;
    let share = rounds
        .iter()
        .map(|[ours, _]| ours.reached_redis as f64 / ours.decisions as f64)
        .fold(0.0, f64::max);
    report.find(
        "Flood requests that reach Redis, worst round",
        "≤ 1%",
        format!("{:.4}%", share * 100.0),
        share <= 0.01,
    );
    Ok(())
}

pub(crate) async fn many_keys(plan: Plan, report: &mut Report) -> Result<()> {
    Load::new("100,000 keys, single server", MANY, Target::AtLeast(2.0))
        .on_one_server(plan, report)
        .await
}

pub(crate) async fn many_keys_on_a_cluster(plan: Plan, report: &mut Report) -> Result<()> {
    let (cluster, load) = (
        Cluster::start(),
        Load::new("100,000 keys, three-shard Cluster", MANY, Target::AtLeast(1.2)),
    );
    load.compare(&cluster.nodes, plain::cluster(&cluster.url()).await?, plan, report).await
}

pub(crate) async fn one_at_a_time(plan: Plan, report: &mut Report) -> Result<()> {
    let load = Load::new("One request at a time", 1_000, Target::P50AtMost(1.1));
    Load { in_flight: 1, ..load }.on_one_server(plan, report).await
}
