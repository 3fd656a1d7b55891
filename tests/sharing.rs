//! Shares, classes and ceilings in the gateway.

use std::{fs, time::Duration};

use axum::{Router, body::Bytes, http::StatusCode, routing::post};
use futures_util::future::join_all;
use weir_testkit::Server;

use crate::{support::*, wire::Wire};

const FAIR: &str = "[[limit]]
name = 'all'
rate = '100/day'
key = 'global'
fair_by = 'header:x-tenant'

[[limit.class]]
name = 'paid'
when = { x-tier = 'paid' }
priority = 1
";

#[tokio::test]
async fn a_class_is_served_first_and_named_in_metrics_the_log_and_explain() {
    let redis = Server::start();
    let config =
        format!("access_log = true\n[redis]\nurls = '{}'\ntimeout = '5s'\n{FAIR}", redis.url());
    let gateway = Gateway::start_with(Some(&config), &["--log-format", "json"]);
    assert_eq!(gateway.statuses("/", &[("x-tenant", "noisy")], 100).await.last(), Some(&429));
    assert_eq!(gateway.statuses("/", &[("x-tenant", "quiet")], 3).await, [200; 3]);
    assert_eq!(
        gateway.statuses("/", &[("x-tenant", "noisy"), ("x-tier", "paid")], 9).await,
        [200; 9]
    );

    assert_eq!(gateway.metric(r#"class="paid""#).await, 9.0);
    assert_eq!(gateway.metric(r#"class="default""#).await, 103.0);
    gateway.until_logged(r#""class":"paid""#, 9).await;
    let (_, explained) = gateway.command("explain GET / -H x-tier:paid -H x-tenant:ada");
    assert!(
        explained.contains("  class: paid\n")
            && explained.contains("shared fairly by header:x-tenant"),
        "{explained}"
    );
}

#[test]
fn a_mistake_names_its_line_and_what_check_prints_means_the_same() {
    let check = |config: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config).unwrap();
        run(binary().arg("check").arg(file.path()))
    };
    for (from, to, expected) in [
        ("100/day", "100/month", "line 1: limit \"all\": fair_by needs"),
        ("priority = 1", "weight = 0", "line 7: limit \"all\": class \"paid\": the weight"),
        ("priority = 1", "[[limit.class]]\nname = 'b'\nwhen.x-tier = 'paid'", "line 10: "),
        ("priority = 1", "priorty = 1", "line 10: unknown key `priorty`"),
        ("[[limit.class]]", "[limit.class]", "a class with [[limit.class]]"),
    ] {
        let (code, printed) = check(&FAIR.replace(from, to));
        assert!(code != 0 && printed.contains(expected), "{printed}");
    }
    let (code, printed) = check(FAIR);
    assert!(code == 0 && printed.contains("weight = 1"), "{printed}");
    assert_eq!(check(&printed), (0, printed));
}

#[tokio::test]
async fn the_ceiling_falls_for_503s_and_not_for_slow_uploads() {
    let app = Router::new()
        .route("/", post(async |_: Bytes| ()))
        .fallback(StatusCode::SERVICE_UNAVAILABLE);
    let limit = "[[limit]]\nname = 'db'\nconcurrent = 10\nkey = 'global'\nadapt = { latency = '1s', min = 2 }";
    let gateway = Gateway::start(&format!("{}{limit}", upstream(app).await));
    join_all((0..8).map(async |_| {
        let mut client = Wire::to(gateway.address()).await;
        client.send("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 2\r\n\r\nx").await.unwrap();
        tokio::time::sleep(Duration::from_secs(3)).await;
        client.send("x").await.unwrap();
        assert!(client.head().await.starts_with("HTTP/1.1 200"));
    }))
    .await;
    for (requests, ceiling) in [(1, 10.0), (20, 2.0)] {
        assert_eq!(gateway.statuses("/busy", &[], requests).await, vec![503; requests]);
        assert_eq!(gateway.metric("weir_concurrency_ceiling").await, ceiling);
    }
}
