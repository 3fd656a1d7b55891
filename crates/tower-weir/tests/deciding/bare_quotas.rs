//! Layers on one limiter that were given a quota and no name.

use tokio::time::sleep;
use tower_weir::{Bucket, Limiter, Quota, RateLimitLayer};
use weir_testkit::Server;

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

on_both_stores!(
    different_bare_quotas_never_share_buckets,
    the_first_bare_quota_is_named_default_and_equal_ones_share,
    a_bare_quota_is_reset_by_the_name_that_clients_see,
);

/// The name that clients are told, which a spare client finds out.
async fn name(layer: &RateLimitLayer) -> String {
    let response = send(layer, from(999)).await;
    response.headers()["ratelimit"].to_str().unwrap().split('"').nth(1).unwrap().to_owned()
}

async fn different_bare_quotas_never_share_buckets(store: &Store) {
    let limiter = store.limiter().await;
    let login = RateLimitLayer::new(limiter.clone(), Quota::per_hour(5));
    let browse = RateLimitLayer::new(limiter, Quota::per_second(100));
    let (mut logins, mut pages) = (0, 0);
    for _ in 0..100 {
        logins += passed(&login, 1, 1).await;
        pages += passed(&browse, 1, 1).await;
        sleep(ms(30)).await;
    }
    assert_eq!((logins, pages), (5, 100));
}

async fn the_first_bare_quota_is_named_default_and_equal_ones_share(store: &Store) {
    let limiter = store.limiter().await;
    let [first, second, like_first, like_second] =
        [3, 5, 3, 5].map(|tokens| RateLimitLayer::new(limiter.clone(), stock(tokens)));
    assert_eq!((passed(&first, 1, 1).await, passed(&second, 1, 1).await), (1, 1));
    assert_eq!((passed(&like_first, 1, 10).await, passed(&like_second, 1, 10).await), (2, 4));
    assert_eq!([name(&first).await, name(&like_first).await], ["default"; 2]);
    assert!(name(&second).await.starts_with("default:"));
    assert_eq!(name(&second).await, name(&like_second).await);
}

async fn a_bare_quota_is_reset_by_the_name_that_clients_see(store: &Store) {
    let limiter = store.limiter().await;
    let layer = RateLimitLayer::new(limiter.clone(), stock(3));
    assert_eq!(passed(&layer, 1, 5).await, 3);
    limiter.reset(&Bucket::new("default", ip(1), stock(3)).unwrap()).await.unwrap();
    assert_eq!(passed(&layer, 1, 5).await, 3);
}

#[tokio::test]
async fn instances_share_a_bare_quota_however_they_came_by_it() {
    let server = Server::start();
    let (one, other) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    let [three, five] = [3, 5].map(|tokens| RateLimitLayer::new(one.clone(), stock(tokens)));
    let [also_five, replaced] =
        [5, 9].map(|tokens| RateLimitLayer::new(other.clone(), stock(tokens)));
    replaced.replace(stock(3));
    assert_eq!((passed(&three, 1, 2).await, passed(&five, 1, 2).await), (2, 2));
    assert_eq!((passed(&replaced, 1, 9).await, passed(&also_five, 1, 9).await), (1, 3));
}

#[tokio::test]
async fn a_bare_quota_belongs_to_the_executable_unless_a_prefix_is_set() {
    let server = Server::start();
    for limiter in [patient(server.url()), patient(server.url()).prefix("weir")] {
        let layer = RateLimitLayer::new(ready(limiter).await, Quota::per_day(2));
        assert_eq!(passed(&layer, 1, 3).await, 2);
    }
    let program = std::env::current_exe().unwrap().file_stem().unwrap().display().to_string();
    for name in ["default:2-per-1d".to_owned(), format!("default:2-per-1d@{program}")] {
        assert_eq!(server.buckets(&name).len(), 1, "{name}");
    }
}

#[tokio::test]
async fn in_memory_replacing_a_bare_quota_keeps_the_buckets_of_its_layer() {
    let limiter = Limiter::in_memory();
    let [first, second] = [3, 5].map(|tokens| RateLimitLayer::new(limiter.clone(), stock(tokens)));
    assert_eq!((passed(&first, 1, 10).await, passed(&second, 1, 10).await), (3, 5));
    first.replace(stock(4));
    second.replace(stock(7));
    assert_eq!((passed(&first, 1, 10).await, passed(&second, 1, 10).await), (1, 2));
}
