//! What `fair_by` costs Redis: CPU, calls and memory.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use tower_weir::{Bucket, Check, Identity, Limiter, Source};
use weir_testkit::{Cluster, Server};

use crate::{
    Plan,
    load::{self, Contender, IN_FLIGHT, Turn},
    report::{Report, Target, time},
    store::{FEW, ROOMY, far, with_redis_cpu},
    weir::{self, Weir},
};

/// Each request takes from one shared bucket, as one of many clients.
#[derive(Clone)]
struct Fair {
    limiter: Limiter,
    shared: Bucket,
}

impl Fair {
    async fn on(url: &str) -> Result<Self> {
        let limiter = weir::on(url).build()?;
        limiter.ready(Duration::from_secs(10)).await?;
        Ok(Self { limiter, shared: Bucket::new("shared", Identity::global(), ROOMY)? })
    }
}

impl Contender for Fair {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        let check = Check::new(self.shared.clone(), 1).fair_by(Identity::new(client.to_le_bytes()));
        let verdict = self.limiter.check_all([check]).await;
        let is_exact = verdict.decisions()[0].source() == Source::Redis;
        ensure!(verdict.is_allowed() && is_exact, "{verdict:?}");
        Ok(true)
    }
}

pub(crate) async fn measure(plan: Plan, report: &mut Report) -> Result<()> {
    let (cluster, server) = (Cluster::start(), [Server::start()]);
    // Plain checks of one bucket that are in flight together go as one, so those are spread.
    for (title, load) in [
        ("Redis's CPU for a fair check against a plain one, one at a time", (1, 1)),
        ("The same with 256 in flight", (IN_FLIGHT, FEW)),
    ] {
        let ratio = cpu(title, &cluster.nodes, load, plan).await?;
        report.find(title, "≤ 2 ×", format!("{ratio:.2} ×"), ratio <= 2.0);
    }
    let title = "The same on one server, where plain checks share their calls";
    let ratio = cpu(title, &server, (IN_FLIGHT, FEW), plan).await?;
    report.find(title, "≤ 2 ×", format!("{ratio:.2} ×"), ratio <= 2.0);
    round_trips(plan, report).await?;
    memory(report).await
}

/// Each client sticks to one of four instances.
#[derive(Clone)]
struct Fleet<C>(Vec<C>);

impl<C: Contender> Contender for Fleet<C> {
    async fn decide(&mut self, client: usize) -> Result<bool> {
        self.0[client % 4].decide(client).await
    }
}

/// A fair check's CPU against a plain one's, where the plain ones are of so many `buckets`.
async fn cpu(
    title: &str,
    servers: &[Server],
    (in_flight, buckets): (usize, usize),
    plan: Plan,
) -> Result<f64> {
    let (url, mut fair, mut plain) = (servers[0].url(), Fleet(Vec::new()), Fleet(Vec::new()));
    for _ in 0..4 {
        fair.0.push(Fair::on(&url).await?);
        plain.0.push(Weir::new(weir::on(&url), ROOMY, buckets, true).await?);
    }
    let fair = || with_redis_cpu(servers, load::run(&fair, in_flight, FEW, plan.turn));
    let plain = || with_redis_cpu(servers, load::run(&plain, in_flight, buckets, plan.turn));
    let rounds = load::interleave(title, plan, fair, plain).await?;
    let median = |of: &dyn Fn(&[Turn; 2]) -> Option<f64>| {
        load::quantile(&mut rounds.iter().filter_map(of).collect::<Vec<_>>(), 0.5)
    };
    eprintln!("  a fair check took {}", time(median(&|[fair, _]| fair.redis_cpu)));
    Ok(median(&|[fair, plain]| Some(fair.redis_cpu? / plain.redis_cpu?)))
}

async fn round_trips(plan: Plan, report: &mut Report) -> Result<()> {
    let server = Server::start();
    let link = far(&server);
    let fair = Fair::on(&link.url()).await?;
    let plain = Weir::new(weir::on(&link.url()), ROOMY, FEW, true).await?;
    let title = "A fair check, Redis 2 ms away";
    let fair = || load::run(&fair, 1, FEW, plan.turn);
    let plain = || load::run(&plain, 1, FEW, plan.turn);
    let rounds = load::interleave(title, plan, fair, plain).await?;
    report.compare(title, "a plain check", Target::P50AtMost(1.2), rounds);
    Ok(())
}

async fn memory(report: &mut Report) -> Result<()> {
    const CLIENTS: usize = 1_000_000;
    let server = Server::start();
    let (fair, mut callers) = (Fair::on(&server.url()).await?, JoinSet::new());
    for first in 0..IN_FLIGHT {
        let mut fair = fair.clone();
        callers.spawn(async move {
            for client in (first..CLIENTS).step_by(IN_FLIGHT) {
                fair.decide(client).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    let keys: Vec<String> = server.query(&["KEYS", "*shared*"]);
    let sizes = keys.iter().map(|key| server.query::<Option<u64>>(&["MEMORY", "USAGE", key]));
    let bytes = sizes.sum::<Option<u64>>().context("a key has gone")?;
    let measured = format!("{} keys, {} kB", keys.len(), bytes / 1_000);
    report.find("A fair limit after a million clients", "≤ 1 MB", measured, bytes <= 1_000_000);
    Ok(())
}
