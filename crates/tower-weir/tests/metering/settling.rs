use std::time::Duration;

use tokio::time::{advance, sleep};
use tower_weir::{Bucket, Limiter, Quota, Reservation, Source};
use weir_testkit::{Cluster, Links};

use crate::support::*;

async fn reserve(limiter: &Limiter, bucket: &Bucket, estimate: u64) -> Reservation {
    let decision = limiter.check(bucket, estimate).await;
    assert!(decision.is_allowed());
    limiter.reservation(&decision)
}

async fn remaining(limiter: &Limiter, bucket: &Bucket) -> u64 {
    limiter.inspect(bucket).await.unwrap().remaining()
}

#[tokio::test(start_paused = true)]
async fn a_true_cost_that_comes_late_keeps_what_has_refilled() {
    let tokens = bucket("ada", Quota::new(1_000, ms(4_000)));
    for (known_after, left) in [(0, 100), (3_000, 850), (4_200, 1_000)] {
        let limiter = Limiter::in_memory();
        let reservation = reserve(&limiter, &tokens, 1_000).await;
        advance(ms(known_after)).await;
        reservation.set_cost(900);
        drop(reservation);
        assert_eq!(remaining(&limiter, &tokens).await, left, "after {known_after} ms");
    }
}

#[tokio::test]
async fn a_later_window_gains_nothing_from_a_lower_cost_and_pays_for_a_higher_one() {
    let cluster = Cluster::start();
    let limiter = ready(patient(cluster.url())).await;
    let tokens = bucket("ada", Quota::new(1_000, ms(3_000)).windowed());
    let next_window = async || sleep(limiter.check(&tokens, 1).await.full_after() + ms(5)).await;
    weir_testkit::in_three_tries(async || {
        let [lower, higher] =
            [reserve(&limiter, &tokens, 300).await, reserve(&limiter, &tokens, 100).await];
        next_window().await;
        assert!(limiter.check(&tokens, 500).await.is_allowed());
        lower.set_cost(0);
        higher.set_cost(150);
        drop([lower, higher]);
        let left = remaining(&limiter, &tokens).await;
        next_window().await;
        (left == 450).then_some(()).ok_or(format!("{left} are left"))
    })
    .await;
}

#[tokio::test]
async fn the_last_cost_is_settled_on_a_hang_up_in_a_panic_and_off_the_runtime() {
    let cluster = Cluster::start();
    let (limiter, other) =
        (ready(patient(cluster.url())).await, ready(patient(cluster.url())).await);
    let tokens = bucket("ada", stock(1_000));
    let reserved = async |costs: &[u64]| {
        let reservation = reserve(&limiter, &tokens, 100).await;
        costs.iter().for_each(|cost| reservation.set_cost(*cost));
        reservation
    };
    let (cancelled, panicking, threaded) =
        (reserved(&[5, 1]).await, reserved(&[20]).await, reserved(&[300]).await);
    drop(reserved(&[]).await);

    let stream = tokio::spawn(async move {
        let _held = cancelled;
        std::future::pending::<()>().await;
    });
    stream.abort();
    assert!(stream.await.unwrap_err().is_cancelled());
    let handler = tokio::spawn(async move { panic!("{panicking:?}") });
    assert!(handler.await.unwrap_err().is_panic());
    std::thread::spawn(move || drop(threaded)).join().unwrap();

    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&other, &tokens).await, 1 + 20 + 300 + 100);
}

#[tokio::test]
async fn a_process_that_flushes_with_a_stream_still_open_has_settled_it() {
    let cluster = Cluster::start();
    let (url, tokens) = (cluster.url(), bucket("ada", stock(1_000)));
    let own = tokens.clone();
    as_a_process(async move || {
        let limiter = ready(patient(url)).await;
        let reservation = reserve(&limiter, &own, 500).await;
        reservation.set_cost(70);
        limiter.flush(PATIENT).await.unwrap();
        std::mem::forget(reservation);
    })
    .await;
    assert_eq!(used(&ready(patient(cluster.url())).await, &tokens).await, 70);
}

#[tokio::test]
async fn what_is_reserved_or_settled_in_an_outage_reaches_redis() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let limiter = ready(patient(links.url())).await;
    for cost in [40, 260] {
        let tokens = bucket(&cost.to_string(), stock(1_000));
        let before = reserve(&limiter, &tokens, 100).await;
        sever(&links, &limiter).await;
        let (during, across) =
            (reserve(&limiter, &tokens, 100).await, reserve(&limiter, &tokens, 100).await);
        [&before, &during, &across].iter().for_each(|reservation| reservation.set_cost(cost));
        drop([before, during]);
        let look = limiter.check(&tokens, 0).await;
        assert_eq!((look.source(), look.remaining()), (Source::Fallback, 900 - 2 * cost));

        mend(&links, &limiter).await;
        limiter.flush(PATIENT).await.unwrap();
        drop(across);
        limiter.flush(PATIENT).await.unwrap();
        assert_eq!(used(&limiter, &tokens).await, 3 * cost);
    }
}

