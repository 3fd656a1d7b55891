//! Reaching the fleet through its Redis, as its config describes that.

use std::sync::Arc;

use anyhow::{Result, ensure};
use tower_weir::internal::without_secrets;

use crate::{
    actions::{
        fleet::{Fleet, Outsider},
        limits::Limits,
    },
    cli::FleetArgs,
    config::{
        Config, Flags,
        envoy::{EnvoyConfig, EnvoyFlags},
    },
    xds,
};

/// What a command needs of the limits. A list needs nothing, so it works without the plans' files.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wants {
    Nothing,
    Limits,
    /// If they can be loaded.
    AnyLimits,
}

/// Without a config that has limits, the fleet is the Envoy service's.
pub(super) async fn fleet(args: &FleetArgs, wants: Wants, is_forced: bool) -> Result<Fleet> {
    let FleetArgs { config: file, rules, redis, prefix, .. } = args.clone();
    let has_file = file.is_some();
    let (config, limits) = match &file {
        Some(path) if rules.is_none() && !Config::read(path)?.policy.limits().is_empty() => {
            let config = Config::load(&Flags { config: file, redis, prefix, ..Flags::default() })?;
            let limits = load(wants, async || {
                Ok(Limits::of_gateway(&config.policy, config.build_policy()?))
            })
            .await;
            (config, limits)
        }
        _ => {
            let are_given = rules.is_some();
            let config = EnvoyConfig::load(&EnvoyFlags {
                config: file,
                rules,
                redis,
                prefix,
                ..EnvoyFlags::default()
            })?;
            let has_rules = are_given || config.xds.is_some() || config.rules.exists();
            let rules = async || match &config.xds {
                Some(server) => xds::fetch(server).await,
                None => config.load_rules(),
            };
            let wants = if has_rules { wants } else { Wants::Nothing };
            let limits = load(wants, async || Ok(Limits::Envoy(Arc::new(rules().await?)))).await;
            (config.common, limits)
        }
    };
    ensure!(
        config.redis.is_some(),
        match has_file {
            true =>
                "the config has no Redis, so its buckets are inside the running gateway; reach that with --api",
            false => "give --api, or the gateways' --config, or the Envoy service's --redis",
        }
    );
    let prefix = config.redis.as_ref().map(|redis| redis.prefix()).unwrap_or_default();
    Ok(Fleet {
        limits: limits?,
        limiter: config.limiter()?,
        shows_clients: config.policy.shows_clients(),
        outsider: Some(Outsider { prefix: without_secrets(prefix, prefix), is_forced }),
    })
}

async fn load(wants: Wants, limits: impl AsyncFnOnce() -> Result<Limits>) -> Result<Limits> {
    match wants {
        Wants::Nothing => Ok(Limits::Unknown),
        Wants::Limits => limits().await,
        Wants::AnyLimits => Ok(limits().await.unwrap_or(Limits::Unknown)),
    }
}

/// For the audit trail. Whoever has Redis's password could write any name there.
pub(super) fn user() -> String {
    let or_unknown = |name: whoami::Result<String>| name.unwrap_or_else(|_| "unknown".to_owned());
    let user = std::env::var("SUDO_USER").unwrap_or_else(|_| or_unknown(whoami::username()));
    format!("{user}@{}", or_unknown(whoami::hostname()))
}
