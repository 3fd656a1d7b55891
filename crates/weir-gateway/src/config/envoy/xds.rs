//! The variables that name an xDS server.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use http::{HeaderMap, HeaderName, HeaderValue, uri::Authority};
use rustls::pki_types::ServerName;
use weir_envoy::{Options, Subscription};

use super::{
    grpc::{host_name, key_pair},
    variables::variable_or,
};
use crate::{
    config::environment::{switch, variable},
    pem::KeyPair,
};

const URL: &str = "CONFIG_GRPC_XDS_SERVER_URL";
const HEADERS: &str = "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS";
const MAX_BYTES: &str = "XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES";

#[derive(Clone)]
pub(crate) struct XdsConfig {
    /// With a port.
    pub(crate) server: Authority,
    pub(crate) tls: Option<XdsTls>,
    pub(crate) headers: HeaderMap,
    pub(crate) subscription: Subscription,
}

#[derive(Clone)]
pub(crate) struct XdsTls {
    pub(crate) server_name: ServerName<'static>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) own: Option<KeyPair>,
}

impl XdsConfig {
    /// `None` if the rules come from files.
    pub(super) fn of_variables(options: &Options) -> Result<Option<Self>> {
        match variable_or("CONFIG_TYPE", "FILE")?.to_uppercase().as_str() {
            "FILE" => return Ok(None),
            "GRPC_XDS_SOTW" => {}
            other => bail!("CONFIG_TYPE is {other:?}; use FILE or GRPC_XDS_SOTW"),
        }
        let url = variable_or(URL, "localhost:18000")?;
        let server = url.trim_start_matches("dns:///").parse::<Authority>().ok();
        let server =
            server.filter(|server| server.port().is_some() && !url.contains('@')).with_context(
                || format!("{URL} is not a host and a port, such as envoy-gateway:18001"),
            )?;
        let tls = switch("CONFIG_GRPC_XDS_SERVER_USE_TLS")?.then(|| tls(&server)).transpose()?;
        Ok(Some(Self { server, tls, headers: headers()?, subscription: subscription(options)? }))
    }
}

fn tls(server: &Authority) -> Result<XdsTls> {
    let of_url = || ServerName::try_from(server.host().trim_matches(['[', ']']).to_owned());
    Ok(XdsTls {
        server_name: host_name("CONFIG_GRPC_XDS_SERVER_TLS_SAN")?
            .map_or_else(of_url, Ok)
            .context(URL)?,
        ca_file: variable("CONFIG_GRPC_XDS_SERVER_TLS_CACERT")?.map(PathBuf::from),
        own: key_pair("CONFIG_GRPC_XDS_CLIENT_TLS")?,
    })
}

fn subscription(options: &Options) -> Result<Subscription> {
    let node_id = variable_or("CONFIG_GRPC_XDS_NODE_ID", "default")?;
    let mut subscription = Subscription::new(node_id, options.clone());
    subscription.node_metadata = pairs("CONFIG_GRPC_XDS_NODE_METADATA", '=')?;
    let bytes = variable_or(MAX_BYTES, "0")?.parse();
    match bytes.with_context(|| format!("{MAX_BYTES} is not a number"))? {
        0 => {}
        bytes => subscription.max_bytes = bytes,
    }
    Ok(subscription)
}

fn headers() -> Result<HeaderMap> {
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let headers = pairs(HEADERS, ':')?.into_iter().map(header).collect::<Option<_>>();
    headers.with_context(|| format!("{HEADERS} has what cannot be a header"))
}

/// An error repeats nothing of the variable, which may hold a token.
fn pairs(name: &str, between: char) -> Result<Vec<(String, String)>> {
    let pair = |item: &str| {
        let (key, value) = item.split_once(between)?;
        Some((key.trim().to_owned(), value.trim().to_owned()))
    };
    let list = variable_or(name, "")?;
    let pairs = list.split_terminator(',').map(pair).collect::<Option<_>>();
    pairs.with_context(|| format!("{name} is not a list such as a{between}1,b{between}2"))
}
