//! Use is a fact: a quota judges what a client has used, and never changes it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{Timestamp, ToSpan, civil::Date, tz::TimeZone};
use tokio::time::{Instant, advance, sleep};
use tower_weir::{Limiter, Quota};
use weir_testkit::{
    Deployment, avoid_midnight, eventually, holds_within, in_three_tries, on_each_deployment,
};

use crate::support::*;

on_each_store!(
    an_override_by_the_second_leaves_a_used_up_month_used_up,
    a_request_under_the_default_rate_leaves_the_plans_month_used_up,
    a_charge_under_a_smaller_quota_adds_to_the_whole_count,
    a_check_under_another_anchor_leaves_the_count,
    debt_from_a_raised_month_is_paid_off_by_the_next_month,
    debt_from_a_raised_window_costs_the_next_window_only_the_excess,
    clearing_a_ban_leaves_the_day_used_up,
);

on_each_deployment!(
    a_count_outlasts_the_turn_of_another_anchors_window,
    an_idle_instances_overdraft_does_not_cut_a_raised_count,
);

fn today() -> Date {
    TimeZone::UTC.to_datetime(Timestamp::now()).date()
}

fn anchored(quota: Quota, date: Date) -> Quota {
    let (year, month, day) = (date.year(), date.month(), date.day());
    quota.anchor(year.unsigned_abs(), month.unsigned_abs(), day.unsigned_abs())
}

async fn an_override_by_the_second_leaves_a_used_up_month_used_up(limiter: Limiter) {
    let ada = month("ada", 100);
    spend(&limiter, &ada, 100).await;
    limiter.set_override(&bucket("ada", Quota::per_second(1)), ms(3_000)).await.unwrap();
    assert!(holds_within(SOON, async || limiter.check(&ada, 1).await.is_allowed()).await);

    eventually("the override has ended", async || limiter.rules().is_empty()).await;
    assert_eq!(admitted(&limiter, &ada, 110).await, 0);
    assert_eq!(used(&limiter, &ada).await, 100);
}

async fn a_request_under_the_default_rate_leaves_the_plans_month_used_up(limiter: Limiter) {
    let (plan, default) = (month("ada", 200), bucket("ada", Quota::per_second(5)));
    spend(&limiter, &plan, 200).await;
    assert!(holds_within(SOON, async || limiter.check(&default, 1).await.is_allowed()).await);

    // By now the default's bucket is full again.
    sleep(ms(1_200)).await;
    assert_eq!(admitted(&limiter, &plan, 210).await, 0);
    assert_eq!(used(&limiter, &plan).await, 200);
}

async fn a_charge_under_a_smaller_quota_adds_to_the_whole_count(limiter: Limiter) {
    let (large, small) = (month("ada", 1_000), month("ada", 100));
    spend(&limiter, &large, 800).await;
    let _ = limiter.check(&small, 0).await;
    limiter.charge(&small, 5).await;
    assert!(!limiter.check(&small, 1).await.is_allowed());

    assert_eq!(used(&limiter, &large).await, 805);
    assert_eq!(admitted(&limiter, &large, 200).await, 195);
}

async fn a_check_under_another_anchor_leaves_the_count(limiter: Limiter) {
    let billed = bucket("ada", Quota::per_month(1_000).anchor(2026, 1, 15));
    spend(&limiter, &billed, 800).await;
    // The use was within the new schedule's window too, so that one starts from it.
    assert_eq!(take(&limiter, &month("ada", 1_000), 1).await.used(), 801);
    assert_eq!(used(&limiter, &billed).await, 800);
}

#[tokio::test(start_paused = true)]
async fn a_month_from_the_15th_outlasts_an_unanchored_check_just_after_the_1st() {
    avoid_midnight();
    let (limiter, unanchored) = (Limiter::in_memory(), month("ada", 1_000));
    let billed = bucket("ada", Quota::per_month(1_000).anchor(2026, 1, 15));
    for (window, cost) in [(&billed, 800), (&unanchored, 1)] {
        advance(limiter.inspect(window).await.unwrap().reset_after() + HOUR).await;
        assert_eq!(take(&limiter, window, cost).await.used(), cost);
    }
    assert_eq!(used(&limiter, &billed).await, 800);
    assert_eq!(admitted(&limiter, &billed, 210).await, 200);
}

