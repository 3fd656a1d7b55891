//! `inspect` and `reset`.

use std::time::Duration;

use tower_weir::{Decision, Identity, operations::FleetRule};

use super::{
    fleet::Fleet,
    order::Order,
    problem::Problem,
    report::{PlanLevel, Report, describe, number, whole_seconds},
    target::Target,
};

pub(super) async fn inspect(fleet: &Fleet, order: &Order) -> Result<Report, Problem> {
    let target = fleet.target(order).await?;
    target.require_quota()?;
    let rules = fleet.extra(fleet.rules()).await;
    let level = level(fleet, &target).await?;
    let mut report = state(fleet, &target, &level, rules.as_deref()).await?;
    note_if_unknown(fleet, &level, &mut report);
    Ok(report)
}

pub(super) async fn reset(fleet: &Fleet, order: &Order) -> Result<Report, Problem> {
    let target = fleet.target_to_change(order).await?;
    target.require_quota()?;
    let rules = fleet.extra(fleet.rules()).await;
    let before = level(fleet, &target).await?;
    for bucket in [&target.bucket].into_iter().chain(&target.hits_asked_for) {
        fleet.limiter.reset(bucket).await?;
    }
    let level = fleet.limiter.inspect(&target.bucket).await?;
    let mut report = state(fleet, &target, &level, rules.as_deref()).await?;
    note_if_unknown(fleet, &before, &mut report);
    Ok(report)
}

/// Of an Envoy descriptor's two counts, the higher.
pub(super) async fn level(fleet: &Fleet, target: &Target) -> Result<Decision, Problem> {
    let level = fleet.limiter.inspect(&target.bucket).await?;
    let Some(bucket) = &target.hits_asked_for else { return Ok(level) };
    let asked_for = fleet.limiter.inspect(bucket).await?;
    Ok(if asked_for.used() > level.used() { asked_for } else { level })
}

/// `rules` is `None` if they cannot be read.
pub(super) async fn state(
    fleet: &Fleet,
    target: &Target,
    level: &Decision,
    rules: Option<&[FleetRule]>,
) -> Result<Report, Problem> {
    let time = |span: Duration| {
        super::report::in_days_and_less(Duration::from_millis(
            span.as_micros().div_ceil(1_000) as u64
        ))
    };
    let (quota, open) = (level.bucket().quota(), level.used() + level.remaining());
    let amount = |count| Some(number(quota.amount(count)));
    let rule = rules.unwrap_or_default().iter().find(|rule| target.has(rule));
    let unknown = "unknown; the rules cannot be read, so an override or a block is left out above";
    Ok(Report {
        quota: Some(quota.to_string()),
        remaining: amount(level.remaining()),
        retry_after: Some(match level.retry_after() {
            None if !level.is_allowed() => "never".to_owned(),
            wait => time(wait.unwrap_or_default()),
        }),
        full_after: Some(time(level.full_after())),
        used: amount(level.used()),
        debt: amount(level.debt()),
        reset_after: Some(time(level.reset_after())),
        reset_after_seconds: Some(whole_seconds(level.reset_after())),
        banned_for: level.paused_for().map(time),
        banned_for_seconds: level.paused_for().map(whole_seconds),
        // It shows only while one of the places is free.
        ceiling: (quota.is_concurrent() && level.remaining() > 0 && open < quota.capacity())
            .then_some(open),
        rule: rule.map(describe).or(rules.is_none().then(|| unknown.to_owned())),
        rule_seconds: rule.map(|rule| whole_seconds(rule.expires_in())),
        plans: if rule.is_none() { plans(fleet, target).await? } else { Vec::new() },
        ..target.report()
    })
}

/// Only a request tells which of these the client has, unless the config gives it a quota of its own.
async fn plans(fleet: &Fleet, target: &Target) -> Result<Vec<PlanLevel>, Problem> {
    let (name, mut levels) = (target.bucket.name(), Vec::new());
    let Some(limits) = fleet.limits.gateway() else { return Ok(levels) };
    let usual = limits.policy.bucket(name, Identity::global()).map(|bucket| bucket.quota());
    let limit = limits.limit(name).filter(|_| usual == Some(target.bucket.quota()));
    for (plan, quota) in limit.map(|limit| limit.plans_by_request()).unwrap_or_default() {
        let Ok(bucket) = target.bucket.clone().with_quota(quota) else { continue };
        let remaining = number(quota.amount(fleet.limiter.inspect(&bucket).await?.remaining()));
        levels.push(PlanLevel { plan: plan.to_owned(), quota: quota.to_string(), remaining });
    }
    Ok(levels)
}

pub(super) fn is_stored(level: &Decision) -> bool {
    let is_lowered = (1..level.bucket().quota().capacity()).contains(&level.remaining());
    level.used() > 0 || level.paused_for().is_some() || is_lowered
}

/// An order with the wrong client or prefix works, on a bucket that nobody uses.
pub(super) fn note_if_unknown(fleet: &Fleet, level: &Decision, report: &mut Report) {
    let prefix =
        if fleet.outsider.is_some() { ", and that the prefix is the gateways'" } else { "" };
    if !is_stored(level) {
        report.note(format!(
            "nothing is stored for this client, so its bucket was full. If that is a surprise, check the client{prefix}."
        ));
    }
}
