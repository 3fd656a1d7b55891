//! A policy of one plain limit, as most are. All that no request can change is worked out once.

use std::net::IpAddr;

use http::request::Parts;

use super::{
    Rejection,
    rule::Cover,
    rules::{Plain, Rules},
};
use crate::Identity;

impl Plain {
    /// `None` if the policy has other limits, or its limit is not plain.
    pub(super) fn of(rules: &Rules) -> Option<Self> {
        let [rule] = &rules.rules[..] else { return None };
        let does_more = rules.has_refunds
            || rules.has_api_keys
            || rules.on_decision.is_some()
            || rules.on_headers.is_some();
        let covers_all = rule.conditions.is_empty()
            && rules.blocked.is_empty()
            && rules.exempt_paths.is_empty()
            && rules.exempt_ips.is_empty()
            && rules.exempt_when.is_empty();
        let is_by_address_alone = covers_all && rule.limit.key.is_ip();
        Some(Self { check: rule.plain_check()?, is_by_address_alone, does_more })
    }

    /// Whose request it is, if the limit covers it.
    #[inline]
    pub(crate) fn client(
        &self,
        rules: &Rules,
        parts: &Parts,
        client_ip: Option<IpAddr>,
    ) -> Result<Option<Identity>, Rejection> {
        match client_ip.filter(|_| self.is_by_address_alone) {
            Some(address) => Ok(Some(Identity::ip_with_prefix(address, rules.ipv6_prefix))),
            None => find_client(rules, parts, client_ip).inspect_err(|why| rules.report(why)),
        }
    }
}

fn find_client(
    rules: &Rules,
    parts: &Parts,
    client_ip: Option<IpAddr>,
) -> Result<Option<Identity>, Rejection> {
    let request = rules.request(parts, client_ip);
    rules.keep_out_blocked(&request)?;
    if rules.exemption(&request).is_some() {
        return Ok(None);
    }
    Ok(match rules.rules[0].cover(&request)? {
        Cover::Of(identity) => Some(identity),
        Cover::Unmet(_) | Cover::Skipped => None,
    })
}
