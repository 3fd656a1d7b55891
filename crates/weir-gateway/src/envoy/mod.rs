//! `weir-gateway envoy`: from the flags to a drained exit.

mod hits;
mod rules;

use std::{
    sync::{
        Arc, Once,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use futures_util::{FutureExt, future::join};
use http::{Request, request::Parts};
use metrics_exporter_prometheus::PrometheusHandle;
use tokio::signal::unix::{SignalKind, signal};
use tower::ServiceExt;
use weir_envoy::EnvoyService;

use crate::{
    access_log::AccessLog,
    admin::{Admin, recorder},
    cli::EnvoyArgs,
    config::envoy::{
        Addresses, EnvoyConfig, check_variables,
        grpc::{self, MaxAge},
        variables,
    },
    failure::Failure,
    health,
    logging::{self, Log},
    process,
    reload::{Snapshot, Watched},
    rpc,
    server::{HeldBody, RequestBody, Server, Tls},
};
use rules::LiveRules;

/// What a call needs beyond its wait for Redis.
const HEADROOM: Duration = Duration::from_millis(2);

/// Two health checks of the shipped config, and time for Kubernetes to take the pod out of its Service.
const LAST_CALLS: Duration = Duration::from_secs(2);

struct EnvoyServer {
    rules: LiveRules,
    addresses: Addresses,
    tls: Option<Tls>,
    max_age: MaxAge,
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
    let server = EnvoyServer::new(config, addresses).map_err(Failure::Input)?;

    process::run(server.rules.config.common.server, server.serve(loaded, metrics, &log))
        .map_err(Failure::Runtime)
}

impl EnvoyServer {
    fn new(config: EnvoyConfig, addresses: Addresses) -> Result<Self> {
        let tls = grpc::tls_files()?.map(Tls::new).transpose().context("GRPC_SERVER_USE_TLS")?;
        let (max_age, rules) = (grpc::max_age()?, LiveRules::new(config)?);
        warn_of_set_up(&rules.config);
        Ok(Self { rules, addresses, tls, max_age })
    }

    async fn serve(
        self,
        loaded: Snapshot,
        metrics: Option<PrometheusHandle>,
        log: &Log,
    ) -> Result<()> {
        let Self { rules, addresses, tls, max_age } = self;
        let LiveRules { config, limiter, service, status, .. } = &rules;
        let is_watched = Arc::new(AtomicBool::new(false));
        let stop =
            retire_after(process::stop_signal()?, service.clone(), is_watched.clone()).shared();
        let hangups = signal(SignalKind::hangup())?;
        let settings = config.common.server;
        process::raise_file_limit(&settings);
        tokio::select! {
            _ = join(process::connect(limiter), rules.follow(loaded, hangups)) => {}
            () = stop.clone() => return Ok(()),
        }

        let access_log = AccessLog::default();
        access_log.set(config.common.access_log);
        let grpc = Server::bind(addresses.grpc, settings, false, access_log.clone())
            .context("--listen")?;
        let http = Server::bind(addresses.http, settings, false, access_log).context("--http")?;
        if let Some((address, metrics)) = addresses.admin.zip(metrics) {
            Admin::start(metrics, status.clone(), address, settings, log)?;
        }
        health::serve();
        tracing::info!(
            grpc = %grpc.address(),
            tls = tls.is_some(),
            http = %http.address(),
            store = config.common.redis.as_ref().map_or("memory".to_owned(), |redis| redis.describe()),
            rules = config.xds.as_ref().map_or(config.rules.display().to_string(), |xds| xds.server.to_string()),
            limits = status.limits(),
            "listening"
        );

        let (redis_timeout, longest) = (config.redis_timeout(), settings.header_timeout.get());
        let service = service.clone().map_request(move |call: Request<RequestBody>| {
            let (head, body) = call.into_parts();
            if head.uri.path().starts_with("/grpc.health.") || head.uri.path() == "/healthcheck" {
                is_watched.store(true, Relaxed);
            }
            if let Some(redis_timeout) = redis_timeout {
                warn_of_deadline(&head, redis_timeout);
            }
            Request::from_parts(head, HeldBody::new(body, longest))
        });
        let serving = [
            tokio::spawn(grpc.for_grpc(tls, max_age).serve(service.clone(), stop.clone())),
            tokio::spawn(http.serve(service, stop)),
        ];
        for server in serving {
            server.await?;
        }
        process::flush(limiter).await;
        Ok(())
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

fn warn_of_set_up(config: &EnvoyConfig) {
    let keys = config.unused_keys().join(", ");
    if !keys.is_empty() {
        tracing::warn!(
            keys,
            "ignored: the Envoy service has no use for these keys of the config file"
        );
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
