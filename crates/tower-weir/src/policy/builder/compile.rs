//! From a builder's settings to a policy, or to the reason that they make none.

use std::sync::Arc;

use http::HeaderName;

use super::PolicyBuilder;
use crate::{
    ConfigError,
    policy::{
        CompiledPolicy, HeaderStyle, Limit,
        claims::Claims,
        client_ip::{Resolver, X_FORWARDED_FOR},
        compiled::Plain,
        compiled_limit::CompiledLimit,
        metering::Prices,
        networks::Networks,
        path::Pattern,
    },
    store::MAX_GROUP,
};

/// A request's limits on one identity go to Redis as one group, which the script recurses over.
const MAX_LIMITS: usize = MAX_GROUP;

impl PolicyBuilder {
    /// `None` if no limit reads a token.
    fn claims(&self) -> Result<Option<Box<dyn Claims>>, ConfigError> {
        let Some(index) = self.limits.iter().position(Limit::reads_claims) else { return Ok(None) };
        #[cfg(feature = "jwt")]
        if let Some(claims) = self.jwt.clone().into_claims() {
            return Ok(Some(claims));
        }
        let cause = "a claim is believed only of a verified token; add [jwt] with its jwks, or in a program call \
            `PolicyBuilder::jwt` of the feature `jwt`";
        Err(ConfigError::new(cause).of_limit(index))
    }

    pub(super) fn compile(self) -> Result<CompiledPolicy, ConfigError> {
        let claims = self.claims()?;
        if let Some(name) = &self.unknown_limit {
            let error = super::no_such_limit(self.limits.iter().map(|limit| limit.name.as_str()));
            return Err(error.within(format_args!("edit_limit({name:?})")));
        }
        if self.limits.len() > MAX_LIMITS {
            return Err(ConfigError::new(format!("there are more than {MAX_LIMITS} limits")));
        }
        for (index, limit) in self.limits.iter().enumerate() {
            let earlier = || self.limits[..index].iter().map(|earlier| &earlier.name);
            let name = &limit.name;
            if earlier().any(|earlier| earlier == name) {
                return Err(
                    ConfigError::new(format!("two limits are named {name:?}")).of_limit(index)
                );
            }
            if self.headers == HeaderStyle::Ietf12
                && earlier().any(|e| e.eq_ignore_ascii_case(name))
            {
                return Err(ConfigError::new(format!(
                    "two limits are named {name:?} but for case, which draft 12's headers ignore"
                ))
                .of_limit(index));
            }
        }
        let ipv6_prefix = self.ipv6_prefix.unwrap_or(64);
        if !(1..=128).contains(&ipv6_prefix) {
            return Err(ConfigError::new("ipv6_prefix must be from 1 to 128"));
        }
        let header = self.client_ip_header.map_or(Ok(X_FORWARDED_FOR), |name| {
            HeaderName::try_from(&name).map_err(|_| {
                ConfigError::new(format!("client_ip_header: {name:?} is not a header name"))
            })
        })?;
        let trusted = Networks::parse(&self.trusted_proxies)
            .map_err(|error| error.within("trusted_proxies"))?;
        let lacks_trust = self.limits.iter().position(|limit| {
            limit.plan_from.is_some() && limit.plan_claim().is_none() && trusted.is_empty()
        });
        let exempt = |error: ConfigError| error.within("exempt");
        let exempt_paths = self.exempt_paths.iter().map(|path| Pattern::new(path));
        let has_refunds = self.limits.iter().any(|limit| limit.refund_on.is_some());
        let has_api_keys = self.limits.iter().any(|limit| limit.key.has_api_key());
        let prices = Arc::new(Prices::new(self.prices)?);
        let check = |(index, limit)| {
            CompiledLimit::new(limit, self.shows_clients, prices.clone())
                .map_err(|error| error.of_limit(index))
        };
        let limits: Vec<_> =
            self.limits.into_iter().enumerate().map(check).collect::<Result<_, _>>()?;
        if let Some(index) = lacks_trust {
            let cause =
                "plan_from is believed only from trusted_proxies; add the proxy that sets it";
            return Err(ConfigError::new(cause).of_limit(index));
        }
        let mut policy = CompiledPolicy {
            plain: None,
            has_refunds,
            has_api_keys,
            needs_reading: limits.iter().any(CompiledLimit::needs_reading),
            limits,
            resolver: Resolver {
                peer: self.peer_addr,
                trusted,
                header,
                claims,
                warned_of_untrusted: false.into(),
                warned_of_unreadable: false.into(),
            },
            ipv6_prefix,
            blocked: Networks::parse(&self.block_ips).map_err(|error| error.within("block"))?,
            exempt_paths: exempt_paths.collect::<Result<_, _>>().map_err(exempt)?,
            exempt_ips: Networks::parse(&self.exempt_ips).map_err(exempt)?,
            exempt_when: self.exempt_when,
            headers: self.headers,
            has_rpc_denials: !self.has_only_http_denials,
            denied: self.denied.check().map_err(|error| error.within("denied"))?,
            on_decision: self.on_decision,
            on_denied: self.on_denied,
            on_headers: self.on_headers,
            unnamed: None,
            reported_no_peer: false.into(),
        };
        policy.plain = Plain::of(&policy);
        Ok(policy)
    }
}
