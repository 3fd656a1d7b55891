//! A reset erases the tokens that Redis has by then. A refund goes by whether its own were among them.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_weir::{Fallback, Source};
use weir_testkit::{Deployment, Fault, holds_within, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    an_estimate_that_reaches_redis_after_a_reset_is_settled,
    so_is_one_whose_settlement_leaves_before_the_reset_is_known,
    so_is_one_whose_reply_is_lost,
    so_is_one_of_an_instance_that_had_never_reached_redis,
    an_estimate_that_a_reset_has_erased_gives_nothing_back,
    nor_does_one_from_before_the_clock_was_known,
    refunds_that_a_reset_has_voided_take_no_later_one_with_them,
);

async fn an_estimate_that_reaches_redis_after_a_reset_is_settled(redis: Deployment) {
    let operator = instance(&redis).await;
    for fallback in [Fallback::Local, Fallback::Allow] {
        let (links, ada) = (redis.links(), month("ada", 10_000).fallback(fallback));
        let limiter = ready(patient(links.url())).await;
        sever(&links, &limiter).await;
        let estimate = take(&limiter, &ada, 1_000).await;
        operator.reset(&ada).await.unwrap();
        spend(&operator, &ada, 5).await;

        mend(&links, &limiter).await;
        limiter.flush(PATIENT).await.unwrap();
        assert_eq!(used(&operator, &ada).await, 1_005);
        settle(&limiter, &estimate, 10);
        assert_comes_to(15, async || used(&operator, &ada).await).await;
        operator.reset(&ada).await.unwrap();
    }
}

async fn so_is_one_whose_settlement_leaves_before_the_reset_is_known(redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 10_000).overdraft(5_000));
    let (limiter, operator) = (ready(patient(links.url())).await, instance(&redis).await);
    links.set(Fault::DropRequests);
    let estimate = take(&limiter, &ada, 3_000).await;
    assert_eq!(estimate.source(), Source::Overdraft);
    sleep(ms(50)).await;
    operator.reset(&ada).await.unwrap();
    spend(&operator, &ada, 5).await;
    settle(&limiter, &estimate, 10);

    links.set(Fault::None);
    assert_comes_to(15, async || used(&operator, &ada).await).await;
}

async fn so_is_one_whose_reply_is_lost(redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 10_000));
    let (limiter, operator) = (ready(patient(links.url())).await, instance(&redis).await);
    sever(&links, &limiter).await;
    let estimate = take(&limiter, &ada, 1_000).await;
    operator.reset(&ada).await.unwrap();

    // Replies are late enough to be lost, and early enough to connect.
    links.set(Fault::Delay(ms(400)));
    assert!(holds_within(4 * SOON, async || used(&operator, &ada).await == 1_000).await);
    sever(&links, &limiter).await;
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    settle(&limiter, &estimate, 10);
    assert_comes_to(10, async || used(&operator, &ada).await).await;
}

async fn so_is_one_of_an_instance_that_had_never_reached_redis(redis: Deployment) {
    let (links, operator, ada) = (redis.links(), instance(&redis).await, month("ada", 10_000));
    links.set(Fault::Severed);
    let limiter = patient(links.url()).build().unwrap();
    let estimate = take(&limiter, &ada, 1_000).await;
    sleep(ms(50)).await;
    operator.reset(&ada).await.unwrap();

    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    settle(&limiter, &estimate, 10);
    assert_comes_to(10, async || used(&operator, &ada).await).await;
}

async fn refunds_that_a_reset_has_voided_take_no_later_one_with_them(redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 10_000));
    let (limiter, operator) = (ready(patient(links.url())).await, instance(&redis).await);
    let erased = join_all((0..20).map(|_| take(&limiter, &ada, 100))).await;
    sever(&links, &limiter).await;
    erased.iter().for_each(|decision| limiter.refund(decision));
    operator.reset(&ada).await.unwrap();
    spend(&operator, &ada, 500).await;
    sleep(ms(500)).await;
    limiter.give_back(&ada, 200);

    mend(&links, &limiter).await;
    assert_comes_to(300, async || used(&operator, &ada).await).await;
}

async fn an_estimate_that_a_reset_has_erased_gives_nothing_back(redis: Deployment) {
    let ada = month("ada", 10_000).overdraft(5_000);
    let (limiter, operator) = (instance(&redis).await, instance(&redis).await);
    let erased = take(&limiter, &ada, 1_000).await;
    limiter.flush(PATIENT).await.unwrap();
    operator.reset(&ada).await.unwrap();
    spend(&limiter, &ada, 2_000).await;
    limiter.flush(PATIENT).await.unwrap();

    settle(&limiter, &erased, 10);
    assert_comes_to(2_000, async || used(&operator, &ada).await).await;
}

async fn nor_does_one_from_before_the_clock_was_known(redis: Deployment) {
    let (links, operator, ada) = (redis.links(), instance(&redis).await, month("ada", 10_000));
    links.set(Fault::Severed);
    let limiter = patient(links.url()).build().unwrap();
    let erased = take(&limiter, &ada, 1_000).await;
    links.set(Fault::Delay(ms(400)));
    assert!(holds_within(4 * SOON, async || used(&operator, &ada).await == 1_000).await);
    sever(&links, &limiter).await;
    operator.reset(&ada).await.unwrap();
    sleep(ms(1_000)).await;
    spend(&limiter, &ada, 2_000).await;

    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    settle(&limiter, &erased, 10);
    assert_comes_to(2_000, async || used(&operator, &ada).await).await;
}
