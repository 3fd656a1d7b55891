use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_weir::{Bucket, Identity, Limiter, Quota, Source};
use weir_testkit::{Cluster, Links, Server, avoid_midnight, eventually};

use crate::support::*;

fn daily(count: u64) -> Bucket {
    bucket("ada", Quota::per_day(count).counter())
}

async fn count(limiter: &Limiter, bucket: &Bucket) -> u64 {
    limiter.inspect(bucket).await.unwrap().used()
}

#[tokio::test(start_paused = true)]
async fn a_denial_counts_and_the_next_window_starts_from_nothing() {
    let (limiter, hits) = (Limiter::in_memory(), bucket("ada", Quota::per_hour(10).counter()));
    assert_eq!(limiter.check(&hits, 8).await.remaining(), 2);
    let denial = limiter.check(&hits, 5).await;
    assert_eq!((denial.is_allowed(), denial.remaining()), (false, 0));
    assert!(!limiter.check(&hits, 1).await.is_allowed());
    limiter.charge(&hits, 1_000_000).await;

    sleep(denial.reset_after()).await;
    assert_eq!(admitted(&limiter, &hits, 20).await, 10);
}

#[tokio::test]
async fn a_look_is_denied_only_once_the_count_is_above_the_limit() {
    avoid_midnight();
    let cluster = Cluster::start();
    let limiter = ready(patient(cluster.url())).await;
    for limit in [0, 3] {
        let hits = global(&format!("of-{limit}"), Quota::per_day(limit).counter());
        assert_eq!(admitted(&limiter, &hits, limit).await, limit);
        assert!(limiter.check(&hits, 0).await.is_allowed());
        assert!(!limiter.check(&hits, 1).await.is_allowed());
        assert!(!limiter.check(&hits, 0).await.is_allowed());
    }
}

#[tokio::test]
async fn a_denied_cost_uses_up_what_was_left_for_other_instances_too() {
    avoid_midnight();
    let cluster = Cluster::start();
    let (a, b) = (ready(patient(cluster.url())).await, ready(patient(cluster.url())).await);
    assert!(a.check(&daily(10), 8).await.is_allowed());
    assert!(!a.check(&daily(10), 5).await.is_allowed());
    eventually("it is counted", async || count(&b, &daily(10)).await == 13).await;
    assert!(!b.check(&daily(10), 1).await.is_allowed());
}

#[tokio::test]
async fn a_flood_is_counted_whole_in_few_calls() {
    avoid_midnight();
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let (started, calls_before) = (std::time::Instant::now(), server.calls("evalsha"));
    let flood = (0..10).map(async |_| {
        let mut allowed = 0;
        for _ in 0..100 {
            allowed += admitted(&limiter, &daily(10), 20).await;
            sleep(ms(10)).await;
        }
        allowed
    });
    assert_eq!(join_all(flood).await.iter().sum::<u64>(), 10);
    limiter.flush(PATIENT).await.unwrap();

    let calls = server.calls("evalsha") - calls_before;
    assert!(calls <= 60 + 20 * started.elapsed().as_secs(), "{calls} calls");
    assert_eq!(count(&limiter, &daily(10)).await, 20_000);
}

#[tokio::test]
async fn what_the_fallback_denies_counts_there_and_later_in_redis() {
    avoid_midnight();
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let limiter = ready(patient(links.url())).await;
    assert!(limiter.check(&daily(10), 4).await.is_allowed());
    sever(&links, &limiter).await;

    assert_eq!(limiter.check(&daily(10), 4).await.remaining(), 2);
    assert!(!limiter.check(&daily(10), 5).await.is_allowed());
    let denial = limiter.check(&daily(10), 1).await;
    assert_eq!((denial.is_allowed(), denial.source()), (false, Source::Fallback));

    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(count(&limiter, &daily(10)).await, 14);
}

#[tokio::test]
async fn tokens_are_given_back_from_the_whole_count_and_down_to_nothing() {
    avoid_midnight();
    let cluster = Cluster::start();
    for limiter in [Limiter::in_memory(), ready(patient(cluster.url())).await] {
        assert_eq!(admitted(&limiter, &daily(10), 15).await, 10);
        limiter.give_back(&daily(10), 8);
        assert_eq!(limiter.check(&daily(10), 0).await.remaining(), 3);
        limiter.give_back(&daily(10), u64::MAX);
        assert_eq!(admitted(&limiter, &daily(10), 15).await, 10);
    }
}

#[tokio::test]
async fn an_override_of_a_counter_is_one_unless_it_has_a_burst_or_another_period() {
    let limiter = Limiter::in_memory();
    for (wanted, in_force) in [
        ("50/day", "50/day, windowed, counter"),
        ("50/day, burst 80", "50/day, burst 80, windowed"),
        ("50/min", "50/min"),
    ] {
        let raised = Bucket::new("api", Identity::new("ada"), wanted.parse().unwrap()).unwrap();
        limiter.set_override(&raised, Duration::from_secs(60)).await.unwrap();
        assert_eq!(limiter.check(&daily(10), 0).await.bucket().quota().to_string(), in_force);
    }
}

#[tokio::test]
async fn a_denial_under_a_lowered_limit_adds_to_the_count() {
    avoid_midnight();
    let server = Server::start();
    for limiter in [Limiter::in_memory(), ready(patient(server.url())).await] {
        assert!(limiter.check(&daily(100), 50).await.is_allowed());
        assert!(!limiter.check(&daily(2), 1).await.is_allowed());
        assert_eq!(limiter.check(&daily(100), 1).await.remaining(), 48);
    }
}
