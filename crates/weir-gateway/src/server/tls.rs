//! TLS on a listener that serves HTTP/2, with certificates that may be replaced while it runs.

use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustls::{RootCertStore, ServerConfig, server::WebPkiClientVerifier};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use webpki::EndEntityCert;

use crate::{config::envoy::grpc::TlsFiles, logging::Sampler, pem, stamp::Stamp};

pub(crate) struct Tls {
    files: TlsFiles,
    /// With the files' stamps when it was made.
    current: Mutex<(Vec<Option<Stamp>>, TlsAcceptor)>,
    /// Files that cannot be used are read again only a few times a second.
    readings: Sampler,
}

impl Tls {
    pub(crate) fn new(files: TlsFiles) -> Result<Self> {
        Ok(Self {
            current: Mutex::new((stamps(&files), acceptor(&files)?)),
            files,
            readings: Sampler::default(),
        })
    }

    pub(super) async fn accept<S>(&self, socket: S) -> Result<TlsStream<S>>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let stream = self.current().accept(socket).await?;
        if let Some(name) = &self.files.client_name {
            let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
            EndEntityCert::try_from(shown.context("the client has no certificate")?)?
                .verify_is_valid_for_subject_name(name)
                .ok()
                .context("the client's certificate lacks the name in GRPC_CLIENT_TLS_SAN")?;
        }
        Ok(stream)
    }

    /// Connections are few and long, so each can look at the files. While only one file of a pair
    /// has been replaced, the old pair stays.
    fn current(&self) -> TlsAcceptor {
        let (now, mut current) = (stamps(&self.files), self.current.lock());
        if now != current.0 && self.readings.sample().is_some() {
            match acceptor(&self.files) {
                Ok(next) => {
                    *current = (now, next);
                    tracing::info!("reloaded the certificate");
                }
                Err(error) => {
                    let cause = format!("{error:#}");
                    tracing::error!(cause, "cannot reload the certificate; the old one stays");
                }
            }
        }
        current.1.clone()
    }
}

fn stamps(files: &TlsFiles) -> Vec<Option<Stamp>> {
    let paths = [&files.own.certificate, &files.own.key].into_iter().chain(&files.client_ca);
    paths.map(|path| Stamp::of(path)).collect()
}

fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let clients = match &files.client_ca {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(pem::certificates(path)?);
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .with_context(|| format!("cannot use {}", path.display()))?
        }
    };
    let (chain, key) = files.own.read()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients)
        .with_single_cert(chain, key)
        .with_context(|| format!("cannot use {} with its key", files.own.certificate.display()))?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}
