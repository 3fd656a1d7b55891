//! `[redis]`, and how it sets up a limiter.

use std::{
    fs,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use tower_weir::{Credentials, Limiter, LimiterBuilder};

use super::{
    environment::variable,
    flags::Flags,
    values::{Text, TimeSpan, Value},
};

/// Where the buckets are shared. Without it they are in memory.
#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a [redis] table")]
pub(crate) struct RedisConfig {
    /// One server or proxy, any nodes of a Cluster, or Sentinels.
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(schema_with = "one_or_more_schema")]
    pub(super) urls: Vec<Text<RedisUrl>>,
    /// The longest that a request waits for Redis.
    pub(super) timeout: Text<TimeSpan>,
    /// Starts every key.
    pub(super) prefix: String,
    /// Keeps all clients in this many of a Cluster's slots. A new number starts new buckets.
    #[schemars(range(min = 1, max = 1_024))]
    gather_slots: Option<u16>,
    /// With false, counts in stored format 1 are not looked for, which spares Redis a lookup.
    import_old_counts: bool,
    /// Makes the URLs Sentinels, and names their primary.
    pub(super) sentinel_master: Option<String>,
    /// What the split fallback divides by. By default the instances are counted.
    instances: Option<NonZeroU32>,
    /// A file with the password, which may change.
    password_file: Option<PathBuf>,
    /// A private CA, or the server's own certificate.
    pub(super) ca_file: Option<PathBuf>,
    /// With false, any certificate is accepted.
    pub(super) verify_certificate: bool,
    /// A client certificate.
    pub(super) cert_file: Option<PathBuf>,
    /// Its key.
    pub(super) key_file: Option<PathBuf>,
    /// Only envoyproxy/ratelimit's variables set these three.
    #[serde(skip)]
    pub(super) sentinel_auth: Option<String>,
    #[serde(skip)]
    pub(super) skips_hostname: bool,
    #[serde(skip)]
    pub(super) keeps_system_roots: bool,
}

impl Default for RedisConfig {
    fn default() -> Self {
        Self {
            urls: Vec::new(),
            timeout: Text(TimeSpan(Duration::from_millis(50))),
            prefix: "weir".to_owned(),
            gather_slots: None,
            import_old_counts: true,
            sentinel_master: None,
            instances: None,
            password_file: None,
            ca_file: None,
            verify_certificate: true,
            cert_file: None,
            key_file: None,
            sentinel_auth: None,
            skips_hostname: false,
            keeps_system_roots: false,
        }
    }
}

/// Prints without its password.
#[derive(Clone, PartialEq)]
pub(super) struct RedisUrl(String);

impl Value for RedisUrl {
    const EXAMPLE: &str = "redis://127.0.0.1:6379";

    fn parse(text: &str) -> Result<Self, String> {
        // Only the form is checked here. Certificates are, once the CA is known.
        let plain = text
            .to_ascii_lowercase()
            .replacen("rediss:", "redis:", 1)
            .replacen("valkeys:", "redis:", 1);
        Limiter::redis(plain).map(|_| Self(text.to_owned())).map_err(|error| error.to_string())
    }

    fn print(&self) -> String {
        let Some((before, host)) = self.0.split_once('@') else { return self.0.clone() };
        let (scheme, userinfo) = before.split_once("://").unwrap_or_default();
        if userinfo.starts_with('/') {
            // The @ is in a socket's path.
            return self.0.clone();
        }
        if userinfo.is_empty() || userinfo == ":" {
            return format!("{scheme}://{host}");
        }
        // A word without a colon may be the password.
        let user = userinfo.split_once(':').map_or("", |(user, _)| user);
        format!("{scheme}://{user}:***@{host}")
    }
}

fn one_or_more<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<Text<RedisUrl>>, D::Error> {
    let urls = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(urls) => urls,
        url => vec![url],
    };
    urls.into_iter()
        .map(|url| url.try_into().map_err(|error| D::Error::custom(error.message())))
        .collect()
}

fn one_or_more_schema(generator: &mut SchemaGenerator) -> Schema {
    let url = generator.subschema_for::<Text<RedisUrl>>();
    json_schema!({ "anyOf": [{ "type": "array", "items": url }, url] })
}

