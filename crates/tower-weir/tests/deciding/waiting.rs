//! One client's waiting requests must not cost other clients, or itself, their turn.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::{
    task::JoinHandle,
    time::{Instant, sleep, sleep_until, timeout},
};
use tower_weir::{Check, Limit, Quota, RateLimitLayer, key};
use weir_testkit::{Cluster, Fault, Links};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(
    a_client_that_keeps_hanging_up_does_not_crowd_out_quiet_ones,
    waiters_that_hang_up_have_taken_nothing,
    a_block_turns_away_those_who_wait,
    a_stop_turns_away_those_who_wait_and_charges_them_nothing,
    a_request_waits_for_the_slower_of_two_limits,
    requests_wait_for_a_place_on_any_instance,
    a_large_cost_is_not_starved_by_small_ones_on_other_instances,
    a_waiter_that_gives_up_at_its_first_try_keeps_nothing_from_others,
    a_client_that_fills_the_queue_on_its_own_limit_makes_room_for_another,
    a_client_that_fills_the_queue_on_a_shared_limit_makes_room_for_another,
);

fn shared(quota: Quota, max_wait: Duration) -> Limit {
    Limit::new("shared", quota).key(key::global()).max_wait(max_wait)
}

async fn finished<T>(tasks: Vec<JoinHandle<T>>) -> Vec<T> {
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}

fn count_200(statuses: &[u16]) -> u64 {
    statuses.iter().filter(|status| **status == 200).count() as u64
}

async fn a_client_that_keeps_hanging_up_does_not_crowd_out_quiet_ones(store: &Store) {
    const NOISY: u32 = 0;
    let _alone = alone().await;
    let (all, each) = (Quota::per_second(50), Quota::per_second(1));
    let limits = policy([shared(all, ms(2_000)), Limit::new("own", each)]);
    let layer = RateLimitLayer::new(store.limiter().await, limits);
    let started = Instant::now();

    // A crowd starts the queue. Then come 20 new clients a second, and the noisy one 400 times.
    let mut quiet: Vec<_> =
        (1..=70).map(|client| tokio::spawn(status(&layer, from(client)))).collect();
    let mut noisy = Vec::new();
    for tick in 1..=1_600 {
        sleep_until(started + Duration::from_micros(2_500) * tick).await;
        let request = status(&layer, from(NOISY));
        noisy.push(tokio::spawn(async { timeout(ms(4), request).await.ok() }));
        if tick % 20 == 0 {
            quiet.push(tokio::spawn(status(&layer, from(100 + tick))));
        }
    }
    let quiet = finished(quiet).await;
    let noisy: Vec<u16> = finished(noisy).await.into_iter().flatten().collect();

    assert_eq!(count_200(&quiet), quiet.len() as u64, "quiet clients that passed");
    assert!(count_200(&noisy) <= each.capacity() + refill(each, started.elapsed()));
}

async fn waiters_that_hang_up_have_taken_nothing(store: &Store) {
    let (limiter, hourly) = (store.limiter().await, Quota::per_hour(1));
    let limits = policy([shared(hourly, 10 * hourly.period()), Limit::new("own", stock(5))]);
    let layer = RateLimitLayer::new(limiter.clone(), limits.clone());
    let own = limits.bucket("own", ip(1)).unwrap();

    assert_eq!(status(&layer, from(0)).await, 200);
    let waiters = [1, 1, 1, 2].map(|client| timeout(ms(500), status(&layer, from(client))));
    assert!(join_all(waiters).await.iter().all(Result::is_err));
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &global("shared", hourly)).await, 1);
    assert_eq!(admitted(&limiter, &own, 9).await, 5);
}

async fn a_block_turns_away_those_who_wait(store: &Store) {
    let ([instance, operator], quota) = (store.fleet().await, Quota::per_second(10));
    let limits = policy([Limit::new("api", quota).max_wait(ms(20_000))]);
    let layer = RateLimitLayer::new(instance, limits.clone());
    let requests = (0..150).map(async |_| (status(&layer, from(1)).await, Instant::now()));
    let block = async {
        sleep(ms(1_000)).await;
        operator.block(&limits.bucket("api", ip(1)).unwrap(), ms(60_000)).await.unwrap();
        Instant::now()
    };
    let (ends, blocked) = tokio::join!(join_all(requests), block);
    let served = ends.iter().filter(|(status, _)| *status == 200);
    assert!(served.clone().all(|(_, at)| *at <= blocked + ms(2_000)));
    assert!(served.count() >= 15);
    assert!(ends.iter().all(|(status, at)| [200, 403].contains(status) && *at < blocked + PATIENT));
}

