//! Who is served when a shared limit is short.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::{Bucket, Check, Identity, Limiter, Quota, Source};
use weir_testkit::{Cluster, Links, Served, Server, Traffic, in_three_tries};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(
    quiet_clients_pass_beside_a_flood,
    floods_get_shares_by_their_weights,
    a_client_alone_gets_the_whole_limit,
    a_higher_priority_passes_beside_ever_new_keys,
    a_queue_serves_by_priority_and_weight,
    a_share_goes_by_the_true_cost,
);

/// What each quota lets through in a second.
const CAPACITY: f64 = 100.0;
const WORK: Duration = ms(300);
const QUOTAS: [Quota; 2] = [Quota::per_second(100), Quota::concurrent(30)];

#[derive(Clone, Copy)]
struct Client {
    per_second: f64,
    weight: u16,
    priority: Option<u8>,
    has_ever_new_keys: bool,
}

fn sending(per_second: f64) -> Client {
    Client { per_second, weight: 1, priority: None, has_ever_new_keys: false }
}

/// Each client sticks to one instance, and each run has a bucket of its own.
async fn run(
    fleet: &[Limiter],
    traffic: Traffic,
    quota: Quota,
    wait: Duration,
    clients: &[Client],
) -> Vec<Served> {
    let shared = global(&format!("run-{}", fastrand::u64(..)), quota);
    let offer = |(index, client): (usize, &Client)| {
        let (limiter, shared, client) = (&fleet[index % fleet.len()], &shared, *client);
        traffic.offer(client.per_second, index as u64, move |number| {
            let key = format!("{index}-{}", if client.has_ever_new_keys { number } else { 0 });
            let check =
                Check::new(shared.clone(), 1).fair_by(Identity::new(key)).weight(client.weight);
            let check = client.priority.into_iter().fold(check, |it, own| it.priority(own, 1));
            let limiter = limiter.clone();
            async move {
                let verdict = limiter.check_all([check.max_wait(wait)]).await;
                if verdict.is_allowed() {
                    sleep(WORK.mul_f64(0.5 + fastrand::Rng::with_seed(number).f64())).await;
                }
                verdict.is_allowed()
            }
        })
    };
    join_all(clients.iter().enumerate().map(offer)).await
}

/// Runs a rate and places side by side. Paused time can afford a long run, and so a close look.
async fn hold(
    store: &Store,
    wait: Duration,
    clients: &[Client],
    is_right: impl Fn(&[Served], f64) -> bool,
) {
    let (_alone, fleet) = (alone().await, store.fleet::<4>().await);
    let (seconds, leeway) = if matches!(store, Store::Memory) { (40, 0.0) } else { (5, 0.1) };
    let traffic = Traffic { run_up: ms(4_000), counted: ms(1_000) * seconds };
    in_three_tries(async || {
        for (quota, served) in QUOTAS
            .iter()
            .zip(join_all(QUOTAS.map(|it| run(&fleet, traffic, it, wait, clients))).await)
        {
            let used = Served::sum(&served).passed / CAPACITY;
            let least = if quota.is_concurrent() { 0.85 } else { 0.97 };
            if !(least - leeway..1.03 + leeway).contains(&used) || !is_right(&served, leeway) {
                return Err(format!("{quota}: {used} used, {served:.1?}"));
            }
        }
        Ok(())
    })
    .await;
}

fn beside_a_flood() -> Vec<Client> {
    [vec![sending(800.0)], vec![sending(2.0); 10]].concat()
}

async fn quiet_clients_pass_beside_a_flood(store: &Store) {
    let quiet_pass = |served: &[Served], leeway| Served::sum(&served[1..]).part() >= 0.97 - leeway;
    hold(store, Duration::ZERO, &beside_a_flood(), quiet_pass).await;
}

fn is_near(a: f64, b: f64, leeway: f64) -> bool {
    a.min(b) / a.max(b) >= 0.85 - leeway
}

async fn floods_get_shares_by_their_weights(store: &Store) {
    let clients = [sending(100.0), sending(600.0), Client { weight: 2, ..sending(300.0) }];
    hold(store, Duration::ZERO, &clients, |served, leeway| {
        let [small, large, double] = [0, 1, 2].map(|index| served[index].passed);
        is_near(small, large, leeway) && is_near(double, small + large, leeway)
    })
    .await;
}

async fn a_client_alone_gets_the_whole_limit(store: &Store) {
    hold(store, Duration::ZERO, &[sending(600.0)], |served, leeway| {
        served[0].passed >= CAPACITY * (0.95 - leeway)
    })
    .await;
}

async fn a_higher_priority_passes_beside_ever_new_keys(store: &Store) {
    let flood = Client { priority: Some(0), has_ever_new_keys: true, ..sending(600.0) };
    let clients = [flood, Client { priority: Some(1), ..sending(20.0) }];
    hold(store, Duration::ZERO, &clients, |served, leeway| served[1].part() >= 0.97 - leeway).await;
}

async fn a_queue_serves_by_priority_and_weight(store: &Store) {
    let low = |weight| Client { priority: Some(0), weight, ..sending(200.0) };
    let clients = [low(1), low(3), Client { priority: Some(1), ..sending(20.0) }];
    hold(store, ms(500), &clients, |served, leeway| {
        served[2].part() >= 0.99 - leeway
            && is_near(3.0 * served[0].passed, served[1].passed, leeway)
    })
    .await;
}

