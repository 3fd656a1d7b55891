//! Processes that exit right after they have used the limiter.

use tower_weir::Source;
use weir_testkit::{Cluster, Fault, Links, in_three_tries};

use crate::support::*;

#[tokio::test]
async fn no_refund_is_lost_after_a_flush() {
    let _alone = alone().await;
    let (cluster, bucket) = (Cluster::start(), bucket("a", stock(1_000)));
    for _ in 0..100 {
        let (url, bucket) = (cluster.url(), bucket.clone());
        as_a_process(async move || {
            let limiter = ready(patient(url)).await;
            assert!(limiter.check(&bucket, 1).await.is_allowed());
            limiter.refund(&limiter.check(&bucket, 1).await);
            limiter.flush(PATIENT).await.unwrap();
        })
        .await;
    }
    let observer = ready(patient(cluster.url())).await;
    assert_eq!(used(&observer, &bucket).await, 100, "each kept one token of two");
}

#[tokio::test]
async fn one_check_between_ready_and_flush_is_exact_from_afar() {
    let _alone = alone().await;
    in_three_tries(async || {
        let (cluster, bucket) = (Cluster::start(), bucket("a", stock(5)));
        let links = Links::to(&cluster);
        links.set(Fault::Delay(ms(25)));
        let mut allowed = Vec::new();
        for _ in 0..8 {
            let (url, bucket) = (links.url(), bucket.clone());
            let decision = as_a_process(async move || {
                let limiter = ready(on(url)).await;
                let decision = limiter.check(&bucket, 1).await;
                limiter.flush(PATIENT).await.unwrap();
                decision
            });
            let decision = decision.await;
            if decision.source() != Source::Redis {
                return Err(format!("{decision:?}"));
            }
            allowed.push(decision.is_allowed());
        }
        assert_eq!(allowed, [true, true, true, true, true, false, false, false]);
        assert_eq!(used(&ready(patient(cluster.url())).await, &bucket).await, 5);
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_flush_tells_redis_of_a_check_that_was_made_before_connecting() {
    // Logging in and finding the slots take two round trips, which is the whole timeout.
    let cluster = Cluster::start_with(false, |_| "user app on >secret ~* +@all".to_owned());
    let bucket = bucket("a", stock(100));
    let links = Links::to(&cluster);
    links.set(Fault::Delay(ms(25)));
    for _ in 0..8 {
        let (url, bucket) = (links.url().replace("://", "://app:secret@"), bucket.clone());
        as_a_process(async move || {
            let limiter = on(url).build().unwrap();
            assert!(limiter.check(&bucket, 1).await.is_allowed());
            limiter.flush(PATIENT).await.unwrap();
        })
        .await;
    }
    assert_eq!(used(&ready(patient(cluster.url())).await, &bucket).await, 8);
}

#[tokio::test]
async fn a_flush_that_cannot_pay_says_so_and_a_later_one_pays() {
    let (cluster, bucket) = (Cluster::start(), bucket("a", stock(100)));
    let links = Links::to(&cluster);
    let limiter = ready(patient(links.url())).await;
    sever(&links, &limiter).await;
    limiter.charge(&bucket, 7).await;
    assert!(limiter.flush(ms(200)).await.is_err());

    links.set(Fault::None);
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&ready(patient(cluster.url())).await, &bucket).await, 7);
}

#[tokio::test]
async fn what_is_unsent_reaches_redis_though_a_program_does_not_flush() {
    let (cluster, bucket) = (Cluster::start(), bucket("a", stock(1_000)).overdraft(50));
    for (connects, is_static) in [(true, false), (true, true), (false, false)] {
        let (url, bucket) = (cluster.url(), bucket.clone());
        as_a_process(async move || {
            let limiter =
                if connects { ready(patient(url)).await } else { patient(url).build().unwrap() };
            assert_eq!(limiter.check(&bucket, 7).await.source(), Source::Overdraft);
            if is_static {
                std::mem::forget(limiter);
            }
        })
        .await;
    }
    assert_eq!(used(&ready(patient(cluster.url())).await, &bucket).await, 21);
}

#[tokio::test]
async fn a_place_is_free_for_the_next_run_though_a_program_does_not_flush() {
    let (cluster, place) = (Cluster::start(), bucket("a", tower_weir::Quota::concurrent(1)));
    for is_static in [false, true, false] {
        let (url, place) = (cluster.url(), place.clone());
        as_a_process(async move || {
            let limiter = ready(patient(url)).await;
            assert!(limiter.check(&place, 1).await.is_allowed());
            if is_static {
                std::mem::forget(limiter);
            }
        })
        .await;
    }
}