/// Splits only at a comma that a scheme follows, since a password may hold commas.
fn split_urls(list: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    for piece in list.split(',') {
        match urls.last_mut() {
            Some(url) if !piece.contains("://") => *url = format!("{url},{piece}"),
            _ => urls.push(piece.to_owned()),
        }
    }
    urls
}

fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl RedisConfig {
    pub(super) fn apply_flags(config: &mut Option<Self>, flags: &Flags) -> Result<()> {
        Self::override_urls(config, &flags.redis)?;
        let needs_redis = |flag| format!("{flag} needs Redis: give --redis or set WEIR_REDIS_URL");
        if let Some(prefix) = &flags.prefix {
            config.as_mut().with_context(|| needs_redis("--prefix"))?.prefix.clone_from(prefix);
        }
        if let Some(timeout) = flags.redis_timeout {
            config.as_mut().with_context(|| needs_redis("--redis-timeout"))?.timeout = timeout;
        }
        Ok(())
    }

    /// Applies `--redis`, or else `WEIR_REDIS_URL`.
    fn override_urls(config: &mut Option<Self>, flags: &[String]) -> Result<()> {
        let (source, lists) = match flags {
            [] => ("WEIR_REDIS_URL", Vec::from_iter(variable("WEIR_REDIS_URL")?)),
            _ => ("--redis", flags.to_vec()),
        };
        if !lists.is_empty() {
            let urls = lists.iter().flat_map(|list| split_urls(list)).map(|url| url.parse());
            let urls =
                urls.collect::<Result<_, _>>().map_err(|cause| anyhow!("{source}: {cause}"))?;
            config.get_or_insert_default().urls = urls;
        }
        ensure!(
            config.as_ref().is_none_or(|redis| !redis.urls.is_empty()),
            "[redis] has no urls, and WEIR_REDIS_URL is not set"
        );
        Ok(())
    }

    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        [&mut self.password_file, &mut self.ca_file, &mut self.cert_file, &mut self.key_file]
            .into_iter()
            .flatten()
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The URLs, without passwords, and how clients are placed.
    pub(crate) fn describe(&self) -> String {
        let urls = self.urls.iter().map(Text::to_string).collect::<Vec<_>>().join(", ");
        match self.gather_slots {
            Some(slots) => format!("{urls}, gather_slots = {slots}"),
            None => urls,
        }
    }

    pub(super) fn configure(&self, limiter: LimiterBuilder) -> Result<LimiterBuilder> {
        let urls = self.urls.iter().map(|url| url.0.0.as_str());
        let mut limiter = limiter.redis(urls).timeout(self.timeout.get()).prefix(&self.prefix);
        limiter = limiter.import_old_counts(self.import_old_counts);
        if let Some(slots) = self.gather_slots {
            limiter = limiter.gather_slots(slots);
        }
        if let Some(instances) = self.instances {
            limiter = limiter.instances(instances.get());
        }
        if let Some(name) = &self.sentinel_master {
            limiter = limiter.sentinel_master(name);
            if let Some(password) = variable("WEIR_SENTINEL_PASSWORD")? {
                limiter = limiter.sentinel_credentials(Credentials::password(password));
            } else if let Some(auth) = &self.sentinel_auth {
                limiter = limiter.sentinel_credentials(match auth.split_once(':') {
                    Some((user, password)) => Credentials::new(user, password),
                    None => Credentials::password(auth.as_str()),
                });
            }
        }
        if let Some(path) = self.password_file.clone() {
            read_bytes(&path)?;
            limiter = limiter.credentials(move || {
                let password = tokio::fs::read(path.clone());
                async {
                    password.await.map(|password| Credentials::password(password.trim_ascii()))
                }
            });
        }
        if let Some(path) = &self.ca_file {
            limiter = limiter.ca_pem(read_bytes(path)?);
        }
        limiter = limiter
            .verify_certificate(self.verify_certificate)
            .verify_hostname(!self.skips_hostname)
            .keep_system_roots(self.keeps_system_roots);
        match (&self.cert_file, &self.key_file) {
            (Some(chain), Some(key)) => {
                Ok(limiter.client_certificate_pem(read_bytes(chain)?, read_bytes(key)?))
            }
            (None, None) => Ok(limiter),
            _ => bail!("cert_file and key_file go together"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_password_splits_no_url() {
        assert_eq!(split_urls("redis://:a,b@one,redis://two"), ["redis://:a,b@one", "redis://two"]);
    }
}
