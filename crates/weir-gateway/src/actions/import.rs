//! Setting the rules that `rules --json` has listed, each until its end.

use std::{
    collections::BTreeSet,
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tower_weir::{Bucket, internal::without_secrets};

use super::{
    fleet::Fleet,
    limits::Directory,
    lists::RuleRow,
    order::{self, Order},
    problem::{InField, Problem},
    rules::overridden,
    target::Target,
};

/// In bytes: 100,000 rules with long names.
pub(crate) const LARGEST_LIST: usize = 48 << 20;
const AT_ONCE: usize = 64;
/// A rule's 366 days, and some for clocks that differ.
const LONGEST: Duration = Duration::from_secs(367 * 86_400);

#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Imported {
    pub(crate) set: usize,
    /// They were left out.
    pub(crate) ended: usize,
    /// Their rules are set, and do nothing unless some program has such a limit.
    pub(crate) unknown_limits: BTreeSet<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Import {
    pub(crate) rules: Vec<RuleRow>,
    #[serde(default)]
    pub(crate) reason: String,
}

struct Rule {
    bucket: Bucket,
    is_block: bool,
    is_limit_known: bool,
    ends: SystemTime,
}

/// Nothing is set unless every rule is right.
pub(crate) async fn import(fleet: &Fleet, import: Import, who: &str) -> Result<Imported, Problem> {
    let reason = order::reason(&import.reason).map_err(|cause| Problem::of("reason", cause))?;
    let (directory, checking) = (fleet.directory().await?, fleet.clone());
    let check = move |(index, row)| {
        let at = |problem: Problem| {
            Problem::of("rules", format!("rule {}: {}", index + 1, problem.cause()))
        };
        rule(&checking, &directory, row).map_err(at)
    };
    let rules =
        move || import.rules.into_iter().enumerate().map(check).collect::<Result<Vec<_>, _>>();
    let rules = tokio::task::spawn_blocking(rules).await??;
    fleet.refuse_an_unused_prefix().await?;

    let limiter =
        &fleet.limiter.acting_in_bulk_as(who, if reason.is_empty() { "imported" } else { &reason });
    let unknown =
        rules.iter().filter(|rule| !rule.is_limit_known).map(|rule| rule.bucket.name().to_owned());
    let mut imported = Imported { unknown_limits: unknown.collect(), ..Imported::default() };
    for some in rules.chunks(AT_ONCE) {
        let mut writes = Vec::new();
        for rule in some {
            let Ok(left) = rule.ends.duration_since(SystemTime::now()) else { continue };
            writes.push(async move {
                if rule.is_block {
                    limiter.block(&rule.bucket, left).await
                } else {
                    limiter.set_override(&rule.bucket, left).await
                }
            });
        }
        let failed = |error| {
            anyhow!(
                "Redis: {error}; {} rules are set, and it is safe to import all again",
                imported.set
            )
        };
        let set = try_join_all(writes).await.map_err(failed).map_err(Problem::Unavailable)?.len();
        (imported.set, imported.ended) = (imported.set + set, imported.ended + some.len() - set);
    }
    Ok(imported)
}

fn rule(fleet: &Fleet, directory: &Directory, row: RuleRow) -> Result<Rule, Problem> {
    let rate = row.quota.as_deref().map(order::rate).transpose().in_field("quota")?;
    let is_block = match (row.kind.as_str(), rate) {
        ("block", None) => true,
        ("override", Some(_)) => false,
        _ => return Err(Problem::of("kind", "the kind must be block, or override with a quota")),
    };
    let ends = match (&row.ends_at, row.expires_in_seconds) {
        (Some(time), _) => humantime::parse_rfc3339(time).ok(),
        (None, seconds) => {
            seconds.and_then(|it| SystemTime::now().checked_add(Duration::from_secs(it)))
        }
    };
    let ends = ends.ok_or_else(|| {
        Problem::of("ends_at", "ends_at must be a time such as 2027-01-31T12:00:00Z")
    })?;
    if ends > SystemTime::now() + LONGEST {
        return Err(Problem::of("ends_at", "a rule lasts 366 days at most"));
    }
    let order = Order { limit: row.limit, digest: Some(row.digest), rate, ..Order::default() };
    // A fleet may have rules for limits that this config lacks, such as a program's.
    let target = Target::find(&fleet.limits, directory, &fleet.limiter, &order);
    let is_limit_known = target.is_ok();
    let may_be_a_key = without_secrets(&order.limit, &order.limit) != order.limit;
    let target = if is_limit_known || may_be_a_key {
        target?
    } else {
        Target::by_digest(&fleet.limiter, &order)?
    };
    let bucket = if is_block { target.bucket } else { overridden(fleet, &target, &order)? };
    Ok(Rule { bucket, is_block, is_limit_known, ends })
}
