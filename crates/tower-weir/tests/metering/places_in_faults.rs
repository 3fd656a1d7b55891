use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::{Bucket, Check, Decision, Fallback, Limiter, Quota, Source};
use weir_testkit::{Cluster, Fault, Links, Server, eventually, in_three_tries};

use crate::support::*;

const LEASE: Duration = Duration::from_secs(2);
/// So long that no test passes by a lease running out.
const FOR_GOOD: Quota = Quota::concurrent(3).lease(Duration::from_secs(86_400));

/// The places that `tries` requests get, one after another.
async fn take(limiter: &Limiter, bucket: &Bucket, tries: u64) -> Vec<Decision> {
    let mut places = Vec::new();
    for _ in 0..tries {
        places.extend(Some(limiter.check(bucket, 1).await).filter(Decision::is_allowed));
    }
    places
}

async fn until_redis_has(limiter: &Limiter, bucket: &Bucket, places: u64) {
    let has = async || limiter.inspect(bucket).await.is_ok_and(|found| found.used() == places);
    eventually(&format!("Redis has {places} holders"), has).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_outlive_their_leases_which_are_renewed_in_batches() {
    let server = Server::start();
    let (a, b) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    in_three_tries(async || {
        let streams = bucket(&fastrand::u64(..).to_string(), Quota::concurrent(200).lease(LEASE));
        let held = join_all((0..200).map(|_| a.check(&streams, 1))).await;
        assert!(held.iter().all(Decision::is_allowed));
        let calls = |name| server.calls(name);
        let (scripts, renewals) = (calls("evalsha"), calls("zadd"));
        sleep(2 * LEASE).await;
        let (scripts, renewals) = (calls("evalsha") - scripts, calls("zadd") - renewals);
        assert!(renewals >= 200 && scripts < renewals / 5, "{renewals} in {scripts}");
        take(&b, &streams, 1).await.is_empty().then_some(()).ok_or("a lease ran out".to_owned())
    })
    .await;
}

#[tokio::test]
async fn a_crashed_instance_s_places_are_free_after_one_lease_and_not_before() {
    let cluster = Cluster::start();
    let (url, streams) = (cluster.url(), bucket("ada", Quota::concurrent(3).lease(LEASE)));
    let (survivor, own) = (ready(patient(cluster.url())).await, streams.clone());
    let kept = take(&survivor, &streams, 1).await;
    let started = Instant::now();
    as_a_process(async move || std::mem::forget(take(&ready(patient(url)).await, &own, 2).await))
        .await;
    let crashed = Instant::now();
    assert!(take(&survivor, &streams, 1).await.is_empty() || started.elapsed() >= LEASE);
    tokio::time::sleep_until(crashed + LEASE + ms(2)).await;
    assert_eq!(take(&survivor, &streams, 5).await.len() + kept.len(), 3);
}

#[tokio::test]
async fn holders_are_restored_when_redis_has_lost_them() {
    let mut server = Server::start();
    let (a, b) = (ready(patient(server.url())).await, ready(patient(server.url())).await);
    let streams = bucket("ada", FOR_GOOD);
    let held = take(&a, &streams, 2).await;
    server.run("FLUSHALL");
    until_redis_has(&b, &streams, 2).await;
    server.restart();
    until_redis_has(&b, &streams, 2).await;
    assert_eq!(take(&b, &streams, 3).await.len(), 1);
    drop(held);
    until_redis_has(&b, &streams, 0).await;
}

#[tokio::test]
async fn redis_hears_who_came_and_who_left_in_an_outage() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let (cut_off, other) = (ready(patient(links.url())).await, ready(patient(cluster.url())).await);
    let streams = bucket("ada", FOR_GOOD);
    let before = take(&cut_off, &streams, 1).await;
    sever(&links, &cut_off).await;
    let during = take(&cut_off, &streams, 5).await;
    assert_eq!((during.len(), during[0].source()), (2, Source::Fallback));
    drop(before);
    assert!(cut_off.flush(ms(50)).await.is_err(), "Redis has yet to hear of it");
    mend(&links, &cut_off).await;
    cut_off.flush(PATIENT).await.unwrap();
    until_redis_has(&other, &streams, 2).await;
    drop(during);
    until_redis_has(&other, &streams, 0).await;
}

