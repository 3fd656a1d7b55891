//! Every way that Redis fails, each against the promises that `Fleet::verify` checks.
//! The bounds are those of `docs/guarantees.md`.

mod fleet;

use std::time::Duration;

use fleet::{Damage, Fleet, OUTAGE, TIMEOUT};
use tokio::time::sleep;
use tower_weir::{Limiter, LimiterBuilder};
use weir_testkit::{Cluster, Fault, Proxy, Sentinels, Server, wait_until};

fn on(url: String) -> impl Fn() -> LimiterBuilder {
    move || Limiter::builder().redis([&url])
}

async fn on_cluster(cluster: &Cluster) -> Fleet {
    Fleet::warm(on(cluster.url()), Some(cluster)).await
}

async fn on_sentinels(sentinels: &Sentinels) -> Fleet {
    Fleet::warm(
        || Limiter::builder().redis(sentinels.urls()).sentinel_master(Sentinels::MASTER),
        None,
    )
    .await
}

fn wait_for_promotion(cluster: &Cluster, replica: usize) {
    wait_until("the replica is promoted", || cluster.nodes[replica].is_primary());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_is_killed() {
    let mut cluster = Cluster::start();
    let fleet = on_cluster(&cluster).await;
    cluster.nodes[0].kill();
    fleet.blames("connection").await;
    cluster.nodes[0].restart();
    cluster.wait_until_ok();
    fleet.verify(Damage::to(0..1)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_freezes() {
    let cluster = Cluster::start();
    let fleet = on_cluster(&cluster).await;
    cluster.nodes[1].process().freeze();
    fleet.blames("timeout").await;
    sleep(OUTAGE).await;
    cluster.nodes[1].process().thaw();
    fleet.verify(Damage::to(1..2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_primary_fails_over() {
    let mut cluster = Cluster::with_replicas();
    let fleet = on_cluster(&cluster).await;
    cluster.nodes[2].kill();
    wait_for_promotion(&cluster, 5);
    fleet.verify(Damage::to(2..3)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_seed_fails_over() {
    let cluster = Cluster::with_replicas();
    let fleet = on_cluster(&cluster).await;
    cluster.nodes[0].process().freeze();
    wait_for_promotion(&cluster, 3);
    fleet.verify(Damage::to(0..1)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slots_migrate() {
    let cluster = Cluster::start();
    let fleet = on_cluster(&cluster).await;
    for tag in fleet.tags_on(0) {
        cluster.migrate(cluster.slot_of(&tag), 1, Duration::from_millis(300));
    }
    fleet.verify(Damage::NONE).await;
    assert_eq!(cluster.nodes[0].buckets("local"), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_whole_cluster_goes_down() {
    let mut cluster = Cluster::start();
    let fleet = on_cluster(&cluster).await;
    cluster.nodes.iter_mut().for_each(Server::kill);
    sleep(OUTAGE).await;
    cluster.nodes.iter_mut().for_each(Server::restart);
    fleet.blames("clusterdown").await;
    cluster.wait_until_ok();
    fleet.verify(Damage::ALL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_is_down_at_start() {
    let mut server = Server::stopped("");
    let fleet = Fleet::cold(on(server.url()));
    sleep(OUTAGE).await;
    server.restart();
    fleet.verify(Damage::ALL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_is_frozen_at_start() {
    let server = Server::start();
    server.process().freeze();
    let fleet = Fleet::cold(on(server.url()));
    sleep(OUTAGE).await;
    server.process().thaw();
    fleet.verify(Damage::ALL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_restarts_empty() {
    let mut server = Server::start();
    let fleet = Fleet::warm(on(server.url()), None).await;
    server.kill();
    fleet.blames("connection").await;
    sleep(TIMEOUT).await;
    server.restart();
    fleet.verify(Damage { extra_bursts: 1.0, ..Damage::ALL }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn scripts_are_flushed() {
    let cluster = Cluster::start();
    let fleet = on_cluster(&cluster).await;
    for _ in 0..10 {
        cluster.nodes.iter().for_each(|node| node.run("SCRIPT FLUSH"));
        sleep(TIMEOUT).await;
    }
    fleet.verify(Damage::NONE).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_runs_out_of_memory() {
    let cluster = Cluster::start();
    let fleet = on_cluster(&cluster).await;
    cluster.nodes[1].run("CONFIG SET maxmemory 1");
    fleet.blames("oom").await;
    sleep(OUTAGE).await;
    cluster.nodes[1].run("CONFIG SET maxmemory 0");
    fleet.verify(Damage::to(1..2)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_password_is_wrong() {
    let server = Server::start_with("user app on >right ~* +@all");
    let fleet = Fleet::warm(on(server.url().replace("://", "://app:right@")), None).await;
    server.run("ACL SETUSER app resetpass >other");
    server.run("CLIENT KILL USER app");
    fleet.blames("auth").await;
    sleep(OUTAGE).await;
    server.run("ACL SETUSER app >right");
    fleet.verify(Damage::ALL).await;
}

async fn through_proxy(fault: Fault, kind: &str) {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let fleet = Fleet::warm(on(proxy.url()), None).await;
    proxy.set(fault);
    fleet.blames(kind).await;
    sleep(OUTAGE).await;
    assert!(
        fleet.limiters.iter().all(|limiter| !limiter.health().is_healthy()),
        "the breaker stays open"
    );
    proxy.set(Fault::None);
    fleet.verify(Damage::ALL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_come_after_the_timeout() {
    through_proxy(Fault::Delay(3 * TIMEOUT), "timeout").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_are_cut_in_mid_reply() {
    through_proxy(Fault::Cut, "connection").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_replaces_a_killed_primary() {
    let mut sentinels = Sentinels::start("");
    let fleet = on_sentinels(&sentinels).await;
    sentinels.primary.kill();
    wait_until("the Sentinels name the replica", || sentinels.have_failed_over());
    fleet.verify(Damage::ALL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_replaces_a_healthy_primary() {
    let sentinels = Sentinels::start("");
    let fleet = on_sentinels(&sentinels).await;
    let limiters = fleet.limiters.clone();
    sentinels.fail_over();
    wait_until("the Sentinels name the replica", || sentinels.have_failed_over());
    fleet.verify(Damage { extra_bursts: 1.0, ..Damage::NONE }).await;
    let promoted = sentinels.replica.address().to_string();
    assert!(limiters.iter().all(|limiter| limiter.health().nodes()[0].address() == promoted));
}
