//! The variables of the gRPC listener: its TLS, and how long a connection may last.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::ServerName;

use crate::{
    config::environment::{switch, variable},
    pem::KeyPair,
};

const HOUR: Duration = Duration::from_secs(3_600);

pub(crate) struct TlsFiles {
    pub(crate) own: KeyPair,
    /// With it, clients must show a certificate from this CA.
    pub(crate) client_ca: Option<PathBuf>,
    pub(crate) client_name: Option<ServerName<'static>>,
}

/// A proxy keeps its connection to one instance, so new instances get calls only as old connections end.
#[derive(Clone, Copy)]
pub(crate) struct MaxAge {
    /// Then the client is asked to go elsewhere.
    pub(crate) age: Duration,
    /// How much longer its calls may take.
    pub(crate) grace: Duration,
}

pub(crate) fn tls_files() -> Result<Option<TlsFiles>> {
    if !switch("GRPC_SERVER_USE_TLS")? {
        return Ok(None);
    }
    let own = key_pair("GRPC_SERVER_TLS")?
        .context("GRPC_SERVER_USE_TLS needs GRPC_SERVER_TLS_CERT and GRPC_SERVER_TLS_KEY")?;
    let client_ca = variable("GRPC_CLIENT_TLS_CACERT")?.map(PathBuf::from);
    let client_name = host_name("GRPC_CLIENT_TLS_SAN")?;
    ensure!(
        client_name.is_none() || client_ca.is_some(),
        "GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT"
    );
    Ok(Some(TlsFiles { own, client_ca, client_name }))
}

pub(crate) fn max_age() -> Result<MaxAge> {
    Ok(MaxAge {
        age: duration("GRPC_MAX_CONNECTION_AGE", 24 * HOUR)?,
        grace: duration("GRPC_MAX_CONNECTION_AGE_GRACE", HOUR)?,
    })
}

/// From the variables `FAMILY_CERT` and `FAMILY_KEY`.
pub(super) fn key_pair(family: &str) -> Result<Option<KeyPair>> {
    let (certificate, key) =
        (variable(&format!("{family}_CERT"))?, variable(&format!("{family}_KEY"))?);
    ensure!(certificate.is_some() == key.is_some(), "set both {family}_CERT and {family}_KEY");
    Ok(certificate.zip(key).map(|(it, key)| KeyPair { certificate: it.into(), key: key.into() }))
}

pub(super) fn host_name(name: &str) -> Result<Option<ServerName<'static>>> {
    let host = variable(name)?.map(ServerName::try_from).transpose();
    host.with_context(|| format!("{name} is not a host name"))
}

/// As in Go's gRPC, 0 is for ever.
fn duration(name: &str, usual: Duration) -> Result<Duration> {
    let Some(text) = variable(name)? else { return Ok(usual) };
    let span = tower_weir::internal::parse_duration(&text)
        .with_context(|| format!("{name} is not a duration, such as 30m"))?;
    Ok(if span.is_zero() { Duration::MAX } else { span })
}
