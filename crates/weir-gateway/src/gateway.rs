//! Serving: from the flags to a drained exit.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use futures_util::FutureExt;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::signal::unix::{SignalKind, signal};
use tower::{Layer, service_fn, util::MapResponse};
use tower_http::cors::CorsLayer;
use tower_weir::{Limiter, Policy, RateLimitLayer, config::LimitConfig};
use tracing::level_filters::LevelFilter;
use weir_meter::MeterLayer;

use crate::{
    access_log::{self, AccessLog},
    actions::{fleet::Fleet, limits::Limits},
    admin::{Admin, LimitRow, Loaded, Status, read_tokens, recorder},
    commands::print,
    config::{Config, Flags},
    cors::Cors,
    failure::Failure,
    forward_auth::{self, ForwardAuth},
    health,
    jwks::{self, KeyFollower, KeyServer},
    logging::{self, DenialLog, Log, LogFormat},
    process,
    proxy::{self, Proxy},
    reload::{self, Reload, Reloaded, Snapshot, Watched},
    server::Server,
    webhook::Webhook,
};

/// All that serves requests: the limits, and the proxy behind them.
struct Gateway {
    flags: Flags,
    /// As it was at the start. A reload changes the layers and the proxy, and not this.
    config: Config,
    limiter: Limiter,
    cors: Cors,
    layer: RateLimitLayer,
    meter: MeterLayer,
    proxy: Proxy,
    forward_auth: ForwardAuth,
    access_log: AccessLog,
    status: Status,
    webhook: Option<Arc<Webhook>>,
    key_follower: KeyFollower,
}

pub(crate) fn run(flags: Flags, log_format: LogFormat) -> Result<(), Failure> {
    let log = logging::init(log_format, LevelFilter::INFO);
    process::survive_hangups().map_err(Failure::Runtime)?;
    tracing::debug!("reading the config");
    // Read before the config is loaded, so that an edit between the two is reloaded.
    let loaded =
        flags.config.clone().map(|path| Snapshot::of(&Watched::Config(path))).unwrap_or_default();
    let config = Config::load(&flags).map_err(Failure::Input)?;
    let metrics =
        config.admin.map(|_| recorder::install()).transpose().map_err(Failure::Runtime)?;
    let gateway = Gateway::new(flags, config).map_err(Failure::Input)?;

    process::run(gateway.config.server, gateway.serve(loaded, metrics, &log))
        .map_err(Failure::Runtime)
}

impl Gateway {
    fn new(flags: Flags, config: Config) -> Result<Self> {
        let webhook = config.alerts.as_ref().map(Webhook::new).transpose()?;
        let limiter = config.limiter_with(|limiter| match webhook.clone() {
            Some(webhook) => limiter.on_alert(move |alert| webhook.send(alert)),
            None => limiter,
        })?;
        let policy = build_policy(&config, &limiter)?;
        let proxy = Proxy::new(&config, policy.clone())?;
        let status = Status::new(in_force(&config, &policy, &limiter));
        KeyServer::of(&config)?;
        let access_log = AccessLog::default();
        access_log.set(config.access_log);
        access_log.name_clients_by(&policy, &limiter, config.policy.shows_clients());
        let forward_auth = ForwardAuth::new(policy.clone(), config.forward_auth_headers);
        let layer = RateLimitLayer::new(limiter.clone(), policy);
        let meter = MeterLayer::new(layer.clone());
        let cors = Cors::default();
        cors.replace(config.policy.cors_layer()?);
        Ok(Self {
            flags,
            config,
            limiter,
            cors,
            layer,
            meter,
            proxy,
            forward_auth,
            access_log,
            status,
            webhook,
            key_follower: KeyFollower::default(),
        })
    }

    async fn serve(
        self,
        loaded: Snapshot,
        metrics: Option<PrometheusHandle>,
        log: &Log,
    ) -> Result<()> {
        let (stop, limiter) = (process::stop_signal()?, self.limiter.clone());
        let stop = stop.map(move |()| limiter.stop_waiting());
        let hangups = signal(SignalKind::hangup())?;
        process::raise_file_limit(&self.config.server);
        self.key_follower.follow(KeyServer::of(&self.config)?, &self.config.jwt_keys);
        process::connect(&self.limiter).await;
        if self.config.policy.jwks_url().is_some() {
            jwks::first_fetch(&self.config.jwt_keys).await;
        }

        let keeps_case = self.config.proxy.preserve_header_case;
        let server = Server::bind(
            self.config.listen.0.0,
            self.config.server,
            keeps_case,
            self.access_log.clone(),
        )
        .context("listen")?;
        if let Some((address, metrics)) = self.config.admin.zip(metrics) {
            Admin::start(metrics, self.status.clone(), address.0.0, self.config.server, log)?;
        }
        health::serve();
        announce(&self.config, server.address(), &self.flags);

        let serving = if self.config.forward_auth {
            let limits = self.layer.layer(service_fn(forward_auth::allow));
            tokio::spawn(server.serve(self.forward_auth.around(limits), stop))
        } else {
            let limits =
                MapResponse::new(self.meter.layer(self.proxy.clone()), proxy::for_the_client);
            tokio::spawn(server.serve(self.cors.around(limits), stop))
        };
        let (limiter, meter, proxy) =
            (self.limiter.clone(), self.meter.clone(), self.proxy.clone());
        let webhook = self.webhook.clone();
        let (config_file, status) =
            (self.flags.config.clone().map(Watched::Config), self.status.clone());
        tokio::spawn(reload::watch(config_file, loaded, hangups, status, self));
        serving.await?;
        proxy.close_tunnels().await;
        meter.finish().await;
        process::flush(&limiter).await;
        if let Some(webhook) = webhook {
            webhook.finish().await;
        }
        Ok(())
    }
}

