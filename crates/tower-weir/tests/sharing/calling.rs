//! The client layer.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{Request, Response};
use http_body_util::BodyExt;
use reqwest::ResponseBuilderExt;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    Bucket, Limiter, Quota, ResponseBody, Verdict,
    client::{CallError, ClientLayer, VendorLimit},
};
use weir_testkit::{Cluster, Links};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(a_429_pauses_the_whole_fleet, what_remains_lowers_the_count_once_for_all_instances,);

/// Makes a call of this `cost`, to a vendor that gives this `status` and `header`.
async fn call(
    limiter: &Limiter,
    tokens: &Bucket,
    cost: u64,
    (status, header): (u16, (&'static str, &'static str)),
) -> Result<Response<ResponseBody<()>>, CallError<Infallible>> {
    let vendor = service_fn(move |_| async move {
        Ok(Response::builder().status(status).header(header.0, header.1).body(()).unwrap())
    });
    let tokens = VendorLimit::new(tokens.clone())
        .cost_from(|call: &Request<u64>| *call.body())
        .remaining_header("x-remaining".parse().unwrap());
    let layer = ClientLayer::new(limiter.clone(), ms(30_000))
        .limit(VendorLimit::new(global("requests", Quota::per_minute(500))))
        .limit(tokens);
    layer.layer(vendor).oneshot(Request::new(cost)).await
}

const OK: (u16, (&str, &str)) = (200, ("x-remaining", "unknown"));

#[tokio::test(start_paused = true)]
async fn a_call_waits_for_its_tokens_or_is_told_why_it_cannot() {
    let (limiter, tokens) = (Limiter::in_memory(), global("tokens", Quota::per_minute(30_000)));
    let started = Instant::now();
    for seconds in [0, 20] {
        call(&limiter, &tokens, 20_000, OK).await.unwrap();
        assert_eq!(started.elapsed().as_secs(), seconds);
    }
    for (cost, cause) in [
        (20_000, "tokens had no room in time"),
        (30_001, "a cost of 30001 can never fit tokens, whose burst is 30000"),
    ] {
        let error = call(&limiter, &tokens, cost, OK).await.unwrap_err();
        assert_eq!(error.to_string(), format!("the call was not sent: {cause}"));
    }
    assert_eq!(started.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_hard_cap_has_the_burst_that_is_chosen_and_still_holds() {
    let (limiter, minute) = (Limiter::in_memory(), ms(60_000));
    let denial =
        limiter.acquire(&global("usual", Quota::at_most(30_000, minute)), 4_000, minute).await;
    assert!(denial.never_fits());
    assert!(String::from_utf8_lossy(Response::from(denial).body()).contains("can never fit usual"));
    let (tokens, mut sent) =
        (global("chosen", Quota::at_most_with_burst(30_000, minute, 4_000)), Vec::new());
    for _ in 0..30 {
        call(&limiter, &tokens, 4_000, OK).await.unwrap();
        sent.push(Instant::now());
    }
    assert!(sent.windows(8).all(|calls| calls[7] - calls[0] > minute));
    assert!(sent.windows(7).all(|calls| calls[6] - calls[0] < minute));
}

#[tokio::test]
async fn the_verdict_in_a_response_settles_the_estimate() {
    let (limiter, tokens) = (Limiter::in_memory(), global("tokens", stock(1_000)));
    let response = call(&limiter, &tokens, 900, OK).await.unwrap();
    let verdict: &Arc<Verdict> = response.extensions().get().unwrap();
    limiter.reservation(&verdict.decisions()[1]).set_cost(20);
    assert_eq!(used(&limiter, &tokens).await, 20);
}

async fn a_429_pauses_the_whole_fleet(store: &Store) {
    let ([one, other], tokens) = (store.fleet().await, global("tokens", stock(1_000)));
    let started = Instant::now();
    let refused = call(&one, &tokens, 1, (429, ("retry-after", "2"))).await.unwrap();
    assert_eq!(refused.status(), 429);
    call(&other, &tokens, 1, OK).await.unwrap();
    assert!((ms(2_000)..ms(4_000)).contains(&started.elapsed()), "{:?}", started.elapsed());
}

async fn what_remains_lowers_the_count_once_for_all_instances(store: &Store) {
    let (fleet, tokens) = (store.fleet::<4>().await, global("tokens", stock(1_000)));
    for (remaining, expected) in [("300", 700), ("900", 700), ("-1", 700), ("0", 1_000)] {
        join_all(fleet.iter().map(|it| call(it, &tokens, 0, (200, ("x-remaining", remaining)))))
            .await;
        join_all(fleet.iter().map(|limiter| limiter.flush(PATIENT))).await;
        assert_eq!(used(&fleet[0], &tokens).await, expected, "{remaining}");
    }
}

#[tokio::test(start_paused = true)]
async fn what_has_refilled_since_the_vendor_counted_stays() {
    let (limiter, tokens) = (Limiter::in_memory(), global("tokens", Quota::per_minute(60)));
    sleep(ms(20_000)).await;
    limiter.lower_remaining(&tokens, 5, ms(20_000));
    assert_eq!(limiter.check(&tokens, 0).await.remaining(), 25);
}

#[tokio::test]
async fn what_remains_holds_through_an_outage_and_reaches_redis_after_it() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let (limiter, tokens) =
        (ready(patient(links.url()).instances(1)).await, global("tokens", stock(1_000)));
    sever(&links, &limiter).await;
    for remaining in (3..500).rev() {
        limiter.lower_remaining(&tokens, remaining, Duration::ZERO);
    }
    assert_eq!(admitted(&limiter, &tokens, 2).await, 2);
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(admitted(&limiter, &tokens, 5).await, 1);
}

#[tokio::test]
async fn a_call_holds_its_place_until_its_body_has_been_read() {
    let vendor = service_fn(async |call: reqwest::Request| {
        let response = Response::builder().url(call.url().clone()).body("an answer");
        response.map(reqwest::Response::from)
    });
    let client = ClientLayer::new(Limiter::in_memory(), Duration::ZERO)
        .limit(VendorLimit::new(global("streams", Quota::concurrent(1))))
        .layer(vendor);
    let url: reqwest::Url = "https://vendor.example/v1".parse().unwrap();
    let call = || client.clone().oneshot(reqwest::Request::new(http::Method::GET, url.clone()));
    let response = call().await.unwrap();
    assert_eq!(response.url(), &url);
    let mut body = reqwest::Body::from(response);
    assert!(matches!(call().await, Err(CallError::Denied(_))));
    assert_eq!((&mut body).collect().await.unwrap().to_bytes(), "an answer");
    call().await.unwrap();
}
