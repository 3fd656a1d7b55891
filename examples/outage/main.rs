//! `cargo run --example outage`: three instances on a three-shard Cluster, under
//! traffic, while one shard is killed and restored. It takes about 20 seconds.

mod chart;

use std::{
    convert::Infallible,
    error::Error,
    sync::{Arc, Mutex},
    time::Duration,
};

use chart::Second;
use http::{Request, Response};
use tokio::{task::block_in_place, time::interval};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Fallback, Limit, Limiter, Policy, Quota, RateLimitLayer, key};
use weir_testkit::Cluster;

const INSTANCES: usize = 3;
const CLIENTS: u64 = 30;
const RATE: u64 = 10;
/// Each client sends to each instance this often, so twice its rate in all.
const PACE: Duration = Duration::from_millis(150);

async fn send_forever(layer: RateLimitLayer, client: u64) {
    let service = layer.layer(service_fn(|_| async { Ok::<_, Infallible>(Response::new(())) }));
    tokio::time::sleep(PACE * client as u32 / CLIENTS as u32).await;
    let mut pace = interval(PACE);
    loop {
        pace.tick().await;
        let mut request = Request::new(());
        request.headers_mut().insert("x-client", client.into());
        let Ok(_) = service.clone().oneshot(request).await;
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    println!("Starting a Redis Cluster...");
    let mut cluster = block_in_place(Cluster::start);

    let tally: Arc<Mutex<Second>> = Arc::default();
    let counted = tally.clone();
    let limit = Limit::new("api", Quota::per_second(RATE)).key(key::header("x-client"));
    let policy = Policy::builder()
        .limit(limit.fallback(Fallback::Split))
        .on_decision(move |_, decisions| counted.lock().expect("no panic").count(&decisions[0]))
        .build()?;
    let mut limiters = Vec::new();
    for _ in 0..INSTANCES {
        let limiter = Limiter::redis(cluster.url())?;
        limiter.ready(Duration::from_secs(10)).await?;
        let layer = RateLimitLayer::new(limiter.clone(), policy.clone());
        (0..CLIENTS).for_each(|client| drop(tokio::spawn(send_forever(layer.clone(), client))));
        limiters.push(limiter);
    }

    println!(
        "{CLIENTS} clients send twice their {RATE}/s to {INSTANCES} instances, with the `split` \
         fallback:\nabout {} a second should be allowed throughout.\n",
        CLIENTS * RATE
    );
    chart::legend();
    let mut clock = interval(Duration::from_secs(1));
    clock.tick().await;
    for second in 1..=16 {
        clock.tick().await;
        let health = limiters[0].health();
        let up = health.nodes().iter().filter(|node| node.is_up()).count();
        std::mem::take(&mut *tally.lock().expect("no panic")).draw(second, up);
        if second == 5 {
            println!("  -- killing a shard");
            cluster.nodes[1].kill();
        } else if second == 10 {
            println!("  -- restarting it, empty; a Cluster node waits 2 s before it serves");
            block_in_place(|| cluster.nodes[1].restart());
        }
    }
    Ok(())
}
