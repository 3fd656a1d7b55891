//! TLS to Redis. It uses the crypto provider that the program installed, or else
//! names one: left to choose, rustls panics in a program that links two.

pub(crate) mod verifier;

use std::{io, sync::Arc};

use rustls::{
    CertificateError, ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::ConfigError;
use verifier::{Trusted, Verifier};

/// All as PEM text.
#[derive(Default)]
pub(crate) struct TlsSettings {
    pub(crate) ca: Option<Vec<u8>>,
    /// A chain and its key.
    pub(crate) client: Option<(Vec<u8>, Vec<u8>)>,
    pub(crate) accepts_any: bool,
    pub(crate) accepts_any_name: bool,
    /// The CA is trusted beside the system's roots.
    pub(crate) keeps_system_roots: bool,
}

pub(crate) struct Tls(TlsConnector);

impl Tls {
    pub(crate) fn new(settings: &TlsSettings) -> Result<Self, ConfigError> {
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| aws_lc_rs::default_provider().into());
        let verifier =
            Verifier::new(trusted(settings)?, provider.signature_verification_algorithms);
        let config = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(refused)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let config = match &settings.client {
            Some((chain, key)) => {
                let certified = SingleCertAndKey::from(certified_key(chain, key, &provider)?);
                config.with_client_cert_resolver(Arc::new(certified))
            }
            None => config.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn handshake(
        &self,
        host: &str,
        tcp: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.0.connect(name, tcp).await
    }
}

fn refused(error: rustls::Error) -> ConfigError {
    ConfigError::new(format!("TLS to Redis: {error}"))
}

fn trusted(settings: &TlsSettings) -> Result<Option<Trusted>, ConfigError> {
    let mut roots = RootCertStore::empty();
    let given = match (&settings.ca, settings.accepts_any) {
        (Some(_), true) => {
            return Err(ConfigError::new(
                "a CA is set, but verifying the certificate is turned off",
            ));
        }
        (None, true) => {
            tracing::warn!(
                "Redis's certificate is not verified, so whoever is on the way to it can pose as \
                 Redis and learn its password"
            );
            return Ok(None);
        }
        (Some(pem), false) => certificates(pem, "the CA")?,
        (None, false) => Vec::new(),
    };
    if settings.ca.is_none() || settings.keeps_system_roots {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    roots.add_parsable_certificates(given.iter().cloned());
    if roots.is_empty() {
        return Err(ConfigError::new(match settings.ca {
            Some(_) => "the CA holds no usable certificate",
            None => "the system has no root certificates; install them or give a CA",
        }));
    }
    Ok(Some(Trusted { roots, given, accepts_any_name: settings.accepts_any_name }))
}

/// rustls's own way refuses a certificate of version 1, which Redis takes.
fn certified_key(
    chain: &[u8],
    key: &[u8],
    provider: &CryptoProvider,
) -> Result<CertifiedKey, ConfigError> {
    let key = PrivateKeyDer::from_pem_slice(key)
        .map_err(|_| ConfigError::new("the client key is not an unencrypted PEM private key"))?;
    let key = provider.key_provider.load_private_key(key).map_err(refused)?;
    let chain = certificates(chain, "the client certificate")?;
    let certified = verifier::public_key(&chain[0]).map_err(refused)?;
    if key.public_key().is_some_and(|own| own != certified) {
        return Err(ConfigError::new("the client key is not the client certificate's"));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// Whether a handshake failed only because the certificate is for other names.
pub(super) fn is_wrong_name(error: &io::Error) -> bool {
    matches!(
        cause(error),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. }
        ))
    )
}

/// A failed handshake's error, with its cure if one is known.
pub(super) fn explain(error: io::Error) -> io::Error {
    match cause(&error).and_then(verifier::cure) {
        Some(cure) => io::Error::other(format!("{error}; {cure}")),
        None => io::Error::other(format!("the TLS handshake failed: {error}")),
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<Vec<CertificateDer<'static>>, ConfigError> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let parsed = parsed.ok().filter(|certificates| !certificates.is_empty());
    parsed.ok_or_else(|| ConfigError::new(format!("{what} is not a PEM certificate")))
}
