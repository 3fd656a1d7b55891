//! What a decision leaves behind: a metric, and for a denial a mark against its client,
//! and its cost if the quota is a counter.

use super::{decision::Decision, outcome::Status};
use crate::{
    bucket::Timestamp,
    limiter::{
        core::Core,
        rules::ban_reporter::{self, Strike},
    },
    store::ClientId,
};

/// The clock is read only for a denial.
#[inline(always)]
pub(super) fn record(
    core: &Core,
    client: ClientId,
    decision: &Decision,
    now: impl FnOnce() -> Timestamp,
) {
    decision.count();
    let (check, outcome) = decision.parts();
    if !matches!(outcome.status, Status::Short | Status::Blocked) {
        return;
    }
    let (bucket, now) = (&check.bucket, now());
    core.tally.count(client.bucket(&bucket.name), check, now, || core.backend.skew());
    if outcome.status == Status::Blocked {
        return bucket.name.count_blocked();
    }
    if bucket.quota.is_counter() {
        core.backend.count_denied(client, check, outcome, now);
    }
    if let Some(ban) = check.ban_at_stake() {
        let strike = Strike { client, bucket, ban, is_during_a_pause: outcome.level.is_paused() };
        ban_reporter::strike(&core.denial_counts, &core.backend, &strike, now);
    }
}
