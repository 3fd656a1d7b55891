//! Counts as earlier releases wrote them.

use std::time::Duration;

use tower_weir::{Bucket, Identity, Limiter, Quota, Source};
use weir_testkit::{Deployment, on_each_deployment};

use crate::{
    fixture::{B572C3E, Planted, Refill, V28E8ABC, now},
    support::*,
};

pub(crate) const MONTH: Quota = Quota::per_month(1_000);
pub(crate) const MONTHLY: Refill = Refill::Monthly(1, "UTC");
const SMOOTH: Quota = Quota::per_hour(10);
const WINDOWED: Quota = Quota::per_day(10).windowed();

on_each_deployment!(
    an_unmarked_smooth_bucket_keeps_its_tokens_its_fraction_and_its_debt,
    a_smooth_bucket_keeps_its_tokens_its_fraction_and_its_debt,
    a_windowed_bucket_keeps_its_tokens_and_its_debt,
    a_month_keeps_its_tokens_its_debt_and_its_billing_day,
    a_counter_keeps_its_count_and_goes_on_counting_denials,
    use_under_a_larger_quota_outlasts_a_denial_under_a_smaller_one,
    every_kind_of_identity_finds_its_key,
    a_secret_and_a_prefix_find_their_key_and_no_other_secret_does,
    gathered_slots_find_their_key,
);

/// Asserts that `used` tokens are missing, and that the bucket is full again at `full_at`.
pub(crate) async fn assert_level(limiter: &Limiter, bucket: &Bucket, used: u64, full_at: Duration) {
    let before = now();
    let found = limiter.inspect(bucket).await.unwrap();
    assert_eq!((found.source(), found.used()), (Source::Redis, used), "{found:?}");
    if found.paused_for().is_none() {
        assert_eq!(found.remaining(), bucket.quota().capacity().saturating_sub(used), "{found:?}");
    }
    // An expiry is rounded up to a millisecond, and a conversion may round once more.
    let expected = full_at - now() - ms(2)..=full_at - before + ms(1);
    assert!(expected.contains(&found.full_after()), "{found:?} is not full in {expected:?}");
}

/// Asserts the level as it was stored, after a denial, and after one more token is used.
async fn assert_read_whole(limiter: &Limiter, bucket: &Bucket, stored: &Planted, used: u64) {
    let (quota, left) = (bucket.quota(), bucket.quota().capacity().saturating_sub(used));
    assert_level(limiter, bucket, used, stored.expires).await;
    assert!(!limiter.check(bucket, left + 1).await.is_allowed());
    assert_level(limiter, bucket, used, stored.expires).await;

    if left > 0 {
        assert!(limiter.check(bucket, 1).await.is_allowed());
    } else {
        limiter.charge(bucket, 1).await;
    }
    // No fixture is within one token of needing another window.
    let one_token = quota.period().div_f64(quota.tokens() as f64);
    let later = if quota.is_windowed() { Duration::ZERO } else { one_token };
    assert_level(limiter, bucket, used + 1, stored.expires + later).await;
    assert!(limiter.health().is_healthy());
}

/// That release left the lowest bits of a fraction to chance, so each of these buckets comes in
/// all four endings. None of them may be read as a mark.
async fn an_unmarked_smooth_bucket_keeps_its_tokens_its_fraction_and_its_debt(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    for (kind, used) in [("smooth", 4), ("debt", 35), ("reserved", 12)] {
        for ending in 0..4 {
            let name = format!("{kind}-{ending:02b}");
            let stored = B572C3E.plant(&redis, &name, Refill::Smooth);
            assert_read_whole(&limiter, &bucket(&name, SMOOTH), &stored, used).await;
        }
    }
}

async fn a_smooth_bucket_keeps_its_tokens_its_fraction_and_its_debt(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    for (name, used) in [("smooth", 4), ("debt", 35)] {
        let stored = V28E8ABC.plant(&redis, name, Refill::Smooth);
        assert_read_whole(&limiter, &bucket(name, SMOOTH), &stored, used).await;
    }
}

