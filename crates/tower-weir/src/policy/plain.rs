//! A policy of one plain limit, as most are. All that no request can change is worked out once.

use std::net::IpAddr;

use http::request::Parts;

use super::{
    Rejection,
    compiled::{CompiledPolicy, Plain},
    compiled_limit::Cover,
};
use crate::Identity;

impl Plain {
    /// `None` if the policy has other limits, or its limit is not plain.
    pub(super) fn of(policy: &CompiledPolicy) -> Option<Self> {
        let [compiled] = &policy.limits[..] else { return None };
        let does_more = policy.has_refunds
            || policy.has_api_keys
            || policy.on_decision.is_some()
            || policy.on_headers.is_some();
        let covers_all = compiled.conditions.is_empty()
            && policy.blocked.is_empty()
            && policy.exempt_paths.is_empty()
            && policy.exempt_ips.is_empty()
            && policy.exempt_when.is_empty();
        let is_by_address_alone = covers_all && compiled.limit.key.is_ip();
        Some(Self { check: compiled.plain_check()?, is_by_address_alone, does_more })
    }

    /// Whose request it is, if the limit covers it.
    #[inline]
    pub(crate) fn client(
        &self,
        policy: &CompiledPolicy,
        parts: &Parts,
        client_ip: Option<IpAddr>,
    ) -> Result<Option<Identity>, Rejection> {
        match client_ip.filter(|_| self.is_by_address_alone) {
            Some(address) => Ok(Some(Identity::ip_with_prefix(address, policy.ipv6_prefix))),
            None => find_client(policy, parts, client_ip).inspect_err(|why| policy.report(why)),
        }
    }
}

fn find_client(
    policy: &CompiledPolicy,
    parts: &Parts,
    client_ip: Option<IpAddr>,
) -> Result<Option<Identity>, Rejection> {
    let Some(request) = policy.unless_exempt(parts, client_ip)? else { return Ok(None) };
    Ok(match policy.limits[0].cover(&request)? {
        Cover::Of(identity) => Some(identity),
        Cover::Unmet(_) | Cover::Skipped => None,
    })
}
