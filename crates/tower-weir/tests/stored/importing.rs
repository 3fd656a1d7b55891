//! A count of format 1 names no quota. It is kept for the quota that wrote it, and taken over once.

use std::time::Duration;

use tokio::time::sleep;
use tower_weir::{Bucket, Limiter, Quota};
use weir_testkit::{Deployment, avoid_midnight, holds_within, on_each_deployment};

use crate::{
    buckets::{MONTH, MONTHLY},
    fixture::V28E8ABC,
    support::*,
};

on_each_deployment!(
    a_request_by_the_second_neither_uses_up_nor_hides_a_month,
    a_month_that_is_refunded_to_zero_is_not_imported_again,
    a_month_that_is_reset_is_not_imported_again,
    a_count_that_is_now_stored_under_another_name_is_imported_once,
    a_bare_quota_s_count_is_imported_under_the_executable_s_name,
    without_importing_old_counts_are_not_looked_for_and_new_ones_are_shared,
);

/// Stores a month with 800 of 1,000 used, and gives its bucket and its key.
fn old_month(redis: &Deployment) -> (Bucket, &'static str) {
    (bucket("month", MONTH), V28E8ABC.plant(redis, "month", MONTHLY).key)
}

/// What an instance finds that has seen nothing yet.
async fn stored_count(redis: &Deployment, bucket: &Bucket) -> u64 {
    ready(patient(redis.url())).await.inspect(bucket).await.unwrap().used()
}

async fn assert_starts_from_zero(redis: &Deployment, limiter: &Limiter, month: &Bucket) {
    assert_eq!(stored_count(redis, month).await, 0);
    assert_eq!(limiter.check(month, 1).await.used(), 1);
    assert_eq!(stored_count(redis, month).await, 1);
}

async fn use_it_by_the_second(limiter: &Limiter) {
    let fast = bucket("month", Quota::per_second(5));
    assert!(holds_within(ms(3_000), async || limiter.check(&fast, 1).await.is_allowed()).await);
}

async fn a_request_by_the_second_neither_uses_up_nor_hides_a_month(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let (month, _) = old_month(&redis);
    use_it_by_the_second(&limiter).await;
    assert_eq!(stored_count(&redis, &month).await, 800);

    // The fast bucket is full again, and whatever it stored has expired.
    use_it_by_the_second(&limiter).await;
    sleep(ms(1_200)).await;
    assert_eq!(admitted(&limiter, &month, 210).await, 200);
}

async fn a_month_that_is_refunded_to_zero_is_not_imported_again(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let (month, _) = old_month(&redis);
    assert_eq!(limiter.check(&month, 1).await.used(), 801);
    limiter.give_back(&month, 801);
    limiter.flush(PATIENT).await.unwrap();
    assert_starts_from_zero(&redis, &limiter, &month).await;
}

async fn a_month_that_is_reset_is_not_imported_again(redis: Deployment) {
    for is_used_first in [false, true] {
        redis.run("FLUSHALL");
        let limiter = ready(patient(redis.url())).await;
        let (month, _) = old_month(&redis);
        if is_used_first {
            assert_eq!(limiter.check(&month, 1).await.used(), 801);
        }
        limiter.reset(&month).await.unwrap();
        assert_starts_from_zero(&redis, &limiter, &month).await;
    }
}

/// Runs `meanwhile` on an old month whose slot is migrating, and gives the count afterwards.
async fn count_after_a_migration(
    old_key_has_moved: bool,
    meanwhile: impl AsyncFnOnce(&Limiter, &Bucket),
) -> u64 {
    avoid_midnight();
    let redis = Deployment::cluster();
    let Deployment::Cluster(cluster) = &redis else { unreachable!() };
    let limiter = ready(patient(redis.url())).await;
    let (month, key) = old_month(&redis);
    let (slot, to) = (cluster.slot_of(key), (cluster.shard_of(key) + 1) % cluster.nodes.len());

    cluster.begin_migration(slot, to);
    if old_key_has_moved {
        cluster.move_key(key, to);
    }
    meanwhile(&limiter, &month).await;
    cluster.finish_migration(slot, to, Duration::ZERO);
    limiter.flush(PATIENT).await.unwrap();
    stored_count(&redis, &month).await
}

async fn take_three(limiter: &Limiter, month: &Bucket) {
    assert_eq!(admitted(limiter, month, 3).await, 3);
}

#[tokio::test]
async fn a_month_is_imported_once_while_its_slot_migrates() {
    for has_moved in [false, true] {
        assert_eq!(count_after_a_migration(has_moved, take_three).await, 803, "{has_moved}");
    }
}

#[tokio::test]
async fn a_request_by_the_second_leaves_a_month_while_its_slot_migrates() {
    for has_moved in [false, true] {
        let fast_and_slow = async |limiter: &Limiter, month: &Bucket| {
            use_it_by_the_second(limiter).await;
            take_three(limiter, month).await;
        };
        assert_eq!(count_after_a_migration(has_moved, fast_and_slow).await, 803, "{has_moved}");
    }
}

#[tokio::test]
async fn a_month_that_is_reset_while_its_slot_migrates_is_not_imported_again() {
    for has_moved in [false, true] {
        let reset = async |limiter: &Limiter, month: &Bucket| {
            take_three(limiter, month).await;
            limiter.reset(month).await.unwrap();
            assert_eq!(admitted(limiter, month, 2).await, 2);
        };
        assert_eq!(count_after_a_migration(has_moved, reset).await, 2, "{has_moved}");
    }
}

async fn without_importing_old_counts_are_not_looked_for_and_new_ones_are_shared(
    redis: Deployment,
) {
    let limiter = ready(patient(redis.url()).import_old_counts(false)).await;
    let (month, _) = old_month(&redis);
    assert_eq!(limiter.inspect(&month).await.unwrap().used(), 0);
    assert_eq!(stored_count(&redis, &month).await, 800);
    assert_eq!(limiter.check(&month, 1).await.used(), 801);
}

async fn a_count_that_is_now_stored_under_another_name_is_imported_once(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let month = old_month(&redis).0.stored_as("another").unwrap();
    let fresh = bucket("fresh", Quota::per_day(9)).stored_as("another").unwrap();
    let (first, second) = tokio::join!(limiter.check(&fresh, 1), limiter.check(&month, 1));
    assert_eq!((first.used(), second.used()), (1, 801));
    assert_eq!(admitted(&limiter, &month, 210).await, 199);
    limiter.reset(&month).await.unwrap();
    assert_starts_from_zero(&redis, &limiter, &month).await;
}

async fn a_bare_quota_s_count_is_imported_under_the_executable_s_name(redis: Deployment) {
    let (month, key) = old_month(&redis);
    let name = "default:1000-per-30d";
    let renamed = key.replace(&format!(":{}", month.name()), &format!(":{name}"));
    redis.node_of(key).query::<()>(&["RENAME", key, &renamed]);
    let bare = Bucket::new(name, month.identity(), MONTH).unwrap();
    assert_eq!(stored_count(&redis, &bare).await, 800);
}
