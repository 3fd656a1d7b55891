//! Denied clients and rules as JSON, for the commands and for the page.

use std::time::Duration;

use serde::Serialize;
use tower_weir::{DeniedClient, FleetRule};

#[derive(Serialize)]
pub(crate) struct DeniedRow<'a> {
    pub(crate) limit: &'a str,
    pub(crate) digest: &'a str,
    pub(crate) denied: u64,
    pub(crate) error: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client: Option<&'a str>,
}

#[derive(Serialize)]
pub(crate) struct RuleRow<'a> {
    limit: &'a str,
    digest: &'a str,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<String>,
    expires_in_seconds: u64,
}

impl<'a> DeniedRow<'a> {
    /// Other instances may show clients while this one does not.
    pub(crate) fn of(row: &'a DeniedClient, shows_clients: bool) -> Self {
        Self {
            limit: row.limit(),
            digest: row.digest(),
            denied: row.denied(),
            error: row.error(),
            client: row.client().filter(|_| shows_clients),
        }
    }
}

impl<'a> RuleRow<'a> {
    pub(crate) fn of(rule: &'a FleetRule) -> Self {
        Self {
            limit: rule.limit(),
            digest: rule.digest(),
            kind: if rule.quota().is_some() { "override" } else { "block" },
            quota: rule.quota().map(|quota| quota.to_string()),
            expires_in_seconds: whole_seconds(rule.expires_in()),
        }
    }
}

/// Rounded up.
pub(crate) fn whole_seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}
