//! tonic on both ends of a real connection.

use std::time::Instant;

use tonic::{
    Code,
    transport::{Channel, Server, server::TcpIncoming},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tonic_types::StatusExt;
use tower::Layer;
use tower_weir::{Fallback, Limit, OnMissing, Quota, RateLimitLayer, key};

use crate::support::*;

async fn serve(layer: RateLimitLayer) -> Channel {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let health = tonic_health::server::health_reporter().1;
    tokio::spawn(Server::builder().layer(layer).add_service(health).serve_with_incoming(incoming));
    Channel::from_shared(url).unwrap().connect().await.unwrap()
}

#[tokio::test]
async fn a_tonic_client_sees_resource_exhausted_with_retry_info() {
    let redis = weir_testkit::Server::start();
    let layer = RateLimitLayer::new(ready(on(redis.url())).await, Quota::per_hour(1));
    let (mut client, started) = (HealthClient::new(serve(layer).await), Instant::now());
    let allowed = client.check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(allowed.metadata().get("ratelimit").unwrap(), r#""default";r=0;t=3600"#);

    let status = client.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(
        (status.code(), status.message()),
        (Code::ResourceExhausted, "rate limit exceeded: default")
    );
    let delay = status.get_details_retry_info().unwrap().retry_delay.unwrap();
    assert!((ms(3_600_000) - started.elapsed()..=ms(3_600_000)).contains(&delay));
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "-1");
}

#[tokio::test(start_paused = true)]
async fn a_client_is_told_to_retry_only_if_the_wait_is_short_and_within_its_deadline() {
    let layer = in_memory(Quota::per_minute(2).burst(1));
    send(&layer, get("/")).await;
    for (timeout, pushback) in [("", "30000"), ("31S", "30000"), ("29000m", "-1")] {
        let call =
            get("/").header("content-type", "application/grpc").header("grpc-timeout", timeout);
        assert_eq!(send(&layer, call).await.headers()["grpc-retry-pushback-ms"], pushback);
    }
}

#[tokio::test]
async fn every_refusal_has_its_grpc_code() {
    let down = weir_testkit::Server::stopped("");
    let closed = RateLimitLayer::new(
        on(down.url()).build().unwrap(),
        policy([once("a").fallback(Fallback::Deny)]),
    );
    let keyed = in_memory(policy([once("a").key(key::bearer()).on_missing(OnMissing::Reject)]));
    for (layer, code, pushback) in [
        (closed, Code::Unavailable, Some("1000")),
        (keyed, Code::InvalidArgument, None),
        (in_memory(Quota::per_second(0)), Code::ResourceExhausted, Some("-1")),
    ] {
        let status = HealthClient::new(serve(layer).await)
            .check(HealthCheckRequest::default())
            .await
            .unwrap_err();
        let seen =
            status.metadata().get("grpc-retry-pushback-ms").map(|value| value.to_str().unwrap());
        assert_eq!((status.code(), seen), (code, pushback));
    }
}

#[tokio::test]
async fn the_layer_works_around_a_channel() {
    let channel = serve(in_memory(Quota::per_second(1_000))).await;
    let outbound = in_memory(policy([Limit::new("vendor", Quota::per_day(2)).key(key::global())]));
    let mut client = HealthClient::new(outbound.layer(channel));
    for expected in [None, None, Some(Code::ResourceExhausted)] {
        assert_eq!(
            client.check(HealthCheckRequest::default()).await.err().map(|status| status.code()),
            expected
        );
    }
}

#[tokio::test]
async fn without_rpc_denials_no_refusal_is_a_200() {
    let limit =
        Limit::new("api", Quota::per_hour(0)).key(key::header("key")).on_missing(OnMissing::Reject);
    let policy = tower_weir::Policy::builder().limit(limit).rpc_denials(false).build().unwrap();
    let layer = RateLimitLayer::new(tower_weir::Limiter::in_memory(), policy);
    let inner =
        tower::service_fn(async |_| Ok::<_, std::convert::Infallible>(http::Response::new(())));
    for kind in ["application/grpc", "application/grpc-web", "application/connect+json"] {
        for (header, status) in [("key", 429), ("other", 400)] {
            let request =
                http::Request::post("/a.B/C").header("content-type", kind).header(header, "k");
            let response =
                tower::ServiceExt::oneshot(layer.layer(inner), request.body(()).unwrap()).await;
            assert_eq!(response.unwrap().status(), status, "{kind}");
        }
    }
}

#[tokio::test]
async fn an_interceptor_ahead_of_the_layer_gives_each_tenant_its_bucket() {
    #[derive(Clone)]
    struct Tenant(Vec<u8>);

    let authenticate = |mut call: tonic::Request<()>| {
        let tenant = Tenant(call.metadata().get("x-token").unwrap().as_bytes().into());
        call.extensions_mut().insert(tenant);
        Ok(call)
    };
    let by_tenant =
        key::from_fn(|call| Some(tower_weir::Identity::new(&call.extensions.get::<Tenant>()?.0)));
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let server = Server::builder()
        .layer(tonic::service::InterceptorLayer::new(authenticate))
        .layer(in_memory(policy([once("a").key(by_tenant)])))
        .add_service(tonic_health::server::health_reporter().1);
    tokio::spawn(server.serve_with_incoming(incoming));

    let mut client = HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap());
    for (tenant, is_allowed) in [("acme", true), ("acme", false), ("other", true)] {
        let mut call = tonic::Request::new(HealthCheckRequest::default());
        call.metadata_mut().insert("x-token", tenant.parse().unwrap());
        assert_eq!(client.check(call).await.is_ok(), is_allowed, "{tenant}");
    }
}