#[tokio::test(start_paused = true)]
async fn no_use_of_handles_and_refunds_mints_a_token() {
    let (limiter, tokens) = (Limiter::in_memory(), bucket("ada", stock(1_000)));
    let settle = |decision, cost| limiter.reservation(decision).set_cost(cost);
    limiter.charge(&tokens, 500).await;

    let (denied, twice) = (limiter.check(&tokens, 600).await, limiter.check(&tokens, 100).await);
    settle(&denied, 0);
    settle(&twice, 10);
    settle(&twice, 10);
    assert_eq!(used(&limiter, &tokens).await, 510);
    limiter.refund(&twice);
    settle(&twice, 0);
    settle(&twice, 70);
    assert_eq!(used(&limiter, &tokens).await, 500);

    let huge = limiter.check(&tokens, 0).await;
    settle(&huge, u64::MAX);
    assert!(limiter.check(&tokens, 0).await.retry_after() > Some(Duration::from_secs(86_400)));
    limiter.refund(&huge);
    assert!(!limiter.check(&tokens, 0).await.is_allowed());
}

#[tokio::test(start_paused = true)]
async fn unused_tokens_go_back_though_others_have_queued() {
    let (limiter, tokens) = (Limiter::in_memory(), bucket("ada", Quota::per_minute(100)));
    let first = limiter.acquire(&tokens, 100, ms(60_000)).await;
    let settle = async {
        limiter.reservation(&first).set_cost(10);
        assert_eq!(used(&limiter, &tokens).await, 10);
    };
    let (second, ()) = tokio::join!(biased; limiter.acquire(&tokens, 50, ms(60_000)), settle);
    assert!(second.is_allowed());
}

#[tokio::test(start_paused = true)]
async fn a_later_window_gains_nothing_where_tokens_roll_over_either() {
    let limiter = Limiter::in_memory();
    let tokens = bucket("ada", Quota::per_day(1_000).burst(2_000).windowed());
    let reservation = reserve(&limiter, &tokens, 1_000).await;
    advance(limiter.inspect(&tokens).await.unwrap().full_after()).await;
    assert!(limiter.check(&tokens, 2_000).await.is_allowed());
    reservation.set_cost(0);
    drop(reservation);
    assert_eq!(remaining(&limiter, &tokens).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_goes_on_after_a_flush_is_charged_once() {
    let tokens = bucket("ada", Quota::per_minute(1_000));
    // By the second flush, it is too late to give anything back.
    for (flushed_after, used_then, used_in_the_end) in [(0, 100, 500), (60_000, 0, 0)] {
        let limiter = Limiter::in_memory();
        let reservation = reserve(&limiter, &tokens, 500).await;
        reservation.set_cost(100);
        advance(ms(flushed_after)).await;
        limiter.flush(PATIENT).await.unwrap();
        assert_eq!(used(&limiter, &tokens).await, used_then);
        reservation.set_cost(500);
        drop(reservation);
        assert_eq!(used(&limiter, &tokens).await, used_in_the_end);
    }
}

#[tokio::test]
async fn a_stream_that_ends_after_its_quota_was_raised_cuts_nothing_from_the_count() {
    weir_testkit::avoid_midnight();
    let (cluster, raised) = (Cluster::start(), Quota::per_month(10_000));
    let olds = [Quota::per_month(1_000), Quota::per_day(1_000), Quota::per_minute(10_000)];
    for limiter in [Limiter::in_memory(), ready(patient(cluster.url())).await] {
        for (old, cost) in olds.into_iter().flat_map(|old| [(old, 10), (old, 150)]) {
            let client = format!("{old} {cost}");
            let reservation = reserve(&limiter, &bucket(&client, old), 100).await;
            let tokens = bucket(&client, raised);
            assert!(limiter.check(&tokens, 5_000).await.is_allowed());
            sleep(ms(20)).await;
            reservation.set_cost(cost);
            drop(reservation);
            limiter.flush(PATIENT).await.unwrap();
            // Another period has a count of its own.
            let shared = if old.period() == raised.period() { cost } else { 0 };
            assert_eq!(remaining(&limiter, &tokens).await, 5_000 - shared, "{client}");
        }
    }
}

#[tokio::test]
async fn an_estimate_that_redis_had_no_room_to_hear_of_is_not_given_back() {
    let cluster = Cluster::start();
    let links = Links::to(&cluster);
    let (cut_off, other) = (ready(patient(links.url())).await, ready(patient(cluster.url())).await);
    let tokens = bucket("ada", stock(1_000));
    assert!(other.check(&tokens, 900).await.is_allowed());
    sever(&links, &cut_off).await;
    let reservation = reserve(&cut_off, &tokens, 500).await;
    mend(&links, &cut_off).await;
    cut_off.flush(PATIENT).await.unwrap();
    assert_eq!(used(&other, &tokens).await, 1_000);

    reservation.set_cost(0);
    drop(reservation);
    cut_off.flush(PATIENT).await.unwrap();
    assert_eq!(used(&other, &tokens).await, 900);
}

#[tokio::test(start_paused = true)]
async fn a_higher_cost_outlasts_the_expiry_that_a_raised_quota_gave_the_bucket() {
    let (limiter, tokens) = (Limiter::in_memory(), bucket("ada", Quota::per_hour(10_000)));
    let reservation = reserve(&limiter, &bucket("ada", Quota::per_hour(10)), 10).await;
    assert!(limiter.check(&tokens, 10).await.is_allowed());
    reservation.set_cost(5_000);
    drop(reservation);
    advance(Duration::from_secs(360)).await;
    assert_eq!(used(&limiter, &tokens).await, 4_010);
}
