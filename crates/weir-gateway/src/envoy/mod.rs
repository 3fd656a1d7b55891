//! `weir-gateway envoy`: from the flags to a drained exit.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use arc_swap::ArcSwap;
use futures_util::FutureExt;
use http::{Request, request::Parts};
use metrics::counter;
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::signal::unix::{SignalKind, signal};
use tower::ServiceExt;
use tower_weir::Limiter;
use weir_envoy::{EnvoyService, Rule, Rules};

use crate::{
    access_log::AccessLog,
    actions::{fleet::Fleet, limits::Limits},
    admin::{Admin, LimitRow, Loaded, Status, recorder},
    cli::EnvoyArgs,
    config::envoy::{Addresses, EnvoyConfig, check_variables, variables},
    failure::Failure,
    logging::{self, DenialLog, Log, Sampler},
    process,
    reload::{self, Reload, Reloaded, Snapshot, Watched},
    rpc,
    server::{HeldBody, RequestBody, Server},
};

/// What a call needs beyond its wait for Redis.
const HEADROOM: Duration = Duration::from_millis(2);

/// Two health checks of the shipped config.
const LAST_CALLS: Duration = Duration::from_secs(2);

struct EnvoyServer {
    config: EnvoyConfig,
    limiter: Limiter,
    service: EnvoyService,
    denials: Arc<ArcSwap<DenialLog>>,
    status: Status,
}

pub(crate) fn run(args: &EnvoyArgs) -> Result<(), Failure> {
    let format = args.log_format.map_or_else(variables::log_format, Ok).map_err(Failure::Input)?;
    let log = logging::init(format, variables::log_level().map_err(Failure::Input)?);
    process::survive_hangups().map_err(Failure::Runtime)?;
    check_variables().map_err(Failure::Input)?;
    let config = EnvoyConfig::load(&args.flags).map_err(Failure::Input)?;
    let addresses = config.addresses().map_err(Failure::Input)?;
    // Read before the rules are loaded, so that an edit between the two is reloaded.
    let loaded = Snapshot::of(&Watched::Rules(config.rules.clone()));
    let metrics =
        addresses.admin.map(|_| recorder::install()).transpose().map_err(Failure::Runtime)?;
    let server = EnvoyServer::new(config).map_err(Failure::Input)?;

    let runtime = process::build_runtime(&server.config.common.server).map_err(Failure::Runtime)?;
    let outcome = runtime.block_on(server.serve(addresses, loaded, metrics, &log));
    runtime.shutdown_background();
    outcome.map_err(Failure::Runtime)
}

impl EnvoyServer {
    fn new(config: EnvoyConfig) -> Result<Self> {
        let (limiter, rules) = (config.common.limiter()?, config.load_rules()?);
        anyhow::ensure!(
            rules.iter().next().is_some()
                || crate::config::envoy::variables::may_start_without_rules()?,
            "{} has no rule file; to start without one, set FORCE_START_WITHOUT_INITIAL_CONFIG",
            config.rules.display()
        );
        warn_of_set_up(&config, &rules);
        let denials = Arc::new(ArcSwap::new(denial_log(&limiter, &rules)));
        let (log, refusals) = (denials.clone(), Sampler::default());
        let refused = counter!("weir_envoy_refused_calls_total");
        let service = EnvoyService::new(limiter.clone(), rules)
            .on_decision(move |decision| {
                if !decision.is_allowed() {
                    log.load().record(decision);
                }
            })
            .on_refusal(move |cause| {
                refused.increment(1);
                if let Some(skipped) = refusals.sample() {
                    tracing::warn!(cause, skipped, "refused a call");
                }
            });
        let status = Status::new(in_force(&config, &limiter, service.rules()));
        Ok(Self { config, limiter, service, denials, status })
    }

