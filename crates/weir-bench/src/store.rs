//! The limiter on Redis against the plain design.

use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::ConnectionLike;
use tower_weir::Quota;
use weir_testkit::{Cluster, Fault, Proxy, Server};

use crate::{
    Plan,
    load::{self, Contender, IN_FLIGHT, Turn},
    plain::{self, Plain, Twice},
    report::{Report, Target},
    weir::{self, ThreeIdentities, TwoLimits, Weir},
};

pub(crate) const MANY: usize = 100_000;
pub(crate) const FEW: usize = 1_000;
/// Never drained and slow to refill, so every decision reads a key and writes it.
pub(crate) const ROOMY: Quota = Quota::per_second(1).burst(300_000_000);

#[derive(Clone, Copy)]
struct Load {
    title: &'static str,
    quota: Quota,
    clients: usize,
    in_flight: usize,
    target: Target,
    gathered_slots: Option<u16>,
}

impl Load {
    fn new(title: &'static str, clients: usize, target: Target) -> Self {
        Self { title, quota: ROOMY, clients, in_flight: IN_FLIGHT, target, gathered_slots: None }
    }

    async fn turn(
        self,
        contender: &impl Contender,
        servers: &[Server],
        plan: Plan,
    ) -> Result<Turn> {
        with_redis_cpu(servers, load::run(contender, self.in_flight, self.clients, plan.turn)).await
    }

    async fn compare(
        self,
        servers: &[Server],
        connection: impl ConnectionLike + Clone + Send + 'static,
        plan: Plan,
        report: &mut Report,
    ) -> Result<()> {
        let must_allow = self.quota == ROOMY;
        let mut limiter = weir::on(&servers[0].url());
        if let Some(slots) = self.gathered_slots {
            limiter = limiter.gather_slots(slots);
        }
        let ours = Weir::new(limiter, self.quota, self.clients, must_allow).await?;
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

pub(crate) async fn with_redis_cpu(
    servers: &[Server],
    run: impl Future<Output = Result<Turn>>,
) -> Result<Turn> {
    let before = cpu_seconds(servers)?;
    let turn = run.await?;
    Ok(Turn { redis_cpu: Some((cpu_seconds(servers)? - before) / turn.decisions as f64), ..turn })
}

/// A link to `server` that holds each reply for 2 ms.
pub(crate) fn far(server: &Server) -> Proxy {
    let link = Proxy::start(server.address());
    link.set(Fault::Delay(Duration::from_millis(2)));
    link
}

fn cpu_seconds(servers: &[Server]) -> Result<f64> {
    let fields = servers
        .iter()
        .flat_map(|server| ["used_cpu_sys", "used_cpu_user"].map(|name| server.info(name)));
    fields.map(|seconds| Ok(seconds.context("INFO has no CPU time")?.parse::<f64>()?)).sum()
}

pub(crate) async fn hot_key(plan: Plan, report: &mut Report) -> Result<()> {
    Load::new("One hot key, allowed", 1, Target::AtLeast(20.0)).on_one_server(plan, report).await
}

/// The crowd uses so small an overdraft up at once, so most checks ask Redis all the same.
pub(crate) async fn hot_key_with_overdraft(plan: Plan, report: &mut Report) -> Result<()> {
    let (title, servers) = ("One hot key with an overdraft of 20", [Server::start()]);
    let exact = async || Weir::new(weir::on(&servers[0].url()), ROOMY, 1, true).await;
    let (ours, theirs) = (exact().await?.with_overdraft(20), exact().await?);
    let load = Load::new(title, 1, Target::AtLeast(1.0));
    let (ours, theirs) =
        (|| load.turn(&ours, &servers, plan), || load.turn(&theirs, &servers, plan));
    report.compare(
        title,
        "no overdraft",
        load.target,
        load::interleave(title, plan, ours, theirs).await?,
    );
    Ok(())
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
    Load::new("100,000 keys, one server", MANY, Target::AtLeast(2.5))
        .on_one_server(plan, report)
        .await
}

pub(crate) async fn many_keys_on_a_cluster(plan: Plan, report: &mut Report) -> Result<()> {
    let spread = Load::new("100,000 keys, three shards", MANY, Target::AtLeast(1.5));
    let gathered =
        Load::new("100,000 keys, three shards, gathered slots", MANY, Target::AtLeast(2.5));
    for load in [spread, Load { gathered_slots: Some(3), ..gathered }] {
        let cluster = Cluster::start();
        load.compare(&cluster.nodes, plain::cluster(&cluster.url()).await?, plan, report).await?;
    }
    Ok(())
}

pub(crate) async fn two_limits(plan: Plan, report: &mut Report) -> Result<()> {
    let (title, cluster) = ("100,000 clients with two limits, three shards", Cluster::start());
    let ours = TwoLimits(Weir::new(weir::on(&cluster.url()), ROOMY, MANY, true).await?);
    let one = Plain::new(plain::cluster(&cluster.url()).await?, ROOMY, 2 * MANY, true).await?;
    let (theirs, load) = (Twice([one.clone(), one]), Load::new(title, MANY, Target::AtLeast(1.0)));
    let (ours, theirs) =
        (|| load.turn(&ours, &cluster.nodes, plan), || load.turn(&theirs, &cluster.nodes, plan));
    report.compare(title, "plain", load.target, load::interleave(title, plan, ours, theirs).await?);
    Ok(())
}

pub(crate) async fn one_at_a_time(plan: Plan, report: &mut Report) -> Result<()> {
    let load = Load::new("One request at a time", FEW, Target::P50AtMost(1.0));
    Load { in_flight: 1, ..load }.on_one_server(plan, report).await
}

pub(crate) async fn three_identities(plan: Plan, report: &mut Report) -> Result<()> {
    let server = Server::start();
    let link = far(&server);
    let ours = ThreeIdentities(Weir::new(weir::on(&link.url()), ROOMY, FEW, true).await?);
    let theirs = Plain::new(plain::single(&link.url()).await?, ROOMY, FEW, true).await?;
    let title = "Three identities against one, Redis 2 ms away";
    let ours = || load::run(&ours, 1, FEW, plan.turn);
    let theirs = || load::run(&theirs, 1, FEW, plan.turn);
    let rounds = load::interleave(title, plan, ours, theirs).await?;
    report.compare(title, "plain", Target::P50AtMost(1.2), rounds);
    Ok(())
}

pub(crate) async fn open_loop(plan: Plan, report: &mut Report) -> Result<()> {
    const A_SECOND: u32 = 30_000;
    let servers = [Server::start()];
    let ours = Weir::new(weir::on(&servers[0].url()), ROOMY, MANY, true).await?;
    let theirs = Plain::new(plain::single(&servers[0].url()).await?, ROOMY, MANY, true).await?;
    let title = "Open loop, 30,000 a second over 100,000 keys";
    let ours = || with_redis_cpu(&servers, load::at_rate(&ours, A_SECOND, MANY, plan.turn));
    let theirs = || with_redis_cpu(&servers, load::at_rate(&theirs, A_SECOND, MANY, plan.turn));
    let rounds = load::interleave(title, plan, ours, theirs).await?;
    report.compare(title, "plain", Target::P99AtMost(1.0), rounds);
    Ok(())
}
