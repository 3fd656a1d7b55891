//! The variables of envoyproxy/ratelimit that cannot be honoured.

use std::env;

use anyhow::{Result, ensure};

use crate::config::environment::{switch, variable};

/// Names, in which a last `*` is any ending, and what holds in their place.
const IGNORED: [(&[&str], &str); 9] = [
    (
        &[
            "USE_STATSD",
            "USE_DOG_STATSD*",
            "STATSD_HOST",
            "STATSD_PORT",
            "EXTRA_TAGS",
            "STATS_FLUSH_INTERVAL",
            "DISABLE_STATS",
            "NEAR_LIMIT_RATIO",
            "PROMETHEUS_PATH",
            "PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS",
        ],
        "the metrics are Prometheus's, at /metrics on --admin or PROMETHEUS_ADDR",
    ),
    (&["DEBUG_HOST", "DEBUG_PORT"], "there is a live page on --admin"),
    (&["TRACING_*"], "no traces are exported"),
    (&["REDIS_PERSECOND*"], "all limits use the one Redis"),
    (
        &["REDIS_POOL_*", "REDIS_PIPELINE_*", "REDIS_CLUSTER_PIPELINE_PARALLELISM"],
        "calls are batched on one connection to each primary",
    ),
    (&["REDIS_TIMEOUT"], "a call waits --redis-timeout, and then the fallback decides"),
    (
        &["REDIS_STARTUP_*", "REDIS_HEALTH_CHECK_ACTIVE_CONNECTION"],
        "it starts, limits and is healthy without Redis too",
    ),
    (
        &["LOCAL_CACHE_SIZE_IN_BYTES", "EXPIRATION_JITTER_MAX_SECONDS"],
        "denials are always cached, and a key expires when its window ends",
    ),
    (
        &["XDS_CLIENT_BACKOFF_*", "CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL"],
        "the xDS server is tried again after at most 5 s",
    ),
];

/// Refuses those without which the service would be of no use, or less safe than was asked.
/// Warns of the rest.
pub(crate) fn check_variables() -> Result<()> {
    let is = |name, usual: &str| {
        anyhow::Ok(variable(name)?.is_none_or(|value| value.eq_ignore_ascii_case(usual)))
    };
    ensure!(is("BACKEND_TYPE", "redis")?, "BACKEND_TYPE: only redis is supported");
    ensure!(variable("GRPC_UDS")?.is_none(), "GRPC_UDS: gRPC is served only over TCP");

    // What is switched off is honoured.
    let is_set = |name: &String| {
        variable(name).is_ok_and(|value| value.is_some()) && !matches!(switch(name), Ok(false))
    };
    let set: Vec<String> =
        env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_set).collect();
    for (patterns, instead) in IGNORED {
        let matches = |name: &&str| {
            patterns.iter().any(|pattern| {
                pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
            })
        };
        let variables =
            set.iter().map(String::as_str).filter(matches).collect::<Vec<_>>().join(", ");
        if !variables.is_empty() {
            tracing::warn!(variables, "ignored: {instead}");
        }
    }
    Ok(())
}
