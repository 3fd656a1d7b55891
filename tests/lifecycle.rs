//! Reloading, draining, and the limits on connections.

use std::{fs, sync::Arc, time::Instant};

use axum::Router;
use tokio::{net::TcpStream, sync::Barrier};
use weir_testkit::eventually;

use crate::support::*;

#[tokio::test]
async fn a_changed_file_or_sighup_reloads_without_resetting_buckets() {
    let config = |burst, mode| {
        format!("[[limit]]\nname = 'api'\nrate = '1/day'\nburst = {burst}\nmode = '{mode}'\n")
    };
    let gateway = Gateway::start(&config(2, "shadow"));
    assert_eq!(gateway.statuses("/", &[], 3).await, [200; 3]);

    fs::write(gateway.config_path(), config(3, "enforce")).unwrap();
    gateway.until_logged("reloaded", 1).await;
    assert_eq!(gateway.statuses("/", &[], 2).await, [200, 429]);

    fs::write(gateway.config_path(), config(9, "enfarce")).unwrap();
    gateway.until_logged("line 5: \\\"enfarce", 1).await;
    assert_eq!(gateway.statuses("/", &[], 1).await, [429]);
    gateway.process.hang_up();
    gateway.until_logged("the old limits stay", 2).await;

    fs::write(gateway.config_path(), format!("max_waiters = 5\n{}", config(4, "enforce"))).unwrap();
    gateway.process.hang_up();
    gateway.until_logged("need a restart", 1).await;
    assert_eq!(gateway.health().await["last_reload"]["ok"], false);
    assert_eq!(gateway.metric("weir_reload_failed").await, 1.0);
    assert_eq!(gateway.metric(r#"outcome="ok""#).await, 1.0);
    assert_eq!(gateway.statuses("/", &[], 2).await, [200, 429]);
}

/// A gateway whose one request stays in the upstream until the barrier is passed again.
async fn with_a_request_in_flight(
    server: &str,
) -> (Gateway, Arc<Barrier>, tokio::task::JoinHandle<Option<String>>) {
    let barrier = Arc::new(Barrier::new(2));
    let held = barrier.clone();
    let app = Router::new().fallback(move || async move {
        held.wait().await;
        held.wait().await;
        "done"
    });
    let gateway = Gateway::start(&format!("{}[server]\n{server}\n{ROOMY}", upstream(app).await));
    let request = gateway.get("/").send();
    let response = tokio::spawn(async { request.await.ok()?.text().await.ok() });
    barrier.wait().await;
    (gateway, barrier, response)
}

#[tokio::test]
async fn sigterm_finishes_requests_in_flight_and_takes_no_more() {
    let (mut gateway, barrier, response) =
        with_a_request_in_flight("drain_timeout = '1h'\nheader_timeout = '1h'").await;
    let _silent = TcpStream::connect(gateway.address()).await.unwrap();
    gateway.process.terminate();
    eventually("it stops accepting", async || TcpStream::connect(gateway.address()).await.is_err())
        .await;
    assert!(gateway.process.exit_status().is_none());
    barrier.wait().await;
    assert_eq!(response.await.unwrap().unwrap(), "done");
    eventually("it exits with 0", async || {
        gateway.process.exit_status().is_some_and(|status| status.success())
    })
    .await;
}

#[tokio::test]
async fn the_drain_has_a_deadline() {
    let (mut gateway, _barrier, response) =
        with_a_request_in_flight("drain_timeout = '200ms'").await;
    gateway.process.terminate();
    eventually("it exits", async || gateway.process.exit_status().is_some()).await;
    assert_eq!(response.await.unwrap(), None);
}

#[tokio::test]
async fn connections_over_the_limit_are_told_so() {
    let (gateway, barrier, response) = with_a_request_in_flight("max_connections = 1").await;
    let refusal = gateway.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    assert!(
        refusal.starts_with("HTTP/1.1 503") && refusal.ends_with("\r\n\r\ntoo many connections\n"),
        "{refusal}"
    );
    assert_eq!(gateway.admin("/healthz").await, "ok\n");
    barrier.wait().await;
    assert_eq!(response.await.unwrap().unwrap(), "done");
}

#[tokio::test]
async fn headers_that_are_too_large_or_too_slow_are_refused() {
    let gateway = Gateway::start(&format!(
        "[server]\nheader_timeout = '500ms'\nidle_timeout = '1500ms'\n{ROOMY}"
    ));
    let with_key = |bytes| {
        format!(
            "GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\nkey: {}\r\n\r\n",
            "k".repeat(bytes)
        )
    };
    assert!(gateway.raw(&with_key(30_000)).await.starts_with("HTTP/1.1 200"));
    assert!(gateway.raw(&with_key(33_000)).await.starts_with("HTTP/1.1 431"));
    assert!(gateway.raw("\0nonsense\r\n\r\n").await.starts_with("HTTP/1.1 400"));

    let started = Instant::now();
    let refusal = gateway.raw("GET / HTTP/1.1\r\nhost: a\r\n").await;
    assert!(
        refusal.starts_with("HTTP/1.1 408")
            && refusal.ends_with("\r\n\r\nthe headers took too long\n"),
        "{refusal}"
    );
    assert!(started.elapsed().as_millis() >= 500);
    assert_eq!(gateway.raw("").await, "");

    let started = Instant::now();
    assert!(gateway.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n").await.ends_with("\r\n\r\nok\n"));
    assert!(started.elapsed().as_millis() >= 1_500, "an idle connection has longer");
}

#[tokio::test]
async fn the_admin_listener_is_read_only() {
    let gateway = Gateway::start(ROOMY);
    assert_eq!(status(gateway.client.post(gateway.admin_url("/status"))).await, 405);
    assert_eq!(status(gateway.client.get(gateway.admin_url("/reset"))).await, 404);
    assert_eq!(gateway.get("/metrics").send().await.unwrap().text().await.unwrap(), "ok\n");
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_connection() {
    let chunks =
        || futures_util::stream::repeat(Ok::<_, std::convert::Infallible>(vec![7; 65_536]));
    let endless =
        Router::new().fallback(move || async move { axum::body::Body::from_stream(chunks()) });
    let server = "[server]\nmax_connections = 1\nidle_timeout = '500ms'";
    let gateway = Gateway::start(&format!("{}{server}\n{ROOMY}", upstream(endless).await));
    let _unread = gateway.get("/").send().await.unwrap();
    let is_served =
        async || gateway.get("/").send().await.is_ok_and(|response| response.status() == 200);
    eventually("its place is free", is_served).await;
}
