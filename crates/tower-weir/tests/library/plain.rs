//! A plain limit has a short path. Nothing that a client or a handler sees may tell it from the general one.

use std::{convert::Infallible, time::Duration};

use http::{Request, Response};
use tokio::time::advance;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{Decisions, HeaderStyle, Identity, Limit, Policy, Quota, RateLimitLayer, key};

use crate::support::*;

/// The response's head, with the handler's view of the decisions in it. The handler refunds if it is asked to.
async fn seen(layer: &RateLimitLayer, request: http::request::Builder, refunds: bool) -> String {
    let handler = service_fn(async |request: Request<()>| {
        let decisions = request.extensions().get::<Decisions>().unwrap();
        decisions.iter().filter(|_| refunds).for_each(|it| layer.limiter().refund(it));
        let view = format!("{:?} {decisions:?}", decisions.client_ip());
        Ok::<_, Infallible>(Response::builder().header("view", view).body(()).unwrap())
    });
    let response = layer.layer(handler).oneshot(request.body(()).unwrap()).await.unwrap();
    format!("{} {:?}", response.status(), response.headers())
}

#[tokio::test(start_paused = true)]
async fn it_answers_as_the_general_path_does() {
    let (mut rng, mut statuses) = (fastrand::Rng::with_seed(1), String::new());
    for _ in 0..60 {
        let (cost, quota) = (rng.u64(..4), Quota::new(rng.u64(1..9), ms(rng.u64(100..9_000))));
        let limit = Limit::new("api", quota.burst(rng.u64(3..9))).cost(cost);
        let limit = rng
            .choice([limit.clone(), limit.clone().key(key::bearer()), limit.paths(["/a"])])
            .unwrap();
        let style = rng.choice([HeaderStyle::Ietf, HeaderStyle::Both, HeaderStyle::None]).unwrap();
        let base = Policy::builder().headers(style);
        let base = rng
            .choice([
                base.clone(),
                base.clone().exempt_paths(["/b"]),
                base.block_ips(["192.0.2.2"]),
            ])
            .unwrap();
        // A cost that might vary takes a limit off the short path.
        let policies = [limit.clone(), limit.cost_from(move |_| cost)]
            .map(|limit| base.clone().limit(limit).build().unwrap());
        let layers = policies.clone().map(in_memory);

        for _ in 0..150 {
            advance(ms(rng.u64(..120))).await;
            let (peer, path) =
                (format!("192.0.2.{}", rng.u8(..3)), rng.choice(["/a", "/b"]).unwrap());
            let (token, refunds, command) =
                (format!("Bearer {}", rng.u8(..2)), rng.u8(..9) == 0, rng.u8(..150));
            let bucket = policies[0].bucket("api", Identity::ip(peer.parse().unwrap())).unwrap();
            let mut answers = Vec::new();
            for layer in &layers {
                let (limiter, second) = (layer.limiter(), Duration::from_secs(1));
                let raised = bucket.clone().with_quota(quota.burst(20)).unwrap();
                match command {
                    0 => _ = limiter.block(&bucket, second).await.unwrap(),
                    1 => _ = limiter.set_override(&raised, second).await.unwrap(),
                    2 => limiter.pause(&bucket, second).await,
                    3 => limiter.charge(&bucket, 12).await,
                    4 => limiter.reset(&bucket).await.unwrap(),
                    _ => {}
                }
                let request = from(&format!("{peer}:1")).uri(path).header("authorization", &token);
                answers.push(seen(layer, request, refunds).await);
            }
            assert_eq!(answers[0], answers[1]);
            statuses += &answers[0][..4];
        }
    }
    assert!(["200", "403", "429"].iter().all(|status| statuses.matches(status).count() > 200));
}
