//! One count that is reached in two ways at once.

use std::time::Duration;

use tokio::time::sleep;
use tower_weir::{Bucket, Identity};
use weir_testkit::{Deployment, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    a_charge_by_digest_and_a_check_of_its_client_both_count,
    a_vendors_figure_counts_though_this_instance_once_saw_more_used,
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
    let ([limiter, other], vendor) =
        ([instance(&redis).await, instance(&redis).await], month("vendor", 100));
    let estimate = take(&other, &vendor, 60).await;
    spend(&limiter, &vendor, 30).await;
    other.refund(&estimate);
    other.flush(PATIENT).await.unwrap();
    sleep(ms(1_100)).await;
    limiter.lower_remaining(&vendor, 30, Duration::ZERO);
    assert_comes_to(70, async || used(&other, &vendor).await).await;
}
