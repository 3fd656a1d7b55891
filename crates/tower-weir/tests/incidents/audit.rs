//! The audit trail.

use std::time::{Duration, SystemTime};

use tower_weir::{Check, Limiter, operations::AuditEntry};
use weir_testkit::{Cluster, Server, eventually};

use crate::{HOUR, support::*};

fn told(entries: &[AuditEntry]) -> Vec<String> {
    entries.iter().map(|it| format!("{} {} ({})", it.who(), it.action(), it.reason())).collect()
}

#[tokio::test]
async fn each_change_is_listed_once_with_who_what_why_and_when() {
    let cluster = Cluster::start();
    let memory = Limiter::in_memory();
    let on_redis = (ready(patient(cluster.url())).await, ready(patient(cluster.url())).await);
    for (writer, reader) in [(memory.clone(), memory), on_redis] {
        let (acme, started) = (bucket("acme", stock(5)), SystemTime::now());
        let ada = writer.acting_as("Ada", "two\tlines\nof text");
        ada.set_override(&acme, HOUR).await.unwrap();
        ada.block(&acme, 2 * HOUR).await.unwrap();
        ada.clear(&acme).await.unwrap();
        ada.reset(&acme).await.unwrap();
        tokio::time::sleep(ms(50)).await;
        writer.reset(&acme).await.unwrap();
        writer.flush(PATIENT).await.unwrap();

        let entries = reader.audit(100).await.unwrap();
        let by_ada = ["reset", "clear", "block", "override"]
            .map(|it| format!("Ada {it} (two lines of text)"));
        assert_eq!(told(&entries[1..]), by_ada);
        assert!(entries[0].who().starts_with("program incidents"));
        assert_eq!((entries[4].quota(), entries[3].duration()), (Some(stock(5)), Some(2 * HOUR)));
        assert_eq!(
            (entries[4].limit(), entries[4].digest()),
            (acme.name(), &*writer.digest(&acme.identity()))
        );
        let margin = Duration::from_secs(5);
        assert!(
            entries
                .iter()
                .all(|it| (started - margin..SystemTime::now() + margin).contains(&it.at()))
        );
        assert_eq!(reader.audit(2).await.unwrap().len(), 2);
    }
}

#[tokio::test]
async fn a_program_s_resets_are_bounded_and_push_out_nobody_s_entry() {
    let server = Server::start();
    let (limiter, acme) = (ready(patient(server.url())).await, bucket("acme", stock(5)));
    limiter.acting_as("Ada", "").block(&acme, HOUR).await.unwrap();
    for _ in 0..101 {
        futures_util::future::try_join_all((0..100).map(|_| limiter.reset(&acme))).await.unwrap();
    }
    limiter.acting_in_bulk_as("Bob", "").block(&acme, HOUR).await.unwrap();
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(server.query::<u64>(&["ZCARD", &format!("weir:{{{}}}:~audit", "A".repeat(22))]), 1);
    let entries = ready(patient(server.url())).await.audit(usize::MAX).await.unwrap();
    assert_eq!((entries.len(), entries[10_001].who()), (10_002, "Ada"));
}

#[tokio::test]
async fn a_reset_is_made_while_the_trail_s_shard_is_frozen_and_its_entry_follows_once() {
    let cluster = Cluster::start();
    let (limiter, trail) =
        (ready(on(cluster.url()).timeout(ms(500))).await, cluster.shard_of(&"A".repeat(22)));
    let mut clients = (0..).map(|number| bucket(&format!("client {number}"), stock(5)));
    let acme =
        clients.find(|it| cluster.shard_of(&limiter.digest(&it.identity())) != trail).unwrap();
    assert_eq!(admitted(&limiter, &acme, 3).await, 3);
    limiter.flush(PATIENT).await.unwrap();

    cluster.nodes[trail].process().freeze();
    limiter.acting_as("Ada", "").reset(&acme).await.unwrap();
    assert_eq!(used(&limiter, &acme).await, 0);
    cluster.nodes[trail].process().thaw();
    let reader = ready(patient(cluster.url())).await;
    eventually("the entry is sent", async || {
        !limiter.is_audit_behind() && !reader.audit(9).await.unwrap().is_empty()
    })
    .await;
    assert_eq!(told(&reader.audit(9).await.unwrap()), ["Ada reset ()"]);
}

#[tokio::test]
async fn a_reset_that_ends_in_an_error_and_is_made_all_the_same_has_an_entry() {
    let cluster = Cluster::start();
    let (limiter, trail) =
        (ready(on(cluster.url()).timeout(ms(500))).await, cluster.shard_of(&"A".repeat(22)));
    let shard_of = |it: &tower_weir::Bucket| cluster.shard_of(&limiter.digest(&it.identity()));
    let mut clients = (0..).map(|number| bucket(&format!("client {number}"), stock(5)));
    let acme = clients.find(|it| shard_of(it) != trail).unwrap();
    assert_eq!(admitted(&limiter, &acme, 3).await, 3);
    limiter.flush(PATIENT).await.unwrap();

    let shard = cluster.nodes[shard_of(&acme)].process();
    shard.freeze();
    limiter.acting_as("Ada", "why").reset(&acme).await.unwrap_err();
    shard.thaw();
    let reader = ready(patient(cluster.url())).await;
    eventually("it was made", async || used(&reader, &acme).await == 0).await;
    eventually("it is listed", async || !reader.audit(9).await.unwrap().is_empty()).await;
    assert_eq!(told(&reader.audit(9).await.unwrap()), ["Ada unconfirmed_reset (why)"]);
}

#[tokio::test]
async fn a_ban_is_listed_apart_from_the_changes() {
    let server = Server::start();
    let (limiter, ada) = (ready(patient(server.url())).await, bucket("ada", stock(1)));
    for _ in 0..4 {
        let _ = limiter.check_all([Check::new(ada.clone(), 1).ban(3, HOUR, 2 * HOUR)]).await;
    }
    let reader = ready(patient(server.url())).await;
    eventually("it is listed", async || !reader.recent_bans(9).await.unwrap().is_empty()).await;
    let bans = reader.recent_bans(9).await.unwrap();
    assert_eq!((bans.len(), bans[0].duration()), (1, Some(2 * HOUR)));
    assert!(reader.audit(9).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_clear_that_fails_is_recorded_only_if_it_has_ended_something() {
    let mut cluster = Cluster::start();
    let (limiter, trail) = (ready(patient(cluster.url())).await, cluster.shard_of(&"A".repeat(22)));
    let down = (trail + 1) % 3;
    let mut clients = (0..).map(|number| bucket(&format!("client {number}"), stock(5)));
    let acme =
        clients.find(|it| cluster.shard_of(&limiter.digest(&it.identity())) == down).unwrap();
    limiter.acting_as("Ada", "").block(&acme, HOUR).await.unwrap();
    cluster.nodes[down].kill();
    for reason in ["ends the block", "ends nothing"] {
        limiter.acting_as("Ada", reason).clear(&acme).await.unwrap_err();
    }
    assert_eq!(
        told(&limiter.audit(9).await.unwrap()),
        ["Ada clear (ends the block)", "Ada block ()"]
    );

    let other = clients
        .find(|it| cluster.shard_of(&limiter.digest(&it.identity())) == (trail + 2) % 3)
        .unwrap();
    cluster.nodes[trail].kill();
    limiter.acting_as("Ada", "").clear(&other).await.unwrap_err();
    assert!(!limiter.is_audit_behind());
}
