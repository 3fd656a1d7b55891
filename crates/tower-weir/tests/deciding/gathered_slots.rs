//! Keeping all clients in a few slots of a Cluster.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use tower_weir::{Check, Identity, Limiter, Source};
use weir_testkit::{Cluster, Server, eventually};

use crate::support::*;

async fn gathered(url: String, slots: u16) -> Limiter {
    ready(patient(url).gather_slots(slots)).await
}

/// One check of each client, all at once. Says how many were allowed.
async fn crowd(limiter: &Limiter, clients: usize, tokens: u64) -> usize {
    let check = async |client| limiter.check(&bucket(&format!("{client}"), stock(tokens)), 1).await;
    let decisions = join_all((0..clients).map(check)).await;
    assert!(decisions.iter().all(|decision| decision.source() != Source::Fallback));
    decisions.iter().filter(|decision| decision.is_allowed()).count()
}

fn tag(key: &str) -> &str {
    key.split(['{', '}']).nth(1).unwrap()
}

#[tokio::test]
async fn a_call_carries_many_clients_and_each_primary_gets_its_share() {
    let cluster = Cluster::start();
    let fleet = [gathered(cluster.url(), 6).await, gathered(cluster.url(), 6).await];
    assert_eq!(crowd(&fleet[0], 900, 2).await, 900);
    assert_eq!(crowd(&fleet[1], 900, 2).await, 900);
    assert_eq!(crowd(&fleet[0], 900, 2).await, 0);

    for node in &cluster.nodes {
        let keys = node.buckets("api");
        assert!((240..360).contains(&keys.len()), "{} clients", keys.len());
        assert_eq!(keys.iter().map(|key| tag(key)).collect::<BTreeSet<_>>().len(), 2);
        assert!(node.calls("evalsha") < 200, "{} calls for 900 checks", node.calls("evalsha"));
    }
}

#[tokio::test]
async fn the_names_of_gathered_keys_never_change() {
    let server = Server::start();
    let limiter = gathered(server.url(), 6).await;
    assert!(limiter.check(&bucket("ada", stock(5)), 1).await.is_allowed());
    let digest = limiter.digest(&Identity::new("ada"));
    assert_eq!(server.buckets("api"), [format!("weir:{{49497}}:{digest}:api~2")]);
}

#[tokio::test]
async fn nothing_is_lost_or_counted_twice_while_the_slot_moves() {
    let cluster = std::sync::Arc::new(Cluster::start());
    let limiter = gathered(cluster.url(), 1).await;
    assert_eq!(crowd(&limiter, 50, 3_000).await, 50);

    let moving = cluster.clone();
    let moved = tokio::task::spawn_blocking(move || moving.migrate(8_192, 0, ms(100)));
    let mut rounds = 1;
    while !moved.is_finished() {
        // Half of these are new, so a call has keys on both sides.
        assert_eq!(crowd(&limiter, 100, 3_000).await, 100);
        rounds += 1;
    }
    moved.await.unwrap();
    assert_eq!(cluster.nodes[0].buckets("api").len(), 100);
    for client in 0..100 {
        let used = used(&limiter, &bucket(&format!("{client}"), stock(3_000))).await;
        assert_eq!(used, rounds - u64::from(client >= 50));
    }
}

#[tokio::test]
async fn only_the_primary_with_a_clients_gathered_slot_matters_to_it() {
    let mut cluster = Cluster::start_with(false, |_| "cluster-require-full-coverage no".into());
    let limiter = gathered(cluster.url(), 1).await;
    cluster.nodes[2].kill();
    eventually("the loss is noticed", async || {
        assert_eq!(crowd(&limiter, 30, 3_000).await, 30);
        !limiter.health().is_healthy()
    })
    .await;
    assert_eq!(crowd(&limiter, 30, 3_000).await, 30);
}

#[tokio::test]
async fn bans_and_resets_find_a_gathered_bucket() {
    let cluster = Cluster::start();
    let fleet = [gathered(cluster.url(), 3).await, gathered(cluster.url(), 3).await];
    let (api, hour) = (bucket("ada", stock(1)), Duration::from_secs(3_600));
    for is_allowed in [true, false] {
        let verdict = fleet[0].check_all([Check::new(api.clone(), 1).ban(1, hour, hour)]).await;
        assert_eq!(verdict.is_allowed(), is_allowed);
    }
    let is_banned = async || fleet[1].inspect(&api).await.unwrap().paused_for().is_some();
    eventually("the other instance sees the ban", is_banned).await;
    fleet[1].reset(&api).await.unwrap();
    assert_eq!(admitted(&fleet[1], &api, 3).await, 1);
}
