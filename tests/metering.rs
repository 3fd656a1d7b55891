//! `settle_from` and `concurrent`, on real gateways.

use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Path, WebSocketUpgrade},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
};
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tower_weir::{Bucket, Identity, Limiter, Quota};
use weir_testkit::{Cluster, Port, avoid_midnight, eventually};

use crate::{support::*, wire::Wire};

const USAGE: &str = "json:/usage/total_tokens";

/// A fleet's Redis, and what it has of one limit on everyone.
struct Books {
    cluster: Cluster,
    limiter: Limiter,
}

impl Books {
    fn open() -> Self {
        avoid_midnight();
        let cluster = Cluster::start();
        Self { limiter: Limiter::redis(cluster.url()).unwrap(), cluster }
    }

    async fn gateway(&self, limits: &str) -> Gateway {
        let redis = format!("[redis]\nurls = '{}'\ntimeout = '5s'\n", self.cluster.url());
        let server = "[server]\ndrain_timeout = '100ms'\n";
        Gateway::start(&format!("{}{redis}{server}{limits}", upstream(app()).await))
    }

    async fn until_used(&self, name: &str, quota: Quota, used: u64) {
        let bucket = Bucket::new(name, Identity::global(), quota).unwrap();
        let holds =
            async || self.limiter.inspect(&bucket).await.is_ok_and(|found| found.used() == used);
        eventually(&format!("{used} of {name} are used"), holds).await;
    }

    async fn until_charged(&self, tokens: u64) {
        self.until_used("tokens", Quota::per_month(1_000_000), tokens).await;
    }

    async fn until_in_flight(&self, requests: u64) {
        self.until_used("streams", Quota::concurrent(3), requests).await;
    }
}

fn tokens(source: &str) -> String {
    format!(
        "[[limit]]\nname = 'tokens'\nkey = 'global'\nrate = '1000000/month'\ncost = 1000\nsettle_from = '{source}'\n"
    )
}

const STREAMS: &str = "[[limit]]\nname = 'streams'\nkey = 'global'\nconcurrent = 3\nlease = '1h'\n";

fn usage(cost: &str) -> String {
    format!(r#"{{"usage":{{"total_tokens":{cost}}}}}"#)
}

fn app() -> Router {
    // The body comes back, with the headers that start with `echo-`, compressed if that is offered.
    let echo = async |headers: HeaderMap, body: Bytes| {
        let echoed = headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str().strip_prefix("echo-")?, value)));
        let mut response =
            echoed.fold(Response::builder(), |all, (name, value)| all.header(name, value));
        if headers.get("accept-encoding").is_none_or(|offer| offer != "identity")
            || headers.contains_key("range")
        {
            response = response.header("content-encoding", "gzip");
        }
        response.body(Body::from(body)).unwrap()
    };
    let trailer = async |Path(cost): Path<u64>| {
        let trailers = HeaderMap::from_iter([("x-cost".parse().unwrap(), cost.into())]);
        let frames =
            [Frame::data(Bytes::from("a")), Frame::trailers(trailers)].map(Ok::<_, Infallible>);
        ([("trailer", "x-cost")], Body::new(StreamBody::new(stream::iter(frames))))
    };
    let sized = async || {
        let trailers = HeaderMap::from_iter([("x-cost".parse().unwrap(), 7.into())]);
        let late = stream::once(async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Frame::trailers(trailers)
        });
        let frames = stream::iter([Frame::data(Bytes::from("a"))]).chain(late);
        ([("content-length", "1")], Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))))
    };
    let endless = async || {
        let first = stream::iter([Ok::<_, Infallible>(format!("data: {}\n\n", usage("1030")))]);
        ([("content-type", "text/event-stream")], Body::from_stream(first.chain(stream::pending())))
    };
    let socket = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| while let Some(Ok(_)) = socket.recv().await {})
    };
    Router::new()
        .route("/", post(echo))
        .route("/trailer/{cost}", get(trailer))
        .route("/sized", get(sized))
        .route("/endless", get(endless))
        .route("/socket", get(socket))
        .layer(axum::extract::DefaultBodyLimit::disable())
}

/// Has `body` echoed with these headers, and checks that it comes back as it was.
async fn echo(gateway: &Gateway, headers: &[(&str, &str)], body: String) {
    let request = gateway.client.post(gateway.url("/")).body(body.clone());
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    assert!(request.send().await.unwrap().text().await.unwrap() == body);
}

/// A stream whose first event has come, though its end never will.
async fn endless(client: &reqwest::Client, gateway: &Gateway) -> reqwest::Response {
    let mut response = client.get(gateway.url("/endless")).send().await.unwrap();
    assert!(response.chunk().await.unwrap().unwrap().starts_with(b"data: "));
    response
}

