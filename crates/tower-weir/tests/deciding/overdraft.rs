//! Admitting ahead of Redis.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use tokio::time::{Instant, sleep};
use tower_weir::{Bucket, Check, Fallback, Limit, Limiter, Quota, RateLimitLayer, Source, key};
use weir_testkit::{
    Cluster, Fault, Impostor, Links, Proxy, Server, Words, eventually, holds_within, in_three_tries,
};

use crate::support::*;

async fn sources(limiter: &Limiter, bucket: &Bucket, count: usize) -> Vec<Source> {
    let decisions = join_all((0..count).map(|_| limiter.check(bucket, 1))).await;
    assert!(decisions.iter().all(|decision| decision.is_allowed()));
    decisions.iter().map(|decision| decision.source()).collect()
}

#[tokio::test]
async fn requests_ask_redis_only_once_the_overdraft_is_used_up() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let api = bucket("ada", stock(100)).overdraft(5);
    let expected = [[Source::Overdraft; 5].as_slice(), &[Source::Redis; 3]].concat();
    assert_eq!(sources(&limiter, &api, 8).await, expected);

    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(limiter.check(&api, 6).await.source(), Source::Redis, "it is above the overdraft");
    let decision = limiter.check(&api, 5).await;
    assert_eq!((decision.source(), decision.remaining()), (Source::Overdraft, 81));
    assert_eq!(used(&limiter, &api).await, 19);
}

#[tokio::test]
async fn one_instance_admits_the_burst_and_no_more() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    for overdraft in [1, 7, 30, 1_000] {
        let api = bucket(&format!("client {overdraft}"), stock(30)).overdraft(overdraft);
        assert_eq!(admitted(&limiter, &api, 100).await, 30);
        assert_eq!(used(&limiter, &api).await, 30);
    }
}

#[tokio::test]
async fn what_a_fleet_admits_too_much_is_within_its_overdrafts_and_becomes_debt() {
    let cluster = Cluster::start();
    let fleet = join_all((0..4).map(|_| ready(patient(cluster.url())))).await;
    let api = bucket("ada", stock(100)).overdraft(10);
    assert_eq!(admitted(&fleet[0], &api, 200).await, 100);
    let others = join_all(fleet[1..].iter().map(|limiter| admitted(limiter, &api, 200))).await;
    assert_eq!(others, [10; 3], "a bucket that was never seen counts as full");
    assert_eq!(fleet[0].inspect(&api).await.unwrap().debt(), 30);
}

#[tokio::test]
async fn redis_hears_within_a_second_and_of_many_tokens_in_one_call() {
    let _alone = alone().await;
    in_three_tries(async || {
        let server = Server::start();
        // It is not even connected.
        let limiter = patient(server.url()).build().unwrap();
        let (observer, api) =
            (ready(patient(server.url())).await, bucket("ada", stock(3_000)).overdraft(1_000));
        assert_eq!(sources(&limiter, &api, 50).await, [Source::Overdraft; 50]);
        let is_in_time = holds_within(ms(1_000), async || used(&observer, &api).await == 50).await;
        assert!(server.calls("set") < 20);
        is_in_time.then_some(()).ok_or("it was paid late".to_owned())
    })
    .await;
}

/// Paid in lumps, these tokens would not fit the burst.
#[tokio::test]
async fn a_client_under_its_rate_is_never_denied_for_what_is_paid_late() {
    let _alone = alone().await;
    in_three_tries(async || {
        let server = Server::start();
        let limiter = ready(patient(server.url())).await;
        let api = bucket("ada", Quota::per_second(20).burst(2)).overdraft(100);
        for request in 0..25 {
            if !limiter.check(&api, 1).await.is_allowed() {
                return Err(format!("request {request} was denied"));
            }
            sleep(ms(60)).await;
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn instances_that_each_get_the_whole_rate_share_it() {
    let server = Server::start();
    let fleet = join_all((0..3).map(|_| ready(patient(server.url())))).await;
    let quota = Quota::per_second(50).burst(5);
    let (api, started) = (bucket("ada", quota).overdraft(3), Instant::now());
    let (mut total, mut rounds) = (0, 0);
    while started.elapsed() < Duration::from_secs(2) {
        total += join_all(fleet.iter().map(|limiter| admitted(limiter, &api, 1)))
            .await
            .iter()
            .sum::<u64>();
        rounds += 1;
        sleep(ms(20)).await;
    }
    assert!(total <= 5 + refill(quota, started.elapsed()) + 3 * 3, "{total}");
    assert!(total >= rounds - 5, "{total} in {rounds} rounds, each with a token's time");
}

#[tokio::test]
async fn a_refund_counts_once_whether_its_tokens_were_paid_or_not() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let api = bucket("ada", stock(3_000)).overdraft(100);
    let (paid, kept) = (limiter.check(&api, 3).await, limiter.check(&api, 5).await);
    limiter.flush(PATIENT).await.unwrap();
    let unpaid = limiter.check(&api, 2).await;
    for decision in [&unpaid, &paid, &unpaid, &paid] {
        limiter.refund(decision);
    }
    assert_eq!(used(&limiter, &api).await, kept.cost());
}

#[tokio::test]
async fn a_request_that_another_limit_denies_owes_nothing() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let (own, all) = (bucket("ada", stock(2)), global("all", stock(100)).overdraft(50));
    for is_allowed in [true, true, false, false, false] {
        let verdict =
            limiter.check_all([Check::new(own.clone(), 1), Check::new(all.clone(), 1)]).await;
        assert_eq!(verdict.is_allowed(), is_allowed);
    }
    assert_eq!((used(&limiter, &own).await, used(&limiter, &all).await), (2, 2));
}

#[tokio::test]
async fn a_layer_answers_before_a_distant_redis_could() {
    let server = Server::start();
    let link = Proxy::start(server.address());
    let limiter = patient(link.url()).timeout(Duration::from_secs(60)).build().unwrap();
    link.set(Fault::Delay(Duration::from_secs(60)));
    let limits = [Limit::new("own", stock(10)), Limit::new("all", stock(10)).key(key::global())];
    let layer = RateLimitLayer::new(limiter, policy(limits.map(|limit| limit.overdraft(4))));
    for _ in 0..4 {
        assert_eq!(futures_util::FutureExt::now_or_never(status(&layer, from(1))), Some(200));
    }
    assert_eq!(futures_util::FutureExt::now_or_never(status(&layer, from(1))), None);
}

#[tokio::test]
async fn in_an_outage_the_fallback_counts_what_is_owed_and_redis_hears_of_both() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let limiter = ready(patient(links.url())).await;
    let api = bucket("ada", stock(1_000)).overdraft(100);
    let strict = bucket("bob", stock(1_000)).overdraft(100).fallback(Fallback::Deny);
    // On this one thread, the payer first runs once the links are cut.
    links.set(Fault::Severed);
    assert_eq!(admitted(&limiter, &api, 8).await, 8);
    sever(&links, &limiter).await;

    assert!(limiter.check(&strict, 1).await.is_unavailable());
    assert_eq!(admitted(&limiter, &api, 1_100).await, 992);
    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &api).await, 1_000);
}

