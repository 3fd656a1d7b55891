//! HTTP/2, where many requests share a connection and must not hold each other up.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{Router, body::Body, routing::any};
use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, time::sleep};
use weir_testkit::eventually;

use crate::{support::*, wire::Wire};

const PIECE: usize = 16 << 10;

/// An HTTP/2 upstream that allows so many streams a connection.
struct Upstream {
    line: String,
    connections: Arc<AtomicUsize>,
    /// The bytes that `/endless` has given.
    poured: Arc<AtomicUsize>,
}

fn endless(poured: Arc<AtomicUsize>) -> impl stream::Stream<Item = Result<Bytes, Infallible>> {
    stream::repeat_with(move || {
        poured.fetch_add(PIECE, SeqCst);
        Ok(Bytes::from_static(&[0; PIECE]))
    })
}

async fn upstream_allowing(streams: u32) -> Upstream {
    let [connections, poured] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let (open, counter) = (connections.clone(), poured.clone());
    let cookies = || axum::response::AppendHeaders(vec![("set-cookie", "x".repeat(300)); 110]);
    let app = Router::new()
        .route("/endless", any(async move || Body::from_stream(endless(counter))))
        .route(
            "/open",
            any(async || Body::from_stream(stream::pending::<Result<Bytes, Infallible>>())),
        )
        .route("/deaf", any(async |_body: Body| std::future::pending::<()>().await))
        .route("/late", any(async || sleep(Duration::from_millis(1_500)).await))
        .route("/cookies", any(async move || cookies()))
        .route("/", any(async |body: Bytes| vec![0; body.len().max(1 << 20)]));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let line = format!("upstream = 'http://{}'\n", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tcp.set_nodelay(true).unwrap();
            let connection = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                .max_concurrent_streams(streams)
                .initial_stream_window_size(64 << 10)
                .initial_connection_window_size(1 << 30)
                .serve_connection(TokioIo::new(tcp), TowerToHyperService::new(app.clone()));
            let open = open.clone();
            open.fetch_add(1, SeqCst);
            tokio::spawn(async move {
                let _ = connection.await;
                open.fetch_sub(1, SeqCst);
            });
        }
    });
    Upstream { line, connections, poured }
}

fn in_front_of(upstream: &Upstream, proxy: &str) -> Gateway {
    Gateway::start(&format!("{}[proxy]\nhttp2 = true\n{proxy}\n{ROOMY}", upstream.line))
}

fn http2_client() -> reqwest::Client {
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge();
    client.timeout(Duration::from_secs(20)).build().unwrap()
}

