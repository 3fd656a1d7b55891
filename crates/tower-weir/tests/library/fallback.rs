//! What decides without Redis, and the hand-over both ways.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tower_weir::{Bucket, Fallback, Identity, Limit, Limiter, Quota, RateLimitLayer, Source, key};
use weir_testkit::{Fault, Proxy, Server, eventually};

use crate::support::*;

async fn admitted(limiter: &Limiter, bucket: &Bucket, tries: usize) -> usize {
    let decisions = join_all((0..tries).map(|_| limiter.check(bucket, 1))).await;
    decisions.iter().filter(|decision| decision.is_allowed()).count()
}

async fn until_down(limiter: &Limiter) {
    eventually("the breaker opens", async || limiter.health().nodes()[0].error().is_some()).await;
}

#[tokio::test]
async fn each_fallback_does_what_it_says() {
    let down = Server::stopped("");
    let limiter = on(down.url()).instances(4).build().unwrap();
    let limit = |name| Limit::new(name, Quota::per_day(8));
    for (limit, allowed, then) in [
        (limit("default"), 8, 429),
        (limit("global").key(key::global()), 2, 429),
        (limit("split").fallback(Fallback::Split), 2, 429),
        (limit("allow").fallback(Fallback::Allow), 20, 200),
        (limit("deny").fallback(Fallback::Deny), 0, 503),
        (limit("shadow").fallback(Fallback::Deny).shadow(true), 20, 200),
        (Limit::new("blocked", Quota::per_day(0)).fallback(Fallback::Allow), 0, 429),
    ] {
        let layer = RateLimitLayer::new(limiter.clone(), policy([limit]));
        assert_eq!(
            statuses(&layer, (0..allowed).map(|_| get("/"))).await,
            vec![200; allowed],
            "{layer:?}"
        );
        let response = send(&layer, get("/")).await;
        assert_eq!(response.status(), then, "{layer:?}");
        assert!(then != 503 || header(&response, "retry-after") == "1");
    }
}

#[tokio::test]
async fn a_share_smaller_than_one_request_still_lets_a_login_in() {
    let mut server = Server::start();
    let limiter = ready(on(server.url()).instances(40)).await;
    let [new, seen, drained] = ["new", "seen", "drained"]
        .map(|client| bucket(client, "5/15min".parse().unwrap()).fallback(Fallback::Split));
    assert_eq!((admitted(&limiter, &seen, 1).await, admitted(&limiter, &drained, 5).await), (1, 5));
    server.kill();
    for (bucket, expected) in [(new, 1), (seen, 1), (drained, 0)] {
        assert_eq!(admitted(&limiter, &bucket, 10).await, expected);
    }
}

#[tokio::test]
async fn an_outage_hands_out_no_fresh_burst_going_in_or_coming_out() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let limiter = ready(on(proxy.url()).instances(2)).await;
    let quota = Quota::per_day(10);
    let (local, split) = (bucket("local", quota), bucket("split", quota).fallback(Fallback::Split));
    assert_eq!((admitted(&limiter, &local, 6).await, admitted(&limiter, &split, 4).await), (6, 4));
    proxy.set(Fault::Severed);
    until_down(&limiter).await;
    assert_eq!((admitted(&limiter, &local, 10).await, admitted(&limiter, &split, 2).await), (4, 2));
    proxy.set(Fault::None);
    until_redis_decides(&limiter).await;
    assert_eq!(
        (admitted(&limiter, &local, 10).await, admitted(&limiter, &split, 10).await),
        (0, 4)
    );
    assert_eq!(
        admitted(&ready(on(server.url())).await, &local, 10).await,
        0,
        "other instances learn of it"
    );
}

#[tokio::test]
async fn a_refund_goes_to_where_the_tokens_came_from() {
    let mut server = Server::stopped("");
    let (limiter, bucket) = (on(server.url()).build().unwrap(), bucket("a", Quota::per_day(10)));
    let local = limiter.check(&bucket, 3).await;
    assert_eq!(local.source(), Source::Fallback);
    server.restart();
    until_redis_decides(&limiter).await;
    assert_eq!(admitted(&ready(on(server.url())).await, &bucket, 2).await, 2);
    limiter.refund(&local);
    assert_eq!(limiter.inspect(&bucket).await.unwrap().remaining(), 8);
}

#[tokio::test]
async fn instances_count_themselves_and_forget_those_that_left() {
    let server = Server::start();
    let mut limiters = join_all((0..3).map(|_| ready(on(server.url())))).await;
    for limiter in &limiters {
        let _ = RateLimitLayer::new(limiter.clone(), policy([once("all").key(key::global())]));
    }
    let observer = on(server.url()).build().unwrap();
    observer.reset(&bucket("a", Quota::per_day(1))).await.unwrap();
    eventually("all count three", async || {
        limiters.iter().all(|limiter| limiter.health().instances() == 3)
    })
    .await;
    limiters.pop();
    eventually("all count two", async || {
        limiters.iter().all(|limiter| limiter.health().instances() == 2)
    })
    .await;
}