/// A config that has been checked, and what is made from it.
struct Next {
    config: Config,
    policy: Policy,
    cors: Option<CorsLayer>,
    key_server: Option<KeyServer>,
    needs_restart: Vec<&'static str>,
}

/// Applies what can change without a restart.
impl Reload for Gateway {
    type Next = Next;

    fn load(&self) -> Result<Next> {
        let mut config = Config::load(&self.flags)?;
        let needs_restart = config.needs_restart(&self.config);
        // The limits must suit the mode that is running.
        config.forward_auth = self.config.forward_auth;
        config.jwt_keys = self.config.jwt_keys.clone();
        if config.admin.is_some() {
            config.admin_tokens.as_deref().map(read_tokens).transpose().context("admin_tokens")?;
        }
        let (policy, cors) = (build_policy(&config, &self.limiter)?, config.policy.cors_layer()?);
        Ok(Next { key_server: KeyServer::of(&config)?, config, policy, cors, needs_restart })
    }

    fn apply(&self, Next { config, policy, cors, key_server, needs_restart }: Next) -> Reloaded {
        self.key_follower.follow(key_server, &config.jwt_keys);
        self.cors.replace(cors);
        self.layer.replace(policy.clone());
        self.proxy.reload(policy.clone());
        self.forward_auth.reload(policy.clone());
        self.access_log.set(config.access_log);
        self.access_log.name_clients_by(&policy, &self.limiter, config.policy.shows_clients());
        Reloaded { loaded: in_force(&config, &policy, &self.limiter), needs_restart }
    }
}

/// The config's policy, with its denials logged.
fn build_policy(config: &Config, limiter: &Limiter) -> Result<Policy> {
    let limit_names = config.policy.limits().iter().map(LimitConfig::name);
    let denials = DenialLog::new(limiter.clone(), limit_names);
    config.build_policy_with(|policy| {
        policy.on_decision(move |request, decisions| {
            access_log::note_decisions(request, decisions);
            for decision in decisions.iter() {
                denials.record(decision);
            }
        })
    })
}

fn in_force(config: &Config, policy: &Policy, limiter: &Limiter) -> Loaded {
    Loaded {
        limits: config
            .policy
            .limits()
            .iter()
            .filter_map(|limit| LimitRow::of_limit(limit, policy))
            .collect(),
        fleet: Fleet {
            limiter: limiter.clone(),
            limits: Limits::of_gateway(&config.policy, policy.clone()),
            shows_clients: config.policy.shows_clients(),
            outsider: None,
        },
        tokens: config.admin_tokens.clone(),
        jwt_keys: config.policy.jwks_url().map(|_| config.jwt_keys.clone()),
    }
}

fn announce(config: &Config, mut address: SocketAddr, flags: &Flags) {
    tracing::info!(
        %address,
        upstream = config.upstream.as_ref().map_or("none".to_owned(), ToString::to_string),
        store = config.redis.as_ref().map_or("memory".to_owned(), |redis| redis.describe()),
        limits = config.policy.limits().len(),
        "listening"
    );
    let is_a_try = flags.config.is_none() && config.upstream.is_none();
    if !is_a_try {
        return;
    }
    let quota = flags.burst.map_or(flags.rate(), |burst| flags.rate().burst(burst));
    let client = match flags.key.as_slice() {
        [] => "client IP".to_owned(),
        key => format!("key ({})", key.join(", ")),
    };
    if address.ip().is_unspecified() {
        address.set_ip([127, 0, 0, 1].into());
    }
    let requests = quota.capacity().min(95) + 5;
    print(&format!(
        "Each {client} gets {quota}. Try it:\n\n  curl -i http://{address}/\n  curl 'http://{address}/[1-{requests}]'\n\n"
    ));
}
