//! Metrics.

use metrics_exporter_prometheus::PrometheusBuilder;
use tower_weir::{Limit, Limiter, Quota, RateLimitLayer};
use weir_testkit::{Server, eventually};

use crate::support::*;

#[tokio::test]
async fn decisions_are_counted_by_limit_outcome_and_source() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (_guard, mut server) = (metrics::set_default_local_recorder(&recorder), Server::start());
    let limiter = ready(on(server.url())).await;
    let layer = RateLimitLayer::new(
        limiter.clone(),
        policy([Limit::new("api", Quota::per_day(2)), once("new").shadow(true)]),
    );
    assert_eq!(statuses(&layer, (0..5).map(|_| get("/"))).await, [200, 200, 429, 429, 429]);
    server.kill();
    eventually("the breaker opens", async || !limiter.health().is_healthy()).await;
    assert_eq!(status(&layer, from("10.0.0.2:1")).await, 200);
    let text = recorder.handle().render();
    for line in [
        r#"weir_decisions_total{limit="api",outcome="allowed",source="redis"} 2"#,
        r#"weir_decisions_total{limit="api",outcome="denied",source="cache"}"#,
        r#"weir_decisions_total{limit="api",outcome="allowed",source="fallback"} 1"#,
        r#"weir_decisions_total{limit="new",outcome="shadow_denied",source="redis"} 1"#,
        r#"weir_redis_errors_total{kind="connection"}"#,
        &format!(r#"weir_breaker_open{{node="{}"}} 1"#, server.address()),
        "weir_redis_call_duration_seconds_count",
        "weir_local_buckets",
    ] {
        assert!(text.contains(line), "{line} in {text}");
    }
}

#[tokio::test]
async fn many_clients_make_no_new_series() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let limiter = Limiter::builder().local_capacity(100).build().unwrap();
    for client in 0..5_000 {
        assert!(
            limiter.check(&bucket(&client.to_string(), Quota::per_day(1)), 1).await.is_allowed()
        );
    }
    let text = recorder.handle().render();
    assert_eq!(text.lines().filter(|line| line.starts_with("weir_")).count(), 2, "{text}");
    assert!(
        text.contains(
            r#"weir_decisions_total{limit="api",outcome="allowed",source="memory"} 5000"#
        )
    );
}

#[tokio::test]
async fn a_server_that_closes_an_idle_connection_causes_no_error() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let server = Server::start_with("timeout 1");
    let (limiter, probes) = (ready(on(server.url())).await, server.calls("eval"));
    eventually("it has connected twice more", async || server.calls("eval") >= probes + 2).await;
    let text = recorder.handle().render();
    assert!(limiter.health().is_healthy() && !text.contains("weir_redis_errors_total{"), "{text}");
}

#[tokio::test]
async fn a_request_that_hangs_up_and_keeps_its_tokens_is_counted() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let (_guard, server) = (metrics::set_default_local_recorder(&recorder), Server::start());
    let limiter = ready(on(server.url())).await;
    let layer = RateLimitLayer::new(limiter.clone(), policy([once("api")]));
    assert_eq!(futures_util::FutureExt::now_or_never(status(&layer, get("/"))), None);
    limiter.flush(std::time::Duration::from_secs(30)).await.unwrap();
    assert!(recorder.handle().render().contains(r#"outcome="allowed",source="redis"} 1"#));
}
