//! Several limits, computed quotas, shadow mode and refunds.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use http::StatusCode;
use tokio::time::advance;
use tower_weir::{Bucket, Identity, Limit, Limiter, OnMissing, Policy, Quota, key};

use crate::support::*;

#[test]
fn a_wrong_policy_is_refused_with_the_cause() {
    let with = |limit| Policy::builder().limit(limit);
    for (policy, cause) in [
        (with(once("a")).limit(once("a")), "two limits are named \"a\""),
        (with(once("a\"\r\nb")), "letters, digits"),
        (with(once("{a}")), "letters, digits"),
        (with(once("")), "1 to 64"),
        (with(once("a").cost(2)), "limit \"a\": the cost 2 is above the burst 1"),
        (
            with(
                Limit::new("a", Quota::per_day(9))
                    .cost(2)
                    .quota_for(Identity::global(), Quota::per_day(1)),
            ),
            "override",
        ),
        (with(Limit::new("a", Quota::per_second(u64::MAX))), "10^9 a second"),
        (with(once("a").key(key::header("x y"))), "not a header name"),
        (with(once("a").key(key::all([]))), "empty"),
        (with(once("a").paths(["/users/{id:[0-9]+}"])), "a pattern inside"),
        (with(once("a").paths(["api"])), "must start with /"),
        (with(once("a").paths(["/a*pi"])), "whole segment"),
        (with(once("a").methods([])), "empty"),
        (with(once("a").max_wait(Duration::MAX)), "longer than a day"),
        (with(once("a")).trusted_proxies(["10.0.0.0/33"]), "trusted_proxies: \"10.0.0.0/33\""),
        (with(once("a")).exempt_ips(["localhost"]), "CIDR"),
        (with(once("a")).client_ip_header("a b"), "client_ip_header"),
        (with(once("a")).ipv6_prefix(129), "ipv6_prefix"),
    ] {
        let error = policy.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
    assert!(Bucket::new("a b", Identity::global(), Quota::per_day(1)).is_err());
    assert!(Bucket::new("a", Identity::global(), Quota::per_day(1).burst(0)).is_err());
}

#[test]
fn a_wrong_limiter_is_refused_with_the_cause() {
    let redis = || Limiter::builder().redis(["redis://127.0.0.1:1"]);
    for (limiter, cause) in [
        (redis().timeout(Duration::ZERO), "timeout"),
        (redis().prefix("a{b"), "braces"),
        (redis().secret(""), "secret is empty"),
        (redis().instances(0), "instances"),
        (redis().local_capacity(0), "capacity"),
        (redis().ca_pem("x"), "not rediss://"),
        (Limiter::builder().redis(["rediss://127.0.0.1:1"]).ca_pem("x"), "not a PEM certificate"),
        (Limiter::builder().sentinel_master("a"), "no Redis URL"),
    ] {
        let error = limiter.build().unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_denied_request_takes_from_no_limit() {
    let layer = in_memory(policy([
        Limit::new("all", Quota::per_day(2)).key(key::global()),
        Limit::new("ip", Quota::per_day(10)),
        once("key").key(key::header("key")),
    ]));
    let keyed = |key| get("/").header("key", key);
    assert_eq!(
        statuses(&layer, ["a", "a", "a", "b", "c"].map(keyed)).await,
        [200, 429, 429, 200, 429]
    );
    let fields = header(&send(&layer, keyed("c")).await, "ratelimit");
    assert_eq!(fields, r#""all";r=0;t=43200, "ip";r=8;t=8640, "key";r=1;t=0"#);
}

#[tokio::test(start_paused = true)]
async fn an_override_beats_a_computed_quota_which_beats_the_limits_own() {
    let limit = once("api")
        .key(key::header("key"))
        .quota_from(|request| request.headers.contains_key("paid").then_some(Quota::per_day(2)))
        .quota_for(Identity::new("vip"), Quota::per_day(3));
    let layer = in_memory(policy([limit]));
    for (key, plan, burst) in [("a", "free", 1), ("b", "paid", 2), ("vip", "paid", 3)] {
        let response = send(&layer, get("/").header("key", key).header(plan, "yes")).await;
        assert_eq!(header(&response, "ratelimit-policy"), format!(r#""api";q={burst};w=86400"#));
    }
}

#[tokio::test(start_paused = true)]
async fn no_computed_quota_or_cost_panics_or_mints_tokens() {
    let mut rng = fastrand::Rng::with_seed(6);
    let computed = || {
        Limit::new("api", Quota::per_day(5))
            .quota_from(|request| request.extensions.get().copied())
            .cost_from(|request| request.extensions.get().copied().unwrap_or(1))
    };
    let mut layer = in_memory(policy([computed()]));
    for round in 0..3_000 {
        // A bucket keeps four counts, so three other schedules at most may come between.
        if round % 3 == 0 {
            layer = in_memory(policy([computed()]));
            assert_eq!(status(&layer, get("/").extension(5_u64)).await, 200);
        }
        let windowed = rng.bool();
        let mut any = || rng.u64(..).checked_shr(rng.u32(0..70)).unwrap_or(0);
        let quota = Quota::new(any(), Duration::from_micros(any())).burst(any());
        let wild =
            get("/").extension(if windowed { quota.windowed() } else { quota }).extension(any());
        assert!([200, 429].contains(&status(&layer, wild).await));
        assert_eq!(status(&layer, get("/").extension(Quota::per_day(1))).await, 429);
    }
}

#[tokio::test(start_paused = true)]
async fn replacing_the_policy_keeps_the_buckets() {
    let layer = in_memory(Quota::per_day(100));
    assert_eq!(statuses(&layer, [(); 5].map(|()| get("/"))).await, [200; 5]);
    layer.clone().replace(Quota::per_day(100).burst(10));
    assert_eq!(statuses(&layer, [(); 6].map(|()| get("/"))).await, [200, 200, 200, 200, 200, 429]);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_limit_reports_and_does_nothing_else() {
    let reports = Arc::new(Mutex::new(Vec::new()));
    let seen = reports.clone();
    let policy = Policy::builder()
        .limit(Limit::new("trial", Quota::per_second(1)).shadow(true).max_wait(ms(1_000)))
        .limit(once("keyed").key(key::bearer()).on_missing(OnMissing::Reject).shadow(true))
        .limit(Limit::new("real", Quota::per_day(3)))
        .on_decision(move |_, decisions| {
            let trial = decisions.iter().find(|decision| decision.is_shadow());
            seen.lock().unwrap().push(trial.map(|trial| trial.is_allowed()));
        });
    let (layer, started) = (in_memory(policy.build().unwrap()), tokio::time::Instant::now());
    assert_eq!(header(&send(&layer, get("/")).await, "ratelimit"), r#""real";r=2;t=28800"#);
    assert_eq!(statuses(&layer, [(); 3].map(|()| get("/"))).await, [200, 200, 429]);
    assert_eq!(*reports.lock().unwrap(), [Some(true), Some(true), Some(false), None]);
    assert_eq!(started.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn refund_on_counts_only_the_other_statuses_and_never_grpc() {
    let limit =
        || Limit::new("login", Quota::per_day(2)).refund_on(|status| status == StatusCode::OK);
    let answered = |status| get("/").header("x-status", status);
    let seen =
        statuses(&in_memory(policy([limit()])), [200, 200, 401, 200, 401, 200].map(answered)).await;
    assert_eq!(seen, [200, 200, 401, 200, 401, 429]);

    let layer = in_memory(policy([limit()]));
    statuses(&layer, [(); 2].map(|()| get("/").header("content-type", "application/grpc"))).await;
    assert_eq!(status(&layer, get("/")).await, 429);
}

#[tokio::test(start_paused = true)]
async fn a_refund_works_once_and_lapses_after_the_refill_time() {
    let (limiter, bucket) = (Limiter::in_memory(), bucket("a", Quota::per_minute(3)));
    let remaining = async || limiter.inspect(&bucket).await.unwrap().remaining();
    let (first, second) = (limiter.check(&bucket, 1).await, limiter.check(&bucket, 2).await);
    limiter.refund(&limiter.check(&bucket, 1).await);
    assert_eq!(remaining().await, 0);
    limiter.refund(&first);
    limiter.refund(&first);
    assert_eq!(remaining().await, 1);
    advance(ms(60_000)).await;
    assert!(limiter.check(&bucket, 3).await.is_allowed());
    limiter.refund(&second);
    assert_eq!(remaining().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_charge_goes_into_debt_and_a_reset_clears_it() {
    let (limiter, bucket) = (Limiter::in_memory(), bucket("a", Quota::per_second(10)));
    assert!(limiter.check(&bucket, 0).await.is_allowed());
    limiter.charge(&bucket, 59).await;
    assert_eq!(limiter.check(&bucket, 1).await.retry_after(), Some(ms(5_000)));
    assert_eq!(limiter.inspect(&bucket).await.unwrap().full_after(), ms(5_900));
    limiter.charge(&bucket, u64::MAX).await;
    assert!(!limiter.check(&bucket, 0).await.is_allowed());
    limiter.reset(&bucket).await.unwrap();
    assert_eq!(limiter.check(&bucket, 1).await.remaining(), 9);
}