#[tokio::test]
async fn the_fallback_is_fair_too() {
    let (_alone, cluster) = (alone().await, Cluster::start());
    let links = Links::to(&cluster);
    let fleet = join_all([0, 1].map(|_| ready(on(links.url()).instances(2)))).await;
    for limiter in &fleet {
        sever(&links, limiter).await;
    }
    let traffic = Traffic { run_up: ms(2_000), counted: ms(5_000) };
    let clients = [vec![sending(400.0); 2], vec![sending(1.0); 10]].concat();
    in_three_tries(async || {
        for served in
            join_all(QUOTAS.map(|it| run(&fleet, traffic, it, Duration::ZERO, &clients))).await
        {
            let (all, quiet) = (Served::sum(&served).passed, Served::sum(&served[2..]).part());
            if quiet < 0.9 || !(0.75..1.1).contains(&(all / CAPACITY)) {
                return Err(format!("{served:.1?}"));
            }
        }
        Ok(())
    })
    .await;
}

fn fair(shared: &Bucket, client: impl ToString) -> [Check; 1] {
    [Check::new(shared.clone(), 1).fair_by(Identity::new(client.to_string()))]
}

#[tokio::test]
async fn a_flood_is_denied_without_redis_and_others_are_not() {
    let server = Server::start();
    let (limiter, shared) = (ready(patient(server.url())).await, global("all", stock(100)));
    let mut sources = Vec::new();
    for _ in 0..1_000 {
        let verdict = limiter.check_all(fair(&shared, "noisy")).await;
        sources.extend((!verdict.is_allowed()).then(|| verdict.decisions()[0].source()));
    }
    assert!((930..=935).contains(&sources.len()), "{}", sources.len());
    assert!(sources.iter().filter(|source| **source == Source::Cache).count() > 500);
    let others = join_all((0..200).map(|client| limiter.check_all(fair(&shared, client)))).await;
    let admitted = others.iter().filter(|verdict| verdict.is_allowed()).count();
    assert_eq!(admitted + 1_000 - sources.len(), 100);
}

#[tokio::test]
async fn shares_take_a_bounded_number_of_keys_and_all_expire() {
    let server = Server::start();
    let (limiter, shared) =
        (ready(patient(server.url())).await, global("all", Quota::per_day(1_000_000)));
    for hundred in 0..200 {
        let checks =
            (0..100).map(|client| limiter.check_all(fair(&shared, hundred * 100 + client)));
        assert!(join_all(checks).await.iter().all(|verdict| verdict.is_allowed()));
    }
    let keys: Vec<String> = server.query(&["KEYS", "*:all*"]);
    assert!((1_000..=1_026).contains(&keys.len()), "{}", keys.len());
    for key in keys {
        assert!(
            server.query::<i64>(&["PTTL", &key]) > 0
                && server.query::<u64>(&["STRLEN", &key]) <= 96
        );
    }
}

#[tokio::test]
async fn damaged_shares_stop_no_request() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    for quota in [stock(100), Quota::concurrent(5)] {
        let shared = global(if quota.is_concurrent() { "places" } else { "rate" }, quota);
        for damage in [
            &["SET", "x"][..],
            &["SET", &"\u{7f}".repeat(112)],
            &["SET", "\u{7f}\u{7f}\u{7f}\u{7f}\u{7f}\u{7f}\u{7f}\u{7f}"],
            &["LPUSH", "x"],
        ] {
            let verdict = limiter.check_all(fair(&shared, "ada")).await;
            assert!(verdict.is_allowed() && verdict.decisions()[0].source() == Source::Redis);
            for key in server.query::<Vec<String>>(&["KEYS", &format!("*:{}*:*", shared.name())]) {
                server.query::<()>(&["DEL", &key]);
                server.query::<()>(&[damage[0], &key, damage[1]]);
            }
        }
        let verdict = limiter.check_all(fair(&shared, "ada")).await;
        assert!(verdict.is_allowed() && verdict.decisions()[0].source() == Source::Redis);
    }
}

#[tokio::test]
async fn a_flood_of_shared_places_hardly_reaches_redis_and_gets_one_that_is_freed() {
    let server = Server::start();
    let (one, other) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    let shared = global("all", Quota::concurrent(1));
    let (place, mut asked) = (other.check_all(fair(&shared, "ada")).await, 0);
    let started = Instant::now();
    for _ in 0..1_000 {
        let verdict = one.check_all(fair(&shared, "noisy")).await;
        asked += u128::from(verdict.decisions()[0].source() == Source::Redis);
        sleep(ms(1)).await;
    }
    assert!(asked < 100 + started.elapsed().as_millis() / 100, "{asked}");
    drop(place);
    other.flush(PATIENT).await.unwrap();
    sleep(ms(100)).await;
    assert!(one.check_all(fair(&shared, "noisy")).await.is_allowed());
}

async fn a_share_goes_by_the_true_cost(store: &Store) {
    let ([limiter], shared) = (store.fleet().await, global("all", stock(1_000)));
    for (client, estimate, true_cost) in [("modest", 300, 1), ("greedy", 1, 750)] {
        let check = Check::new(shared.clone(), estimate).fair_by(Identity::new(client));
        let verdict = limiter.check_all([check]).await;
        limiter.reservation(&verdict.decisions()[0]).set_cost(true_cost);
        limiter.flush(PATIENT).await.unwrap();
    }
    assert!(!limiter.check_all(fair(&shared, "greedy")).await.is_allowed());
    let modest = Check::new(shared.clone(), 240).fair_by(Identity::new("modest"));
    assert!(limiter.check_all([modest]).await.is_allowed());
}