    async fn serve(
        self,
        addresses: Addresses,
        loaded: Snapshot,
        metrics: Option<PrometheusHandle>,
        log: &Log,
    ) -> Result<()> {
        let is_watched = Arc::new(AtomicBool::new(false));
        let stop = retire_after(process::stop_signal()?, self.service.clone(), is_watched.clone())
            .shared();
        let hangups = signal(SignalKind::hangup())?;
        let (settings, limiter) = (self.config.common.server, self.limiter.clone());
        process::raise_file_limit(&settings);
        process::connect(&limiter).await;

        let access_log = AccessLog::default();
        access_log.set(self.config.common.access_log);
        let grpc = Server::bind(addresses.grpc, settings, false, access_log.clone())
            .context("--listen")?;
        let http = Server::bind(addresses.http, settings, false, access_log).context("--http")?;
        if let Some((address, metrics)) = addresses.admin.zip(metrics) {
            Admin::start(metrics, self.status.clone(), address, settings, log)?;
        }
        tracing::info!(
        grpc = %grpc.address(), http = %http.address(),
        store = self.config.common.redis.as_ref().map_or("memory".to_owned(), |redis| redis.describe()),
        rules = %self.config.rules.display(), limits = self.status.limits(), "listening"
        );

        let redis_timeout = self.config.redis_timeout();
        let longest = settings.header_timeout.get();
        let service = self.service.clone().map_request(move |call: Request<RequestBody>| {
            call.map(|body| HeldBody::new(body, longest))
        });
        let watchful = service.clone().map_request(move |call: Request<RequestBody>| {
            let (head, body) = call.into_parts();
            if head.uri.path().starts_with("/grpc.health.") {
                is_watched.store(true, Relaxed);
            }
            if let Some(redis_timeout) = redis_timeout {
                warn_of_deadline(&head, redis_timeout);
            }
            Request::from_parts(head, body)
        });
        let serving = [
            tokio::spawn(grpc.serve(watchful, stop.clone())),
            tokio::spawn(http.serve(service, stop)),
        ];
        let (watched, status) = (Watched::Rules(self.config.rules.clone()), self.status.clone());
        tokio::spawn(reload::watch(Some(watched), loaded, hangups, status, self));
        for server in serving {
            server.await?;
        }
        process::flush(&limiter).await;
        Ok(())
    }
}

impl Reload for EnvoyServer {
    type Next = Rules;

    fn load(&self) -> Result<Rules> {
        let rules = self.config.load_rules()?;
        anyhow::ensure!(
            rules.iter().next().is_some() || self.status.limits() == 0,
            "no rule file is left; to lift every limit, keep one with only a domain"
        );
        Ok(rules)
    }

    fn apply(&self, rules: Rules) -> Reloaded {
        self.denials.store(denial_log(&self.limiter, &rules));
        self.service.replace(rules);
        let loaded = in_force(&self.config, &self.limiter, self.service.rules());
        Reloaded { loaded, needs_restart: Vec::new() }
    }
}

/// A proxy that checks the health goes on sending calls until a check has failed.
async fn retire_after(
    stop: impl Future<Output = ()>,
    service: EnvoyService,
    is_watched: Arc<AtomicBool>,
) {
    stop.await;
    service.retire().await;
    if is_watched.load(Relaxed) {
        tokio::time::sleep(LAST_CALLS).await;
    }
}

fn denial_log(limiter: &Limiter, rules: &Rules) -> Arc<DenialLog> {
    Arc::new(DenialLog::new(limiter.clone(), rules.iter().map(Rule::limit)))
}

fn in_force(config: &EnvoyConfig, limiter: &Limiter, rules: Arc<Rules>) -> Loaded {
    let mut names = BTreeSet::new();
    let rows = rules.iter().filter(|rule| names.insert(rule.limit())).map(LimitRow::of_rule);
    let limits = rows.collect();
    let fleet = Fleet {
        limiter: limiter.clone(),
        limits: Limits::Envoy(rules),
        shows_clients: false,
        outsider: None,
    };
    Loaded { limits, fleet, tokens: config.common.admin_tokens.clone(), jwt_keys: None }
}

fn warn_of_set_up(config: &EnvoyConfig, rules: &Rules) {
    let keys = config.unused_keys().join(", ");
    if !keys.is_empty() {
        tracing::warn!(
            keys,
            "ignored: the Envoy service has no use for these keys of the config file"
        );
    }
    if rules.iter().next().is_none() {
        tracing::warn!(rules = %config.rules.display(), "there is no rule file, so nothing is limited");
    }
    if config.common.redis.is_none() {
        tracing::warn!("neither --redis nor REDIS_URL is set, so each instance counts for itself");
    }
}

fn warn_of_deadline(call: &Parts, redis_timeout: Duration) {
    static WARNED: Once = Once::new();
    if let Some(deadline) =
        rpc::deadline(call).filter(|deadline| *deadline < redis_timeout + HEADROOM)
    {
        WARNED.call_once(|| tracing::warn!(?deadline, ?redis_timeout, "if Redis is slow, the caller gives up before the fallback answers; lower --redis-timeout, or raise the timeout of Envoy's filter"));
    }
}
