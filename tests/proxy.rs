//! The gateway as a reverse proxy.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::{Request, WebSocketUpgrade},
    response::IntoResponse,
    routing::any,
};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, stream};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::{net::TcpListener, sync::mpsc, time::sleep};
use tonic::{Code, transport::Channel};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use weir_testkit::{Certificates, Port};

use crate::support::*;

/// Answers with the request as it arrived.
async fn describe(request: Request) -> impl IntoResponse {
    let (parts, body) = request.into_parts();
    let mut text = format!("{} {} {:?}\n", parts.method, parts.uri, parts.version);
    for (name, value) in &parts.headers {
        text += &format!("{name}: {}\n", value.to_str().unwrap());
    }
    text += str::from_utf8(&axum::body::to_bytes(body, 1 << 20).await.unwrap()).unwrap();
    (
        [
            ("connection", "x-hop"),
            ("x-hop", "1"),
            ("keep-alive", "timeout=5"),
            ("ratelimit", "\"own\";r=1"),
        ],
        text,
    )
}

async fn in_front_of(app: Router, config: &str) -> Gateway {
    Gateway::start(&format!("{}{config}\n{ROOMY}", upstream(app).await))
}

#[tokio::test]
async fn a_request_is_forwarded_as_it_came_less_its_hop_by_hop_headers() {
    let gateway = in_front_of(Router::new().fallback(describe), "").await;
    let response = gateway
        .raw(
            "GET /%zz/../A//b?q=%20 HTTP/1.1\r\nHost: shop.example\r\nConnection: close, upgrade, x-secret, x-forwarded-for\r\n\
             Upgrade: h2c\r\nX-Secret: 1\r\nProxy-Authorization: a\r\nTE: gzip\r\nX-Kept: 1\r\nX-Kept: 2\r\n\
             X-Forwarded-For: 9.9.9.9\r\nX-Forwarded-Proto: https\r\nForwarded: for=9.9.9.9\r\nX-Real-IP: 9.9.9.9\r\n\
             Transfer-Encoding: chunked\r\n\r\n4\r\nbody\r\n0\r\n\r\n",
        )
        .await;
    let (head, seen) = response.split_once("\r\n\r\n").unwrap();
    let mut lines: Vec<&str> = seen.lines().collect();
    lines.sort_unstable();
    let expected = [
        "GET /%zz/../A//b?q=%20 HTTP/1.1",
        "body",
        "host: shop.example",
        "transfer-encoding: chunked",
        "x-forwarded-for: 127.0.0.1",
        "x-forwarded-host: shop.example",
        "x-forwarded-proto: http",
        "x-kept: 1",
        "x-kept: 2",
    ];
    assert_eq!(lines, expected);
    assert!(!head.contains("x-hop") && !head.contains("keep-alive"), "{head}");
    assert!(head.contains("ratelimit: \"own\";r=1\r\nratelimit: \"api\";r=999"), "{head}");
    assert!(
        gateway
            .raw("CONNECT a:1 HTTP/1.1\r\nconnection: close\r\n\r\n")
            .await
            .starts_with("HTTP/1.1 501")
    );
}

#[tokio::test]
async fn a_trusted_proxys_word_and_a_base_path_are_passed_on() {
    let line = upstream(Router::new().fallback(describe)).await.replace("'\n", "/base/'\n");
    let gateway = Gateway::start(&format!(
        "{line}trusted_proxies = '127.0.0.1'\nproxy.preserve_host = false\n{ROOMY}"
    ));
    let request = gateway
        .get("/a?b")
        .header("x-forwarded-for", "9.9.9.9")
        .header("x-forwarded-for", "")
        .header("x-forwarded-proto", "https");
    let seen = request.header("host", "shop.example").send().await.unwrap().text().await.unwrap();
    for line in [
        "GET /base/a?b ",
        "-for: 9.9.9.9, 127.0.0.1\n",
        "-proto: https\n",
        "\nhost: 127.0.0.1:",
        "-host: shop.example",
    ] {
        assert!(seen.contains(line), "{line} in {seen}");
    }
    let climbing = gateway.raw("GET /%2e./base/a HTTP/1.1\r\nconnection: close\r\n\r\n").await;
    assert!(climbing.starts_with("HTTP/1.1 400"), "{climbing}");
}

