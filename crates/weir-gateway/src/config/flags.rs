//! The flags that say which config to serve with.

use std::path::PathBuf;

use clap::Args;
use tower_weir::Quota;

use super::values::{ListenAddress, Text, TimeSpan};

/// Flags override the config file.
#[derive(Args, Clone, Default)]
pub(crate) struct Flags {
    /// Read the limits and settings from a TOML file, and reload it when it changes
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// A Redis server or any node of a Cluster; repeat for more [default: buckets in memory]
    #[arg(long, value_name = "URL")]
    pub(crate) redis: Vec<String>,
    /// What Redis keys start with; give each service its own. Needed with Redis and no config file
    #[arg(long, value_name = "TEXT")]
    pub(crate) prefix: Option<String>,
    /// The longest that a request waits for Redis [default: 50ms]
    #[arg(long, value_name = "TIME")]
    pub(crate) redis_timeout: Option<Text<TimeSpan>>,
    /// The service to forward to [default: answer 200]
    #[arg(long, value_name = "URL")]
    pub(crate) upstream: Option<String>,
    /// Where to take requests [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<Text<ListenAddress>>,
    /// Where to serve the live page, /metrics, /healthz and /status [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    pub(crate) admin: Option<Text<ListenAddress>>,
    /// Requests for each client, such as 600/min or 5/15min [default: 10/s, burst 20]
    #[arg(long, conflicts_with = "config")]
    pub(crate) rate: Option<Quota>,
    /// Requests that a client may send at once [default: the count in --rate]
    #[arg(long, conflicts_with = "config")]
    pub(crate) burst: Option<u64>,
    /// What tells clients apart: ip, global, bearer, basic, host, path, header:NAME, query:NAME or cookie:NAME; repeat to combine [default: ip]
    #[arg(long, conflicts_with = "config", value_delimiter = ',')]
    pub(crate) key: Vec<String>,
}

impl Flags {
    /// The rate of the one limit that there is without a file, before `--burst`.
    pub(crate) fn rate(&self) -> Quota {
        self.rate.unwrap_or(Quota::per_second(10).burst(20))
    }
}
