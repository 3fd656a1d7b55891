//! What a decision leaves behind: a metric, and for a denial a mark against its client,
//! and its cost if the quota is a counter.

use crate::{
    Decision,
    bucket::Timestamp,
    limiter::{
        core::Core,
        fleet::teller::{self, Strike},
        ruling::Judgement,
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
    let (check, ruling) = decision.parts();
    if !matches!(ruling.judgement, Judgement::Short | Judgement::Blocked) {
        return;
    }
    let (bucket, now) = (&check.bucket, now());
    core.tally.count(client.bucket(&bucket.name), check, now, || core.books.skew());
    if ruling.judgement == Judgement::Blocked {
        return bucket.name.count_blocked();
    }
    if bucket.quota.is_counter() {
        core.books.count_denied(client, check, ruling, now);
    }
    if let Some(ban) = check.ban_at_stake() {
        let strike = Strike { client, bucket, ban, is_during_a_pause: ruling.level.is_paused() };
        teller::strike(&core.strikes, &core.books, &strike, now);
    }
}
