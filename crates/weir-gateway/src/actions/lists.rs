//! The most denied clients, the rules in force, and the audit trail, as rows.

use std::time::SystemTime;

use humantime::format_rfc3339_seconds;
use serde::{Deserialize, Serialize};
use tower_weir::operations::{AuditEntry, DeniedClient, FleetRule};

use super::{
    fleet::Fleet,
    problem::Problem,
    report::{time, whole_seconds},
};

pub(crate) const USUAL_ENTRIES: usize = 100;

#[derive(Deserialize, Serialize)]
pub(crate) struct DeniedRow {
    pub(crate) limit: String,
    pub(crate) digest: String,
    pub(crate) denied: u64,
    pub(crate) error: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) client: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct RuleRow {
    pub(crate) limit: String,
    pub(crate) digest: String,
    pub(crate) kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) quota: Option<String>,
    pub(crate) expires_in_seconds: Option<u64>,
    pub(crate) ends_at: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct AuditRow {
    pub(crate) at: String,
    pub(crate) who: String,
    pub(crate) action: String,
    pub(crate) limit: String,
    pub(crate) digest: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) quota: Option<String>,
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub(crate) duration: Option<String>,
    pub(crate) reason: String,
}

impl DeniedRow {
    /// Other instances may show clients while this one does not.
    pub(crate) fn of(row: &DeniedClient, shows_clients: bool) -> Self {
        Self {
            limit: row.limit().to_owned(),
            digest: row.digest().to_owned(),
            denied: row.denied(),
            error: row.error(),
            client: row.client().filter(|_| shows_clients).map(str::to_owned),
        }
    }
}

impl RuleRow {
    pub(crate) fn of(rule: &FleetRule) -> Self {
        Self {
            limit: rule.limit().to_owned(),
            digest: rule.digest().to_owned(),
            kind: if rule.quota().is_some() { "override" } else { "block" }.to_owned(),
            quota: rule.quota().map(|quota| quota.to_string()),
            expires_in_seconds: Some(whole_seconds(rule.expires_in())),
            ends_at: Some(
                format_rfc3339_seconds(SystemTime::now() + rule.expires_in()).to_string(),
            ),
        }
    }
}

impl AuditRow {
    pub(crate) fn of(entry: &AuditEntry) -> Self {
        Self {
            at: format_rfc3339_seconds(entry.at()).to_string(),
            who: entry.who().to_owned(),
            action: entry.action().to_owned(),
            limit: entry.limit().to_owned(),
            digest: entry.digest().to_owned(),
            quota: entry.quota().map(|quota| quota.to_string()),
            duration: entry.duration().map(time),
            reason: entry.reason().to_owned(),
        }
    }
}

pub(crate) async fn top(fleet: &Fleet) -> Result<Vec<DeniedRow>, Problem> {
    Ok(fleet
        .limiter
        .most_denied()
        .await?
        .iter()
        .map(|row| DeniedRow::of(row, fleet.shows_clients))
        .collect())
}

pub(crate) async fn rules(fleet: &Fleet) -> Result<Vec<RuleRow>, Problem> {
    Ok(fleet.rules().await?.iter().map(RuleRow::of).collect())
}

pub(crate) async fn audit(fleet: &Fleet, last: usize) -> Result<Vec<AuditRow>, Problem> {
    Ok(fleet.limiter.audit(last).await?.iter().map(AuditRow::of).collect())
}
