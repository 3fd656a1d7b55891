//! `override`, `block` and `clear`.

use std::time::Duration;

use tower_weir::{Bucket, Quota, StoreError, operations::FleetRule};

use super::{
    bucket::note_if_unknown,
    fleet::Fleet,
    order::Order,
    problem::{InField, Problem},
    report::{Report, describe, time},
    target::Target,
};

pub(super) async fn set_override(fleet: &Fleet, order: &Order) -> Result<Report, Problem> {
    let (duration, target) = (order.duration()?, fleet.target_to_change(order).await?);
    let bucket = overridden(fleet, &target, order)?;
    let write = fleet.limiter.set_override(&bucket, duration);
    set_rule(fleet, &target, write, bucket.quota().to_string(), duration).await
}

pub(super) async fn block(fleet: &Fleet, order: &Order) -> Result<Report, Problem> {
    if order.rate.is_some() || order.concurrent.is_some() {
        return Err(Problem::of("rate", "a block takes no quota; that is for override"));
    }
    let (duration, target) = (order.duration()?, fleet.target_to_change(order).await?);
    let write = fleet.limiter.block(&target.bucket, duration);
    set_rule(fleet, &target, write, "blocked".to_owned(), duration).await
}

pub(super) async fn clear(fleet: &Fleet, order: &Order) -> Result<Report, Problem> {
    let target = match fleet.target(order).await {
        Ok(target) => target,
        // The limit may be gone from the config, and its rule still be there.
        Err(problem) => {
            let rules = fleet.rules().await.unwrap_or_default();
            let target = Target::by_digest(&fleet.limiter, order).ok();
            target.filter(|target| rules.iter().any(|rule| target.has(rule))).ok_or(problem)?
        }
    };
    // A rule can end while its client's shard is down, so this fails only afterwards.
    let before = fleet.limiter.inspect(&target.bucket).await;
    let rule = fleet.limiter.clear(&target.bucket).await?;
    let before = before?;
    let ban = before.paused_for().map(|left| format!("a ban, with {} left", time(left)));
    let ended: Vec<String> = rule.iter().map(describe).chain(ban).collect();
    let mut report = Report { ended: Some(ended.join("; ")), ..target.report() };
    if ended.is_empty() {
        report.ended = Some("nothing; it had no override, block or ban".to_owned());
        note_if_unknown(fleet, &before, &mut report);
    }
    Ok(report)
}

pub(super) fn overridden(fleet: &Fleet, target: &Target, order: &Order) -> Result<Bucket, Problem> {
    let standing = &target.bucket;
    let (name, counts_places) = (standing.name(), standing.quota().is_concurrent());
    let field = if counts_places { "concurrent" } else { "rate" };
    let takes = || {
        let what = if counts_places {
            "--concurrent, and no rate"
        } else {
            "--rate, and not --concurrent"
        };
        Problem::of(field, format!("the limit {name:?} takes {what}"))
    };
    let quota = match (order.rate, order.burst, order.concurrent) {
        (Some(rate), burst, None) => burst.map_or(rate, |burst| rate.burst(burst)),
        (None, None, Some(places)) => Quota::concurrent(places),
        _ => return Err(takes()),
    };
    if target.is_quota_known && quota.is_concurrent() != counts_places {
        return Err(takes());
    }
    let is_money = standing.quota().is_money();
    if quota.is_money() && !is_money && target.is_quota_known {
        return Err(Problem::of(
            field,
            format!("the limit {name:?} takes a whole number; write 1/2s for a half"),
        ));
    }
    let field = if order.burst.is_some() { "burst" } else { field };
    let bucket = standing
        .clone()
        .with_quota(if is_money { quota.money() } else { quota })
        .in_field(field)?;
    fleet
        .limits
        .gateway()
        .map(|limits| limits.policy.validate_override(&bucket))
        .transpose()
        .in_field(field)?;
    Ok(bucket)
}

/// Sets a rule, and says what now holds for the target and what may keep that from having the wanted effect.
async fn set_rule(
    fleet: &Fleet,
    target: &Target,
    write: impl Future<Output = Result<Option<FleetRule>, StoreError>>,
    effect: String,
    duration: Duration,
) -> Result<Report, Problem> {
    // It is read for the notes only, so a rule can be set while its client's shard is down.
    // And it is read first, since an override of another period starts from zero.
    let before = fleet.extra(fleet.limiter.inspect(&target.bucket)).await;
    let replaced = write.await?.as_ref().map(describe);
    let mut report =
        Report { now: Some(effect), duration: Some(time(duration)), replaced, ..target.report() };
    let after =
        if before.is_some() { fleet.limiter.inspect(&target.bucket).await.ok() } else { None };
    if let Some(left) =
        after.filter(|level| !level.is_blocked()).and_then(|level| level.paused_for())
    {
        report.note(format!("the client is banned for {} more; `reset` ends that.", time(left)));
    }
    if target.is_shadow {
        report.note("the limit is a shadow, so it denies nobody.");
    }
    let top = fleet.limiter.most_denied().await.unwrap_or_default();
    let is_denied =
        top.iter().any(|row| (row.limit(), row.digest()) == (target.bucket.name(), &target.digest));
    if let Some(before) = before.filter(|_| !is_denied) {
        note_if_unknown(fleet, &before, &mut report);
    }
    Ok(report)
}
