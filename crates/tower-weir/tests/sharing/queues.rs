//! Who goes first in a queue.

use std::{sync::Mutex, time::Duration};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::{Check, Identity, Limit, Limiter, Quota, RateLimitLayer, key};
use weir_testkit::{Server, Traffic, in_three_tries};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(
    small_costs_do_not_starve_a_large_one_of_a_light_client,
    clients_take_turns_for_one_place
);

#[tokio::test(start_paused = true)]
async fn without_fair_by_addresses_take_turns() {
    let all = Limit::new("all", Quota::per_second(10).burst(1)).key(key::global());
    let layer = RateLimitLayer::new(Limiter::in_memory(), policy([all.max_wait(ms(3_000))]));
    let started = Instant::now();
    let quiet = async {
        assert_eq!(status(&layer, from(2)).await, 200);
        started.elapsed()
    };
    let flood = join_all((0..20).map(|_| status(&layer, from(1))));
    let (flood, quiet) = tokio::join!(biased; flood, quiet);
    assert!(flood.iter().all(|status| *status == 200) && quiet < ms(350), "{quiet:?}");
}

async fn small_costs_do_not_starve_a_large_one_of_a_light_client(store: &Store) {
    let (_alone, [one, other]) = (alone().await, store.fleet().await);
    let shared = global("tokens", Quota::per_second(1_000));
    let ask = |client: u32, cost, wait| {
        [Check::new(shared.clone(), cost)
            .fair_by(Identity::new(client.to_le_bytes()))
            .max_wait(wait)]
    };
    let small = async {
        for client in 1.. {
            let _ = one.check_all(ask(client, 20, Duration::ZERO)).await;
            sleep(ms(5)).await;
        }
    };
    let large = async {
        sleep(ms(1_000)).await;
        other.check_all(ask(0, 700, ms(10_000))).await
    };
    tokio::select! {
        () = small => unreachable!(),
        verdict = large => assert!(verdict.is_allowed()),
    }
}

#[tokio::test(start_paused = true)]
async fn one_bucket_may_be_waited_for_twice_with_different_costs() {
    let (limiter, shared) = (Limiter::in_memory(), global("all", Quota::per_second(10)));
    for costs in [[3, 5], [5, 3]] {
        limiter.charge(&shared, 10).await;
        let checks = costs.map(|cost| Check::new(shared.clone(), cost).max_wait(ms(9_000)));
        assert!(limiter.check_all(checks).await.is_allowed());
        sleep(ms(1_000)).await;
        assert_eq!(admitted(&limiter, &shared, 11).await, 10);
        sleep(ms(1_000)).await;
    }
}

async fn clients_take_turns_for_one_place(store: &Store) {
    let ([limiter], shared) = (store.fleet().await, global("all", Quota::concurrent(1)));
    let (held, order) = (limiter.check(&shared, 1).await, Mutex::new(String::new()));
    let requests = "aaaaaaaaaaaabbc".char_indices().map(async |(index, client)| {
        sleep(ms(20) * index as u32).await;
        let check = Check::new(shared.clone(), 1).fair_by(Identity::new(client.to_string()));
        let place = limiter.check_all([check.max_wait(ms(30_000))]).await;
        assert!(place.is_allowed());
        order.lock().unwrap().push(client);
        sleep(ms(50)).await;
    });
    let release = async {
        sleep(ms(600)).await;
        drop(held);
    };
    tokio::join!(join_all(requests), release);
    let order = order.into_inner().unwrap();
    // A lane may lose a round to a try that was under way when it came.
    assert!(order.ends_with("aaaaa") && order[..7].contains('c'), "{order}");
}

#[tokio::test]
async fn a_large_cost_is_served_beside_another_instance_s_full_queue() {
    let (_alone, server) = (alone().await, Server::start());
    let (one, other) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    let shared = global("all", Quota::per_second(50).burst(10));
    let traffic = Traffic { run_up: ms(3_000), counted: ms(4_000) };
    let offer = |limiter: &Limiter, per_second, cost| {
        let (limiter, shared) = (limiter.clone(), shared.clone());
        traffic.offer(per_second, cost, move |_| {
            let (limiter, shared) = (limiter.clone(), shared.clone());
            async move { limiter.acquire(&shared, cost, ms(2_000)).await.is_allowed() }
        })
    };
    in_three_tries(async || {
        let (small, large) = tokio::join!(offer(&one, 150.0, 1), offer(&other, 1.0, 10));
        // Those that came in the counted 4 s were served within 6 s.
        let is_within_the_rate = (small.passed + 10.0 * large.passed) * 4.0 <= 10.0 + 50.0 * 6.1;
        let is_right = large.part() > 0.9 && small.passed > 15.0 && is_within_the_rate;
        is_right.then_some(()).ok_or(format!("{small:?}, {large:?}"))
    })
    .await;
}
