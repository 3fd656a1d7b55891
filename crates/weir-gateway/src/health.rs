//! A container's health check, which must work whatever ports the gateway has been given.
//!
//! A gateway that is serving answers on the Unix socket that `WEIR_HEALTH_SOCKET` names, from the threads
//! that answer its requests. `weir-gateway health` asks there.

use std::{env, fs, os::unix::fs::FileTypeExt, path::Path, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};

const VARIABLE: &str = "WEIR_HEALTH_SOCKET";
const PATIENCE: Duration = Duration::from_secs(3);

/// Answers in the background, if the variable is set.
pub(crate) fn serve() {
    let Some(path) = env::var_os(VARIABLE).filter(|path| !path.is_empty()) else { return };
    match listen(path.as_ref()) {
        Ok(listener) => drop(tokio::spawn(answer(listener))),
        Err(error) => tracing::warn!(%error, "cannot listen on {VARIABLE}, so `health` will fail"),
    }
}

/// A process that was killed leaves its socket behind.
fn listen(path: &Path) -> std::io::Result<UnixListener> {
    if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket()) {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}

async fn answer(listener: UnixListener) {
    loop {
        match listener.accept().await {
            Ok((mut asker, _)) => drop(asker.write_u8(1).await),
            // Such as too many open files.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

pub(crate) async fn ask() -> Result<String> {
    let path = env::var_os(VARIABLE).with_context(|| format!("{VARIABLE} is not set"))?;
    let asking = async { UnixStream::connect(path).await?.read_u8().await };
    let answer = timeout(PATIENCE, asking).await.context("the gateway does not answer")?;
    answer.context("the gateway is not serving")?;
    Ok("ok\n".to_owned())
}
