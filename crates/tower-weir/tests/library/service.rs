//! The layer among other tower services.

use std::{convert::Infallible, future::pending, rc::Rc, task::Poll};

use axum::{Extension, Router, body::Body, routing};
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body as _;
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, ServiceExt, limit::ConcurrencyLimit, service_fn};
use tower_weir::{Decisions, Limit, Quota, RateLimitLayer, ResponseBody};
use weir_testkit::Server;

use crate::support::*;

fn request(path: &str) -> Request<()> {
    get(path).body(()).unwrap()
}

/// Takes one request at a time, and never answers one for `/hang`.
fn one_at_a_time()
-> impl Service<Request<()>, Response = Response<Body>, Error = Infallible> + Clone {
    let inner = service_fn(async |request: Request<()>| match request.uri().path() {
        "/hang" => pending().await,
        _ => Ok(Response::new(Body::empty())),
    });
    ConcurrencyLimit::new(inner, 1)
}

#[tokio::test]
async fn readiness_and_errors_are_the_inner_services() {
    let server = Server::start();
    let on_redis = RateLimitLayer::new(ready(on(server.url())).await, Quota::per_second(100));
    for layer in [in_memory(Quota::per_second(100)), on_redis] {
        let mut service = layer.layer(one_at_a_time());
        let hanging = service.ready().await.unwrap().call(request("/hang"));
        assert!(service.ready().now_or_never().is_none());
        drop(hanging);
        assert_eq!(service.oneshot(request("/")).await.unwrap().status(), 200);

        let failing = service_fn(async |_| Err::<Response<Body>, _>("inner"));
        assert_eq!(layer.layer(failing).oneshot(request("/")).await.unwrap_err(), "inner");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiting_request_holds_no_readiness() {
    let slow = Limit::new("slow", Quota::per_minute(1)).paths(["/slow"]).max_wait(ms(60_000));
    let mut service = in_memory(policy([slow])).layer(one_at_a_time());
    service.ready().await.unwrap().call(request("/slow")).await.unwrap();
    let mut waiting = Box::pin(service.ready().await.unwrap().call(request("/slow")));
    assert!(matches!(futures_util::poll!(&mut waiting), Poll::Pending));
    assert!(service.clone().oneshot(request("/")).now_or_never().is_some());
    assert_eq!(waiting.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn stacked_layers_append_decisions_and_fields() {
    let names = async |Extension(decisions): Extension<Decisions>| {
        assert_eq!(decisions.get("outer").unwrap().remaining(), 4);
        let names: Vec<_> = decisions.iter().map(|decision| decision.bucket().name()).collect();
        assert_eq!(names, ["outer", "inner"]);
    };
    let app = Router::new()
        .route("/", routing::get(names))
        .layer(in_memory(policy([once("inner")])))
        .layer(in_memory(policy([Limit::new("outer", Quota::per_second(5))])));
    let response = app.oneshot(get("/").body(Body::empty()).unwrap()).await.unwrap();
    assert_eq!(header(&response, "ratelimit"), r#""inner";r=0;t=86400, "outer";r=4;t=1"#);
}

#[test]
fn the_memory_store_needs_no_runtime() {
    let layer = in_memory(Quota::per_day(1));
    assert_eq!(statuses(&layer, [get("/"), get("/")]).now_or_never().unwrap(), [200, 429]);
}

#[test]
fn the_inner_service_can_be_reached() {
    let mut service = in_memory(Quota::per_second(1)).layer(vec![1]);
    service.get_mut().push(2);
    assert_eq!(service.get_ref(), &[1, 2]);
    assert_eq!(service.into_inner(), [1, 2]);
}

#[tokio::test]
async fn routes_with_equal_quotas_are_kept_apart_by_their_names() {
    let limiter = tower_weir::Limiter::in_memory();
    let named = |name| RateLimitLayer::with_limit(limiter.clone(), once(name));
    for layer in [named("login").unwrap(), named("signup").unwrap()] {
        assert_eq!(statuses(&layer, [get("/"), get("/")]).await, [200, 429]);
    }
    assert!(named("no spaces").unwrap_err().to_string().contains("no spaces"));
}

#[tokio::test]
async fn the_inner_service_and_the_request_body_need_not_be_send() {
    let prefix = Rc::new("hello ");
    let inner = service_fn(|request: Request<Rc<&str>>| {
        let body = Full::new(Bytes::from(format!("{prefix}{}", request.body())));
        std::future::ready(Ok::<_, Infallible>(Response::new(body)))
    });
    let request = get("/").body(Rc::new("world")).unwrap();
    let body =
        in_memory(Quota::per_minute(1)).layer(inner).oneshot(request).await.unwrap().into_body();
    assert_eq!(body.size_hint().exact(), Some(11));
    assert_eq!(body.collect().await.unwrap().to_bytes(), "hello world");
    assert!(ResponseBody::<Full<Bytes>>::default().is_end_stream());
}