async fn a_stop_turns_away_those_who_wait_and_charges_them_nothing(store: &Store) {
    weir_testkit::avoid_midnight();
    let (limiter, tokens) = (store.limiter().await, bucket("ada", Quota::per_month(1_000_000)));
    let paced = global("paced", Quota::per_hour(1).burst(46));
    let requests = (0..100).map(async |_| {
        let wait = Check::new(paced.clone(), 1).max_wait(Duration::MAX);
        let verdict = limiter.check_all([Check::new(tokens.clone(), 1_000), wait]).await;
        if verdict.is_allowed() {
            limiter.reservation(&verdict.decisions()[0]).set_cost(10);
        }
        http::Response::from(verdict)
    });
    let stop = async {
        sleep(ms(1_000)).await;
        limiter.stop_waiting();
    };
    let (responses, ()) = tokio::join!(join_all(requests), stop);
    limiter.flush(PATIENT).await.unwrap();
    let with = |status| responses.iter().filter(move |response| response.status() == status);
    // No more than a day's tokens can be waited for.
    assert_eq!([200, 503, 429].map(|status| with(status).count()), [46, 24, 30]);
    assert!(with(503).all(|response| response.headers()["retry-after"] == "1"));
    assert_eq!(limiter.inspect(&tokens).await.unwrap().used(), 460);
}

async fn a_request_waits_for_the_slower_of_two_limits(store: &Store) {
    let limiter = store.limiter().await;
    let requests = global("requests", Quota::new(500, ms(6_000)));
    let tokens = global("tokens", Quota::new(30_000, ms(6_000)));
    let started = Instant::now();
    for _ in 0..2 {
        let checks = [Check::new(requests.clone(), 1), Check::new(tokens.clone(), 20_000)];
        assert!(limiter.check_all(checks.map(|it| it.max_wait(ms(6_000)))).await.is_allowed());
    }
    assert!((ms(2_000)..ms(4_000)).contains(&started.elapsed()), "{:?}", started.elapsed());
}

async fn requests_wait_for_a_place_on_any_instance(store: &Store) {
    let (fleet, places) = (store.fleet::<3>().await, global("database", Quota::concurrent(2)));
    let (in_flight, most) = (std::cell::Cell::new(0), std::cell::Cell::new(0));
    let requests = fleet.iter().cycle().take(30).map(async |limiter| {
        let place = limiter.acquire(&places, 1, ms(60_000)).await;
        assert!(place.is_allowed());
        in_flight.set(in_flight.get() + 1);
        most.set(most.get().max(in_flight.get()));
        sleep(ms(50)).await;
        in_flight.set(in_flight.get() - 1);
    });
    join_all(requests).await;
    assert_eq!(most.get(), 2);

    let _held = join_all([0, 1].map(|_| fleet[0].acquire(&places, 1, PATIENT))).await;
    let started = Instant::now();
    assert!(!fleet[1].acquire(&places, 1, ms(300)).await.is_allowed());
    assert!(started.elapsed() >= ms(300));
}

async fn a_large_cost_is_not_starved_by_small_ones_on_other_instances(store: &Store) {
    let ([large, small], tokens) = (store.fleet().await, global("tokens", Quota::per_second(100)));
    assert!(small.check(&tokens, 100).await.is_allowed());
    let flood = async {
        loop {
            drop(small.check(&tokens, 1).await);
            sleep(ms(2)).await;
        }
    };
    tokio::select! {
        biased;
        () = flood => {}
        decision = large.acquire(&tokens, 80, PATIENT) => assert!(decision.is_allowed()),
    }
    assert!(small.acquire(&tokens, 1, ms(200)).await.is_allowed(), "its claim has ended");
}

