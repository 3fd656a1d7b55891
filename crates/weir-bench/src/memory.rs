//! Memory in Redis for each bucket, and in the process for any number of clients.

use std::{env, fs, net::Ipv4Addr, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use tower::{Layer, service_fn};
use tower_weir::{Bucket, Check, Identity, Limiter, Quota, RateLimitLayer, Source};
use weir_testkit::Server;

use crate::{
    layer::{Served, empty},
    load::{Contender, IN_FLIGHT},
    overdraft::OVERDRAFT,
    plain::{self, Plain},
    report::Report,
    store::MANY,
    weir::{self, Weir},
};

const QUOTA: Quota = Quota::per_day(100);
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) async fn measure(report: &mut Report) -> Result<()> {
    eprintln!("Memory");
    let server = Server::start();
    let ours =
        bytes_a_bucket(&server, Weir::new(weir::on(&server.url()), QUOTA, MANY, true).await?)
            .await?;
    let server = Server::start();
    let theirs = bytes_a_bucket(
        &server,
        Plain::new(plain::single(&server.url()).await?, QUOTA, MANY, true).await?,
    )
    .await?;
    report.find(
        "Redis memory a bucket",
        "≤ plain",
        format!("{ours:.0} bytes; plain {theirs:.0}"),
        ours <= theirs,
    );

    let fewer = peak_mib(["--serve-clients", "1000000"])?;
    let more = peak_mib(["--serve-clients", "10000000"])?;
    report.find(
        "Peak process memory, 1 million and 10 million clients",
        "the same, under 64 MiB",
        format!("{fewer:.1} MiB and {more:.1} MiB"),
        more < 64.0 && more < fewer * 1.05,
    );

    let server = Server::start();
    let overdrawing = peak_mib(["--overdraw", &server.url()])?;
    report.find(
        "Peak process memory, 10 million clients with overdraft",
        "under 64 MiB",
        format!("{overdrawing:.1} MiB"),
        overdrawing < 64.0,
    );

    let server = Server::start();
    let banning = peak_mib(["--ban-clients", &server.url()])?;
    report.find(
        "Peak process memory, a million banned addresses",
        "under 64 MiB",
        format!("{banning:.1} MiB"),
        banning < 64.0,
    );
    Ok(())
}

/// Every client comes twice, so that its bucket is part-way through a token.
async fn bytes_a_bucket(server: &Server, contender: impl Contender) -> Result<f64> {
    let used =
        || anyhow::Ok(server.info("used_memory").context("INFO has no memory")?.parse::<f64>()?);
    let (before, mut callers) = (used()?, JoinSet::new());
    for caller in 0..IN_FLIGHT {
        let mut contender = contender.clone();
        callers.spawn(async move {
            let own = (caller..MANY).step_by(IN_FLIGHT);
            for client in own.clone().chain(own) {
                contender.decide(client).await?;
            }
            anyhow::Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok((used()? - before) / MANY as f64)
}

fn peak_mib(args: [&str; 2]) -> Result<f64> {
    let child = Command::new(env::current_exe()?).args(args).output()?;
    ensure!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
    Ok(String::from_utf8(child.stdout)?.trim().parse::<f64>()? / 1_024.0)
}

/// Sends one request from each client through the layer, and prints the peak resident KiB.
pub(crate) async fn serve_clients(clients: u32) -> Result<()> {
    let mut service =
        Served(RateLimitLayer::new(Limiter::in_memory(), QUOTA).layer(service_fn(empty)));
    for client in 0..clients as usize {
        service.decide(client).await?;
    }
    print_peak()
}

/// One request from each of ten million clients, as fast as they are admitted.
pub(crate) async fn overdraw(url: &str) -> Result<()> {
    let limiter = Limiter::builder().redis([url]).timeout(PATIENCE).build()?;
    let mut callers = JoinSet::new();
    for caller in 0..IN_FLIGHT as u32 {
        let limiter = limiter.clone();
        callers.spawn(async move {
            let mut overdrawn = 0;
            for client in (caller..10_000_000).step_by(IN_FLIGHT) {
                let identity = Identity::ip(Ipv4Addr::from_bits(client).into());
                // Slow enough to fill the process's tables, and quick enough to spare Redis's memory.
                let bucket = Bucket::new("api", identity, Quota::per_minute(6))?;
                let decision = limiter.check(&bucket.overdraft(OVERDRAFT), 1).await;
                ensure!(decision.is_allowed() && decision.source() != Source::Fallback);
                overdrawn += u32::from(decision.source() == Source::Overdraft);
                tokio::task::consume_budget().await;
            }
            Ok(overdrawn)
        });
    }
    let overdrawn: u32 = callers.join_all().await.into_iter().sum::<Result<_>>()?;
    ensure!(overdrawn >= 1_000_000, "only {overdrawn} were admitted on the overdraft");
    limiter.flush(PATIENCE).await?;
    print_peak()
}

/// Each client is allowed once, and banned for its second request.
pub(crate) async fn ban_clients(url: &str) -> Result<()> {
    let (limiter, hour) =
        (Limiter::builder().redis([url]).timeout(PATIENCE).build()?, Duration::from_secs(3_600));
    let mut callers = JoinSet::new();
    for caller in 0..IN_FLIGHT as u32 {
        let limiter = limiter.clone();
        callers.spawn(async move {
            for client in (caller..1_000_000).step_by(IN_FLIGHT) {
                let bucket = Bucket::new(
                    "api",
                    Identity::ip(Ipv4Addr::from_bits(client).into()),
                    Quota::per_day(1),
                )?;
                let check = || [Check::new(bucket.clone(), 1).ban(1, hour, hour)];
                for is_allowed in [true, false, false] {
                    ensure!(limiter.check_all(check()).await.is_allowed() == is_allowed);
                }
            }
            Ok(())
        });
    }
    callers.join_all().await.into_iter().collect::<Result<()>>()?;
    limiter.flush(PATIENCE).await?;
    print_peak()
}

fn print_peak() -> Result<()> {
    let status = fs::read_to_string("/proc/self/status").context("this measure needs Linux")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    println!("{}", peak.trim_end_matches("kB"));
    Ok(())
}