async fn until_still(bytes: &AtomicUsize) {
    eventually("every buffer is full", async || {
        let before = bytes.load(SeqCst);
        sleep(Duration::from_millis(500)).await;
        before > 0 && bytes.load(SeqCst) == before
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_that_stop_reading_hold_up_nobody_and_little_memory() {
    const PAUSED: usize = 120;
    let upstream = upstream_allowing(1_000).await;
    let gateway = in_front_of(&upstream, "");
    // On HTTP/2, so that what is poured is in the gateway and not in the kernel's buffers.
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge();
    let client = client.http2_initial_stream_window_size(1).build().unwrap();
    let paused = join_all((0..PAUSED).map(|_| client.get(gateway.url("/endless")).send())).await;
    assert!(paused.iter().all(Result::is_ok));
    until_still(&upstream.poured).await;
    for _ in 0..5 {
        assert_eq!(status(http2_client().get(gateway.url("/"))).await, 200);
    }
    assert!(upstream.poured.load(SeqCst) / PAUSED < 1 << 20, "{:?}", upstream.poured);
}

#[tokio::test(flavor = "multi_thread")]
async fn uploads_that_the_upstream_does_not_read_hold_up_no_others_on_their_connection() {
    let upstream = upstream_allowing(1_000).await;
    let (gateway, client) = (in_front_of(&upstream, ""), http2_client());
    let sent = Arc::new(AtomicUsize::new(0));
    assert_eq!(status(client.get(gateway.url("/"))).await, 200);
    for _ in 0..8 {
        let body = reqwest::Body::wrap_stream(endless(sent.clone()).boxed());
        tokio::spawn(client.post(gateway.url("/deaf")).body(body).send());
    }
    until_still(&sent).await;
    assert_eq!(status(client.post(gateway.url("/")).body(vec![0; 1 << 20])).await, 200);
}

#[tokio::test]
async fn connections_are_added_as_streams_need_them_and_closed_when_idle() {
    for (allowed, streams, connections) in [(100, 100, 2), (5, 23, 5)] {
        let upstream = upstream_allowing(allowed).await;
        let gateway = in_front_of(&upstream, "response_timeout = '10s'");
        let open = join_all((0..streams).map(async |_| {
            let mut wire = Wire::to(gateway.address()).await;
            wire.send("GET /open HTTP/1.1\r\n\r\n").await.unwrap();
            assert!(wire.head().await.starts_with("HTTP/1.1 200"));
            wire
        }))
        .await;
        assert_eq!(gateway.statuses("/", &[], 3).await, [200; 3]);
        assert!((connections..=connections + 1).contains(&upstream.connections.load(SeqCst)));
        drop(open);
        eventually("they are closed", async || upstream.connections.load(SeqCst) == 0).await;
        assert_eq!(status(gateway.get("/")).await, 200);
    }
}

#[tokio::test]
async fn a_call_with_a_deadline_is_waited_for_until_then() {
    let upstream = upstream_allowing(100).await;
    let (gateway, client) = (in_front_of(&upstream, "response_timeout = '300ms'"), http2_client());
    let call = async |kind, (name, deadline): (&str, &str)| {
        let request = client.post(gateway.url("/late")).header("content-type", kind);
        status(request.header(name, deadline)).await
    };
    let calls = [
        ("application/grpc", ("grpc-timeout", "120S")),
        ("application/grpc", ("grpc-timeout", "99999999H")),
        ("application/grpc-web+proto", ("grpc-timeout", "2M")),
        ("application/connect+proto", ("connect-timeout-ms", "120000")),
        ("application/grpc", ("grpc-timeout", "400000u")),
        ("application/grpc", ("grpc-timeout", "soon")),
        ("text/plain", ("grpc-timeout", "120S")),
    ];
    let statuses = join_all(calls.map(|(kind, deadline)| call(kind, deadline))).await;
    assert_eq!(statuses, [200, 200, 200, 200, 504, 504, 504]);

    let capped = in_front_of(&upstream, "response_timeout = '300ms'\nmax_deadline = '500ms'");
    let request = client.post(capped.url("/late")).header("content-type", "application/grpc");
    assert_eq!(status(request.header("grpc-timeout", "120S")).await, 504);
}

#[tokio::test]
async fn each_call_has_its_own_time_whatever_the_one_before_it_had() {
    let upstream = upstream_allowing(100).await;
    let (gateway, client) = (in_front_of(&upstream, "response_timeout = '300ms'"), http2_client());
    let call = async |path, deadline| {
        let request = client.post(gateway.url(path)).header("content-type", "application/grpc");
        status(request.header("grpc-timeout", deadline)).await
    };
    // Whether this one is in time depends on the machine.
    call("/", "400m").await;
    assert_eq!(call("/late", "120S").await, 200);
    assert_eq!(call("/late", "400m").await, 504);
}

#[tokio::test]
async fn many_cookies_pass_from_an_http2_upstream_too() {
    let upstream = upstream_allowing(100).await;
    let answer = in_front_of(&upstream, "").raw("GET /cookies HTTP/1.0\r\n\r\n").await;
    assert_eq!(answer.matches("set-cookie").count(), 110, "{answer:.99}");
}

/// An upstream that reads each request whole, and then resets the first stream of all for
/// `reason`. Others are echoed. Gives its config line, and how many requests it has had.
async fn resetting_once(reason: h2::Reason) -> (String, Arc<AtomicUsize>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let line = format!("upstream = 'http://{}'\n", listener.local_addr().unwrap());
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    tokio::spawn(async move {
        let mut server = h2::server::Builder::new();
        server.initial_window_size(1 << 20).initial_connection_window_size(1 << 20);
        let tcp = listener.accept().await.unwrap().0;
        let mut connection = server.handshake::<_, Bytes>(tcp).await.unwrap();
        while let Some(Ok((mut request, mut respond))) = connection.accept().await {
            let is_first = counter.fetch_add(1, SeqCst) == 0;
            tokio::spawn(async move {
                let mut body = Vec::new();
                while let Some(data) = request.body_mut().data().await {
                    body.extend(data.unwrap());
                }
                if is_first {
                    return respond.send_reset(reason);
                }
                let mut echo = respond.send_response(http::Response::new(()), false).unwrap();
                echo.send_data(body.into(), true).unwrap();
            });
        }
    });
    (line, requests)
}

#[tokio::test]
async fn a_short_post_is_sent_again_only_if_the_upstream_says_it_did_nothing() {
    for (reason, bytes, expected) in [
        (h2::Reason::REFUSED_STREAM, 0, (200, 2)),
        (h2::Reason::REFUSED_STREAM, 60_000, (200, 2)),
        (h2::Reason::REFUSED_STREAM, 100_000, (502, 1)),
        (h2::Reason::INTERNAL_ERROR, 10, (502, 1)),
    ] {
        let (line, requests) = resetting_once(reason).await;
        let gateway = Gateway::start(&format!("{line}proxy.http2 = true\n{ROOMY}"));
        let body: Vec<u8> = (0..bytes).map(|at: u32| (at % 251) as u8).collect();
        let response =
            http2_client().post(gateway.url("/")).body(body.clone()).send().await.unwrap();
        let status = response.status().as_u16();
        assert_eq!((status, requests.load(SeqCst)), expected, "{reason}, {bytes} bytes");
        assert!(status != 200 || response.bytes().await.unwrap() == body);
    }
}
