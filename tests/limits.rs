//! Limits as flags and config files set them.

use std::time::{Duration, Instant};

use axum::{Router, extract::Path, http::StatusCode, routing::any};
use weir_testkit::Server;

use crate::support::*;

#[tokio::test]
async fn with_no_limit_given_it_runs_in_memory_and_prints_a_curl_line() {
    let gateway = Gateway::start_with(None, &[]);
    gateway.until_logged(&format!("curl -i {}", gateway.url("/")), 1).await;
    let response = gateway.get("/any/path").send().await.unwrap();
    assert_eq!(response.headers()["ratelimit-policy"], r#""default";q=20;w=2"#);
    assert_eq!(
        (response.status().as_u16(), &gateway.health().await["store"]),
        (200, &"memory".into())
    );
}

#[tokio::test]
async fn a_client_that_waits_retry_after_gets_in() {
    let (server, line) =
        (Server::start(), upstream(Router::new().fallback(async || "hello")).await);
    let flags = [
        "--redis",
        &server.url(),
        "--upstream",
        line.split('\'').nth(1).unwrap(),
        "--prefix",
        "shop",
        "--rate",
        "1/2s",
        "--burst",
        "2",
    ];
    let gateway = Gateway::start_with(None, &flags);
    let wait = loop {
        if let Some(wait) = gateway.get("/").send().await.unwrap().headers().get("retry-after") {
            break wait.to_str().unwrap().parse().unwrap();
        }
    };
    tokio::time::sleep(Duration::from_secs(wait)).await;
    assert_eq!(gateway.get("/").send().await.unwrap().text().await.unwrap(), "hello");
    assert_eq!(server.buckets("default").len(), 1);
}

#[tokio::test]
async fn every_key_of_a_limit_takes_effect() {
    let echo_status = async |Path(code): Path<u16>| StatusCode::from_u16(code).unwrap();
    let app = Router::new().route("/login/{code}", any(echo_status)).fallback(());
    let gateway = Gateway::start(&format!(
        r#"{}
        trusted_proxies = ["127.0.0.0/8"]
        client_ip_header = "cf-connecting-ip"
        headers = "both"
        exempt = {{ paths = ["/ip/free"], ips = ["192.0.2.0/24"] }}

        [[limit]]
        name = "ip"
        rate = "4/day"
        cost = 2
        paths = ["/ip"]
        methods = ["get"]
        overrides = {{ "203.0.113.7" = {{ rate = "1/day", burst = 6 }} }}

        [[limit]]
        name = "token"
        rate = "1/year"
        refill = "window"
        key = ["bearer", "path"]
        on_missing = "reject"
        paths = ["/token"]
        [limit.overrides."sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad /token/A"]
        rate = "2/year"

        [[limit]]
        name = "login"
        rate = "1/day"
        paths = ["/login"]
        refund_on = ["2xx", "503"]

        [[limit]]
        name = "queue"
        rate = "4/s"
        burst = 1
        key = "global"
        paths = ["/queue"]
        max_wait = "5s"
        "#,
        upstream(app).await
    ));
    let from = |address| [("cf-connecting-ip", address)];
    assert_eq!(gateway.statuses("/ip", &[], 3).await, [200, 200, 429]);
    assert_eq!(gateway.statuses("/ip", &from("203.0.113.7"), 4).await, [200, 200, 200, 429]);
    assert_eq!(gateway.statuses("/ip", &from("192.0.2.1"), 4).await, [200; 4]);
    assert_eq!(gateway.statuses("/ip/free", &[], 1).await, [200]);
    assert_eq!(status(gateway.client.post(gateway.url("/ip"))).await, 200);
    assert_eq!(gateway.get("/ip").send().await.unwrap().headers()["x-ratelimit-limit"], "4");

    let abc = [("authorization", "Bearer abc")];
    assert_eq!(gateway.statuses("/token/a", &[], 1).await, [400]);
    assert_eq!(gateway.statuses("/token/a", &abc, 3).await, [200, 200, 429]);
    assert_eq!(gateway.statuses("/token/b", &abc, 2).await, [200, 429]);

    for (code, seen) in [(204, 204), (503, 503), (401, 401), (204, 429)] {
        assert_eq!(gateway.statuses(&format!("/login/{code}"), &[], 1).await, [seen]);
    }

    let started = Instant::now();
    assert_eq!(gateway.statuses("/queue", &[], 3).await, [200; 3]);
    assert!(started.elapsed() >= Duration::from_millis(500));
}

#[tokio::test]
async fn denials_are_logged_as_json_by_digest_and_sampled() {
    let config = "[[limit]]\nname = 'trial'\nrate = '1/day'\nkey = 'header:key'\nmode = 'shadow'";
    let (gateway, started) =
        (Gateway::start_with(Some(config), &["--log-format", "json"]), Instant::now());
    assert_eq!(gateway.statuses("/", &[("key", "hunter2")], 200).await, [200; 200]);
    gateway.until_logged("would deny", 1).await;
    let log = gateway.log();
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let denials: Vec<_> =
        lines.iter().filter(|line| line["message"] == "shadow limit would deny").collect();
    assert!((1..=5 * (1 + started.elapsed().as_secs() as usize)).contains(&denials.len()));
    let digest = tower_weir::Limiter::in_memory().digest(&tower_weir::Identity::new("hunter2"));
    assert!(denials[0]["client"] == *digest && !log.contains("hunter2"));
    assert_eq!(gateway.metric("shadow_denied").await, 199.0);
}

#[tokio::test]
async fn a_key_that_is_not_forwarded_is_no_key() {
    let gateway = Gateway::start(&format!("{ROOMY}key = 'header:key'\non_missing = 'reject'"));
    assert_eq!(gateway.statuses("/", &[("key", "a"), ("connection", "key")], 1).await, [400]);
}

#[tokio::test]
async fn the_headers_can_be_those_of_draft_12() {
    let gateway = Gateway::start(&format!("headers = 'ietf-12'\n{ROOMY}cost = 2"));
    let response = gateway.get("/").send().await.unwrap();
    assert_eq!(response.headers()["ratelimit"], r#""api";a=998;w=87;c=2"#);
}