#[tokio::test]
async fn late_and_lost_calls_leave_no_place_taken() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let (limiter, other) = (ready(on(links.url())).await, ready(patient(cluster.url())).await);
    let streams = bucket("ada", FOR_GOOD);
    for fault in [Fault::Delay(ms(300)), Fault::Cut] {
        links.set(fault);
        assert!(
            tokio::time::timeout(ms(1), limiter.check(&streams, 1))
                .await
                .ok()
                .is_none_or(|d| d.is_allowed())
        );
        assert_eq!(limiter.check(&streams, 1).await.source(), Source::Fallback);
        mend(&links, &limiter).await;
        until_redis_has(&other, &streams, 0).await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_fallback_admits_its_part_and_frees_it_again() {
    let limiter = Limiter::builder().redis_down().instances(3).build().unwrap();
    for (places, fallback, admitted) in [
        (7, Fallback::Local, 7),
        (7, Fallback::Split, 2),
        (2, Fallback::Split, 1),
        (7, Fallback::Allow, 20),
        (0, Fallback::Allow, 0),
        (7, Fallback::Deny, 0),
    ] {
        let streams = bucket("ada", Quota::concurrent(places)).fallback(fallback);
        for _ in 0..2 {
            assert_eq!(take(&limiter, &streams, 20).await.len(), admitted, "{fallback:?}");
        }
    }
}

/// The `ACL SETUSER` lines of the manual: that for buckets, and that for places.
fn documented_acl() -> Vec<String> {
    let page = include_str!("../../../../docs/guides/redis.md").lines();
    page.filter(|line| line.starts_with("ACL SETUSER")).map(str::to_owned).collect()
}

#[tokio::test]
async fn a_missing_grant_fails_places_alone_and_shows_in_the_health() {
    let (server, acl) = (Server::start(), documented_acl());
    server.run(&acl[0].replace("+cluster|slots", ""));
    let limiter = ready(patient(server.url().replace("://", "://weir:PASSWORD@"))).await;
    let (streams, tokens) = (
        bucket("ada", FOR_GOOD),
        Bucket::new("tokens", tower_weir::Identity::new("ada"), stock(99)).unwrap(),
    );
    let sources = async || {
        let verdict = limiter
            .check_all([&streams, &tokens].map(|bucket| Check::new(bucket.clone(), 1)))
            .await;
        assert!(verdict.is_allowed());
        [0, 1].map(|index| verdict.decisions()[index].source())
    };
    for _ in 0..10 {
        assert_eq!(sources().await, [Source::Fallback, Source::Redis]);
    }
    assert!(limiter.health().error().unwrap().to_string().contains("+zadd"));
    assert_eq!(take(&limiter, &streams, 9).await.len(), 3);

    server.run(&acl[1]);
    assert_eq!(sources().await, [Source::Redis; 2]);
    until_redis_has(&limiter, &streams, 0).await;

    server.run("ACL SETUSER weir -time");
    let held = take(&limiter, &streams, 2).await;
    assert_eq!((held[1].source(), held[1].remaining()), (Source::Redis, 1));
    let lives: u64 =
        server.query(&["PTTL", &server.query::<Vec<String>>(&["KEYS", "*:api~places"])[0]]);
    assert!((86_000_000..=86_400_010).contains(&lives), "{lives}");
}

#[tokio::test]
async fn a_foreign_value_is_replaced_and_a_bucket_of_the_same_name_is_left_alone() {
    let server = Server::start();
    let (limiter, streams, tokens) =
        (ready(patient(server.url())).await, bucket("ada", FOR_GOOD), bucket("ada", stock(9)));
    server.run(&format!("SET weir:{{{}}}:api~places junk", limiter.digest(&streams.identity())));
    assert_eq!(admitted(&limiter, &tokens, 4).await, 4);
    let held = take(&limiter, &streams, 5).await;
    assert_eq!((held.len(), held[0].source()), (3, Source::Redis));
    limiter.reset(&streams).await.unwrap();
    assert_eq!(used(&limiter, &tokens).await, 4);
}

#[tokio::test]
async fn the_first_calls_of_an_outage_still_count_the_places_of_others() {
    let cluster = Cluster::start();
    let other = ready(patient(cluster.url())).await;
    in_three_tries(async || {
        let links = Links::to(&cluster);
        let limiter = ready(patient(links.url())).await;
        let streams = bucket(&fastrand::u64(..).to_string(), FOR_GOOD);
        let _held = take(&other, &streams, 3).await;
        assert!(take(&limiter, &streams, 1).await.is_empty());
        links.set(Fault::Severed);
        let early = limiter.check(&streams, 1).await;
        assert_eq!(early.source(), Source::Fallback);
        let was_allowed = early.is_allowed();
        drop(early);
        sleep(ms(1_100)).await;
        assert_eq!(take(&limiter, &streams, 5).await.len(), 3);
        (!was_allowed).then_some(()).ok_or("a fourth got in".to_owned())
    })
    .await;
}
