//! One count that is reached in two ways at once.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tower_weir::{Bucket, Identity, Quota};
use weir_testkit::{Deployment, eventually, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    a_charge_by_digest_and_a_check_of_its_client_both_count,
    a_vendors_figure_counts_though_this_instance_once_saw_more_used,
    a_vendors_figure_swallows_nothing_that_is_spent_after_it,
    an_idle_workers_charge_goes_by_an_override_that_is_new_to_it,
    a_charge_that_is_dropped_while_it_waits_for_the_rules_still_counts,
    a_worker_that_only_gives_back_learns_of_an_override,
);

async fn a_charge_by_digest_and_a_check_of_its_client_both_count(redis: Deployment) {
    let (limiter, ada) = (instance(&redis).await, month("ada", 1_000));
    let digest = Identity::from_digest(&limiter.digest(&ada.identity())).unwrap();
    let by_digest = Bucket::new(ada.name(), digest, ada.quota()).unwrap();
    spend(&limiter, &ada, 1).await;
    tokio::join!(biased; limiter.charge(&by_digest, 50), spend(&limiter, &ada, 1));
    assert_comes_to(52, async || used(&limiter, &ada).await).await;
}

async fn a_vendors_figure_counts_though_this_instance_once_saw_more_used(redis: Deployment) {
    let (links, vendor) = (redis.links(), month("vendor", 100));
    let (limiter, other) = (ready(patient(links.url())).await, instance(&redis).await);
    let estimate = take(&other, &vendor, 60).await;
    spend(&limiter, &vendor, 30).await;
    other.refund(&estimate);
    other.flush(PATIENT).await.unwrap();
    sleep(ms(1_100)).await;
    sever(&links, &limiter).await;
    limiter.lower_remaining(&vendor, 30, Duration::ZERO);
    mend(&links, &limiter).await;
    assert_comes_to(70, async || used(&other, &vendor).await).await;
}

async fn a_vendors_figure_swallows_nothing_that_is_spent_after_it(redis: Deployment) {
    let (limiter, vendor) = (instance(&redis).await, month("vendor", 1_000).overdraft(100));
    for remaining in [997, 996, 995, 994, 993, 992, 991, 300] {
        limiter.lower_remaining(&vendor, remaining, Duration::ZERO);
    }
    spend(&limiter, &vendor, 50).await;
    limiter.lower_remaining(&vendor, 990, Duration::ZERO);
    assert_comes_to(750, async || used(&limiter, &vendor).await).await;
}

/// By then an instance's copy of the rules is stale.
const IDLE: Duration = Duration::from_millis(2_100);

async fn an_idle_workers_charge_goes_by_an_override_that_is_new_to_it(redis: Deployment) {
    let (worker, operator) = (instance(&redis).await, instance(&redis).await);
    let (ada, yearly) = (month("ada", 1_000), bucket("ada", Quota::new(1_000, 300 * DAY)));
    operator.set_override(&yearly, DAY).await.unwrap();
    sleep(IDLE).await;
    worker.charge(&ada, 100).await;
    assert_eq!(used(&operator, &yearly).await, 100);
}

async fn a_charge_that_is_dropped_while_it_waits_for_the_rules_still_counts(redis: Deployment) {
    let (worker, ada) = (instance(&redis).await, month("ada", 1_000));
    sleep(IDLE).await;
    assert!(worker.charge(&ada, 100).now_or_never().is_none());
    assert_comes_to(100, async || used(&worker, &ada).await).await;
}

async fn a_worker_that_only_gives_back_learns_of_an_override(redis: Deployment) {
    let (worker, operator) = (instance(&redis).await, instance(&redis).await);
    let (ada, yearly) = (month("ada", 1_000), bucket("ada", Quota::new(1_000, 300 * DAY)));
    operator.set_override(&yearly, DAY).await.unwrap();
    spend(&operator, &yearly, 1_000).await;
    eventually("it gives back to the override's count", async || {
        worker.give_back(&ada, 100);
        used(&operator, &yearly).await < 1_000
    })
    .await;
}