#[tokio::test]
async fn without_a_split_limit_instances_count_themselves_while_they_are_busy() {
    let server = Server::start();
    let limiters = join_all((0..2).map(|_| ready(on(server.url())))).await;
    eventually("both count two", async || {
        join_all(limiters.iter().map(source)).await;
        limiters.iter().all(|limiter| limiter.health().instances() == 2)
    })
    .await;
}

#[tokio::test]
async fn a_call_that_may_have_run_is_not_sent_again() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let (limiter, direct) = (ready(on(proxy.url())).await, ready(on(server.url())).await);
    let bucket = bucket("a", Quota::per_day(10));
    eventually("a reply is cut after its call ran", async || {
        until_redis_decides(&limiter).await;
        proxy.set(Fault::Cut);
        assert_eq!(
            limiter.check(&bucket.clone().fallback(Fallback::Allow), 1).await.source(),
            Source::Fallback
        );
        proxy.set(Fault::None);
        server.buckets("api").iter().any(|key| key.contains(&limiter.digest(&bucket.identity())))
    })
    .await;
    until_redis_decides(&limiter).await;
    assert_eq!(direct.inspect(&bucket).await.unwrap().remaining(), 9);
}

#[tokio::test]
async fn a_long_hang_under_load_leaves_no_backlog_to_replay() {
    let server = Server::start();
    let limiter = ready(on(server.url()).timeout(ms(100))).await;
    let before = server.calls("set");
    server.process().freeze();
    let (started, mut sent) = (Instant::now(), 0);
    while started.elapsed() < ms(3_000) || sent < 5_000 {
        assert_eq!(join_all((0..50).map(|_| source(&limiter))).await, [Source::Fallback; 50]);
        tokio::task::yield_now().await;
        sent += 50;
    }
    // By then every bucket has refilled, and so is owed nothing.
    tokio::time::sleep(ms(200)).await;
    server.process().thaw();
    until_redis_decides(&limiter).await;
    let late = server.calls("set") - before;
    // Three rounds at most left before the breaker opened: a take, a report and a refund for each.
    assert!(late < 500, "{late} of {sent} ran late");
}

#[tokio::test]
async fn all_limits_of_a_request_are_asked_within_one_timeout() {
    let (server, timeout) = (Server::start(), Duration::from_secs(1));
    let proxy = Proxy::start(server.address());
    let limiter = ready(on(proxy.url()).timeout(timeout)).await;
    let names = ["a", "b", "c", "d", "e", "f"];
    let layer = RateLimitLayer::new(
        limiter.clone(),
        policy(names.map(|name| once(name).key(key::header(name)))),
    );
    proxy.set(Fault::Delay(timeout * 7 / 10));
    let request = names.iter().fold(get("/"), |request, name| request.header(*name, *name));
    assert_eq!(status(&layer, request).await, 200);
    assert_eq!(names.map(|name| server.buckets(name).len()), [1; 6]);
    assert_eq!(limiter.health().error(), None, "no call was late");
}

#[tokio::test]
async fn health_changes_and_the_log_tell_of_each_transition_once() {
    let (log, mut server) = (Log::capture(), Server::start());
    let limiter = ready(on(server.url()).instances(1)).await;
    assert!(limiter.health().is_healthy());
    server.kill();
    let health = limiter.health_changed().await;
    assert_eq!(health.nodes()[0].error().unwrap().kind(), "connection");
    let global = Bucket::new("api", Identity::global(), Quota::per_second(1)).unwrap();
    admitted(&limiter, &global, 500).await;
    tokio::time::sleep(ms(600)).await;
    server.restart();
    while !limiter.health_changed().await.is_healthy() {}
    let warnings = log.count("WARN") - log.count("has lost data").min(1);
    assert_eq!((warnings, log.count("INFO")), (1, 1), "{}", log.text());
    assert_eq!((log.count("node is down"), log.count("recovered")), (1, 1));
}

#[tokio::test]
async fn a_busy_server_is_named_as_the_cause() {
    let server = Server::start_with("lua-time-limit 10");
    let limiter = ready(on(server.url())).await;
    let mut hog = server.connection().unwrap();
    hog.send_packed_command(
        &redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command(),
    )
    .unwrap();
    eventually("a call is refused", async || source(&limiter).await == Source::Fallback).await;
    until_down(&limiter).await;
    assert_eq!(limiter.health().nodes()[0].error().unwrap().kind(), "busy");
    assert_eq!(source(&limiter).await, Source::Fallback);
    server.run("SCRIPT KILL");
    until_redis_decides(&limiter).await;
}
