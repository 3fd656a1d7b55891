//! What an outage leaves behind: all that was served is counted, and nobody is banned for it.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tower_weir::{Check, Fallback, Limiter, Quota, Source};
use weir_testkit::{Deployment, eventually, holds_within, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    what_the_fallback_admits_after_settlements_down_is_counted_in_full,
    an_estimate_that_is_allowed_beyond_the_burst_gives_back_no_earlier_use,
    nor_does_one_that_found_the_bucket_in_debt,
    denials_by_an_instances_share_earn_no_ban,
);

async fn what_the_fallback_admits_after_settlements_down_is_counted_in_full(redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 10_000).fallback(Fallback::Local));
    let limiter = ready(patient(links.url())).await;
    let mut estimates = Vec::new();
    for _ in 0..10 {
        estimates.push(take(&limiter, &ada, 1_000).await);
    }

    sever(&links, &limiter).await;
    for estimate in &estimates {
        settle(&limiter, estimate, 10);
    }
    for _ in 0..9 {
        assert_eq!(take(&limiter, &ada, 1_000).await.source(), Source::Fallback);
    }
    assert!(!limiter.check(&ada, 1_000).await.is_allowed());

    mend(&links, &limiter).await;
    let observer = instance(&redis).await;
    assert_comes_to(9_100, async || used(&observer, &ada).await).await;
    assert!(!limiter.check(&ada, 901).await.is_allowed());
    spend(&limiter, &ada, 900).await;
}

async fn an_estimate_that_is_allowed_beyond_the_burst_gives_back_no_earlier_use(redis: Deployment) {
    let (links, quota) = (redis.links(), Quota::per_hour(3_600));
    let (limiter, observer) = (ready(patient(links.url())).await, instance(&redis).await);
    let clients = ["early", "late"].map(|name| bucket(name, quota).fallback(Fallback::Allow));
    let started = Instant::now();
    for client in &clients {
        spend(&limiter, client, 3_000).await;
    }
    sever(&links, &limiter).await;
    let estimates =
        [take(&limiter, &clients[0], 2_000).await, take(&limiter, &clients[1], 2_000).await];
    // A token comes back meanwhile.
    sleep(ms(1_500)).await;

    settle(&limiter, &estimates[0], 10);
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    settle(&limiter, &estimates[1], 10);
    limiter.flush(PATIENT).await.unwrap();
    for client in &clients {
        let used = used(&observer, client).await;
        let least = 3_010 - 2 * refill(quota, started.elapsed());
        assert!((least..=3_010).contains(&used), "{used}");
    }
}

async fn nor_does_one_that_found_the_bucket_in_debt(redis: Deployment) {
    let (links, ada) =
        (redis.links(), bucket("ada", Quota::per_hour(3_600)).fallback(Fallback::Allow));
    let (limiter, started) = (ready(patient(links.url())).await, Instant::now());
    limiter.charge(&ada, 3_700).await;
    sever(&links, &limiter).await;
    let estimates = [take(&limiter, &ada, 2_000).await, take(&limiter, &ada, 2_000).await];
    sleep(ms(1_500)).await;
    estimates.iter().for_each(|estimate| settle(&limiter, estimate, 10));

    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    let used = used(&limiter, &ada).await;
    assert!((3_700 - refill(ada.quota(), started.elapsed())..=3_700).contains(&used), "{used}");
}

async fn denials_by_an_instances_share_earn_no_ban(redis: Deployment) {
    const OUTAGE: Duration = Duration::from_secs(4);
    let ada = bucket("ada", Quota::per_second(20)).fallback(Fallback::Split);
    let is_served = async |limiter: &Limiter| {
        let check = Check::new(ada.clone(), 1).ban(10, ms(60_000), ms(900_000));
        limiter.check_all([check]).await.is_allowed()
    };
    let (links, other) = (redis.links(), instance(&redis).await);
    let limiter = ready(patient(links.url()).instances(4)).await;

    sever(&links, &limiter).await;
    let (started, mut served) = (Instant::now(), 0);
    // Twelve a second, which the whole quota allows and a quarter of it does not.
    for _ in 0..48 {
        served += u64::from(is_served(&limiter).await);
        sleep(OUTAGE / 48).await;
    }
    let share = 5 + refill(Quota::per_second(5), started.elapsed());
    assert!((5..=share).contains(&served), "{served} are served in the outage");

    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(other.inspect(&ada).await.unwrap().paused_for(), None);
    for limiter in [&limiter, &other] {
        // What was served in the outage may take a moment to refill.
        sleep(ms(200)).await;
        assert!(holds_within(ms(1_000), async || is_served(limiter).await).await);
    }

    eventually("a real flood is banned", async || {
        for _ in 0..30 {
            is_served(&limiter).await;
        }
        is_banned(&other, &ada).await
    })
    .await;
}
