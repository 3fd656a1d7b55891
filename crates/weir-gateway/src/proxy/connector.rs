//! Opening connections to the upstream, with TLS if its URL says so.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use http::uri::Scheme;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, client::WantsClientCert};
use tokio::net::TcpStream;
use tower::util::MapResponse;
use tower_weir::internal::{Trusted, Verifier};

use super::socket::UpstreamSocket;
use crate::{
    config::{ProxyConfig, UpstreamUrl},
    pem,
};

const KEEPALIVE: Duration = Duration::from_secs(60);

type Wrap = fn(TokioIo<TcpStream>) -> TokioIo<UpstreamSocket>;
pub(super) type Stream = MaybeHttpsStream<TokioIo<UpstreamSocket>>;
pub(crate) type Connector = HttpsConnector<MapResponse<HttpConnector, Wrap>>;

/// One for HTTP/1.1, and one for HTTP/2.
pub(crate) fn connectors(url: &UpstreamUrl, settings: &ProxyConfig) -> Result<[Connector; 2]> {
    let tls =
        client_tls(url.scheme == Scheme::HTTPS, settings.ca_file.as_deref())?.with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_connect_timeout(Some(settings.connect_timeout.get()));
    // Ends a connection on which the upstream takes nothing: it is deaf, or cut off.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(settings.patience(false).max(KEEPALIVE)));
    let wrap: Wrap = |tcp| TokioIo::new(UpstreamSocket::new(tcp.into_inner()));
    let tcp = MapResponse::new(tcp, wrap);
    let builder = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    let http1 = builder().enable_http1().wrap_connector(tcp.clone());
    Ok([http1, builder().enable_http2().wrap_connector(tcp)])
}

/// Trusts `ca_file`, or else the system's roots, which are read only if TLS `is_used`.
pub(crate) fn client_tls(
    is_used: bool,
    ca_file: Option<&Path>,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    let trusted = trusted(is_used, ca_file)?;
    let verifier = Verifier::new(Some(trusted), provider.signature_verification_algorithms);
    let tls = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?;
    Ok(tls.dangerous().with_custom_certificate_verifier(verifier))
}

fn trusted(is_used: bool, ca_file: Option<&Path>) -> Result<Trusted> {
    let mut trusted =
        Trusted { roots: RootCertStore::empty(), given: Vec::new(), accepts_any_name: false };
    if let Some(path) = ca_file {
        trusted.given = pem::certificates(path)?;
        trusted.roots.add_parsable_certificates(trusted.given.iter().cloned());
        ensure!(!trusted.roots.is_empty(), "{} holds no PEM certificate", path.display());
    } else if is_used {
        trusted.roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        ensure!(
            !trusted.roots.is_empty(),
            "the system has no root certificates; install them or set proxy.ca_file"
        );
    }
    Ok(trusted)
}