#[tokio::test]
async fn a_payment_that_hung_counts_once_and_its_answer_is_needed_for_more() {
    let server = Server::start();
    let limiter = ready(on(server.url()).timeout(ms(1_000))).await;
    let api = bucket("ada", stock(100)).overdraft(4).fallback(Fallback::Deny);
    server.process().freeze();
    assert_eq!(sources(&limiter, &api, 4).await, [Source::Overdraft; 4]);
    let other = bucket("bob", stock(100));
    while limiter.health().nodes()[0].is_up() {
        let _ = limiter.check(&other, 1).await;
    }
    assert_eq!(admitted(&limiter, &api, 5).await, 0);

    server.process().thaw();
    limiter.flush(Duration::from_secs(30)).await.unwrap();
    assert_eq!(used(&limiter, &api).await, 4);
    eventually("it is overdrawn again", async || {
        limiter.check(&api, 1).await.source() == Source::Overdraft
    })
    .await;
}

#[tokio::test]
async fn more_clients_than_the_process_holds_lose_no_token() {
    let server = Server::start();
    let limiter = ready(patient(server.url()).local_capacity(50)).await;
    let buckets: Vec<_> =
        (0..500).map(|client| bucket(&client.to_string(), stock(1_000)).overdraft(10)).collect();
    let decisions = join_all(buckets.iter().map(|bucket| limiter.check(bucket, 2))).await;
    assert!(decisions.iter().all(|decision| decision.is_allowed()));
    assert_eq!(
        decisions.iter().filter(|decision| decision.source() == Source::Overdraft).count(),
        50
    );

    limiter.flush(PATIENT).await.unwrap();
    let observer = ready(patient(server.url())).await;
    assert!(observer.inspect_all(&buckets).await.unwrap().iter().all(|found| found.used() == 2));
}

#[test]
fn a_payment_that_is_stuck_on_an_idle_runtime_is_made_again() {
    let server = Server::start();
    let (idle, live) = (runtime(), runtime());
    let limiter = idle.block_on(ready(on(server.url()).timeout(ms(200))));
    let api = bucket("ada", stock(100)).overdraft(50);
    idle.block_on(async {
        assert_eq!(admitted(&limiter, &api, 7).await, 7);
        // This queues the payment, and the runtime stops before it leaves.
        assert!(limiter.inspect(&api).now_or_never().is_none());
    });
    live.block_on(async {
        let other = bucket("bob", stock(1_000));
        eventually("Redis decides", async || {
            limiter.check(&other, 1).await.source() == Source::Redis
        })
        .await;
        limiter.flush(PATIENT).await.unwrap();
    });
    drop(idle);
    live.block_on(limiter.flush(PATIENT)).unwrap();
    assert_eq!(live.block_on(used(&limiter, &api)), 7);
}

#[tokio::test]
async fn an_overdraft_counts_once_however_many_replies_are_lost() {
    let server = Server::start();
    let (relay, to_lose) = (Impostor::relay(&server), Arc::new(AtomicU32::new(4)));
    let left = to_lose.clone();
    let lossy = Impostor::start(move || {
        let (relay, left) = (relay.clone(), left.clone());
        move |words: &Words| {
            let reply = relay(words);
            let is_lost = words.iter().any(|word| word.ends_with(b":api~2"))
                && left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
            reply.filter(|_| !is_lost)
        }
    });
    let limiter = ready(patient(lossy.url())).await;
    let api = bucket("ada", stock(100)).overdraft(20);
    assert_eq!(sources(&limiter, &api, 9).await, [Source::Overdraft; 9]);
    limiter.flush(PATIENT * 4).await.unwrap();

    assert_eq!(to_lose.load(SeqCst), 0);
    assert_eq!(used(&ready(patient(server.url())).await, &api).await, 9);
}
