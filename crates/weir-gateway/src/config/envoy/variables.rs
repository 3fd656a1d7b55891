//! The variables of envoyproxy/ratelimit that mean the same here. Those of Redis are apart.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use http::HeaderName;
use tracing::level_filters::LevelFilter;
use weir_envoy::Options;

use crate::{
    config::environment::{switch, variable},
    logging::LogFormat,
};

pub(super) fn variable_or(name: &str, default: &str) -> Result<String> {
    Ok(variable(name)?.unwrap_or_else(|| default.to_owned()))
}

pub(super) fn rules() -> Result<PathBuf> {
    let mut path = PathBuf::from(variable_or("RUNTIME_ROOT", "/srv/runtime_data/current")?);
    for part in
        [variable_or("RUNTIME_SUBDIRECTORY", "")?, variable_or("RUNTIME_APPDIRECTORY", "config")?]
    {
        path.push(part.trim_start_matches('/'));
    }
    Ok(path)
}

/// Whether the environment was written for envoyproxy/ratelimit, which always needs Redis and rules.
pub(crate) fn are_set() -> bool {
    let names = ["RUNTIME_ROOT", "RUNTIME_SUBDIRECTORY", "CONFIG_TYPE", "REDIS_URL"];
    names.iter().any(|name| std::env::var_os(name).is_some())
}

pub(crate) fn may_start_without_rules() -> Result<bool> {
    Ok(switch("FORCE_START_WITHOUT_INITIAL_CONFIG")? && !needs_a_domain()?)
}

pub(crate) fn needs_a_domain() -> Result<bool> {
    switch("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED")
}

pub(crate) fn wants_prometheus() -> Result<bool> {
    switch("USE_PROMETHEUS")
}

pub(crate) fn options() -> Result<Options> {
    let mut options = Options::default();
    options.merge_domains = switch("MERGE_DOMAIN_CONFIG")?;
    options.calendar_months = switch("USE_CALENDAR_MONTH_RATE_LIMIT")?;
    options.shadow_mode = switch("SHADOW_MODE")?;
    options.quota_mode = switch("QUOTA_MODE")?;
    options.stop_counting_when_over = switch("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT")?;
    options.dynamic_metadata = switch("RESPONSE_DYNAMIC_METADATA")?;
    options.fallback =
        variable("WEIR_FALLBACK")?.map(|name| name.parse()).transpose().context("WEIR_FALLBACK")?;
    if switch("LIMIT_RESPONSE_HEADERS_ENABLED")? {
        options.response_headers = Some(headers("LIMIT")?);
    }
    if switch("LIMIT_REQUEST_HEADERS_ENABLED")? {
        options.request_headers = Some(headers("LIMIT_REQUEST")?);
    }
    Ok(options)
}

/// From the three variables whose names start with `family`.
fn headers(family: &str) -> Result<[String; 3]> {
    Ok([
        header(&format!("{family}_LIMIT_HEADER"), "RateLimit-Limit")?,
        header(&format!("{family}_REMAINING_HEADER"), "RateLimit-Remaining")?,
        header(&format!("{family}_RESET_HEADER"), "RateLimit-Reset")?,
    ])
}

fn header(name: &str, default: &str) -> Result<String> {
    let header = variable_or(name, default)?;
    ensure!(HeaderName::try_from(&header).is_ok(), "{name}: {header:?} is not a header name");
    Ok(header)
}

pub(super) fn address(host: &str, port: &str, usual_port: u16) -> Result<SocketAddr> {
    let number = variable(port)?
        .map_or(Ok(usual_port), |number| number.parse())
        .with_context(|| format!("{port} is not a port"))?;
    resolve(&variable_or(host, "")?, number).with_context(|| format!("{host} is not an address"))
}

pub(super) fn metrics_address() -> Result<Option<SocketAddr>> {
    if !wants_prometheus()? {
        return Ok(None);
    }
    let address = variable_or("PROMETHEUS_ADDR", ":9090")?;
    let found = address.rsplit_once(':').and_then(|(host, port)| resolve(host, port.parse().ok()?));
    found.map(Some).context("PROMETHEUS_ADDR is not an address and a port, such as :9090")
}

/// As in Go, any of the ways to write "every address" means both families where there are both.
fn resolve(host: &str, port: u16) -> Option<SocketAddr> {
    let host = host.trim_matches(['[', ']']);
    if !["", "::", "0.0.0.0"].contains(&host) {
        return (host, port).to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    }
    let has_ipv6 = TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok();
    Some(if has_ipv6 {
        (Ipv6Addr::UNSPECIFIED, port).into()
    } else {
        (Ipv4Addr::UNSPECIFIED, port).into()
    })
}

pub(crate) fn log_format() -> Result<LogFormat> {
    let is_json = variable_or("LOG_FORMAT", "")?.eq_ignore_ascii_case("json");
    Ok(if is_json { LogFormat::Json } else { LogFormat::Text })
}

/// The samples set `debug`, at which the libraries below would log every frame. And warnings
/// are how operators hear of an outage. So there are only these two.
pub(crate) fn log_level() -> Result<LevelFilter> {
    let is_verbose =
        ["trace", "debug", "info"].contains(&&*variable_or("LOG_LEVEL", "info")?.to_lowercase());
    Ok(if is_verbose { LevelFilter::INFO } else { LevelFilter::WARN })
}
