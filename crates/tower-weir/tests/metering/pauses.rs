use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir::{Check, Limiter, Quota, Source};
use weir_testkit::{Cluster, Links, avoid_midnight};

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn eight_workers_that_each_get_a_retry_after_pause_once_and_lose_no_token() {
    avoid_midnight();
    let cluster = Cluster::start();
    let workers = join_all((0..8).map(|_| ready(patient(cluster.url())))).await;
    for vendor in [global("smooth", stock(10)), global("daily", Quota::per_day(10).windowed())] {
        let started = Instant::now();
        join_all(workers.iter().map(|worker| worker.pause(&vendor, 3 * SECOND))).await;
        workers[0].pause(&vendor, SECOND).await;

        let denial = workers[7].check(&vendor, 1).await;
        let wait = denial.retry_after().unwrap();
        assert!(wait <= 3 * SECOND + ms(1) && wait + started.elapsed() >= 3 * SECOND, "{wait:?}");
        assert_eq!(denial.remaining(), 0);
        sleep(wait).await;
        assert_eq!(admitted(&workers[3], &vendor, 20).await, 10);
    }
}

#[tokio::test]
async fn those_who_wait_on_another_instance_go_after_the_pause_and_at_the_rate() {
    let cluster = Cluster::start();
    let (a, b) = (ready(patient(cluster.url())).await, ready(patient(cluster.url())).await);
    let vendor = global("vendor", Quota::per_second(5).burst(1));
    // The first turn is two seconds away, so the pause is in time on a slow machine too.
    a.charge(&vendor, 10).await;
    let started = Instant::now();
    let waiters = (0..6).map(async |_| {
        assert!(b.acquire(&vendor, 1, 60 * SECOND).await.is_allowed());
        started.elapsed()
    });
    let pause = async {
        sleep(ms(100)).await;
        a.pause(&vendor, 4 * SECOND).await;
    };
    let (mut left, ()) = tokio::join!(join_all(waiters), pause);
    left.sort();
    for (turn, left) in (0..).zip(left) {
        assert!(left >= ms(4_100 + 200 * turn), "{turn}: {left:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_queues_again_within_its_max_wait_and_takes_its_other_limits_once() {
    let limiter = Limiter::in_memory();
    let (vendor, own) = (global("vendor", Quota::per_second(1)), bucket("ada", stock(5)));
    assert!(limiter.check(&vendor, 1).await.is_allowed());
    let started = Instant::now();
    let waiters = [10, 4, 10].map(async |seconds| {
        let checks =
            [Check::new(vendor.clone(), 1).max_wait(seconds * SECOND), Check::new(own.clone(), 1)];
        (limiter.check_all(checks).await.is_allowed(), started.elapsed().as_secs())
    });
    let (ends, ()) = tokio::join!(biased; join_all(waiters), limiter.pause(&vendor, 5 * SECOND));
    assert_eq!(ends, [(true, 5), (false, 4), (true, 6)]);
    assert_eq!(used(&limiter, &own).await, 2);
}

#[tokio::test(start_paused = true)]
async fn waiters_keep_the_tokens_of_a_window_that_outlasts_the_pause() {
    let (limiter, minute) = (Limiter::in_memory(), 60 * SECOND);
    let vendor = global("vendor", Quota::per_minute(3).windowed());
    assert_eq!(admitted(&limiter, &vendor, 3).await, 3);
    let turn = limiter.check(&vendor, 1).await.retry_after().unwrap();
    let started = Instant::now();
    let waiters = (0..3).map(async |_| limiter.acquire(&vendor, 1, 2 * minute).await.is_allowed());
    let (allowed, ()) =
        tokio::join!(biased; join_all(waiters), limiter.pause(&vendor, turn + 3 * SECOND));
    assert_eq!((allowed, (started.elapsed() - turn).as_secs()), (vec![true; 3], 3));
    assert_eq!(admitted(&limiter, &vendor, 1).await, 0);
}

#[tokio::test]
async fn a_pause_in_an_outage_holds_here_and_reaches_the_others_with_its_own_end() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let (cut_off, other) = (ready(patient(links.url())).await, ready(patient(cluster.url())).await);
    let (vendor, hour) = (global("vendor", stock(10)), 3_600 * SECOND);
    sever(&links, &cut_off).await;
    let started = Instant::now();
    cut_off.pause(&vendor, hour).await;
    let denial = cut_off.check(&vendor, 1).await;
    assert_eq!((denial.is_allowed(), denial.source()), (false, Source::Fallback));

    sleep(SECOND).await;
    mend(&links, &cut_off).await;
    cut_off.flush(PATIENT).await.unwrap();
    let wait = other.check(&vendor, 1).await.retry_after().unwrap();
    assert!(wait <= hour - SECOND + ms(1) && wait + started.elapsed() >= hour, "{wait:?}");

    other.reset(&vendor).await.unwrap();
    assert_eq!(admitted(&other, &vendor, 20).await, 10);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_the_tokens_that_the_bucket_has_room_for_through_a_pause() {
    let (limiter, vendor) = (Limiter::in_memory(), global("vendor", Quota::per_minute(1).burst(2)));
    assert_eq!(admitted(&limiter, &vendor, 2).await, 2);
    let started = Instant::now();
    let (waiter, ()) = tokio::join!(
        biased;
        limiter.acquire(&vendor, 1, 90 * SECOND),
        limiter.pause(&vendor, 63 * SECOND)
    );
    assert_eq!((waiter.is_allowed(), started.elapsed().as_secs()), (true, 63));
    assert_eq!(used(&limiter, &vendor).await, 2);
}
