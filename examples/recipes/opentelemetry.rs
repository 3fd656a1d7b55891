//! The OpenTelemetry recipe, read back from the SDK's own exporter for tests.

use std::time::Duration;

use futures_util::FutureExt;
use opentelemetry_sdk::metrics::{
    InMemoryMetricExporter,
    data::{AggregatedMetrics, MetricData},
};
use tower_weir::{Bucket, Identity, Limiter, Quota};

include!(concat!(env!("OUT_DIR"), "/opentelemetry.rs"));

/// The sum of a metric's points.
fn read(provider: &SdkMeterProvider, exporter: &InMemoryMetricExporter, name: &str) -> f64 {
    provider.force_flush().unwrap();
    let last = exporter.get_finished_metrics().unwrap().pop().unwrap();
    let mut all = last.scope_metrics().flat_map(|scope| scope.metrics());
    match all.find(|metric| metric.name() == name).expect(name).data() {
        AggregatedMetrics::U64(MetricData::Sum(it)) => {
            it.data_points().map(|point| point.value() as f64).sum()
        }
        AggregatedMetrics::F64(MetricData::Gauge(it)) => {
            it.data_points().map(|point| point.value()).sum()
        }
        AggregatedMetrics::F64(MetricData::Histogram(it)) => {
            it.data_points().map(|point| point.count() as f64).sum()
        }
        other => panic!("{name} is {other:?}"),
    }
}

#[tokio::test]
async fn counters_gauges_and_histograms_arrive() {
    let exporter = InMemoryMetricExporter::default();
    let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
    install(&provider).unwrap();
    let read = |name| read(&provider, &exporter, name);

    let (server, patience) = (weir_testkit::Server::start(), Duration::from_secs(30));
    let limiter = Limiter::builder().redis([server.url()]).timeout(patience).build().unwrap();
    limiter.ready(patience).await.unwrap();
    let bucket = Bucket::new("api", Identity::global(), Quota::per_hour(3)).unwrap();
    for call in 0..5 {
        assert_eq!(limiter.check(&bucket, 1).await.is_allowed(), call < 3);
    }
    assert_eq!(read("weir_decisions_total"), 5.0);
    assert!(read("weir_redis_call_duration_seconds") >= 3.0);

    let local = Limiter::in_memory();
    assert!(local.check(&bucket, 3).await.is_allowed());
    let mut waiting = Box::pin(local.acquire(&bucket, 1, Duration::from_secs(3_600)));
    assert!((&mut waiting).now_or_never().is_none());
    assert_eq!(read("weir_waiting_requests"), 1.0);
    drop(waiting);
    assert_eq!(read("weir_waiting_requests"), 0.0);
}
