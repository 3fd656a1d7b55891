//! A serving process's start and end, whatever it serves.

use std::time::Duration;

use anyhow::Result;
use tokio::{
    runtime::{Builder, Runtime},
    signal::unix::{SignalKind, signal},
};
use tower_weir::Limiter;

use crate::{config::ServerConfig, logging};

const REDIS_AT_START: Duration = Duration::from_secs(1);
const REDIS_AT_EXIT: Duration = Duration::from_secs(2);

/// Long lists take seconds to load, and until it has a handler `SIGHUP` ends a process.
/// tokio's handler stays when its runtime has gone.
pub(crate) fn survive_hangups() -> Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    Ok(runtime.block_on(async { signal(SignalKind::hangup()).map(drop) })?)
}

/// Runs `serving` on the server's workers, until it ends.
pub(crate) fn run(server: ServerConfig, serving: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = build_runtime(&server)?;
    let outcome = runtime.block_on(serving);
    // Without waiting for a DNS look-up that hangs.
    runtime.shutdown_background();
    outcome
}

fn build_runtime(server: &ServerConfig) -> Result<Runtime> {
    let runtime = match server.workers.map(|workers| usize::from(workers.get())) {
        Some(1) => Builder::new_current_thread().enable_all().build(),
        Some(workers) => Builder::new_multi_thread().worker_threads(workers).enable_all().build(),
        None => Builder::new_multi_thread().enable_all().build(),
    };
    Ok(runtime?)
}

/// A connection takes two files, with its upstream's.
pub(crate) fn raise_file_limit(server: &ServerConfig) {
    let wanted = 2 * u64::from(server.max_connections.get()) + 1_024;
    match rlimit::increase_nofile_limit(wanted) {
        Ok(files) if files < 2 * u64::from(server.max_connections.get()) => {
            tracing::warn!(files, wanted, "the limit on open files is too low for max_connections");
        }
        Ok(_) => {}
        Err(error) => tracing::warn!(%error, "cannot raise the limit on open files"),
    }
}

/// Ends on `SIGTERM` or `SIGINT`, which from now on do not end the process.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()> + Send> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("draining");
    })
}

pub(crate) async fn connect(limiter: &Limiter) {
    let outcome = limiter.ready(REDIS_AT_START).await;
    if outcome.is_err() && limiter.health().is_loading_rules() {
        // Without them it would serve blocked clients. The reading ends if Redis goes down.
        tracing::info!("waiting for the overrides and blocks");
        while limiter.health_changed().await.is_loading_rules() {}
    }
    if let Some(error) = outcome.err().filter(|_| !limiter.health().is_healthy()) {
        tracing::warn!(cause = %error, "starting without Redis");
    }
}

pub(crate) async fn flush(limiter: &Limiter) {
    if let Err(error) = limiter.flush(REDIS_AT_EXIT).await {
        tracing::warn!(cause = %error, "exiting before Redis has heard of all that was spent");
        let limiter = limiter.clone();
        logging::without_loss(move || limiter.log_unsent_usage());
    }
    if limiter.is_audit_behind() {
        tracing::warn!(
            "exiting before the audit trail has all changes; those through the API are in this log"
        );
    }
}