#[tokio::test]
async fn http2_clients_reach_upstreams_of_either_version() {
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    for (config, version) in [("", "HTTP/1.1"), ("proxy.http2 = true", "HTTP/2.0")] {
        let gateway = in_front_of(Router::new().fallback(describe), config).await;
        let request = client
            .post(gateway.url("/"))
            .header("cookie", "a=1")
            .header("cookie", "b=2")
            .body("hello");
        let seen = request.send().await.unwrap().text().await.unwrap();
        for part in [
            version,
            "cookie: a=1; b=2\n",
            &format!("x-forwarded-host: {}", gateway.address()),
            "hello",
        ] {
            assert!(seen.contains(part), "{part} in {seen}");
        }
    }
}

#[tokio::test]
async fn grpc_keeps_its_trailers_and_streams_and_is_denied_as_grpc() {
    let (reporter, health) = tonic_health::server::health_reporter();
    let line = upstream(tonic::service::Routes::new(health).into_axum_router()).await;
    let gateway = Gateway::start(&format!("{line}[[limit]]\nname = 'api'\nrate = '3/day'"));
    let mut client =
        HealthClient::new(Channel::from_shared(gateway.url("")).unwrap().connect().await.unwrap());
    let about = |service: &str| HealthCheckRequest { service: service.to_owned() };
    let answer = client.check(about("")).await.unwrap();
    assert_eq!(answer.metadata().get("grpc-status").unwrap(), "0", "from the trailers");
    assert_eq!(client.check(about("other")).await.unwrap_err().code(), Code::NotFound);
    let mut updates = client.watch(about("")).await.unwrap().into_inner();
    assert_eq!(updates.message().await.unwrap().unwrap().status, 1);
    reporter.set_service_status("", tonic_health::ServingStatus::NotServing).await;
    assert_eq!(updates.message().await.unwrap().unwrap().status, 2);
    assert_eq!(client.check(about("")).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn a_websocket_costs_one_token_and_outlives_the_timeouts() {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |socket| {
            let (sink, messages) = socket.split();
            let _ = messages.forward(sink).await;
        })
    };
    let config = "server = { header_timeout = '300ms', idle_timeout = '300ms' }";
    let gateway = in_front_of(Router::new().route("/", any(echo)), config).await;
    let (mut socket, response) =
        tokio_tungstenite::connect_async(format!("ws://{}/", gateway.address())).await.unwrap();
    assert!(response.headers().contains_key("ratelimit"));
    for text in ["one", "two"] {
        sleep(Duration::from_millis(700)).await;
        socket.send(text.into()).await.unwrap();
        assert_eq!(socket.next().await.unwrap().unwrap().to_text().unwrap(), text);
    }
    assert_eq!(gateway.metric("weir_decisions_total").await, 1.0);
}

/// Each event comes back before the next is sent, so nothing can be buffering.
#[tokio::test]
async fn bodies_stream_both_ways_at_once() {
    let echo = async |body: Body| ([("content-type", "text/event-stream")], body);
    let gateway = in_front_of(Router::new().fallback(echo), "").await;
    let (events, mut queued) = mpsc::channel::<Result<&str, Infallible>>(1);
    events.send(Ok("data: first\n\n")).await.unwrap();
    let body = reqwest::Body::wrap_stream(stream::poll_fn(move |cx| queued.poll_recv(cx)));
    let mut response = gateway.client.post(gateway.url("/")).body(body).send().await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "data: first\n\n");
    events.send(Ok("data: second\n\n")).await.unwrap();
    assert_eq!(response.chunk().await.unwrap().unwrap(), "data: second\n\n");
    drop(events);
    assert_eq!(response.chunk().await.unwrap(), None);
}

