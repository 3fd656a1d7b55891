//! The access log, and what the admin listener tells of reloads and of the upstream.

use std::{fs, time::Duration};

use axum::{Router, routing::get};
use http::StatusCode;
use serde_json::{Value, json};
use tokio::time::sleep;
use weir_testkit::{Port, Process, Server, eventually};

use crate::support::*;

#[tokio::test]
async fn the_access_log_has_one_line_a_request_and_no_query() {
    let slow = get(async || sleep(Duration::from_millis(300)).await);
    let upstream = upstream(Router::new().route("/slow", slow)).await;
    let config = format!("access_log = true\n{upstream}[[limit]]\nname = 'api'\nrate = '3/day'");
    let gateway = Gateway::start_with(Some(&config), &["--log-format", "json"]);
    assert_eq!(status(gateway.get("/slow?key=hunter2")).await, 200);
    assert!(gateway.get("/slow").timeout(Duration::from_millis(150)).send().await.is_err());
    gateway.until_logged("499", 1).await;
    gateway.raw("PUT /a\"b HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").await;
    assert_eq!(status(gateway.get("/")).await, 429);
    gateway.admin("/status").await;
    gateway.until_logged(r#""target":"access""#, 4).await;

    let log = gateway.log();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let lines: Vec<Value> = lines.filter(|line| line["target"] == "access").collect();
    let told = |line: &Value| json!([line["method"], line["path"], line["status"], line["limit"]]);
    assert_eq!(
        lines.iter().map(told).collect::<Value>(),
        json!([
            ["GET", "/slow", 200, null],
            ["GET", "/slow", 499, null],
            ["PUT", "/a\"b", 404, null],
            ["GET", "/", 429, "api"],
        ])
    );
    assert!(lines[0]["duration_ms"].as_f64().unwrap() >= 300.0 && !log.contains("hunter2"));
}

#[tokio::test]
async fn a_log_that_nobody_reads_holds_up_no_request() {
    let (port, admin, config) =
        (Port::reserve(), Port::reserve(), tempfile::NamedTempFile::new().unwrap());
    let (listen, admin) = (port.address(), admin.address());
    let settings =
        format!("listen = '{listen}'\nadmin = '{admin}'\naccess_log = true\nserver.workers = 1");
    fs::write(&config, format!("{settings}\n{ROOMY}")).unwrap();
    let mut command = binary();
    let (_unread, pipe) = std::io::pipe().unwrap();
    command.arg("--config").arg(config.path()).stdout(pipe.try_clone().unwrap()).stderr(pipe);
    let mut process = Process::spawn(&mut command).unwrap();
    let client =
        reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(30)).build().unwrap();
    let url = format!("http://{listen}/");
    eventually("it listens", async || client.get(&url).send().await.is_ok()).await;

    // More than the pipe and the queue hold.
    for _ in 0..18_000 {
        status(client.get(&url)).await;
    }
    eventually("the dropped lines are counted", async || {
        let metrics = client.get(format!("http://{admin}/metrics")).send().await.unwrap();
        !metrics.text().await.unwrap().contains("weir_log_lines_dropped_total 0")
    })
    .await;
    process.terminate();
    eventually("it exits", async || process.exit_status().is_some_and(|end| end.success())).await;
}

#[tokio::test]
async fn a_failed_reload_shows_in_the_status_and_a_metric_until_one_works() {
    let gateway = Gateway::start(ROOMY);
    assert_eq!(gateway.health().await["last_reload"], Value::Null);
    for (text, logged, failed) in
        [("brust = 1", "cannot reload", 1.0), ("burst = 1", "reloaded", 0.0)]
    {
        fs::write(gateway.config_path(), format!("{ROOMY}{text}")).unwrap();
        gateway.until_logged(logged, 1).await;
        let reload = &gateway.health().await["last_reload"];
        assert_eq!(reload["ok"], failed == 0.0);
        assert_eq!(reload["error"].to_string().contains("brust"), failed == 1.0);
        assert_eq!(gateway.metric("weir_reload_failed").await, failed);
    }
    for outcome in ["ok", "failed"] {
        assert_eq!(
            gateway.metric(&format!("weir_reloads_total{{outcome=\"{outcome}\"")).await,
            1.0
        );
    }
    assert_eq!(gateway.health().await["limits"][0]["quota"], "1000/day, burst 1");
}

#[tokio::test]
async fn the_upstream_s_statuses_and_times_are_counted_and_denials_are_not() {
    let app = Router::new()
        .route("/broken", get(async || StatusCode::INTERNAL_SERVER_ERROR))
        .route("/stuck", get(std::future::pending::<()>));
    let limit = "proxy.response_timeout = '1s'\n[[limit]]\nname = 'api'\nrate = '4/day'";
    let gateway = Gateway::start(&format!("{}{limit}", upstream(app).await));
    for (path, expected) in [("/broken", 500), ("/", 404), ("/", 404), ("/stuck", 504), ("/", 429)]
    {
        assert_eq!(status(gateway.get(path)).await, expected);
    }
    for (label, count) in [("500", 1.0), ("404", 2.0), ("timeout", 1.0), ("", 4.0)] {
        let series = format!("weir_upstream_responses_total{{status=\"{label}");
        assert_eq!(gateway.metric(&series).await, count, "{label}");
    }
    assert_eq!(gateway.metric("weir_upstream_duration_seconds_count").await, 3.0);
}

#[tokio::test]
async fn tokens_are_owed_until_redis_is_back() {
    let mut server = Server::stopped("");
    let gateway = Gateway::start(&format!("[redis]\nurls = '{}'\n{ROOMY}", server.url()));
    assert_eq!(gateway.statuses("/", &[], 7).await, [200; 7]);
    eventually("they are owed", async || gateway.metric("weir_owed_tokens").await == 7.0).await;
    server.restart();
    eventually("they are paid", async || gateway.metric("weir_owed_tokens").await == 0.0).await;
}

#[tokio::test]
async fn a_connection_from_another_address_gets_only_the_metrics_and_the_health() {
    let gateway = Gateway::start(ROOMY);
    let address = std::net::IpAddr::from([127, 0, 0, 6]);
    let client = reqwest::Client::builder().no_proxy().local_address(address).build().unwrap();
    for (path, expected) in
        [("/status", 401), ("/fleet", 401), ("/metrics", 200), ("/healthz", 200)]
    {
        assert_eq!(status(client.get(gateway.admin_url(path))).await, expected, "{path}");
    }
}
