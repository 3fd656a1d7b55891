//! `cargo run --example outbound`: workers in separate instances share one
//! vendor's quota, and never trip it. It starts its own Redis and vendor.

use std::{
    collections::VecDeque,
    error::Error,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use axum::{Router, http::StatusCode};
use futures_util::future::try_join_all;
use tower::{Layer, ServiceExt};
use tower_weir::{
    Bucket, Identity, Limiter, Quota,
    client::{ClientLayer, VendorLimit},
};
use weir_testkit::Server;

/// The vendor's terms: no more than this many calls in any such window.
const CAP: u64 = 40;
const WINDOW: Duration = Duration::from_secs(2);
const WORKERS: usize = 4;
const CALLS_EACH: usize = 25;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Makes its calls, and returns how many the vendor refused.
async fn worker(redis_url: &str, vendor_url: &str) -> Outcome<usize> {
    // No user is waiting, so a slow answer from Redis is better than a fallback.
    let limiter = Limiter::builder().redis([redis_url]).timeout(Duration::from_secs(1)).build()?;
    let vendor = Bucket::new("vendor", Identity::global(), Quota::at_most(CAP, WINDOW))?;
    let client = ClientLayer::new(limiter, Duration::from_secs(30))
        .limit(VendorLimit::new(vendor))
        .layer(reqwest::Client::builder().no_proxy().build()?);
    let mut refused = 0;
    for _ in 0..CALLS_EACH {
        let call = reqwest::Request::new(reqwest::Method::GET, vendor_url.parse()?);
        refused += usize::from(client.clone().oneshot(call).await?.status() == 429);
    }
    Ok(refused)
}

/// A stand-in for the vendor, which counts by sliding window.
async fn start_vendor() -> Outcome<String> {
    let calls: Arc<Mutex<VecDeque<Instant>>> = Arc::default();
    let app = Router::new().fallback(move || async move {
        let mut calls = calls.lock().expect("no handler panics");
        calls.retain(|call| call.elapsed() < WINDOW);
        if calls.len() as u64 >= CAP {
            return StatusCode::TOO_MANY_REQUESTS;
        }
        calls.push_back(Instant::now());
        StatusCode::OK
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

async fn refusals(redis_url: &str) -> Outcome<usize> {
    let vendor_url = start_vendor().await?;
    let workers = (0..WORKERS).map(|_| worker(redis_url, &vendor_url));
    Ok(try_join_all(workers).await?.into_iter().sum())
}

#[tokio::main]
async fn main() -> Outcome<()> {
    let (redis, started) = (Server::start(), Instant::now());
    println!(
        "{WORKERS} workers make {CALLS_EACH} calls each; the vendor allows {CAP} in any {WINDOW:?}"
    );
    let refused = refusals(&redis.url()).await?;
    println!("done in {:.1?}; the vendor refused {refused}", started.elapsed());
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_vendor_refuses_nothing() {
    assert_eq!(refusals(&weir_testkit::Cluster::start().url()).await.unwrap(), 0);
}
