//! `REDIS_URL` and the variables that go with it.

use anyhow::{Context, Result, anyhow, bail};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::config::{
    environment::{switch, variable},
    redis::RedisConfig,
};

/// Without `REDIS_URL`, it does nothing.
pub(super) fn apply_variables(config: &mut Option<RedisConfig>) -> Result<()> {
    let Some(list) = variable("REDIS_URL")? else { return Ok(()) };
    let redis = config.get_or_insert_default();
    let mut addresses = list.split(',').map(str::trim);
    match variable("REDIS_TYPE")?.unwrap_or_default().to_lowercase().as_str() {
        // A Cluster is told from a single server by asking it.
        "" | "single" | "cluster" => {}
        "sentinel" => {
            let master = addresses.next().filter(|_| list.contains(','));
            redis.sentinel_master = Some(master.context("REDIS_URL must be the primary's name and then the Sentinels, with commas between")?.to_owned());
            redis.sentinel_auth = variable("REDIS_SENTINEL_AUTH")?;
        }
        other => bail!("REDIS_TYPE is {other:?}; use single, cluster or sentinel"),
    }

    let (has_tls, auth) = (switch("REDIS_TLS")?, variable("REDIS_AUTH")?);
    let urls = addresses.map(|address| url(address, has_tls, auth.as_deref()).parse());
    redis.urls = urls.collect::<Result<_, _>>().map_err(|cause| anyhow!("REDIS_URL: {cause}"))?;
    if has_tls {
        redis.skips_hostname = switch("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")?;
        redis.keeps_system_roots = redis.ca_file.is_none();
        for (name, file) in [
            ("REDIS_TLS_CACERT", &mut redis.ca_file),
            ("REDIS_TLS_CLIENT_CERT", &mut redis.cert_file),
            ("REDIS_TLS_CLIENT_KEY", &mut redis.key_file),
        ] {
            if file.is_none() {
                *file = variable(name)?.map(Into::into);
            }
        }
    }
    Ok(())
}

/// `address` is `host:port`, a socket's path, or a URL. `auth` is a password, or `user:password`.
fn url(address: &str, has_tls: bool, auth: Option<&str>) -> String {
    let (scheme, rest) = match address.split_once("://") {
        Some(parts) => parts,
        None if address.starts_with('/') => ("unix", address),
        None => ("redis", address),
    };
    let scheme = if has_tls && scheme == "redis" { "rediss" } else { scheme };
    let Some(auth) = auth.filter(|_| !rest.contains('@')) else {
        return format!("{scheme}://{rest}");
    };
    let (user, password) = auth.split_once(':').unwrap_or(("", auth));
    let [user, password] = [user, password].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
    format!("{scheme}://{user}:{password}@{rest}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_becomes_a_url() {
        for (address, has_tls, auth, expected) in [
            ("redis:6379", false, None, "redis://redis:6379"),
            ("[::1]:6379", true, Some("p@ss/"), "rediss://:p%40ss%2F@[::1]:6379"),
            ("/run/redis.sock", false, Some("ada:a:b"), "unix://ada:a%3Ab@/run/redis.sock"),
            ("redis://:own@redis/2", true, Some("other"), "rediss://:own@redis/2"),
        ] {
            assert_eq!(url(address, has_tls, auth), expected);
        }
    }
}
