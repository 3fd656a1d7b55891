//! A ceiling that follows the backend.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::{Body, Bytes};
use futures_util::{future::join_all, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Check, Limit, Limiter, Quota, RateLimitLayer, key};
use weir_testkit::{Cluster, Links, Server, Traffic, in_three_tries};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(
    the_fleet_follows_a_backend_that_slows_down_and_recovers,
    overloads_lower_the_ceiling_to_its_min_and_a_reset_lifts_it,
);

const TARGET: Duration = ms(200);
const MOST: Quota = Quota::concurrent(100);

fn layer(limiter: &Limiter) -> RateLimitLayer {
    let limit = Limit::new("database", MOST).key(key::global()).adapt(TARGET, 3);
    RateLimitLayer::with_limit(limiter.clone(), limit).unwrap()
}

/// Once all places are free.
async fn ceiling(limiter: &Limiter) -> u64 {
    limiter.flush(PATIENT).await.unwrap();
    limiter.inspect(&global("database", MOST)).await.unwrap().remaining()
}

async fn the_fleet_follows_a_backend_that_slows_down_and_recovers(store: &Store) {
    let (_alone, fleet) = (alone().await, store.fleet::<4>().await);
    let (pool, slowest) = (Arc::new(Semaphore::new(4)), Arc::new(AtomicU64::new(0)));
    let traffic = Traffic { run_up: ms(3_000), counted: ms(2_000) };
    in_three_tries(async || {
        for query in [ms(25), ms(100), ms(25)] {
            let counted_from = Instant::now() + traffic.run_up;
            let served = traffic.offer(480.0, 1, |number| {
                let (limiter, pool, slowest) =
                    (fleet[number as usize % 4].clone(), pool.clone(), slowest.clone());
                async move {
                    let check = Check::new(global("database", MOST), 1).adapt(TARGET, 3);
                    let (place, started) = (limiter.check_all([check]).await, Instant::now());
                    if place.is_allowed() {
                        let _connection = pool.acquire().await;
                        sleep(query).await;
                    }
                    if started >= counted_from {
                        slowest.fetch_max(started.elapsed().as_millis() as u64, Relaxed);
                    }
                    place.is_allowed()
                }
            });
            let (used, slowest) =
                (served.await.passed * query.as_secs_f64() / 4.0, slowest.swap(0, Relaxed));
            if used < 0.85 || ms(slowest) > 2 * TARGET {
                return Err(format!("{query:?}: {used} used, and {slowest} ms"));
            }
        }
        Ok(())
    })
    .await;
}

/// Sends `count` requests at once, which get this `status` after so long.
async fn answer(layer: &RateLimitLayer, count: usize, status: u16, after: Duration) -> usize {
    let service = layer.layer(service_fn(async |_| {
        sleep(after).await;
        Response::builder().status(status).body(())
    }));
    let responses = join_all((0..count).map(|_| service.clone().oneshot(Request::new(())))).await;
    responses.iter().flatten().filter(|response| response.status() == status).count()
}

async fn overloads_lower_the_ceiling_to_its_min_and_a_reset_lifts_it(store: &Store) {
    let [one, other] = store.fleet().await;
    for status in [503, 504] {
        for _ in 0..5 {
            answer(&layer(&one), 30, status, ms(10)).await;
        }
        assert_eq!(ceiling(&one).await, 3);
        assert_eq!(answer(&layer(&other), 10, 500, ms(100)).await, 3);
        other.reset(&global("database", MOST)).await.unwrap();
        assert_eq!(ceiling(&other).await, 100);
    }
}