#[tokio::test]
async fn a_body_or_its_events_settle_up_or_down_whatever_the_client_asks_for() {
    let books = Books::open();
    let gateway = books.gateway(&tokens(USAGE)).await;
    echo(&gateway, &[("accept-encoding", "gzip"), ("range", "bytes=0-1")], usage("7")).await;
    books.until_charged(7).await;
    echo(&gateway, &[], usage("5000")).await;
    books.until_charged(5_007).await;
    let events = [usage("1"), usage("20"), usage("null"), "[DONE]".into()]
        .map(|data| format!("data: {data}\r\n\r\n"));
    echo(&gateway, &[("echo-content-type", "text/event-stream; charset=utf-8")], events.concat())
        .await;
    books.until_charged(5_027).await;
    echo(&gateway, &[], format!(r#"[{{"image":"{}"}},{}]"#, "a".repeat(6 << 20), usage("3"))).await;
    books.until_charged(5_030).await;
    assert_eq!(gateway.metric("weir_costs_unread_total").await, 0.0);
}

#[tokio::test]
async fn a_cost_that_cannot_be_read_keeps_the_estimate_and_is_counted() {
    let books = Books::open();
    let gateway = books.gateway(&tokens(USAGE)).await;
    let compressed = [("echo-content-encoding", "br")];
    let cases = [
        (&[][..], "{}".to_owned(), "missing", 1.0),
        (&[], usage("-5"), "negative", 1.0),
        (&[], usage("true"), "not_a_number", 1.0),
        (&[], usage("99999999999999999999999"), "too_large", 1.0),
        (&compressed, usage("5"), "compressed", 1.0),
    ];
    for (sent, (headers, body, reason, count)) in (1..).zip(cases) {
        echo(&gateway, headers, body).await;
        let series = format!(r#"weir_costs_unread_total{{limit="tokens",reason="{reason}"}}"#);
        assert_eq!(gateway.metric(&series).await, count, "{reason}");
        books.until_charged(sent * 1_000).await;
    }
    gateway.until_logged("settle_from found no cost", 1).await;
}

#[tokio::test]
async fn a_header_or_a_trailer_settles_though_the_client_takes_no_trailers() {
    let books = Books::open();
    let gateway = books.gateway(&tokens("header:X-Cost")).await;
    echo(&gateway, &[("echo-x-cost", "12")], String::new()).await;
    books.until_charged(12).await;
    assert_eq!(status(gateway.get("/trailer/3000")).await, 200);
    books.until_charged(3_012).await;
}

#[tokio::test]
async fn a_trailer_after_a_body_of_known_length_settles_for_an_http_1_client() {
    let books = Books::open();
    let gateway = books.gateway(&(tokens("header:x-cost") + "[proxy]\nhttp2 = true\n")).await;
    assert_eq!(gateway.get("/sized").send().await.unwrap().text().await.unwrap(), "a");
    books.until_charged(7).await;
}

#[tokio::test]
async fn a_last_cost_that_cannot_be_read_is_counted_and_settles_no_lower_than_the_estimate() {
    let books = Books::open();
    let gateway = books.gateway(&tokens(USAGE)).await;
    for (first, charged, count) in [("0", 1_000, 1.0), ("4000", 5_000, 2.0)] {
        let events = [first, "-1"].map(|cost| format!("data: {}\n\n", usage(cost))).concat();
        echo(&gateway, &[("echo-content-type", "text/event-stream")], events).await;
        assert_eq!(gateway.metric("weir_costs_unread_total").await, count);
        books.until_charged(charged).await;
    }
}

#[tokio::test]
async fn streams_and_websockets_hold_places_across_gateways_until_their_clients_hang_up() {
    let books = Books::open();
    let limits = tokens(USAGE) + STREAMS;
    let (a, b) = (books.gateway(&limits).await, books.gateway(&limits).await);
    let streams = [endless(&a.client, &a).await, endless(&b.client, &b).await];
    let socket =
        tokio_tungstenite::connect_async(a.url("/socket").replace("http", "ws")).await.unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;
    for gateway in [&a, &b] {
        assert_eq!(status(gateway.get("/trailer/1")).await, 429);
    }
    books.until_charged(3_000).await;
    drop(streams);
    books.until_in_flight(1).await;
    books.until_charged(3_060).await;
    drop(socket);
    books.until_in_flight(0).await;
    assert_eq!(b.statuses("/trailer/1", &[], 20).await, [200; 20]);
}

#[tokio::test]
async fn a_gateway_that_cuts_streams_at_shutdown_settles_them_and_frees_their_places() {
    let books = Books::open();
    let mut gateway = books.gateway(&(tokens(USAGE) + STREAMS)).await;
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let _streams = [endless(&gateway.client, &gateway).await, endless(&http2, &gateway).await];
    let _socket = tokio_tungstenite::connect_async(gateway.url("/socket").replace("http", "ws"))
        .await
        .unwrap();
    books.until_in_flight(3).await;
    gateway.process.terminate();
    eventually("the gateway has exited", async || gateway.process.exit_status().is_some()).await;
    books.until_charged(3_060).await;
    books.until_in_flight(0).await;
}

#[tokio::test]
async fn a_request_that_never_reached_the_upstream_costs_nothing() {
    let closed = Port::reserve();
    for http2 in [false, true] {
        let limit = tokens(USAGE).replace("1000000/month", "1000/month");
        let proxy = format!("upstream = 'http://{}'\n[proxy]\nhttp2 = {http2}\n", closed.address());
        assert_eq!(Gateway::start(&(proxy + &limit)).statuses("/", &[], 10).await, [502; 10]);
    }
}

#[tokio::test]
async fn an_upload_that_is_broken_off_keeps_its_estimate_and_a_private_cost_header_counts() {
    let books = Books::open();
    let gateway = books.gateway(&tokens("header:x-cost")).await;
    let mut client = Wire::to(gateway.address()).await;
    let head = "POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n";
    client.send(&format!("{head}1\r\nx\r\n")).await.unwrap();
    books.until_charged(1_000).await;
    client.send("no size\r\n").await.unwrap();
    assert!(client.head().await.starts_with("HTTP/1.1 400"));
    echo(&gateway, &[("echo-x-cost", "12"), ("echo-connection", "x-cost")], String::new()).await;
    books.until_charged(1_012).await;
}
