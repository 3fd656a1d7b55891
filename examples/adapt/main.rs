//! `cargo run --release --example adapt`: a PostgreSQL pool is offered three times what it can do,
//! with no limit, a fixed one, and one that adapts. Its queries slow down, and later recover.
//! It needs `redis-server` and PostgreSQL installed, and takes a minute.

mod chart;
mod postgres;

use std::{
    error::Error,
    mem,
    sync::{Arc, Mutex},
    time::Duration,
};

use chart::Tally;
use deadpool_postgres::Pool;
use http::{Request, Response, StatusCode};
use postgres::Postgres;
use tokio::{
    task::block_in_place,
    time::{Instant, sleep_until, timeout},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Bucket, Identity, Limit, Limiter, Quota, RateLimitLayer, key};
use weir_testkit::{Cluster, Traffic, eventually};

const INSTANCES: usize = 4;
const CONNECTIONS: u32 = 4;
const TARGET: Duration = Duration::from_millis(200);
/// How long a query takes in each phase.
const QUERIES: [u64; 3] = [25, 100, 25];
const PHASE: u32 = 20;
/// Of each phase, the seconds after this many are summed up.
const SETTLING: u32 = 10;
const OFFERED: f64 = 3.0 * CONNECTIONS as f64 * 1_000.0 / QUERIES[0] as f64;
/// A client gives up after this.
const PATIENCE: Duration = Duration::from_secs(3);
const SECOND: Duration = Duration::from_secs(1);
const MOST: Quota = Quota::concurrent(100);

#[derive(Clone)]
struct Backend {
    pool: Pool,
    started: Instant,
    tally: Arc<Mutex<Tally>>,
}

impl Backend {
    async fn serve(self) -> Result<Response<()>, http::Error> {
        let admitted = Instant::now();
        let worked = timeout(PATIENCE, self.query()).await.ok().flatten();
        let mut tally = self.tally.lock().expect("no panic");
        tally.latencies.push(admitted.elapsed());
        tally.worked += worked.unwrap_or_default();
        let status = if worked.is_some() { StatusCode::OK } else { StatusCode::GATEWAY_TIMEOUT };
        Response::builder().status(status).body(())
    }

    /// Gives how long it had its connection.
    async fn query(&self) -> Option<Duration> {
        let (connection, began) = (self.pool.get().await.ok()?, Instant::now());
        let phase = self.started.elapsed().as_secs() / u64::from(PHASE);
        let millis = QUERIES.get(phase as usize)?;
        connection.batch_execute(&format!("SELECT pg_sleep({millis} / 1000.0)")).await.ok()?;
        Some(began.elapsed())
    }

    /// Sends to each of the `layers` in turn, or straight to the pool if there are none.
    async fn be_offered(self, layers: Vec<RateLimitLayer>) {
        let traffic = Traffic { run_up: Duration::ZERO, counted: SECOND * PHASE * 3 };
        let request = |number: u64| {
            let (backend, layer) = (self.clone(), layers.get(number as usize % INSTANCES).cloned());
            async move {
                let service = service_fn(move |_: Request<()>| backend.clone().serve());
                match layer {
                    Some(layer) => layer.layer(service).oneshot(Request::new(())).await.is_ok(),
                    None => service.oneshot(Request::new(())).await.is_ok(),
                }
            }
        };
        traffic.offer(OFFERED, 1, request).await;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("Starting PostgreSQL and a Redis Cluster...");
    let (postgres, cluster) = block_in_place(|| (Postgres::start(), Cluster::start()));
    let (postgres, mut fleet) = (postgres?, Vec::new());
    let first = postgres.pool(1)?;
    eventually("PostgreSQL answers", async || first.get().await.is_ok()).await;
    for _ in 0..INSTANCES {
        let limiter = Limiter::redis(cluster.url())?;
        limiter.ready(10 * SECOND).await?;
        fleet.push(limiter);
    }

    // The fixed limit is about the most that meets the target while the queries are fast.
    let fixed = Limit::new("fixed", Quota::concurrent(28)).key(key::global());
    let adapting = Limit::new("adapting", MOST).key(key::global()).adapt(TARGET, 1);
    let (started, mut tallies) = (Instant::now(), Vec::new());
    for limit in [None, Some(fixed), Some(adapting)] {
        let layer = |it: &Limiter| Some(RateLimitLayer::with_limit(it.clone(), limit.clone()?));
        let layers = fleet.iter().filter_map(layer).collect::<Result<_, _>>()?;
        let pool = postgres.pool(CONNECTIONS as usize)?;
        let backend = Backend { pool, started, tally: Arc::default() };
        tallies.push(backend.tally.clone());
        tokio::spawn(backend.be_offered(layers));
    }

    println!(
        "{OFFERED} requests a second for {CONNECTIONS} connections; the target is {TARGET:?}."
    );
    chart::legend(["no limit", "concurrent = 28", "concurrent = 100, adapt"]);
    let places = Bucket::new("adapting", Identity::global(), MOST)?;
    let columns = |tallies: &[Tally], seconds: u32| {
        let capacity = SECOND * seconds * CONNECTIONS;
        tallies.iter().map(|tally| tally.column(capacity, TARGET) + " ").collect::<String>()
    };
    for (phase, millis) in (0..).zip(QUERIES) {
        println!("  -- a query takes {millis} ms");
        let mut settled = vec![Tally::default(); tallies.len()];
        for second in 1..=PHASE {
            sleep_until(started + SECOND * (phase * PHASE + second)).await;
            let take = |tally: &Arc<Mutex<Tally>>| mem::take(&mut *tally.lock().expect("no panic"));
            let latest: Vec<_> = tallies.iter().map(take).collect();
            let found = fleet[0].inspect(&places).await?;
            let ceiling = found.used() + found.remaining();
            println!("{:>3} {}{ceiling:>6}", phase * PHASE + second, columns(&latest, 1));
            if second > SETTLING {
                settled.iter_mut().zip(&latest).for_each(|(sum, tally)| sum.add(tally));
            }
        }
        println!("  = {}from {SETTLING} s on", columns(&settled, PHASE - SETTLING));
    }
    Ok(())
}
