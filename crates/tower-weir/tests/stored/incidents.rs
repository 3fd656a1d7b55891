//! Pauses, bans, rules and places as commit `28e8abc` wrote them.

use std::time::Duration;

use tower_weir::{Bucket, Check, Limiter, Quota};
use weir_testkit::{Deployment, eventually, on_each_deployment};

use crate::{
    buckets::{MONTH, MONTHLY, assert_level},
    fixture::{Planted, Refill, V28E8ABC, now},
    support::*,
};

const HOUR: Duration = Duration::from_secs(3_600);

on_each_deployment!(
    a_pause_keeps_its_end_and_its_count,
    a_ban_keeps_its_end_and_its_count,
    denials_go_on_counting_towards_a_ban,
    overrides_and_blocks_keep_their_quotas_and_their_ends,
    places_stay_taken,
);

/// Asserts that `left` is what is left of `whole`, which began just before the capture.
#[track_caller]
fn assert_left(left: Duration, whole: Duration, stored: &Planted) {
    let earliest = whole - (now() - stored.at) - ms(1_000);
    assert!((earliest..=whole).contains(&left), "{left:?} of {whole:?}");
}

async fn assert_paused(
    limiter: &Limiter,
    bucket: &Bucket,
    stored: &Planted,
    (length, used): (Duration, u64),
) {
    for _ in 0..2 {
        assert_level(limiter, bucket, used, stored.expires).await;
        assert_left(limiter.inspect(bucket).await.unwrap().paused_for().unwrap(), length, stored);
        assert!(!limiter.check(bucket, 1).await.is_allowed());
    }
    limiter.charge(bucket, 1).await;
    let found = limiter.inspect(bucket).await.unwrap();
    assert_eq!(found.used(), used + 1);
    assert_left(found.paused_for().unwrap(), length, stored);

    limiter.clear(bucket).await.unwrap();
    assert_eq!(limiter.inspect(bucket).await.unwrap().paused_for(), None);
    let left = bucket.quota().capacity().saturating_sub(used + 1);
    assert_eq!(admitted(limiter, bucket, 10).await, left);
}

async fn a_pause_keeps_its_end_and_its_count(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let stored = V28E8ABC.plant(&redis, "pause", Refill::Smooth);
    assert_paused(&limiter, &bucket("pause", stock(10)), &stored, (ms(600_000), 4)).await;
}

async fn a_ban_keeps_its_end_and_its_count(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let stored = V28E8ABC.plant(&redis, "ban", Refill::Smooth);
    assert_paused(&limiter, &bucket("ban", stock(10)), &stored, (ms(900_000), 10)).await;
    let stored = V28E8ABC.plant(&redis, "ban-month", MONTHLY);
    assert_paused(&limiter, &bucket("ban-month", MONTH), &stored, (ms(100_000), 1_000)).await;
}

async fn denials_go_on_counting_towards_a_ban(redis: Deployment) {
    let (limiter, client) = (ready(patient(redis.url())).await, bucket("denials", stock(10)));
    V28E8ABC.plant(&redis, "denials", Refill::Smooth);
    let is_banned = async || limiter.inspect(&client).await.unwrap().paused_for().is_some();
    // Two denials are stored, so under a ban after four the second one here earns it.
    for _ in 0..2 {
        assert!(!is_banned().await);
        let check = Check::new(client.clone(), 1).ban(4, HOUR, HOUR);
        assert!(!limiter.check_all([check]).await.is_allowed());
        limiter.flush(PATIENT).await.unwrap();
    }
    eventually("it is banned", is_banned).await;
}

async fn overrides_and_blocks_keep_their_quotas_and_their_ends(redis: Deployment) {
    let stored = V28E8ABC.plant(&redis, "rules", Refill::Smooth);
    let limiter = ready(patient(redis.url())).await;
    let rules = [
        ("raised", Quota::per_hour(1), Some(Quota::per_hour(100).burst(150)), 24 * HOUR),
        ("raised-month", MONTH, Some(Quota::per_month(5_000)), 48 * HOUR),
        ("raised-places", Quota::concurrent(1), Some(Quota::concurrent(7)), HOUR),
        ("blocked", MONTH, None, 720 * HOUR),
    ];
    let assert_in_force = async |limiter: &Limiter| {
        for (name, own, raised, length) in rules {
            let (client, listed) = (bucket(name, own), limiter.rules());
            let digest = limiter.digest(&client.identity());
            let rule = listed.iter().find(|rule| rule.digest() == digest).expect(name);
            assert_eq!((rule.limit(), rule.quota()), ("api", raised));
            // An instance knows Redis's clock only to a round trip.
            assert_left(rule.expires_in(), length + ms(500), &stored);
            let decision = limiter.check(&client, 1).await;
            assert_eq!(decision.is_blocked(), raised.is_none(), "{name}");
            assert_eq!(decision.bucket().quota(), raised.unwrap_or(own), "{name}");
        }
        assert!(limiter.check(&bucket("cleared", MONTH), 1).await.is_allowed());
    };
    assert_eq!(limiter.rules().len(), rules.len());
    assert_in_force(&limiter).await;

    limiter.block(&bucket("another", MONTH), HOUR).await.unwrap();
    let later = ready(patient(redis.url())).await;
    assert_eq!(later.rules().len(), rules.len() + 1);
    assert_in_force(&later).await;
}

async fn places_stay_taken(redis: Deployment) {
    let limiter = ready(patient(redis.url())).await;
    let client = bucket("places", Quota::concurrent(3).lease(ms(60_000)));
    V28E8ABC.plant(&redis, "places", Refill::Smooth);
    assert_eq!(limiter.inspect(&client).await.unwrap().remaining(), 1);

    let last_place = limiter.check(&client, 1).await;
    assert!(last_place.is_allowed() && !limiter.check(&client, 1).await.is_allowed());
    drop(last_place);
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(limiter.inspect(&client).await.unwrap().used(), 2);
}
