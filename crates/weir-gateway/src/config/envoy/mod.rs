//! The Envoy service's settings: from flags, then a config file, and then the environment
//! variables of envoyproxy/ratelimit.

pub(crate) mod grpc;
mod redis;
mod unhonoured;
pub(crate) mod variables;
pub(crate) mod xds;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use clap::Args;
use tower_weir::Limiter;
use weir_envoy::{Options, Rules};

use super::{
    Config, Flags,
    environment::variable,
    read_text,
    redis::RedisConfig,
    values::{ListenAddress, Text, TimeSpan},
};
pub(crate) use unhonoured::check_variables;
use xds::XdsConfig;

/// Half of the 20 ms that Envoy waits, so that the fallback's answer is still in time.
const REDIS_TIMEOUT: Duration = Duration::from_millis(10);
/// The keys of a config file that mean something here.
const KEYS: [&str; 7] =
    ["listen", "admin", "admin_tokens", "local_capacity", "access_log", "server", "redis"];

#[derive(Args, Clone, Default)]
pub(crate) struct EnvoyFlags {
    /// YAML rules, which are reloaded when they change [default: $RUNTIME_ROOT/$RUNTIME_SUBDIRECTORY/config]
    #[arg(long, value_name = "FILE_OR_DIR")]
    pub(crate) rules: Option<PathBuf>,
    /// Where to take gRPC calls [default: $GRPC_HOST:$GRPC_PORT, or port 8081 of every address]
    #[arg(long, value_name = "ADDR")]
    pub(crate) listen: Option<Text<ListenAddress>>,
    /// Where to serve /healthcheck and POST /json [default: $HOST:$PORT, or port 8080 of every address]
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<Text<ListenAddress>>,
    /// A Redis server or any node of a Cluster; repeat for more [default: $REDIS_URL, or buckets in memory]
    #[arg(long, value_name = "URL")]
    pub(crate) redis: Vec<String>,
    /// What Redis keys start with [default: $CACHE_KEY_PREFIX, or weir]
    #[arg(long, value_name = "TEXT")]
    pub(crate) prefix: Option<String>,
    /// The longest that a call waits for Redis; keep it below Envoy's timeout [default: 10ms]
    #[arg(long, value_name = "TIME", env = "WEIR_REDIS_TIMEOUT")]
    pub(crate) redis_timeout: Option<Text<TimeSpan>>,
    /// Where to serve the live page, /metrics, /healthz and /status [default: nowhere]
    #[arg(long, value_name = "ADDR")]
    pub(crate) admin: Option<Text<ListenAddress>>,
    /// A TOML file with the tables `redis`, `server` and the like, and no limits
    #[arg(short, long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
}

pub(crate) struct EnvoyConfig {
    /// What it has in common with a gateway's.
    pub(crate) common: Config,
    /// Where the rules are, unless they come from `xds`.
    pub(crate) rules: PathBuf,
    pub(crate) xds: Option<XdsConfig>,
    pub(crate) options: Options,
    /// The config file as it was written, to tell what it sets from what are defaults.
    written: toml::Table,
    flags: EnvoyFlags,
}

/// Where the service listens.
pub(crate) struct Addresses {
    pub(crate) grpc: SocketAddr,
    pub(crate) http: SocketAddr,
    pub(crate) admin: Option<SocketAddr>,
}

impl EnvoyConfig {
    pub(crate) fn load(flags: &EnvoyFlags) -> Result<Self> {
        let (mut common, written) = match &flags.config {
            Some(path) => (Config::read(path)?, read_text(path)?.parse()?),
            None => (Config::default(), toml::Table::new()),
        };
        let in_file =
            |key: &str| written.get("redis").is_some_and(|redis| redis.get(key).is_some());
        if !in_file("urls") && flags.redis.is_empty() && variable("WEIR_REDIS_URL")?.is_none() {
            redis::apply_variables(&mut common.redis)?;
        }
        let redis_flags = Flags {
            redis: flags.redis.clone(),
            prefix: flags.prefix.clone(),
            redis_timeout: flags.redis_timeout,
            ..Flags::default()
        };
        RedisConfig::apply_flags(&mut common.redis, &redis_flags)?;

        if let Some(redis) = &mut common.redis {
            if flags.redis_timeout.is_none() && !in_file("timeout") {
                redis.timeout = Text(TimeSpan(REDIS_TIMEOUT));
            }
            if flags.prefix.is_none()
                && !in_file("prefix")
                && let Some(prefix) = variable("CACHE_KEY_PREFIX")?
            {
                Limiter::builder().prefix(&prefix).build().context("CACHE_KEY_PREFIX")?;
                redis.prefix = prefix;
            }
        }
        let rules = flags.rules.clone().map_or_else(variables::rules, Ok)?;
        let options = variables::options()?;
        let xds = if flags.rules.is_some() { None } else { XdsConfig::of_variables(&options)? };
        Ok(Self { common, rules, xds, options, written, flags: flags.clone() })
    }

    /// Those of the files. None if there is no such place, and it may start without rules.
    pub(crate) fn load_rules(&self) -> Result<Rules> {
        if self.flags.rules.is_none()
            && !self.rules.exists()
            && variables::may_start_without_rules()?
        {
            return Ok(Rules::parse([], &self.options)?);
        }
        ensure!(
            self.flags.rules.is_some() || self.rules.exists(),
            "there are no rules at {}; give --rules, or set RUNTIME_ROOT and RUNTIME_SUBDIRECTORY",
            self.rules.display()
        );
        Ok(Rules::load(&self.rules, &self.options)?)
    }

    pub(crate) fn addresses(&self) -> Result<Addresses> {
        let address = |given: Text<ListenAddress>| given.0.0;
        let grpc =
            self.flags.listen.or(self.written.contains_key("listen").then_some(self.common.listen));
        let admin = self.flags.admin.or(self.common.admin);
        Ok(Addresses {
            grpc: grpc
                .map(address)
                .map_or_else(|| variables::address("GRPC_HOST", "GRPC_PORT", 8081), Ok)?,
            http: self
                .flags
                .http
                .map(address)
                .map_or_else(|| variables::address("HOST", "PORT", 8080), Ok)?,
            admin: admin
                .map_or_else(variables::metrics_address, |admin| Ok(Some(address(admin))))?,
        })
    }

    pub(crate) fn redis_timeout(&self) -> Option<Duration> {
        self.common.redis.as_ref().map(|redis| redis.timeout.get())
    }

    /// Those of the config file that are only a gateway's.
    pub(crate) fn unused_keys(&self) -> Vec<&str> {
        self.written.keys().map(String::as_str).filter(|key| !KEYS.contains(key)).collect()
    }
}
