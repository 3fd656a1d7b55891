//! Buckets that were used under one quota and are read under another.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_weir::{Limit, Limiter, Quota, RateLimitLayer};
use weir_testkit::{Log, avoid_midnight, until_midnight};

use crate::{
    stores::{Store, on_both_stores},
    support::*,
};

const DAY: Duration = Duration::from_secs(86_400);
const DAILY: Quota = Quota::per_day(1_000).windowed();

on_both_stores!(
    a_lowered_limit_denies_until_the_old_one_would_have_refilled,
    a_client_that_waits_as_told_under_a_lowered_limit_gets_the_new_rate,
    the_end_of_a_raise_denies_only_until_midnight,
    debt_from_a_charge_is_still_paid_off_over_several_windows,
);

async fn a_lowered_limit_denies_until_the_old_one_would_have_refilled(store: &Store) {
    let (limiter, started) = (store.limiter().await, Instant::now());
    let [old, new] = [1_000, 10].map(|tokens| bucket("a", Quota::per_hour(tokens)));
    assert!(limiter.check(&old, 600).await.is_allowed());

    // From 600 down to 9, at the old rate.
    let refilled = ms(3_600) * 591;
    for _ in 0..3 {
        let wait = limiter.check(&new, 1).await.retry_after().unwrap();
        let least = refilled.saturating_sub(started.elapsed());
        assert!((least..=refilled).contains(&wait), "told to wait {wait:?}");
    }

    let used = used(&limiter, &old).await;
    let least = 600 - refill(old.quota(), started.elapsed());
    assert!((least..=600).contains(&used), "{used} are used on going back");
}

async fn a_client_that_waits_as_told_under_a_lowered_limit_gets_the_new_rate(store: &Store) {
    let (limiter, started) = (store.limiter().await, Instant::now());
    assert!(limiter.check(&bucket("a", Quota::per_second(100)), 50).await.is_allowed());
    let lowered = bucket("a", Quota::per_second(2).burst(10));
    let mut total = 0;
    for _ in 0..3 {
        let decision = limiter.check(&lowered, 1).await;
        total += u64::from(decision.is_allowed());
        let wait = decision.retry_after().unwrap_or_default();
        assert!(wait <= ms(500), "told to wait {wait:?}");
        sleep(wait + ms(1)).await;
        let then = admitted(&limiter, &lowered, 10).await;
        assert!(then > 0 || decision.is_allowed(), "it waited {wait:?} for nothing");
        total += then;
    }
    // The old rate may have refilled all of the new burst before the first request.
    assert!(total <= 10 + refill(lowered.quota(), started.elapsed()), "{total} are admitted");
}

/// Asserts that `DAILY` denies the client until this long after the next midnight.
async fn assert_denied_until_midnight_and(limiter: &Limiter, longer: Duration) {
    for _ in 0..3 {
        let started = std::time::Instant::now();
        let wait = limiter.check(&bucket("a", DAILY), 1).await.retry_after().unwrap();
        let expected = until_midnight() + longer;
        // A paused clock falls behind the system's.
        let slack = started.elapsed() + PATIENT;
        assert!(wait.abs_diff(expected) <= slack, "told to wait {wait:?}, not {expected:?}");
    }
}

async fn the_end_of_a_raise_denies_only_until_midnight(store: &Store) {
    avoid_midnight();
    let limiter = store.limiter().await;
    let raised = bucket("a", Quota::per_day(5_000).windowed());
    assert!(limiter.check(&raised, 3_900).await.is_allowed());
    assert_denied_until_midnight_and(&limiter, Duration::ZERO).await;
    assert_eq!(limiter.inspect(&raised).await.unwrap().remaining(), 1_100);
    if let Store::Memory = store {
        sleep(until_midnight() + 2 * PATIENT).await;
        assert_eq!(admitted(&limiter, &bucket("a", DAILY), 2_000).await, 1_000);
    }
}

async fn debt_from_a_charge_is_still_paid_off_over_several_windows(store: &Store) {
    avoid_midnight();
    let limiter = store.limiter().await;
    limiter.charge(&bucket("a", DAILY), 3_900).await;
    assert_denied_until_midnight_and(&limiter, 2 * DAY).await;
    if let Store::Memory = store {
        sleep(until_midnight() + 2 * DAY + 2 * PATIENT).await;
        assert_eq!(admitted(&limiter, &bucket("a", DAILY), 2_000).await, 100);
    }
}

#[tokio::test(start_paused = true)]
async fn a_computed_quota_that_has_to_be_lowered_is_warned_of_once() {
    let log = Log::capture();
    let layer = |quota: Quota| {
        let limit = Limit::new("by-plan", stock(1)).quota_from(move |_| Some(quota));
        RateLimitLayer::new(Limiter::in_memory(), policy([limit]))
    };
    let yearly = Quota::new(1, 365 * DAY);
    let (given, lowered) = (yearly.burst(1_000_000), yearly.burst(10));

    assert_eq!(passed(&layer(lowered), 1, 20).await, 10);
    assert_eq!(log.count("WARN"), 0, "{}", log.text());

    let too_slow = layer(given);
    assert_eq!((passed(&too_slow, 1, 20).await, passed(&too_slow, 2, 20).await), (10, 10));
    let text = log.text();
    let warnings: Vec<_> = text.lines().filter(|line| line.contains("WARN")).collect();
    let [warning] = warnings[..] else { panic!("{} warnings: {text}", warnings.len()) };
    assert!(warning.contains("by-plan") && warning.contains(&given.to_string()), "{warning}");
    // The one quota is printed as the start of the other.
    assert!(warning.replace(&given.to_string(), "").contains(&lowered.to_string()), "{warning}");
}
