//! The top level of a policy's config.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    jwt::JwtConfig,
    limit::{LimitConfig, ListedClient},
    tables::{Block, Cors, Denied, Exempt},
    text::{List, Text},
    values::{Header, HeaderStyleConfig, Network},
};
use crate::{
    ConfigError, Identity, Policy, PolicyBuilder,
    limiter::Price,
    policy::{builder::no_such_limit, client_ip::X_FORWARDED_FOR},
};

/// A policy: its limits, and what they share.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PolicyConfig {
    /// The addresses and networks whose word on the client, and on its plan, is believed.
    trusted_proxies: List<Text<Network>>,
    /// The one header that trusted proxies name the client in.
    client_ip_header: Text<Header>,
    /// The bits that tell IPv6 clients apart.
    ipv6_prefix: u8,
    /// Which headers tell clients of their limits.
    headers: Text<HeaderStyleConfig>,
    /// Shows addresses, and the last four characters of long keys, among the most denied.
    show_clients: bool,
    exempt: Exempt,
    block: Option<Block>,
    cors: Option<Cors>,
    denied: Option<Denied>,
    jwt: Option<JwtConfig>,
    /// What a million tokens cost, by a glob of the models' names. The most exact glob counts.
    prices: Option<BTreeMap<String, Price>>,
    /// A request must fit every limit that covers it.
    #[serde(rename = "limit")]
    limits: Vec<LimitConfig>,
}

/// With no limits, which [`builder`](PolicyConfig::builder) refuses.
impl Default for PolicyConfig {
    fn default() -> Self {
        Self {
            trusted_proxies: List::default(),
            client_ip_header: Text(Header(X_FORWARDED_FOR)),
            ipv6_prefix: 64,
            headers: Text(HeaderStyleConfig::Ietf),
            show_clients: false,
            exempt: Exempt::default(),
            block: None,
            cors: None,
            denied: None,
            jwt: None,
            prices: None,
            limits: Vec::new(),
        }
    }
}

impl PolicyConfig {
    /// Takes the names of its files as relative to `directory`, such as the one that the config
    /// is in, and not to the process's own.
    #[must_use]
    pub fn relative_to(mut self, directory: impl AsRef<Path>) -> Self {
        let pages = self.denied.iter_mut().flat_map(|denied| [&mut denied.body, &mut denied.html]);
        let keys = self.jwt.as_mut().and_then(JwtConfig::file_mut);
        for file in pages
            .flatten()
            .chain(keys)
            .chain(self.limits.iter_mut().flat_map(LimitConfig::files_mut))
        {
            *file = directory.as_ref().join(&*file);
        }
        self
    }

