//! A request's cost may be set many times and in several places, and counts once.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::time::sleep;
use tower_weir::{Limiter, Quota};

use crate::support::*;

on_each_store!(
    a_cost_that_falls_and_rises_again_is_charged_once,
    two_reservations_of_one_request_settle_at_the_last_cost,
    what_was_too_late_to_go_back_is_not_charged_again,
);

async fn a_cost_that_falls_and_rises_again_is_charged_once(limiter: Limiter) {
    let ada = month("ada", 10_000);
    let reservation = limiter.reservation(&take(&limiter, &ada, 100).await);
    for cost in [1_000, 500, 1_000, 40, 1_000] {
        reservation.set_cost(cost);
        limiter.flush(PATIENT).await.unwrap();
    }
    assert_eq!(used(&limiter, &ada).await, 1_000);
}

async fn two_reservations_of_one_request_settle_at_the_last_cost(limiter: Limiter) {
    let ada = month("ada", 10_000);
    let estimate = take(&limiter, &ada, 500).await;
    let [first, second] = [(); 2].map(|()| limiter.reservation(&estimate));
    first.set_cost(100);
    second.set_cost(300);
    drop((second, first));
    assert_eq!(used(&limiter, &ada).await, 300);
}

async fn what_was_too_late_to_go_back_is_not_charged_again(limiter: Limiter) {
    let ada = bucket("ada", Quota::new(1_000, Duration::from_secs(2)).windowed());
    let estimate = take(&limiter, &ada, 500).await;
    sleep(estimate.reset_after() + ms(100)).await;
    for cost in [100, 300] {
        settle(&limiter, &estimate, cost);
    }
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &ada).await, 0);
}

#[tokio::test]
async fn the_hook_is_told_of_each_request_once() {
    let costs = Arc::new(Mutex::new(Vec::new()));
    let told = costs.clone();
    let limiter = Limiter::builder()
        .on_settlement(move |it| told.lock().unwrap().push(it.used().to_string()));
    let limiter = limiter.build().unwrap();
    let estimate = take(&limiter, &month("ada", 10_000), 500).await;
    drop(limiter.reservation(&estimate));
    settle(&limiter, &estimate, 120);
    drop(estimate);
    assert_eq!(*costs.lock().unwrap(), ["120"]);
}
