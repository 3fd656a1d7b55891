//! Shares, waiters and overdrafts on one bucket, or beside another limit.

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::{Bucket, Check, Identity, Limiter, Quota};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(
    a_request_that_another_limit_denies_is_no_part_of_its_clients_share,
    a_flood_that_comes_all_at_once_leaves_the_reserve_too,
    an_overdraft_elsewhere_does_not_starve_a_large_cost,
    a_check_that_does_not_wait_leaves_a_waiter_its_place,
    a_waiter_keeps_only_its_own_place_from_others,
);

fn fair(bucket: &Bucket, client: &str) -> Check {
    Check::new(bucket.clone(), 1).fair_by(Identity::new(client))
}

async fn passes(limiter: &Limiter, checks: impl IntoIterator<Item = Check>) -> bool {
    limiter.check_all(checks).await.is_allowed()
}

async fn a_request_that_another_limit_denies_is_no_part_of_its_clients_share(store: &Store) {
    let [limiter, holder] = store.fleet().await;
    let (rate, gate) = (global("rate", Quota::per_hour(100)), global("gate", Quota::concurrent(1)));
    while passes(&limiter, [fair(&rate, "noisy")]).await {}
    let held = holder.check(&gate, 1).await;
    for _ in 0..60 {
        assert!(!passes(&limiter, [fair(&rate, "quiet"), Check::new(gate.clone(), 1)]).await);
    }
    drop(held);
    // A refusal is remembered for a second.
    sleep(ms(1_100)).await;
    assert!(passes(&limiter, [fair(&rate, "quiet")]).await);
    assert!(!passes(&limiter, [fair(&rate, "noisy")]).await);
}

async fn a_flood_that_comes_all_at_once_leaves_the_reserve_too(store: &Store) {
    let (limiter, rate) = (store.limiter().await, global("rate", Quota::per_hour(100)));
    let flood = join_all((0..100).map(|_| passes(&limiter, [fair(&rate, "noisy")]))).await;
    let served = flood.into_iter().filter(|is_served| *is_served).count();
    assert!((60..=70).contains(&served), "{served}");
    assert!(passes(&limiter, [fair(&rate, "quiet")]).await);
}

async fn an_overdraft_elsewhere_does_not_starve_a_large_cost(store: &Store) {
    let [large, small] = store.fleet().await;
    let tokens = global("tokens", Quota::per_second(40).burst(50)).overdraft(4);
    assert!(small.check(&tokens, 45).await.is_allowed());
    let trickle = async {
        loop {
            drop(small.check(&tokens, 1).await);
            sleep(ms(10)).await;
        }
    };
    tokio::select! {
        biased;
        () = trickle => {}
        decision = large.acquire(&tokens, 40, 2 * PATIENT) => assert!(decision.is_allowed()),
    }
    assert!(small.acquire(&tokens, 1, PATIENT).await.is_allowed());
}

async fn a_check_that_does_not_wait_leaves_a_waiter_its_place(store: &Store) {
    let ([waiting, busy], place) = (store.fleet().await, global("place", Quota::concurrent(1)));
    let mut held = busy.check(&place, 1).await;
    let again_and_again = async {
        loop {
            sleep(ms(300)).await;
            drop(held);
            held = busy.check(&place, 1).await;
        }
    };
    tokio::select! {
        biased;
        () = again_and_again => {}
        decision = waiting.acquire(&place, 1, 2 * PATIENT) => assert!(decision.is_allowed()),
    }
    assert!(busy.acquire(&place, 1, PATIENT).await.is_allowed());
}

async fn a_waiter_keeps_only_its_own_place_from_others(store: &Store) {
    let (limiter, places) = (store.limiter().await, global("places", Quota::concurrent(5)));
    let held = join_all((0..5).map(|_| limiter.check(&places, 1))).await;
    limiter.refresh_rules().await.unwrap();
    let others = async {
        sleep(ms(200)).await;
        drop(held);
        join_all((0..5).map(|_| limiter.check(&places, 1))).await
    };
    let (others, waiter) = tokio::join!(biased; others, limiter.acquire(&places, 1, PATIENT));
    assert!(waiter.is_allowed());
    assert_eq!(others.iter().filter(|decision| decision.is_allowed()).count(), 4);
}

/// Not on paused time, which a waiter that never yields would stop for good.
#[tokio::test]
async fn a_request_for_two_places_waits_for_the_second() {
    let (limiter, places) = (Limiter::in_memory(), global("places", Quota::concurrent(2)));
    let (held, started) = (limiter.check(&places, 1).await, Instant::now());
    let free = async {
        sleep(ms(50)).await;
        drop(held);
    };
    let two = [(); 2].map(|()| Check::new(places.clone(), 1).max_wait(PATIENT));
    assert!(tokio::join!(free, passes(&limiter, two)).1);
    assert!(started.elapsed() >= ms(50));
}
