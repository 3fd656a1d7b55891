//! Requests that wait their turn.

use std::time::Duration;

use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, advance};
use tower_weir::{Limit, Limiter, Quota, RateLimitLayer, key};

use crate::support::*;

fn queued() -> Limit {
    Limit::new("queue", Quota::per_second(1)).max_wait(ms(3_000))
}

/// Each request's status, and the seconds that it took.
async fn at_once(layer: &RateLimitLayer, count: usize) -> Vec<(u16, u64)> {
    let started = Instant::now();
    join_all((0..count).map(async |_| (status(layer, get("/")).await, started.elapsed().as_secs())))
        .await
}

#[tokio::test(start_paused = true)]
async fn requests_wait_in_turn_up_to_max_wait() {
    let seen = at_once(&in_memory(policy([queued()])), 5).await;
    assert_eq!(seen, [(200, 0), (200, 1), (200, 2), (200, 3), (429, 0)]);
}

#[tokio::test(start_paused = true)]
async fn waiters_are_bounded_in_number() {
    let layer =
        RateLimitLayer::new(Limiter::builder().max_waiters(2).build().unwrap(), policy([queued()]));
    assert_eq!(at_once(&layer, 4).await, [(200, 0), (200, 1), (200, 2), (429, 0)]);
    assert_eq!(at_once(&layer, 3).await, [(200, 1), (200, 2), (429, 0)]);
}

#[tokio::test(start_paused = true)]
async fn the_waits_of_two_limits_do_not_add_up() {
    let other = Limit::new("other", Quota::per_second(1)).key(key::global()).max_wait(ms(9_000));
    assert_eq!(
        at_once(&in_memory(policy([queued(), other])), 3).await,
        [(200, 0), (200, 1), (200, 2)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_cancelled_has_taken_nothing() {
    let (limiter, bucket) = (Limiter::in_memory(), bucket("a", Quota::per_second(1)));
    assert!(limiter.check(&bucket, 1).await.is_allowed());
    for _ in 0..5 {
        assert!(limiter.acquire(&bucket, 1, Duration::MAX).now_or_never().is_none());
    }
    assert_eq!(limiter.check(&bucket, 1).await.retry_after(), Some(ms(1_000)));
}

#[tokio::test(start_paused = true)]
async fn however_waiters_cancel_no_two_are_released_together() {
    let (limiter, bucket) = (Limiter::in_memory(), bucket("a", Quota::per_second(1)));
    let (mut rng, mut waiting, mut released) =
        (fastrand::Rng::with_seed(7), Vec::new(), Vec::new());
    for _ in 0..2_000 {
        match rng.u8(..60) {
            0..=20 => waiting.push(limiter.acquire(&bucket, 1, ms(10_000)).boxed()),
            21 => drop(waiting.drain(..waiting.len().saturating_sub(1))),
            22..=28 if !waiting.is_empty() => drop(waiting.remove(rng.usize(..waiting.len()))),
            _ => advance(ms(250)).await,
        }
        waiting.retain_mut(|waiter| {
            let Some(decision) = waiter.now_or_never() else { return true };
            released.extend(decision.is_allowed().then(Instant::now));
            false
        });
    }
    assert!(released.len() > 10, "{}", released.len());
    assert!(released.windows(2).all(|pair| pair[1] - pair[0] >= ms(1_000)));
}

#[tokio::test(start_paused = true)]
async fn a_client_over_its_own_limit_cannot_fill_a_shared_queue() {
    let shared =
        Limit::new("shared", Quota::per_second(100)).key(key::global()).max_wait(ms(5_000));
    let layer = in_memory(policy([shared, Limit::new("own", Quota::per_second(1))]));
    let crowd = (0..150).map(|host| status(&layer, from(&format!("192.0.2.{host}:1"))));
    let flood = (0..2_000).map(|_| status(&layer, get("/")));
    let latecomer = async {
        tokio::time::sleep(ms(1)).await;
        let started = Instant::now();
        (status(&layer, from("192.0.2.200:1")).await, started.elapsed().as_secs())
    };
    let crowd_then_flood = async {
        tokio::join!(biased; tokio::task::unconstrained(join_all(crowd)), join_all(flood))
    };
    let ((crowd, flood), latecomer) = tokio::join!(crowd_then_flood, latecomer);
    assert_eq!((crowd, latecomer), (vec![200; 150], (200, 0)));
    assert_eq!(flood.iter().filter(|status| **status == 200).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn after_a_freeze_only_what_fits_leaves() {
    let (limiter, bucket) = (Limiter::in_memory(), bucket("a", Quota::per_second(10)));
    let started = Instant::now();
    let waiters = (0..110).map(async |_| {
        assert!(limiter.acquire(&bucket, 1, ms(60_000)).await.is_allowed());
        started.elapsed()
    });
    let waiters = tokio::task::unconstrained(join_all(waiters));
    let (left, ()) = tokio::join!(biased; waiters, advance(ms(5_000)));
    assert_eq!(left.iter().filter(|at| (ms(5_000)..ms(6_001)).contains(*at)).count(), 20);
}
