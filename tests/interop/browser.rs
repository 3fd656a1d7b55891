//! A page in Chromium calls the gateway from another origin.

use std::fs;

use axum::{Router, response::Html, routing::get};

use weir_testkit::eventually;

use crate::{chromium::Chromium, support::*};

/// Makes four calls that each need a preflight, and posts what it could read to its own server.
const PAGE: &str = r#"<!doctype html><script type="module">
const [gateway, seen] = [new URLSearchParams(location.search).get("gateway"), []];
for (const call of [1, 2, 3, 4]) {
    try {
        const options = { method: "PUT", headers: { authorization: "Bearer " + location.port } };
        const response = await fetch(gateway + call, options);
        const limit = response.ok ? null : (await response.json()).limit;
        const headers = ["retry-after", "ratelimit"].map(name => response.headers.get(name));
        seen.push([response.status, limit, ...headers]);
    } catch {
        seen.push("unreadable");
    }
}
await fetch("/", { method: "POST", body: JSON.stringify(seen) });
</script>"#;

/// The page's server.
struct Page {
    origin: String,
    reports: std::sync::mpsc::Receiver<String>,
}

impl Page {
    async fn serve() -> Self {
        let (sender, reports) = std::sync::mpsc::channel();
        let routes = get(Html(PAGE)).post(async move |seen: String| sender.send(seen).unwrap());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().route("/", routes)).into_future());
        Self { origin, reports }
    }

    async fn call(&self, gateway: &Gateway) -> Vec<serde_json::Value> {
        let api = format!("http://api.example.com:{}/v1/", gateway.address().port());
        let _browser = Chromium::open(&format!("{}/?gateway={api}", self.origin)).await;
        let mut report = None;
        eventually("the page reports", async || {
            report = self.reports.try_recv().ok();
            report.is_some()
        })
        .await;
        serde_json::from_str(&report.unwrap()).unwrap()
    }
}

#[tokio::test]
async fn the_site_s_app_reads_a_429_and_its_retry_after_and_another_page_does_not() {
    let (app, stranger, site) = (Page::serve().await, Page::serve().await, example_site());
    let config = site.path().join("site.toml");
    let text = fs::read_to_string(&config).unwrap();
    fs::write(&config, text.replace("https://app.example.com", &app.origin)).unwrap();
    let gateway = Gateway::start_with(None, &["--config", config.to_str().unwrap()]);

    let seen = app.call(&gateway).await;
    assert_eq!(
        seen.iter().map(|call| &call[0]).collect::<Vec<_>>(),
        [200, 200, 200, 429],
        "{seen:?}"
    );
    let [limit, retry_after, fields] = [1, 2, 3].map(|at| seen[3][at].as_str().unwrap());
    assert_eq!(limit, "api");
    // A token of 100 a day takes 864 s.
    assert!((1..=864).contains(&retry_after.parse().unwrap()), "{retry_after}");
    assert!(fields.starts_with(r#""api";r=0"#), "{fields}");

    assert_eq!(stranger.call(&gateway).await, ["unreadable"; 4]);
}
