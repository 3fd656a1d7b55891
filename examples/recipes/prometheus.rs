//! The Prometheus recipe, on both versions of `metrics` at once.

use tower_weir::{Bucket, Identity, Quota};

use crate::support::two_instances;

mod on_024 {
    use prometheus_018 as metrics_exporter_prometheus;
    recipe!("prometheus");

    pub(super) fn handle() -> PrometheusHandle {
        install().unwrap()
    }
}

recipe!("prometheus");

#[tokio::test]
async fn each_version_gets_every_decision_once() {
    let (old, new) = (on_024::handle(), install().unwrap());
    let (_cluster, [limiter, _]) = two_instances().await;
    let bucket = Bucket::new("exported", Identity::global(), Quota::per_day(3)).unwrap();
    for _ in 0..3 {
        assert!(limiter.check(&bucket, 1).await.is_allowed());
    }
    for text in [old.render(), new.render()] {
        for line in [
            r#"weir_decisions_total{limit="exported",outcome="allowed",source="redis"} 3"#,
            r#"weir_redis_call_duration_seconds_bucket{le="0.025"}"#,
            "# HELP weir_decisions_total",
        ] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
