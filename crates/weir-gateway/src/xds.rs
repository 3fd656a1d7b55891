//! The connection to an xDS server, and making it again when it ends.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Request, Uri};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use metrics::gauge;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_rustls::TlsConnector;
use tower::service_fn;
use weir_envoy::{RuleStream, Rules, RulesError};

use crate::{
    config::envoy::xds::{XdsConfig, XdsTls},
    proxy::client_tls,
};

/// To connect, and for a command to get its rules.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// Finds a server that has vanished within half a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(10)).with_interval(Duration::from_secs(2));
/// Finds one that has frozen. Go's servers hang up on a client that pings every five minutes or more often.
const PING: Duration = Duration::from_secs(330);

/// Reads the certificates, so that a mistake in them stops the start.
pub(crate) fn check(config: &XdsConfig) -> Result<()> {
    config.tls.as_ref().map(connector).transpose().map(drop)
}

/// The rules as they are now.
pub(crate) async fn fetch(config: &XdsConfig) -> Result<Rules> {
    let first = async { Ok(open(config).await?.next().await.map_err(ended)??) };
    let rules =
        timeout(PATIENCE, first).await.unwrap_or_else(|_| Err(anyhow!("it sent none in time")));
    rules.with_context(|| {
        format!("with no --rules FILE, it cannot get the rules from {}", config.server)
    })
}

/// Gives `on_rules` each set that the server sends, or why it was refused, for ever.
pub(crate) async fn follow(config: XdsConfig, mut on_rules: impl FnMut(Result<Rules, RulesError>)) {
    let (connected, server) = (gauge!("weir_xds_connected"), &config.server);
    let (mut pause, mut last_cause) = (FIRST_PAUSE, None);
    connected.set(0);
    loop {
        let error = match open(&config).await {
            Ok(mut stream) => loop {
                match stream.next().await {
                    Ok(rules) => on_rules(rules),
                    Err(status) => break ended(status),
                }
                connected.set(1);
                (pause, last_cause) = (FIRST_PAUSE, None);
            },
            Err(error) => error,
        };
        connected.set(0);
        let cause = format!("{error:#}");
        if last_cause.as_ref() != Some(&cause) {
            tracing::warn!(%server, cause, "cannot follow the xDS server; the last rules stay");
            last_cause = Some(cause);
        }
        // So that the instances do not all come back at once.
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

async fn open(config: &XdsConfig) -> Result<RuleStream> {
    let socket = timeout(PATIENCE, connect(config)).await.context("connecting took too long")??;
    let (mut sender, connection) = http2::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .keep_alive_interval(PING)
        .handshake(TokioIo::new(socket))
        .await?;
    // It ends once the stream is dropped.
    tokio::spawn(connection);
    let client = service_fn(move |mut request: Request<_>| {
        request.headers_mut().extend(config.headers.clone());
        sender.send_request(request)
    });
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    let origin = Uri::builder().scheme(scheme).authority(config.server.clone()).path_and_query("/");
    RuleStream::open(client, origin.build()?, &config.subscription).await.map_err(ended)
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Socket for S {}

async fn connect(config: &XdsConfig) -> Result<Box<dyn Socket>> {
    let tcp = TcpStream::connect(config.server.as_str()).await?;
    SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
    Ok(match &config.tls {
        Some(tls) => Box::new(connector(tls)?.connect(tls.server_name.clone(), tcp).await?),
        None => Box::new(tcp),
    })
}

/// It is made for each connection, since the files are replaced before they expire.
fn connector(tls: &XdsTls) -> Result<TlsConnector> {
    let builder =
        client_tls(true, tls.ca_file.as_deref()).context("CONFIG_GRPC_XDS_SERVER_TLS_CACERT")?;
    let mut config = match &tls.own {
        Some(own) => own
            .read()
            .and_then(|(chain, key)| Ok(builder.with_client_auth_cert(chain, key)?))
            .context("CONFIG_GRPC_XDS_CLIENT_TLS_CERT")?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(std::sync::Arc::new(config).into())
}

fn ended(status: tonic::Status) -> anyhow::Error {
    let causes = std::iter::successors(std::error::Error::source(&status), |error| error.source());
    match causes.last() {
        Some(cause) => anyhow!("{cause}"),
        None => anyhow!("{:?}: {}", status.code(), status.message()),
    }
}