async fn a_waiter_that_gives_up_at_its_first_try_keeps_nothing_from_others(store: &Store) {
    let ([waiting, other], one) =
        (store.fleet().await, global("one", Quota::per_second(2).burst(1)));
    assert!(other.check(&one, 1).await.is_allowed());
    let put_in_debt = async {
        sleep(ms(100)).await;
        other.charge(&one, 100).await;
    };
    drop(tokio::join!(waiting.acquire(&one, 1, ms(900)), put_in_debt));
    // It follows whatever the waiter has sent.
    waiting.reset(&one).await.unwrap();
    let decision = other.check(&one, 1).await;
    assert!(decision.is_allowed(), "{decision:?}");
}

/// Each client may have two requests in flight, which take half a second. Time is paused, since
/// on a busy machine they would take longer.
#[tokio::test(start_paused = true)]
async fn a_client_that_its_own_limit_denies_burns_no_shared_tokens() {
    let limiter = tower_weir::Limiter::in_memory();
    let request = async |client: u32, at| {
        sleep(at).await;
        let all = Check::new(global("all", Quota::per_second(20)), 1).max_wait(ms(2_000));
        let own = Check::new(bucket(&client.to_string(), Quota::concurrent(2)), 1);
        let verdict = limiter.check_all([all, own]).await;
        sleep(ms(500)).await;
        verdict.is_allowed()
    };
    let noisy = join_all((0..1_000).map(|tick| request(0, ms(10) * tick)));
    let others = join_all((1..=100).map(|client| request(client, ms(100) * client)));
    let (noisy, others) = tokio::join!(noisy, others);
    assert_eq!(others, [true; 100]);
    assert!((36..=42).contains(&noisy.iter().filter(|passed| **passed).count()));
}

/// Sends a request for each of `clients` in order, with room for three to wait.
async fn with_three_places(store: &Store, limits: Vec<Limit>, clients: &[u32]) -> Vec<u16> {
    let _alone = alone().await;
    let layer = RateLimitLayer::new(ready(store.builder().max_waiters(3)).await, policy(limits));
    let mut requests = Vec::new();
    for client in clients {
        requests.push(tokio::spawn(status(&layer, from(*client))));
        sleep(ms(100)).await;
    }
    finished(requests).await
}

/// No waiter's turn comes before all of a test's requests are sent.
const SLOW: Quota = Quota::new(1, ms(2_000));

async fn a_client_that_fills_the_queue_on_its_own_limit_makes_room_for_another(store: &Store) {
    let limits = vec![Limit::new("own", SLOW).max_wait(ms(60_000))];
    let statuses = with_three_places(store, limits, &[1, 1, 1, 1, 1, 2, 2]).await;
    let (greedy, other) = statuses.split_at(5);
    assert_eq!(other, [200, 200]);
    assert_eq!(greedy, [200, 200, 200, 429, 429], "one is displaced, and one found no room");
}

async fn a_client_that_fills_the_queue_on_a_shared_limit_makes_room_for_another(store: &Store) {
    let limits = vec![shared(SLOW, ms(60_000)), Limit::new("own", stock(100))];
    let statuses = with_three_places(store, limits, &[1, 1, 1, 1, 1, 2]).await;
    let (greedy, other) = statuses.split_at(5);
    assert_eq!(other, [200]);
    assert_eq!(greedy, [200, 200, 200, 429, 429], "one is displaced, and one found no room");
}

#[tokio::test]
async fn a_request_in_flight_is_not_counted_twice_against_the_next() {
    const ROUND_TRIP: Duration = ms(200);
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let limits = policy([
        Limit::new("queue", Quota::per_second(100)).max_wait(ms(1_000)),
        Limit::new("daily", Quota::per_day(2)),
        Limit::new("all", stock(1_000)).key(key::global()),
    ]);
    let layer = RateLimitLayer::new(ready(patient(links.url())).await, limits);
    links.set(Fault::Delay(ROUND_TRIP));

    // Each client's second request comes at another point of its first.
    let clients = (0..8).map(async |client| {
        let overlapping = async {
            sleep(ROUND_TRIP / 4 + ROUND_TRIP / 2 * client).await;
            status(&layer, from(client)).await
        };
        let (first, second) = tokio::join!(status(&layer, from(client)), overlapping);
        [first, second, status(&layer, from(client)).await]
    });
    assert_eq!(join_all(clients).await, [[200, 200, 429]; 8]);
}
