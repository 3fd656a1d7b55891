//! Many checks of one bucket at once, which share their calls.

use futures_util::{FutureExt, future::join_all};
use tokio::time::{sleep, timeout};
use tower_weir::{Bucket, Decision, Limiter, Quota, Source};
use weir_testkit::{Fault, Proxy, Server, eventually};

use crate::support::*;

async fn at_once(limiter: &Limiter, bucket: &Bucket, count: usize, cost: u64) -> Vec<Decision> {
    join_all((0..count).map(|_| limiter.check(bucket, cost))).await
}

fn allowed(decisions: &[Decision]) -> u64 {
    decisions.iter().filter(|decision| decision.is_allowed()).count() as u64
}

#[tokio::test]
async fn each_is_told_what_a_call_of_its_own_would_have_found() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let api = bucket("ada", stock(500));
    let decisions = at_once(&limiter, &api, 300, 3).await;

    let (served, denied): (Vec<_>, Vec<_>) = decisions.iter().partition(|one| one.is_allowed());
    let mut left: Vec<_> = served.iter().map(|decision| decision.remaining()).collect();
    left.sort_unstable();
    assert_eq!(left, (2..500).step_by(3).collect::<Vec<_>>());
    assert!(denied.iter().all(|one| one.remaining() == 2 && one.retry_after().is_some()));
    assert_eq!(admitted(&limiter, &api, 5).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn threads_and_instances_with_several_costs_use_the_burst_exactly() {
    let server = Server::start();
    let fleet = [ready(patient(server.url())).await, ready(patient(server.url())).await];
    let api = bucket("ada", stock(3_000));
    let callers = (0..200_u64).map(|caller| {
        let (limiter, api) = (fleet[caller as usize % 2].clone(), api.clone());
        let cost = if caller % 5 == 0 { 2 } else { 1 };
        tokio::spawn(async move {
            let mut spent = 0;
            while limiter.check(&api, cost).await.is_allowed() {
                spent += cost;
            }
            spent
        })
    });
    let spent: u64 = join_all(callers).await.into_iter().map(Result::unwrap).sum();
    assert_eq!((spent, used(&fleet[0], &api).await), (3_000, 3_000));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_that_outruns_its_overdraft_gets_the_burst_and_at_most_the_overdraft_more() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let api = bucket("ada", stock(3_000)).overdraft(20);
    let callers = (0..200).map(|_| {
        let (limiter, api) = (limiter.clone(), api.clone());
        tokio::spawn(async move {
            let mut spent = 0;
            while limiter.check(&api, 1).await.is_allowed() {
                spent += 1;
            }
            spent
        })
    });
    let spent: u64 = join_all(callers).await.into_iter().map(Result::unwrap).sum();
    assert!((3_000..=3_020).contains(&spent), "{spent}");
    assert_eq!(used(&limiter, &api).await, spent);
}

#[tokio::test]
async fn a_check_does_not_get_ahead_of_an_earlier_refund() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    for round in 0..20 {
        let api = bucket(&format!("client {round}"), stock(21));
        let first = limiter.check(&api, 1).await;
        let mut crowd = Box::pin(at_once(&limiter, &api, 20, 1));
        // Their call is open until this task yields.
        assert!((&mut crowd).now_or_never().is_none());
        limiter.refund(&first);
        assert!(limiter.check(&api, 1).await.is_allowed());
        assert_eq!(allowed(&crowd.await), 20);
    }
}

#[tokio::test]
async fn a_check_within_its_overdraft_joins_no_call() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    for round in 0..20 {
        let api = bucket(&format!("client {round}"), stock(100));
        let advanced = api.clone().overdraft(5);
        let mut crowd = Box::pin(at_once(&limiter, &api, 4, 1));
        assert!((&mut crowd).now_or_never().is_none());
        assert_eq!(limiter.check(&advanced, 1).await.source(), Source::Overdraft);
        assert_eq!(allowed(&crowd.await), 4);
        assert_eq!(used(&limiter, &api).await, 5);
    }
}

#[tokio::test]
async fn a_crowd_leaves_what_a_waiter_elsewhere_has_claimed() {
    let server = Server::start();
    let [crowded, waiting] =
        [ready(patient(server.url())).await, ready(patient(server.url())).await];
    let api = bucket("ada", Quota::per_minute(1).burst(100));
    assert!(crowded.check(&api, 100).await.is_allowed());
    let crowd = async {
        sleep(ms(200)).await;
        crowded.reset(&api).await.unwrap();
        allowed(&at_once(&crowded, &api, 100, 1).await)
    };
    let waiter = timeout(PATIENT, waiting.acquire(&api, 60, ms(86_400_000)));
    let (served, waiter) = tokio::join!(crowd, waiter);
    // On a machine that stalls, the claim may have run out.
    let taken_by_the_waiter = if waiter.is_ok() { 60 } else { 0 };
    assert_eq!((served + taken_by_the_waiter, used(&crowded, &api).await), (100, 100));
}

#[tokio::test]
async fn those_that_hang_up_leave_the_others_their_answers() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let api = bucket("ada", stock(100));
    let mut checks: Vec<_> = (0..40).map(|_| Box::pin(limiter.check(&api, 1))).collect();
    assert!(checks.iter_mut().all(|check| check.now_or_never().is_none()));
    drop(checks.drain(..30));

    let decisions = join_all(checks).await;
    assert!(decisions.iter().all(|one| one.is_allowed() && one.source() == Source::Redis));
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &api).await, 40);
}

#[tokio::test]
async fn a_late_call_counts_each_of_them_once() {
    let server = Server::start();
    let link = Proxy::start(server.address());
    let limiter = ready(on(link.url()).timeout(ms(200))).await;
    let api = bucket("ada", stock(100));
    link.set(Fault::Delay(ms(600)));
    let decisions = at_once(&limiter, &api, 60, 1).await;
    assert!(decisions.iter().all(|one| one.is_allowed() && one.source() == Source::Fallback));

    link.set(Fault::None);
    limiter.flush(PATIENT).await.unwrap();
    let observer = ready(patient(server.url())).await;
    assert_eq!(used(&observer, &api).await, 60);
}

#[tokio::test]
async fn with_redis_gone_the_fallback_decides_for_each() {
    let mut server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let api = bucket("ada", stock(100));
    server.kill();
    assert_eq!(allowed(&at_once(&limiter, &api, 300, 1).await), 100);

    server.restart();
    let observer = ready(patient(server.url())).await;
    eventually("Redis has counted them", async || used(&observer, &api).await == 100).await;
}

#[test]
fn none_waits_for_good_on_a_runtime_that_is_no_longer_driven() {
    let server = Server::start();
    let (idle, live) = (runtime(), runtime());
    let limiter = idle.block_on(ready(on(server.url()).timeout(ms(100))));
    let api = bucket("ada", stock(100));
    let twice = async |_| [limiter.check(&api, 1).await, limiter.check(&api, 1).await];
    let all = live.block_on(async { timeout(PATIENT * 4, join_all((0..20).map(twice))).await });
    assert_eq!(allowed(all.expect("every check ends").as_flattened()), 40);
}