fn counting() -> Router {
    Router::new().fallback(async |body: Body| {
        body.into_data_stream()
            .fold(0, async |total, chunk| total + chunk.unwrap().len())
            .await
            .to_string()
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gigabyte_upload_costs_one_token_and_is_not_held() {
    let gateway = in_front_of(counting(), "").await;
    let chunks = stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![7; 1 << 20]))).take(1 << 10);
    let response = gateway
        .client
        .put(gateway.url("/"))
        .body(reqwest::Body::wrap_stream(chunks))
        .send()
        .await
        .unwrap();
    assert_eq!(response.text().await.unwrap(), (1 << 30).to_string());
    assert_eq!(gateway.metric("weir_decisions_total").await, 1.0);
    if cfg!(target_os = "linux") {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", gateway.process.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        assert!(peak.trim_end_matches("kB").trim().parse::<u64>().unwrap() < 256 << 10, "{peak}");
    }
}

#[tokio::test]
async fn a_dead_upstream_is_502_and_a_slow_one_504_but_a_slow_upload_is_neither() {
    let nobody = Port::reserve();
    let gateway = Gateway::start(&format!("upstream = 'http://{}'\n{ROOMY}", nobody.address()));
    assert_eq!(status(gateway.get("/")).await, 502);
    gateway.until_logged("refused", 1).await;

    let app = counting().route("/hang", any(std::future::pending::<()>));
    let gateway = in_front_of(app, "proxy.response_timeout = '1s'").await;
    assert_eq!(status(gateway.get("/hang")).await, 504);
    let trickle = stream::repeat(()).take(20).then(async |()| {
        sleep(Duration::from_millis(100)).await;
        Ok::<_, Infallible>("x")
    });
    assert_eq!(
        status(gateway.client.put(gateway.url("/")).body(reqwest::Body::wrap_stream(trickle)))
            .await,
        200
    );
}

/// Answers with the HTTP version, which ALPN chooses.
async fn tls_upstream(certificates: &Certificates) -> u16 {
    let chain = vec![CertificateDer::from_pem_slice(&certificates.pem("cert")).unwrap()];
    let mut config = rustls::ServerConfig::builder_with_provider(
        rustls::crypto::aws_lc_rs::default_provider().into(),
    )
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_no_client_auth()
    .with_single_cert(chain, PrivateKeyDer::from_pem_slice(&certificates.pem("key")).unwrap())
    .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let (acceptor, listener) = (
        tokio_rustls::TlsAcceptor::from(Arc::new(config)),
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        loop {
            let Ok(tls) = acceptor.accept(listener.accept().await.unwrap().0).await else {
                continue;
            };
            let service = hyper::service::service_fn(async |request: http::Request<_>| {
                Ok::<_, Infallible>(http::Response::new(format!("{:?}", request.version())))
            });
            let server = hyper_util::server::conn::auto::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(tls), service).into_owned());
        }
    });
    port
}

#[tokio::test]
async fn an_https_upstream_must_have_a_trusted_certificate() {
    let (ours, theirs) = (Certificates::issue(&["localhost"]), Certificates::issue(&["localhost"]));
    let port = tls_upstream(&ours).await;
    for (ca, http2, answer) in [
        (&ours, false, "HTTP/1.1"),
        (&ours, true, "HTTP/2.0"),
        (&theirs, false, "the upstream failed\n"),
    ] {
        let gateway = Gateway::start(&format!(
            "upstream = 'https://localhost:{port}'\n[proxy]\nhttp2 = {http2}\nca_file = {:?}\n{ROOMY}",
            ca.path("ca")
        ));
        assert_eq!(gateway.get("/").send().await.unwrap().text().await.unwrap(), answer);
    }
}

#[tokio::test]
async fn an_upstreams_certificate_may_itself_be_the_trusted_one() {
    let certificates = Certificates::marked_as_ca(&[]);
    let port = tls_upstream(&certificates).await;
    for (trusted, expected) in [("cert", 200), ("ca", 502)] {
        let gateway = Gateway::start(&format!(
            "upstream = 'https://localhost:{port}'\nproxy.ca_file = {:?}\n{ROOMY}",
            certificates.path(trusted)
        ));
        assert_eq!(status(gateway.get("/")).await, expected);
        let cure = "put that very certificate in ca_file";
        gateway.until_logged(cure, usize::from(expected == 502)).await;
        assert_eq!(gateway.log().contains(cure), expected == 502);
    }
}
