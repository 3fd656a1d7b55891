use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use axum::{Router, response::Response};
use futures_util::future::join_all;
use http::{Request, request::Builder};
use tower::ServiceExt;
use tower_weir::Limiter;
use weir_testkit::Cluster;
pub(crate) use weir_testkit::Log;

pub(crate) async fn two_instances() -> (Cluster, [Limiter; 2]) {
    let cluster = Cluster::start();
    let limiter = |seed: usize| {
        Limiter::builder().redis([cluster.nodes[seed].url()]).timeout(Duration::from_secs(5))
    };
    let limiters = [0, 1].map(|seed| limiter(seed).build().unwrap());
    for limiter in &limiters {
        limiter.ready(Duration::from_secs(30)).await.unwrap();
    }
    (cluster, limiters)
}

pub(crate) fn from(host: u8) -> Builder {
    Request::builder().extension(SocketAddr::from(([203, 0, 113, host], 1)))
}

pub(crate) async fn send(app: &Router, request: http::Result<Request<String>>) -> Response {
    app.clone().oneshot(request.unwrap()).await.unwrap()
}

/// The statuses of requests sent to both instances at once, and the seconds that they took.
pub(crate) async fn at_once(
    apps: &[Router; 2],
    requests: usize,
    request: impl Fn(usize) -> http::Result<Request<String>>,
) -> (Vec<u16>, f64) {
    let started = Instant::now();
    let statuses =
        (0..requests).map(async |n| send(&apps[n % 2], request(n)).await.status().as_u16());
    (join_all(statuses).await, started.elapsed().as_secs_f64())
}

pub(crate) fn count(statuses: &[u16], wanted: u16) -> usize {
    statuses.iter().filter(|status| **status == wanted).count()
}

pub(crate) fn retry_after(response: &Response) -> Duration {
    assert_eq!(response.status(), 429);
    Duration::from_secs(response.headers()["retry-after"].to_str().unwrap().parse().unwrap())
}
