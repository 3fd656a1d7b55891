//! The shipped nginx config, in front of three gateways.

use axum::{
    Router,
    extract::WebSocketUpgrade,
    routing::{any, post},
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, future::join_all};
use http::HeaderMap;
use reqwest::Client;
use weir_testkit::Server;

use crate::{program::Program, support::*};

const SHIPPED: &str = include_str!("../../deploy/compose/nginx.conf");

struct Site {
    nginx: Program,
    _gateways: [Gateway; 3],
    _redis: Server,
}

/// Each address may send 1,000 requests, and the key `spent` none.
async fn site() -> Site {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |socket| {
            let (sink, messages) = socket.split();
            let _ = messages.forward(sink).await;
        })
    };
    let app = Router::new()
        .route("/", post(async |body: Bytes| body.len().to_string()))
        .route("/headers", any(async |headers: HeaderMap| format!("{headers:?}")))
        .route("/socket", any(echo));
    let redis = Server::start();
    let config = format!(
        "{}trusted_proxies = '127.0.0.1'\n[redis]\nurls = '{}'\ntimeout = '5s'\n{ROOMY}\
         key = 'header:key'\noverrides = {{ spent = {{ rate = '0/s' }} }}",
        upstream(app).await,
        redis.url()
    );
    let gateways = [(); 3].map(|()| Gateway::start(&config));
    let servers = gateways.each_ref().map(|gateway| format!("server {};", gateway.address()));
    let nginx = Program::nginx(|port| {
        let listen = format!("listen {};", port.address());
        let fixed = SHIPPED.replace("resolver 127.0.0.11 valid=2s ipv6=off;", "");
        fixed
            .replace("server gateway:8080 resolve;", &servers.concat())
            .replace("listen 8080;", &listen)
    });
    Site { nginx, _gateways: gateways, _redis: redis }
}

fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn denied_uploads_get_429_and_cost_other_clients_nothing() {
    let site = site().await;
    let send = async |(key, bytes): (&str, usize)| {
        let (client, mut statuses) = (client(), Vec::new());
        for _ in 0..20 {
            let request = client.post(site.nginx.url()).header("key", key).body(vec![0; bytes]);
            statuses.push(status(request).await);
        }
        statuses
    };
    let denied = [500, 60_000, 100_000, 500_000, 5_000_000].map(|bytes| ("spent", bytes));
    let others = [0, 500, 500_000].map(|bytes| ("other", bytes));
    let (denied, others) = tokio::join!(join_all(denied.map(send)), join_all(others.map(send)));
    assert_eq!((denied.concat(), others.concat()), (vec![429; 100], vec![200; 60]));
    let log = site.nginx.log();
    assert!(!log.contains("[error]") && !log.contains("disabled"), "{log}");
}

#[tokio::test]
async fn a_websocket_passes() {
    let site = site().await;
    let url = format!("ws://{}/socket", site.nginx.port.address());
    let (mut socket, response) = tokio_tungstenite::connect_async(url).await.unwrap();
    assert!(response.headers().contains_key("ratelimit"));
    socket.send("hello".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap().to_text().unwrap(), "hello");
}

#[tokio::test]
async fn what_a_client_says_of_itself_reaches_nobody() {
    let site = site().await;
    let claims = [
        "x-real-ip",
        "forwarded",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-plan",
    ];
    let request = client().get(site.nginx.url() + "headers");
    let request = claims.iter().fold(request, |request, name| request.header(*name, "192.0.2.9"));
    let seen = request.send().await.unwrap().text().await.unwrap();
    assert!(!seen.contains("192.0.2.9") && seen.contains(r#""x-real-ip": "127.0.0.1""#), "{seen}");
}

#[tokio::test(flavor = "multi_thread")]
async fn as_an_upstream_it_loses_no_post_when_it_retires_an_http2_connection() {
    let nginx = Program::nginx(|port| {
        format!("server {{ listen {} http2; keepalive_requests 100; return 200; }}", port.address())
    });
    let limit = "[[limit]]\nname = 'api'\nrate = '9999/day'";
    let gateway =
        Gateway::start(&format!("upstream = '{}'\nproxy.http2 = true\n{limit}", nginx.url()));
    let posts = (0..2_000).map(|_| status(gateway.client.post(gateway.url("/")).body("abc")));
    let statuses: Vec<u16> = futures_util::stream::iter(posts).buffer_unordered(12).collect().await;
    assert_eq!(statuses.iter().filter(|status| **status != 200).count(), 0, "{}", gateway.log());
}