/// Redis's clock cannot be moved, so yesterday's use is written by hand, in stored format 1.
async fn a_count_outlasts_the_turn_of_another_anchors_window(redis: Deployment) {
    let week = |start| bucket("ada", anchored(Quota::new(1_000, 7 * DAY), start));
    let (billed, just_turned) = (week(today() - 3.days()), week(today()));
    let limiter = instance(&redis).await;

    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    let yesterday = (now - DAY).as_micros().to_be_bytes();
    let value = [&[0xB1], &yesterday[9..], &800_u64.to_be_bytes()[2..], &[0, 0, 0, 0, 0, 1]];
    let ends = (now.as_secs() / DAY.as_secs() + 4) * DAY.as_secs();
    let key = format!("weir:{{{}}}:api", limiter.digest(&billed.identity()));
    let mut write = redis::pipe();
    write.cmd("SET").arg(&key).arg(value.concat()).cmd("EXPIREAT").arg(&key).arg(ends);
    write.exec(&mut redis.node_of(&key).connection().unwrap()).unwrap();

    assert_eq!(take(&limiter, &just_turned, 1).await.used(), 1);
    assert_eq!(used(&limiter, &billed).await, 800);
    assert_eq!(admitted(&limiter, &billed, 210).await, 200);
}

async fn an_idle_instances_overdraft_does_not_cut_a_raised_count(redis: Deployment) {
    let (busy, idle) = (instance(&redis).await, instance(&redis).await);
    let ada = month("ada", 100).overdraft(5);
    busy.set_override(&month("ada", 1_000), DAY).await.unwrap();
    let mut served = admitted(&busy, &ada, 900).await;
    assert_eq!(served, 900);

    // The other instance's copy of the rules grows stale.
    sleep(ms(2_000)).await;
    for (limiter, tries) in [(&idle, 1), (&busy, 1_000), (&idle, 100)] {
        served += admitted(limiter, &ada, tries).await;
        limiter.flush(PATIENT).await.unwrap();
    }
    assert!((1_000..=1_010).contains(&served), "{served} are admitted");
    assert_eq!(used(&busy, &ada).await, served);
}

async fn debt_from_a_raised_month_is_paid_off_by_the_next_month(limiter: Limiter) {
    let ada = month("ada", 1_000);
    limiter.set_override(&month("ada", 5_000), ms(2_000)).await.unwrap();
    spend(&limiter, &ada, 5_000).await;
    limiter.charge(&ada, 10).await;
    eventually("the raise has ended", async || limiter.rules().is_empty()).await;

    let denial = limiter.check(&ada, 1).await;
    assert!(!denial.is_allowed());
    assert_eq!(denial.retry_after(), Some(denial.reset_after()), "it is served next month");
    assert_eq!(used(&limiter, &ada).await, 5_010);
}

/// The same with a window short enough to wait for.
async fn debt_from_a_raised_window_costs_the_next_window_only_the_excess(limiter: Limiter) {
    const WINDOW: Duration = Duration::from_secs(2);
    let mut clients = 0..;
    in_three_tries(async || {
        let client = clients.next().unwrap().to_string();
        let under = |tokens| bucket(&client, Quota::new(tokens, WINDOW).windowed());
        sleep(limiter.inspect(&under(10)).await.unwrap().reset_after() + ms(20)).await;
        let started = Instant::now();
        limiter.charge(&under(50), 51).await;
        let in_this_window = admitted(&limiter, &under(10), 1).await;
        sleep((WINDOW + ms(100)).saturating_sub(started.elapsed())).await;
        match (in_this_window, admitted(&limiter, &under(10), 20).await) {
            (0, 9) => Ok(()),
            served => Err(format!("{served:?} are admitted in this window and the next")),
        }
    })
    .await;
}

async fn clearing_a_ban_leaves_the_day_used_up(limiter: Limiter) {
    for (client, quota) in [("ada", Quota::per_day(20)), ("bob", Quota::per_day(20).windowed())] {
        let client = bucket(client, quota);
        earn_a_ban(&limiter, &client).await;
        limiter.clear(&client).await.unwrap();
        assert!(!is_banned(&limiter, &client).await);
        assert_eq!(admitted(&limiter, &client, 30).await, 0, "{quota}");
        assert_eq!(used(&limiter, &client).await, 20, "{quota}");
    }
}