async fn a_windowed_bucket_keeps_its_tokens_and_its_debt(redis: Deployment) {
    // Both releases' fixtures have the same keys.
    for release in [B572C3E, V28E8ABC] {
        redis.run("FLUSHALL");
        let limiter = ready(patient(redis.url())).await;
        for (name, used) in [("windowed", 4), ("windowed-debt", 35)] {
            let stored = release.plant(&redis, name, Refill::Daily);
            assert_read_whole(&limiter, &bucket(name, WINDOWED), &stored, used).await;
        }
    }
}

async fn a_month_keeps_its_tokens_its_debt_and_its_billing_day(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let anchored = MONTH.anchor(2026, 1, 15).timezone("Asia/Tokyo").unwrap();
    for (name, quota, refill, used) in [
        ("month", MONTH, MONTHLY, 800),
        ("month-debt", MONTH, MONTHLY, 2_500),
        ("anchored", anchored, Refill::Monthly(15, "Asia/Tokyo"), 800),
    ] {
        let stored = V28E8ABC.plant(&redis, name, refill);
        assert_read_whole(&limiter, &bucket(name, quota), &stored, used).await;
    }
}

async fn a_counter_keeps_its_count_and_goes_on_counting_denials(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    for (name, used) in [("counter", 4), ("counter-over", 13)] {
        let counter = bucket(name, Quota::per_day(10).counter());
        let stored = V28E8ABC.plant(&redis, name, Refill::Daily);
        assert_level(&limiter, &counter, used, stored.expires).await;
        assert_eq!(limiter.check(&counter, 1).await.is_allowed(), used < 10);
        assert!(!limiter.check(&counter, 6).await.is_allowed());
        limiter.flush(PATIENT).await.unwrap();
        assert_level(&limiter, &counter, used + 7, stored.expires).await;
    }
}

async fn use_under_a_larger_quota_outlasts_a_denial_under_a_smaller_one(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    for (name, larger, smaller, refill) in [
        ("larger-smooth", Quota::per_day(100), Quota::per_day(10), Refill::Smooth),
        ("larger-month", MONTH, Quota::per_month(10), MONTHLY),
    ] {
        let stored = V28E8ABC.plant(&redis, name, refill);
        let denial = limiter.check(&bucket(name, smaller), 1).await;
        assert_eq!((denial.is_allowed(), denial.remaining()), (false, 0));
        // It is no debt of many periods.
        assert!(denial.retry_after().unwrap() <= stored.expires - stored.at, "{denial:?}");
        assert_read_whole(&limiter, &bucket(name, larger), &stored, 80).await;
    }
}

async fn every_kind_of_identity_finds_its_key(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let ip = |text: &str| Identity::ip(text.parse().unwrap());
    for (name, identity) in [
        ("global", Identity::global()),
        ("ipv4", ip("192.0.2.1")),
        ("ipv6", ip("2001:db8:1:2:3:4:5:6")),
        ("combined", Identity::new("alice").and(ip("192.0.2.1"))),
    ] {
        let stored = B572C3E.plant(&redis, name, Refill::Smooth);
        let bucket = Bucket::new("api", identity, SMOOTH).unwrap();
        assert_read_whole(&limiter, &bucket, &stored, 4).await;
    }
}

async fn a_secret_and_a_prefix_find_their_key_and_no_other_secret_does(redis: Deployment) {
    let with = async |secret| ready(patient(redis.url()).prefix("shop").secret(secret)).await;
    let (stored, bucket) =
        (B572C3E.plant(&redis, "secret", Refill::Smooth), bucket("secret", SMOOTH));
    assert_read_whole(&with("open sesame").await, &bucket, &stored, 4).await;
    assert_eq!(with("another").await.check(&bucket, 0).await.remaining(), 10);
}

async fn gathered_slots_find_their_key(redis: Deployment) {
    let limiter = ready(patient(redis.url()).gather_slots(3)).await;
    let stored = V28E8ABC.plant(&redis, "gathered", Refill::Smooth);
    assert_read_whole(&limiter, &bucket("gathered", SMOOTH), &stored, 4).await;
}
