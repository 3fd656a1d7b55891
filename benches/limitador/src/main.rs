//! tower-weir against limitador's crate on one Redis server, both with a Prometheus recorder.

// The load and the report are those of `weir-bench`, which uses more of them.
#[allow(dead_code)]
#[path = "../../../crates/weir-bench/src/load.rs"]
mod load;
#[allow(dead_code)]
#[path = "../../../crates/weir-bench/src/report.rs"]
mod report;

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use limitador::{
    AsyncRateLimiter,
    limit::{Context, Expression, Limit, Namespace},
    storage::{
        AsyncCounterStorage,
        redis::{AsyncRedisStorage, CachedRedisStorageBuilder},
    },
};
use metrics_exporter_prometheus::PrometheusBuilder;
use tower_weir::{Bucket, Identity, Limiter, Quota, Source};
use weir_testkit::Server;

use load::{Contender, IN_FLIGHT};
use report::{Report, Target};

const MANY: usize = 100_000;
/// In an hour, which no run reaches.
const ROOMY: u64 = 1_000_000_000;
/// A stall of the machine is to end neither contender's run.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Plan {
    rounds: u32,
    turn: Duration,
}

/// Limitador's cached storage answers before Redis does, as an overdraft does.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Exact,
    Cached,
}

fn address(client: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits(0xC612_0000 + client as u32)
}

#[derive(Clone)]
struct Weir {
    limiter: Limiter,
    quota: Quota,
    overdraft: u64,
}

impl Weir {
    async fn new(url: &str, mode: Mode, an_hour: u64) -> Result<Self> {
        let limiter = Limiter::builder().redis([url]).timeout(TIMEOUT).build()?;
        limiter.ready(TIMEOUT).await?;
        let overdraft = if mode == Mode::Cached { 1_000 } else { 0 };
        Ok(Self { limiter, quota: Quota::per_hour(an_hour).windowed(), overdraft })
    }

    async fn allows(&self, client: usize) -> Result<bool> {
        let bucket = Bucket::new("api", Identity::ip(address(client).into()), self.quota)?;
        let decision = self.limiter.check(&bucket.overdraft(self.overdraft), 1).await;
        ensure!(decision.source() != Source::Fallback, "a decision came from the fallback");
        Ok(decision.is_allowed())
    }
}

#[derive(Clone)]
struct Limitador {
    limiter: Arc<AsyncRateLimiter>,
    namespace: Namespace,
}

impl Limitador {
    async fn new(url: &str, mode: Mode, an_hour: u64) -> Result<Self> {
        let storage: Box<dyn AsyncCounterStorage> = match mode {
            Mode::Exact => Box::new(AsyncRedisStorage::new(url).await?),
            // By default it caches 10,000 counters.
            Mode::Cached => {
                let cached = CachedRedisStorageBuilder::new(url).max_cached_counters(MANY);
                Box::new(cached.response_timeout(TIMEOUT).build().await?)
            }
        };
        let limiter = AsyncRateLimiter::new_with_storage(storage);
        let by_address = Expression::parse("ip").map_err(|error| anyhow!("{error}"))?;
        limiter.add_limit(Limit::new("api", an_hour, 3_600, [], [by_address]));
        Ok(Self { limiter: limiter.into(), namespace: "api".into() })
    }

    async fn allows(&self, client: usize) -> Result<bool> {
        let request: Context =
            HashMap::from([("ip".to_owned(), address(client).to_string())]).into();
        let result = self.limiter.check_rate_limited_and_update(&self.namespace, &request, 1).await;
        Ok(!result.map_err(|error| anyhow!("{error}"))?.limited)
    }
}

macro_rules! contender {
    ($($limiter:ty),*) => {$(
        impl Contender for $limiter {
            async fn decide(&mut self, client: usize) -> Result<bool> {
                ensure!(self.allows(client).await?, "a request was denied");
                Ok(true)
            }
        }

        impl $limiter {
            /// How many of a crowd of one client's requests it admits, when they all come at once.
            async fn admitted_of(self, requests: usize) -> Result<usize> {
                let ask = |_| {
                    let limiter = self.clone();
                    async move { limiter.allows(0).await }
                };
                let answers = (0..requests).map(ask).collect::<tokio::task::JoinSet<_>>().join_all().await;
                answers.into_iter().map(|allowed| allowed.map(usize::from)).sum()
            }
        }
    )*};
}

contender!(Weir, Limitador);

#[tokio::main]
async fn main() -> Result<()> {
    ensure!(!cfg!(debug_assertions), "run it with --release");
    // With no subscriber, each span would be offered to the `log` crate, which takes time.
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new())?;
    let recorder = PrometheusBuilder::new().set_buckets(&[0.001, 0.025])?.install_recorder()?;
    let (plan, mut report) = (Plan { rounds: 5, turn: Duration::from_secs(1) }, Report::default());
    for (title, mode, clients) in [
        ("One hot key, exact", Mode::Exact, 1),
        ("100,000 keys, exact", Mode::Exact, MANY),
        ("One hot key, cached", Mode::Cached, 1),
        ("100,000 keys, cached", Mode::Cached, MANY),
    ] {
        let servers = [Server::start(), Server::start()];
        let ours = Weir::new(&servers[0].url(), mode, ROOMY).await?;
        let theirs = Limitador::new(&servers[1].url(), mode, ROOMY).await?;
        let ours = || load::run(&ours, IN_FLIGHT, clients, plan.turn);
        let theirs = || load::run(&theirs, IN_FLIGHT, clients, plan.turn);
        let rounds = load::interleave(title, plan, ours, theirs).await?;
        report.compare(title, "limitador", Target::AtLeast(1.0), rounds);
        recorder.run_upkeep();
    }

    let server = Server::start();
    let ours = Weir::new(&server.url(), Mode::Exact, 100).await?.admitted_of(IN_FLIGHT).await?;
    let theirs =
        Limitador::new(&server.url(), Mode::Exact, 100).await?.admitted_of(IN_FLIGHT).await?;
    let measured = format!("{ours}; limitador {theirs}");
    report.find("Admitted of 256 requests at once, exact", "100", measured, ours == 100);
    print!("{report}");
    Ok(())
}