#[tokio::test(start_paused = true)]
async fn the_ceiling_is_a_metric_and_climbs_back_to_the_quota() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (_guard, limiter) = (metrics::set_default_local_recorder(&recorder), Limiter::in_memory());
    for (rounds, status, places) in [(10, 503, 3), (100, 200, 100)] {
        for _ in 0..rounds {
            answer(&layer(&limiter), 10, status, ms(10)).await;
        }
        let (text, line) = (
            recorder.handle().render(),
            format!("weir_concurrency_ceiling{{limit=\"database\"}} {places}\n"),
        );
        assert!(text.contains(&line), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_answer_among_fast_ones_hardly_moves_it() {
    let limiter = Limiter::in_memory();
    answer(&layer(&limiter), 1, 200, 50 * TARGET).await;
    assert_eq!(ceiling(&limiter).await, 99);
}

#[tokio::test(start_paused = true)]
async fn clients_cannot_lower_it_but_a_backend_that_they_give_up_on_does() {
    let limiter = Limiter::in_memory();
    let service = layer(&limiter).layer(service_fn(async |request: Request<Body>| {
        let hangs = request.uri() == "/hang";
        request.into_body().collect().await.unwrap();
        sleep(if hangs { Duration::MAX } else { ms(10) }).await;
        Ok::<_, Infallible>(Response::new(()))
    }));
    let send = async |path: &str, upload: Duration, patience: Duration| {
        let request = || {
            let body = stream::once(async move {
                sleep(upload).await;
                Ok::<_, Infallible>(Bytes::from("x"))
            });
            Request::post(path).body(Body::from_stream(body)).unwrap()
        };
        join_all((0..50).map(|_| timeout(patience, service.clone().oneshot(request())))).await;
        ceiling(&limiter).await
    };
    assert_eq!(send("/", ms(5_000), ms(9_000)).await, 100, "slow uploads");
    assert_eq!(send("/", ms(9_000), ms(5_000)).await, 100, "uploads that stall");
    assert_eq!(send("/hang", ms(0), ms(50)).await, 100, "early hang-ups");
    assert!(send("/hang", ms(0), ms(5_000)).await < 10);
}

#[tokio::test]
async fn the_fallback_keeps_the_ceiling_and_goes_on_adapting() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let limiter = ready(patient(links.url()).instances(1)).await;
    for _ in 0..5 {
        answer(&layer(&limiter), 30, 503, ms(10)).await;
    }
    sever(&links, &limiter).await;
    assert_eq!(answer(&layer(&limiter), 30, 500, ms(10)).await, 3);
    for _ in 0..30 {
        answer(&layer(&limiter), 30, 200, ms(1)).await;
    }
    assert!(answer(&layer(&limiter), 30, 500, ms(10)).await > 10);
}

#[tokio::test]
async fn a_ceiling_at_its_min_is_kept_for_as_long_as_requests_come() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    for _ in 0..5 {
        answer(&layer(&limiter), 30, 503, ms(10)).await;
    }
    assert_eq!(ceiling(&limiter).await, 3);
    let key = server.query::<Vec<String>>(&["KEYS", "*:state"]).remove(0);
    server.query::<()>(&["EXPIRE", &key, "20"]);
    answer(&layer(&limiter), 1, 503, ms(10)).await;
    assert!(server.query::<i64>(&["TTL", &key]) > 20);
}

#[tokio::test(start_paused = true)]
async fn it_climbs_back_from_its_min_though_the_backend_is_never_much_below_the_target() {
    let limiter = Limiter::in_memory();
    for (rounds, status, places) in [(10, 503, 3), (150, 200, 100)] {
        for _ in 0..rounds {
            answer(&layer(&limiter), 100, status, TARGET * 9 / 10).await;
        }
        assert_eq!(ceiling(&limiter).await, places);
    }
}

#[tokio::test]
async fn an_instance_puts_back_a_ceiling_that_redis_has_lost() {
    let server = Server::start();
    let (one, other) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    for _ in 0..5 {
        answer(&layer(&one), 30, 503, ms(10)).await;
    }
    assert_eq!(ceiling(&one).await, 3);
    server.query::<()>(&["FLUSHALL"]);
    assert_eq!(answer(&layer(&one), 30, 500, ms(100)).await, 3);
    one.flush(PATIENT).await.unwrap();
    assert_eq!(ceiling(&other).await, 3);
    other.reset(&global("database", MOST)).await.unwrap();
    assert_eq!(answer(&layer(&one), 30, 500, ms(100)).await, 30);
}
