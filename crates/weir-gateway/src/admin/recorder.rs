//! Recording the metrics.

use std::time::Duration;

use anyhow::Result;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram};
use metrics_exporter_prometheus::{Matcher, PrometheusBuilder, PrometheusHandle};

const CALL_SECONDS: [f64; 12] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0];
const UPSTREAM_SECONDS: [f64; 13] =
    [0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub(crate) fn install() -> Result<PrometheusHandle> {
    let upstream = "weir_upstream_duration_seconds";
    let handle = PrometheusBuilder::new()
        .set_buckets(&CALL_SECONDS)?
        .set_buckets_for_metric(Matcher::Full(upstream.to_owned()), &UPSTREAM_SECONDS)?
        .install_recorder()?;
    describe_counter!("weir_costs_unread_total", "Responses that kept their estimate.");
    describe_counter!("weir_upstream_responses_total", "Forwarded requests, by how they ended.");
    describe_histogram!(upstream, "From forwarding a request to its response's headers.");
    describe_counter!("weir_envoy_refused_calls_total", "Calls that were malformed or too large.");
    describe_counter!("weir_reloads_total", "Reloads of the limits.");
    describe_gauge!(
        "weir_reload_failed",
        "1 while the last reload is not in force, or only in part."
    );
    describe_counter!(
        "weir_log_lines_dropped_total",
        "Lines that the log's reader was too slow for."
    );
    metrics::gauge!("weir_waiting_requests").set(0);
    Ok(handle)
}

/// Folds samples into their histograms, or they would pile up between scrapes.
pub(super) async fn run_upkeep(metrics: PrometheusHandle, dropped_lines: impl Fn() -> u64) {
    loop {
        counter!("weir_log_lines_dropped_total").absolute(dropped_lines());
        tokio::time::sleep(Duration::from_secs(1)).await;
        metrics.run_upkeep();
    }
}
