//! Redis with the settings of the shipped Compose file.

use futures_util::future::join_all;
use serde_norway::Value;
use tower_weir::{Bucket, Quota, Source};
use weir_testkit::{Cluster, Deployment, Server, avoid_midnight};

use crate::common::*;

const CUSTOMERS: u64 = 100;
const REQUESTS: u64 = 30;

/// The flags of the Compose file's servers, as lines of a config file.
fn shipped_settings() -> Vec<String> {
    let compose = include_str!("../../../../deploy/compose/compose.yml");
    let compose: Value = serde_norway::from_str(compose).unwrap();
    let command: Vec<String> =
        serde_norway::from_value(compose["x-redis"]["command"].clone()).unwrap();
    let line = |flag: &[String]| format!("{} {:?}", flag[0].trim_start_matches('-'), flag[1]);
    command[1..].chunks(2).map(line).collect()
}

fn shipped_server() -> Deployment {
    let mut settings = shipped_settings();
    settings.retain(|line| !line.starts_with("cluster-"));
    Deployment::Server(Server::start_with(&settings.join("\n")))
}

fn shipped_cluster() -> Deployment {
    Deployment::Cluster(Cluster::start_with(false, |_| shipped_settings().join("\n")))
}

fn customers() -> Vec<Bucket> {
    (0..CUSTOMERS).map(|n| bucket(&format!("customer-{n}"), Quota::per_month(1_000))).collect()
}

/// The instance ends with this, so that nobody can restore what Redis loses.
async fn serve_customers(redis: &Deployment) {
    avoid_midnight();
    let (limiter, customers) = (ready(patient(redis.url())).await, customers());
    let served = join_all(customers.iter().map(|one| admitted(&limiter, one, REQUESTS))).await;
    assert_eq!(served.iter().sum::<u64>(), CUSTOMERS * REQUESTS);
}

async fn whole_months(redis: &Deployment) -> u64 {
    let limiter = ready(patient(redis.url())).await;
    let found = limiter.inspect_all(&customers()).await.unwrap();
    found.iter().map(|month| u64::from(month.used() == REQUESTS)).sum()
}

fn figure(node: &Server, field: &str) -> u64 {
    node.info(field).unwrap().parse().unwrap()
}

/// Sends one-off clients until each server has evicted several times the keys that it can hold.
async fn overfill(redis: &Deployment) {
    let limiter = ready(patient(redis.url())).await;
    for node in redis.nodes() {
        node.run(&format!("CONFIG SET maxmemory {}", figure(node, "used_memory") + 400_000));
    }
    let mut clients = 0..;
    while redis.nodes().iter().any(|node| figure(node, "evicted_keys") < 8_000) {
        let one_off = clients.by_ref().take(100).map(|n| bucket(&n.to_string(), Quota::per_day(1)));
        let decisions = join_all(one_off.map(async |bucket| limiter.check(&bucket, 1).await)).await;
        assert!(decisions.iter().all(|one| one.is_allowed() && one.source() == Source::Redis));
    }
}

/// Redis ages a key by whole minutes of the wall clock, which no command moves. So this asserts
/// that ageing is off, and that keys which do not age are kept.
async fn assert_months_survive_one_off_keys(redis: Deployment) {
    for node in redis.nodes() {
        let (_, minutes): (String, u64) = node.query(&["CONFIG", "GET", "lfu-decay-time"]);
        assert_eq!(minutes, 0, "an idle customer would come to rank below a one-off key");
    }
    serve_customers(&redis).await;
    overfill(&redis).await;
    assert_eq!(whole_months(&redis).await, CUSTOMERS);
}

#[tokio::test]
async fn one_off_keys_that_fill_a_server_evict_no_customers_month() {
    assert_months_survive_one_off_keys(shipped_server()).await;
}

#[tokio::test]
async fn one_off_keys_that_fill_a_cluster_evict_no_customers_month() {
    assert_months_survive_one_off_keys(shipped_cluster()).await;
}

#[tokio::test]
async fn months_outlive_a_killed_redis_with_no_instance_to_restore_them() {
    for mut redis in [shipped_server(), shipped_cluster()] {
        serve_customers(&redis).await;
        // This removes snapshots, and leaves the append-only file.
        redis.restart();
        assert_eq!(whole_months(&redis).await, CUSTOMERS);
    }
}
