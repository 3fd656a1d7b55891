//! Side-by-side benchmarks. Everything runs on loopback, against servers that it starts itself.

mod chart;
mod envoy;
mod freeze;
mod gateway;
mod layer;
mod lists;
mod load;
mod memory;
mod metering;
mod overdraft;
mod plain;
mod replay;
mod report;
mod running;
mod script;
mod share_cost;
mod sharing;
mod store;
mod usage;
mod weir;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use report::Report;

/// Compares tower-weir with a plain Redis limiter, tower_governor and nginx.
#[derive(Parser)]
struct Cli {
    /// What to run [default: all]. `gateway` and `saturation` need wrk, and `gateway` nginx.
    /// `metering` adds LiteLLM if `litellm` is on the PATH
    work: Vec<Work>,
    /// How often each contender runs, taking turns
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..=50))]
    rounds: u32,
    /// The length of one turn
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Draw the ratios into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Run the limiter with `import_old_counts(false)`
    #[arg(long)]
    no_import: bool,
    /// Be the child process whose memory is measured
    #[arg(long, hide = true)]
    serve_clients: Option<u32>,
    /// The same, with an overdraft on this Redis
    #[arg(long, hide = true)]
    overdraw: Option<String>,
    /// The same, banning a million clients through this Redis
    #[arg(long, hide = true)]
    ban_clients: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Work {
    Hot,
    HotOverdraft,
    Flood,
    Keys,
    Cluster,
    TwoLimits,
    Overdraft,
    Settlements,
    Latency,
    Distance,
    OpenLoop,
    Script,
    Layer,
    Networks,
    Lists,
    Gateway,
    Saturation,
    Envoy,
    Memory,
    Freeze,
    Sharing,
    ShareCost,
    Metering,
    Usage,
    Replay,
}

/// How long to measure.
#[derive(Clone, Copy)]
struct Plan {
    rounds: u32,
    turn: Duration,
}

#[tokio::main]
async fn main() -> Result<()> {
    // With no subscriber, each span would be offered to the `log` crate, which takes time.
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new())?;
    let cli = Cli::parse();
    if let Some(clients) = cli.serve_clients {
        return memory::serve_clients(clients).await;
    }
    if let Some(url) = cli.overdraw {
        return memory::overdraw(&url).await;
    }
    if let Some(url) = cli.ban_clients {
        return memory::ban_clients(&url).await;
    }
    ensure!(!cfg!(debug_assertions), "run it with --release");
    weir::IMPORTS.store(!cli.no_import, std::sync::atomic::Ordering::Relaxed);
    let plan = Plan { rounds: cli.rounds, turn: Duration::from_secs(cli.seconds) };
    let mut report = Report::default();
    for work in if cli.work.is_empty() { Work::value_variants() } else { &cli.work } {
        match work {
            Work::Hot => store::hot_key(plan, &mut report).await,
            Work::HotOverdraft => store::hot_key_with_overdraft(plan, &mut report).await,
            Work::Flood => store::flood(plan, &mut report).await,
            Work::Keys => store::many_keys(plan, &mut report).await,
            Work::Cluster => store::many_keys_on_a_cluster(plan, &mut report).await,
            Work::TwoLimits => store::two_limits(plan, &mut report).await,
            Work::Overdraft => overdraft::many_keys(plan, &mut report).await,
            Work::Settlements => overdraft::settlements(plan, &mut report).await,
            Work::Distance => {
                overdraft::far_away(plan, &mut report).await?;
                store::three_identities(plan, &mut report).await
            }
            Work::OpenLoop => store::open_loop(plan, &mut report).await,
            Work::Script => script::measure(plan, &mut report).await,
            Work::Latency => store::one_at_a_time(plan, &mut report).await,
            Work::Layer => layer::against_governor(plan, &mut report).await,
            Work::Networks => layer::many_networks(plan, &mut report).await,
            Work::Lists => lists::measure(plan, &mut report).await,
            Work::Gateway => gateway::against_nginx(plan, &mut report).await,
            Work::Saturation => gateway::saturated(plan, &mut report),
            Work::Envoy => envoy::against_nothing(plan, &mut report).await,
            Work::Memory => memory::measure(&mut report).await,
            Work::Sharing => sharing::measure(plan, &mut report).await,
            Work::ShareCost => share_cost::measure(plan, &mut report).await,
            Work::Metering => metering::measure(plan, &mut report).await,
            Work::Usage => usage::export(&mut report).await,
            Work::Replay => replay::measure(&mut report),
            Work::Freeze => freeze::measure(plan, &mut report).await,
        }
        .inspect_err(|_| print!("{report}"))?;
    }
    print!("{report}");
    if let Some(path) = cli.chart {
        std::fs::write(path, chart::draw(&report.comparisons))?;
    }
    Ok(())
}