    /// The files that [`builder`](Self::builder) reads, for a program that watches them.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let pages = self.denied.iter().flat_map(|denied| [&denied.body, &denied.html]).flatten();
        let keys = self.jwt.as_ref().and_then(JwtConfig::file);
        pages
            .chain(keys)
            .chain(self.limits.iter().flat_map(LimitConfig::files))
            .map(PathBuf::as_path)
    }

    /// A builder with all of this set, to which a program can add. It reads the plans' and
    /// the denials' files, so on a runtime that serves requests, call it in `spawn_blocking`.
    ///
    /// # Errors
    ///
    /// If there is no limit, since a file that was cut short must not lift them all; if a
    /// limit's keys do not go together; or if a file is wrong. [`build`](PolicyBuilder::build) finds the other mistakes.
    pub fn builder(&self) -> Result<PolicyBuilder, ConfigError> {
        if self.limits.is_empty() {
            return Err(ConfigError::new("there is no [[limit]]"));
        }
        self.cors.iter().try_for_each(Cors::validate)?;
        let mut policy = Policy::builder()
            .trusted_proxies(self.trusted_proxies.texts())
            .client_ip_header(&self.client_ip_header.0.0)
            .ipv6_prefix(self.ipv6_prefix)
            .headers(self.headers.0.into())
            .show_clients(self.show_clients)
            .exempt_paths(self.exempt.paths.texts())
            .exempt_ips(self.exempt.ips.texts())
            .block_ips(self.block.iter().flat_map(|block| block.ips.texts()));
        if let Some(denied) = &self.denied {
            policy = denied.apply(policy).map_err(|error| error.within("denied"))?;
        }
        if let Some(jwt) = &self.jwt {
            policy = jwt.apply(policy).map_err(|error| error.within("jwt"))?;
        }
        for (glob, price) in self.prices.iter().flatten() {
            policy = policy.price(glob, *price);
        }
        for (index, limit) in self.limits.iter().enumerate() {
            let built = limit.to_limit(self.ipv6_prefix);
            policy = policy.limit(built.map_err(|error| in_limit(error, index, limit))?);
        }
        Ok(policy)
    }

    /// The [`cors_layer`](crate::cors_layer) that `[cors]` asks for, if it is there. A policy
    /// does not have it: put it outside the rate limit's layer.
    ///
    /// # Errors
    ///
    /// If it has no origin, or has credentials with `*`.
    #[cfg(feature = "tower-http-07")]
    pub fn cors_layer(&self) -> Result<Option<tower_http::cors::CorsLayer>, ConfigError> {
        let Some(cors) = &self.cors else { return Ok(None) };
        cors.validate()?;
        Ok(Some(
            crate::policy::cors_layer(cors.origins.texts())?.allow_credentials(cors.credentials),
        ))
    }

    /// The `jwks` of `[jwt]`, if it is a URL. The library fetches nothing: give the builder keys that
    /// follow this URL, with `PolicyBuilder::jwt`.
    pub fn jwks_url(&self) -> Option<&str> {
        self.jwt.as_ref()?.url()
    }

    /// The limits, in order.
    pub fn limits(&self) -> &[LimitConfig] {
        &self.limits
    }

    /// The identity of a client under `limit`, for [`Policy::bucket`]. The client is named
    /// as in `overrides`, with one word for each part of the limit's key.
    ///
    /// # Errors
    ///
    /// If there is no such limit, or the words do not fit its key.
    pub fn identity(&self, limit: &str, client: &[&str]) -> Result<Identity, ConfigError> {
        self.limit(limit)?.identity(client, self.ipv6_prefix)
    }

    /// The clients that `limit` names in its overrides and plans, among which one that is
    /// known by its digest can be found. It reads the plans' files.
    ///
    /// # Errors
    ///
    /// If there is no such limit, or it is wrong.
    pub fn clients(&self, limit: &str) -> Result<Vec<ListedClient>, ConfigError> {
        self.limit(limit)?.clients(self.ipv6_prefix)
    }

    /// Whether it has any `trusted_proxies`.
    #[doc(hidden)]
    pub fn trusts_proxies(&self) -> bool {
        !self.trusted_proxies.is_empty()
    }

    /// Whether it sets [`show_clients`](PolicyBuilder::show_clients).
    #[doc(hidden)]
    pub fn shows_clients(&self) -> bool {
        self.show_clients
    }

    fn limit(&self, name: &str) -> Result<&LimitConfig, ConfigError> {
        let unknown = || no_such_limit(self.limits.iter().map(LimitConfig::name));
        self.limits.iter().find(|limit| limit.name() == name).ok_or_else(unknown)
    }

    /// The same policy, fit to be shown: its defaults are spelled out, the API keys in
    /// its overrides are replaced by their hashes, and those in `when` are left out.
    ///
    /// # Errors
    ///
    /// If a limit's keys do not go together.
    #[doc(hidden)]
    pub fn effective(&self) -> Result<Self, ConfigError> {
        let mut effective = self.clone();
        for (index, limit) in effective.limits.iter_mut().enumerate() {
            limit.fill_defaults().map_err(|error| in_limit(error, index, limit))?;
        }
        Ok(effective)
    }
}

fn in_limit(error: ConfigError, index: usize, limit: &LimitConfig) -> ConfigError {
    error.within(format_args!("limit {:?}", limit.name())).of_limit(index)
}

impl fmt::Debug for PolicyConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyConfig").field("limits", &self.limits).finish_non_exhaustive()
    }
}
