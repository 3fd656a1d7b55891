use std::{
    convert::Infallible,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{future::join_all, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    Check, Decisions, HeaderStyle, Limit, Limiter, Policy, Quota, RateLimitLayer, Source, key,
};
use weir_testkit::Cluster;

use crate::support::*;

/// The status, the decisions that the handler kept, and a body of two frames.
async fn open(
    layer: &RateLimitLayer,
    client: u32,
) -> Response<impl http_body::Body<Error = Infallible> + Unpin + use<>> {
    let inner = service_fn(|request: Request<()>| {
        let frames = ["a", "b"].map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        let mut response = Response::new(StreamBody::new(stream::iter(frames)));
        *response.extensions_mut() = request.extensions().clone();
        std::future::ready(Ok::<_, Infallible>(response))
    });
    layer.layer(inner).oneshot(from(client).body(()).unwrap()).await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn under_a_flood_on_a_cluster_five_are_in_flight_and_never_six() {
    let cluster = Cluster::start();
    let limiters = join_all((0..3).map(|_| ready(patient(cluster.url())))).await;
    static IN_FLIGHT: AtomicU64 = AtomicU64::new(0);
    let callers = limiters.iter().cycle().take(60).cloned().map(|limiter| {
        tokio::spawn(async move {
            let (streams, mut most, mut served) = (bucket("ada", Quota::concurrent(5)), 0, 0);
            while served < 5 {
                let place = limiter.check(&streams, 1).await;
                assert_ne!(place.source(), Source::Fallback);
                if place.is_allowed() {
                    most = most.max(IN_FLIGHT.fetch_add(1, SeqCst) + 1);
                    sleep(ms(20)).await;
                    IN_FLIGHT.fetch_sub(1, SeqCst);
                    served += 1;
                }
                drop(place);
                sleep(ms(1)).await;
            }
            most
        })
    });
    assert_eq!(join_all(callers).await.into_iter().map(Result::unwrap).max(), Some(5));
    for limiter in &limiters {
        limiter.flush(PATIENT).await.unwrap();
    }
    assert!(cluster.nodes.iter().all(|node| node.buckets("api~places").is_empty()));
}

#[tokio::test]
async fn a_flood_beyond_an_instance_s_own_places_does_not_reach_redis() {
    let cluster = Cluster::start();
    let (limiter, streams) =
        (ready(patient(cluster.url())).await, bucket("ada", Quota::concurrent(5)));
    let all = join_all((0..500).map(|_| limiter.check(&streams, 1))).await;
    assert_eq!(all.iter().filter(|place| place.is_allowed()).count(), 5);
    assert_eq!(all.iter().filter(|place| place.source() == Source::Redis).count(), 5);
    assert_eq!(all[499].retry_after(), Some(Duration::from_secs(1)));
    assert_eq!(limiter.inspect(&streams).await.unwrap().used(), 5);
}

#[tokio::test]
async fn a_place_is_held_until_the_body_ends_or_is_dropped_or_by_a_guard() {
    let cluster = Cluster::start();
    for limiter in [Limiter::in_memory(), ready(patient(cluster.url())).await] {
        let layer = RateLimitLayer::new(limiter, Quota::concurrent(1));
        let is_free = async || open(&layer, 1).await.status() == 200;

        let mut streaming = open(&layer, 1).await;
        streaming.frame().await.unwrap().unwrap();
        assert!(!is_free().await && open(&layer, 2).await.status() == 200);
        while streaming.frame().await.is_some() {}
        assert!(is_free().await, "though the body and the decisions are still there");

        let upgraded = open(&layer, 1).await;
        let guard = upgraded.extensions().get::<Decisions>().unwrap().places();
        drop(upgraded);
        assert!(!is_free().await);
        drop(guard);
        assert!(is_free().await);
    }
}

#[tokio::test]
async fn a_denied_request_takes_no_token_and_no_place() {
    let cluster = Cluster::start();
    let on_redis = [ready(patient(cluster.url())).await, ready(patient(cluster.url())).await];
    let in_memory = Limiter::in_memory();
    for [a, b] in [on_redis, [in_memory.clone(), in_memory]] {
        let (streams, tokens) = (global("streams", Quota::concurrent(1)), bucket("ada", stock(10)));
        let checks = |cost| [Check::new(tokens.clone(), cost), Check::new(streams.clone(), 1)];
        let first = a.check_all(checks(3)).await;
        assert!(first.is_allowed());
        for limiter in [&a, &b] {
            assert!(!limiter.check_all(checks(3)).await.is_allowed());
            assert_eq!(used(limiter, &tokens).await, 3);
        }
        drop(first);
        a.flush(PATIENT).await.unwrap();
        let short_of_tokens = b.check_all(checks(8)).await;
        assert!(!short_of_tokens.is_allowed() && b.check_all(checks(7)).await.is_allowed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_waits_for_tokens_takes_its_place_only_afterwards() {
    let limiter = Limiter::in_memory();
    let (streams, paced) =
        (global("streams", Quota::concurrent(1)), global("paced", Quota::per_second(1)));
    let started = Instant::now();
    let requests = (0..8).map(async |_| {
        let checks =
            [Check::new(streams.clone(), 1), Check::new(paced.clone(), 1).max_wait(ms(9_000))];
        let verdict = limiter.check_all(checks).await;
        sleep(ms(900)).await;
        verdict.is_allowed()
    });
    assert_eq!((join_all(requests).await, started.elapsed().as_secs()), (vec![true; 8], 7));
}

#[tokio::test]
async fn it_has_headers_a_shadow_mode_and_quotas_for_single_clients() {
    let streams =
        Limit::new("streams", Quota::concurrent(1)).quota_for(ip(2), Quota::concurrent(2));
    let trial = Limit::new("trial", Quota::concurrent(1)).key(key::global()).shadow(true);
    let layer = RateLimitLayer::new(Limiter::in_memory(), policy([streams.clone(), trial]));
    let open_ones = join_all([1, 1, 2, 2, 2].map(|client| open(&layer, client))).await;
    let statuses: Vec<_> = open_ones.iter().map(Response::status).collect();
    assert_eq!(statuses, [200, 429, 200, 200, 429]);
    let would_allow = |index: usize| {
        open_ones[index].extensions().get::<Decisions>().unwrap().get("trial").unwrap().is_allowed()
    };
    assert_eq!([0, 2].map(would_allow), [true, false]);

    let headers = open_ones[2].headers();
    assert_eq!(headers["ratelimit-policy"], r#""streams";q=2;qu="concurrent-requests""#);
    assert_eq!(headers["ratelimit"], r#""streams";r=1"#);
    assert_eq!(open_ones[1].headers()["retry-after"], "1");
    layer.replace(Policy::builder().limit(streams).headers(HeaderStyle::Ietf12).build().unwrap());
    assert_eq!(open(&layer, 1).await.headers()["ratelimit"], r#""streams";a=0;c=1"#);
}

#[test]
fn settings_that_only_a_rate_has_are_refused() {
    let streams = || Limit::new("streams", Quota::concurrent(5));
    for (limit, cause) in [
        (streams().cost(2), "takes no cost"),
        (streams().cost_from(|_| 2), "takes no cost"),
        (streams().refund_on(|_| true), "takes no refund_on"),
        (streams().quota_for(ip(1), Quota::per_second(1)), "not both"),
    ] {
        let error = Policy::builder().limit(limit).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_client_whose_places_are_taken_elsewhere_holds_nothing_of_a_shared_limit() {
    let server = weir_testkit::Server::start();
    let (a, b) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    weir_testkit::in_three_tries(async || {
        let own = bucket(&fastrand::u64(..).to_string(), Quota::concurrent(1));
        let checks = [own.clone(), global("all", Quota::concurrent(10))].map(|b| Check::new(b, 1));
        let held = a.check(&own, 1).await;
        let before = server.calls("zadd");
        for _ in 0..20 {
            assert!(!b.check_all(checks.clone()).await.is_allowed());
        }
        // Only the first, which could not know.
        let entered = server.calls("zadd") - before;
        drop(held);
        a.flush(PATIENT).await.unwrap();
        assert!(b.check_all(checks).await.is_allowed());
        (entered == 1).then_some(()).ok_or(format!("{entered} took a shared place"))
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn acquire_waits_for_a_place_for_as_long_as_it_may() {
    let (limiter, exports) = (tower_weir::Limiter::in_memory(), bucket("a", Quota::concurrent(1)));
    let (held, started) = (limiter.check(&exports, 1).await, tokio::time::Instant::now());
    assert!(!limiter.acquire(&exports, 1, ms(500)).await.is_allowed());
    assert!((ms(500)..ms(510)).contains(&started.elapsed()));
    assert_eq!(limiter.most_denied_here()[0].denied(), 1);

    let free = async {
        tokio::time::sleep(ms(1_000)).await;
        drop(held);
    };
    let (place, ()) = tokio::join!(limiter.acquire(&exports, 1, ms(5_000)), free);
    assert!(place.is_allowed() && (ms(1_500)..ms(1_620)).contains(&started.elapsed()));
    assert!(!limiter.check(&exports, 1).await.is_allowed());
}
