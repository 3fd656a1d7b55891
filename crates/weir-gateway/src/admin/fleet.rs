//! `/fleet` and `/users`: what the page shows of the whole fleet.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures_util::{TryFutureExt, future::join_all};
use serde_json::{Value, json};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tower_weir::{Identity, metering::UsageRow, operations::AuditEntry};

use super::access::Sight;
use crate::actions::{
    fleet::Fleet,
    lists::{self, DeniedRow, RuleRow},
    problem::Problem,
    report::whole_seconds,
    usage::top_users,
};

const PATIENCE: Duration = Duration::from_secs(2);
const CLIENTS_A_LIMIT: usize = 10;
const MOST_ROWS: usize = 100;
const LAST_CHANGES: usize = 20;
const LAST_BANS: usize = 500;

/// An answer that all open pages share, so that Redis is not asked for each.
#[derive(Default)]
pub(super) struct Shared(Mutex<Option<(Instant, Bytes)>>);

impl Shared {
    /// It is kept for `least`, and for `factor` times as long as it took.
    async fn get(&self, least: Duration, factor: u32, read: impl Future<Output = Value>) -> Bytes {
        let mut kept = self.0.lock().await;
        if let Some((_, json)) = kept.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return json.clone();
        }
        let started = Instant::now();
        let json = Bytes::from(read.await.to_string());
        *kept = Some((Instant::now() + least.max(started.elapsed() * factor), json.clone()));
        json
    }

    pub(super) async fn forget(&self) {
        *self.0.lock().await = None;
    }

    pub(super) async fn fleet(&self, fleet: &Fleet, sight: Sight) -> Bytes {
        self.get(Duration::from_millis(1_500), 0, read(fleet, sight)).await
    }

    /// This reads every client's usage.
    pub(super) async fn users(&self, fleet: &Fleet) -> Bytes {
        self.get(Duration::from_secs(5), 50, users(fleet)).await
    }
}

/// Without Redis it gives what this instance knows, and the cause.
async fn read(fleet: &Fleet, sight: Sight) -> Value {
    let limiter = &fleet.limiter;
    let (top, refreshed, audit, bans, directory) = tokio::join!(
        in_time(lists::top(fleet)),
        in_time(limiter.refresh_rules().err_into()),
        in_time(lists::audit(fleet, LAST_CHANGES)),
        in_time(limiter.recent_bans(LAST_BANS).err_into()),
        in_time(fleet.directory()),
    );
    let (top_error, audit_error) = (top.as_ref().err().cloned(), audit.as_ref().err().cloned());
    let here = |_| {
        limiter
            .most_denied_here()
            .iter()
            .map(|row| DeniedRow::of(row, fleet.shows_clients))
            .collect()
    };
    let (all_denied, audit) = (top.unwrap_or_else(here), audit.unwrap_or_default());
    let audit = if sight == Sight::Everything { audit } else { Vec::new() };
    let top: Vec<_> = first_of_each_limit(&all_denied).take(MOST_ROWS).collect();
    let all_rules = fleet.rules_here().await.unwrap_or_default();
    let rules: Vec<_> = all_rules.iter().take(MOST_ROWS).map(RuleRow::of).collect();
    let (bans, has_more_bans) = bans_in_force(fleet, &bans.unwrap_or_default(), &top).await;

    let digests = (top.iter().map(|row| &*row.digest))
        .chain(rules.iter().map(|row| &*row.digest))
        .chain(audit.iter().map(|row| &*row.digest))
        .chain(bans.iter().filter_map(|row| row["digest"].as_str()));
    let directory = directory.unwrap_or_default();
    let is_shown = |digest: &&str| {
        sight == Sight::Everything
            || directory.get(*digest).is_some_and(|it| it.identity == Identity::global())
    };
    let digests = digests.filter(is_shown);
    let names: HashMap<_, _> = digests
        .filter_map(|digest| Some((digest, directory.get(digest)?.name.as_deref()?)))
        .collect();
    json!({
        "top": top, "top_count": all_denied.len(), "top_error": top_error,
        "rules": rules, "rule_count": all_rules.len(), "rules_error": refreshed.err(),
        "bans": bans, "has_more_bans": has_more_bans,
        "audit": audit, "audit_error": audit_error,
        "names": names, "needs_token": sight != Sight::Everything,
    })
}

/// Those of the last bans and of the most denied clients, and whether there may be more.
async fn bans_in_force(
    fleet: &Fleet,
    entries: &[AuditEntry],
    top: &[&DeniedRow],
) -> (Vec<Value>, bool) {
    let Some(limits) = fleet.limits.gateway() else { return (Vec::new(), false) };
    let left = |entry: &AuditEntry| {
        (entry.at() + entry.duration()?).duration_since(SystemTime::now()).ok()
    };
    let listed: Vec<_> =
        entries.iter().filter_map(|it| Some((it.limit(), it.digest(), Some(left(it)?)))).collect();
    let denied = top.iter().map(|row| (&*row.limit, &*row.digest, None));
    let (mut seen, mut looks) = (HashSet::new(), Vec::new());
    for (limit, digest, by_its_entry) in listed.iter().copied().take(MOST_ROWS).chain(denied) {
        let bucket = Identity::from_digest(digest)
            .ok()
            .and_then(|client| limits.policy.bucket(limit, client));
        let Some(bucket) = bucket.filter(|_| seen.insert((limit, digest))) else { continue };
        looks.push(async move {
            let level = in_time(fleet.limiter.inspect(&bucket).err_into()).await;
            let left = level.map_or(by_its_entry, |level| level.paused_for())?;
            Some(json!({ "limit": limit, "digest": digest, "expires_in_seconds": whole_seconds(left) }))
        });
    }
    (join_all(looks).await.into_iter().flatten().collect(), listed.len() > MOST_ROWS)
}

async fn users(fleet: &Fleet) -> Value {
    let row = |row: UsageRow| json!({ "digest": row.digest, "name": row.client, "requests": row.requests, "used": row.used.to_string() });
    let limit = |(limit, clients, top): (String, usize, Vec<UsageRow>)| json!({ "limit": limit, "clients": clients, "top": top.into_iter().map(row).collect::<Value>() });
    let at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    match top_users(fleet, CLIENTS_A_LIMIT).await {
        Ok(limits) => {
            json!({ "at": at, "limits": limits.into_iter().map(limit).collect::<Value>() })
        }
        Err(problem) => json!({ "at": at, "limits": [], "error": problem.cause() }),
    }
}

async fn in_time<T>(call: impl Future<Output = Result<T, Problem>>) -> Result<T, String> {
    let outcome = timeout(PATIENCE, call).await.map_err(|_| "Redis is too slow".to_owned())?;
    outcome.map_err(|problem| problem.cause())
}

/// So that a flood on one limit hides no other's clients.
fn first_of_each_limit(top: &[DeniedRow]) -> impl Iterator<Item = &DeniedRow> {
    let mut shown = HashMap::<&str, usize>::new();
    top.iter().filter(move |row| {
        let count = shown.entry(&row.limit).or_default();
        *count += 1;
        *count <= CLIENTS_A_LIMIT
    })
}
