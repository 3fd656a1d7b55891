//! What a fallback decides in one window is no part of the next, whatever it cost that instance.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tower_weir::{Bucket, Fallback, Limiter, Quota};
use weir_testkit::{Deployment, Links, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    a_refund_does_not_lower_the_next_window,
    neither_a_charge_nor_a_take_at_a_shares_price_raises_it,
    nor_does_a_settlement_or_a_long_row_of_changes_bring_that_price_along,
    a_count_that_is_restored_in_a_later_window_brings_only_what_that_carries_over,
);

const WINDOW: Duration = Duration::from_secs(8);

fn windowed(client: &str, fallback: Fallback) -> Bucket {
    bucket(client, Quota::new(1_000, WINDOW).windowed()).fallback(fallback)
}

async fn next_window(observer: &Limiter) {
    let level = observer.inspect(&windowed("clock", Fallback::Local)).await.unwrap();
    sleep(level.reset_after() + ms(100)).await;
}

/// One of four instances, cut off at the start of a window, and another that is not.
async fn cut_off(redis: &Deployment) -> (Links, Limiter, Limiter) {
    let (links, observer) = (redis.links(), instance(redis).await);
    let limiter = ready(patient(links.url()).instances(4)).await;
    sever(&links, &limiter).await;
    next_window(&observer).await;
    (links, limiter, observer)
}

async fn a_refund_does_not_lower_the_next_window(redis: Deployment) {
    let (links, limiter, observer) = cut_off(&redis).await;
    let clients = [windowed("allowed", Fallback::Allow), windowed("split", Fallback::Split)];
    spend(&limiter, &clients[0], 1_000).await;
    spend(&limiter, &clients[0], 1_000).await;
    let taken = [take(&limiter, &clients[0], 400).await, take(&limiter, &clients[1], 400).await];
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();

    next_window(&observer).await;
    for (client, earlier) in clients.iter().zip(&taken) {
        spend(&observer, client, 1_000).await;
        limiter.refund(earlier);
        limiter.flush(PATIENT).await.unwrap();
        assert_eq!(used(&observer, client).await, 1_000);
    }
}

async fn neither_a_charge_nor_a_take_at_a_shares_price_raises_it(redis: Deployment) {
    let (links, limiter, observer) = cut_off(&redis).await;
    let [charged, in_debt, twice] =
        ["charged", "in debt", "twice"].map(|it| windowed(it, Fallback::Split));
    spend(&limiter, &charged, 200).await;
    limiter.charge(&charged, 600).await;
    limiter.charge(&in_debt, 1_300).await;
    spend(&limiter, &twice, 400).await;

    next_window(&observer).await;
    assert!(!limiter.check(&charged, 1).await.is_allowed(), "its share is still used up");
    spend(&limiter, &twice, 400).await;
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    for (client, expected) in [(charged, 0), (in_debt, 300), (twice, 400)] {
        assert_eq!(used(&observer, &client).await, expected);
    }
}

async fn nor_does_a_settlement_or_a_long_row_of_changes_bring_that_price_along(redis: Deployment) {
    let (links, limiter, observer) = cut_off(&redis).await;
    let [settled, busy] = ["settled", "busy"].map(|it| windowed(it, Fallback::Split));
    spend(&limiter, &settled, 400).await;
    limiter.charge(&busy, 600).await;
    // Each quota makes a change of its own.
    for tokens in 1_001..1_010 {
        let raised = bucket("busy", Quota::new(tokens, WINDOW).windowed());
        limiter.charge(&raised.fallback(Fallback::Split), 10).await;
    }

    next_window(&observer).await;
    settle(&limiter, &take(&limiter, &settled, 400).await, 300);
    limiter.charge(&busy, 20).await;
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!((used(&observer, &settled).await, used(&observer, &busy).await), (300, 20));
}

async fn a_count_that_is_restored_in_a_later_window_brings_only_what_that_carries_over(
    mut redis: Deployment,
) {
    // It takes over an hour to refill, so instances remember it.
    let saving = |burst| {
        bucket("ada", Quota::new(10, WINDOW).windowed().burst(burst)).fallback(Fallback::Allow)
    };
    let (links, limiter, _) = cut_off(&redis).await;
    let first_window = Instant::now();
    for _ in 0..2 {
        spend(&limiter, &saving(10_000), 6_000).await;
    }
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &saving(10_000)).await, 10_000);
    sever(&links, &limiter).await;
    redis.restart();

    let newcomer = instance(&redis).await;
    next_window(&newcomer).await;
    let turns = first_window.elapsed().div_duration_f64(WINDOW).round() as u64;
    spend(&newcomer, &saving(20_000), 700).await;
    mend(&links, &limiter).await;
    drop(limiter.check(&saving(10_000), 0).await);
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&newcomer, &saving(20_000)).await, 10_000 - 10 * turns + 700);
}
