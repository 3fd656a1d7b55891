//! The fleet remembers: live instances bring a Redis that went back in time up to date.

use tokio::time::sleep;
use tower_weir::{Limiter, Quota};
use weir_testkit::{Deployment, eventually, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    a_cleared_block_stays_cleared_and_a_later_one_stays_in_force,
    finished_requests_hold_no_places_and_a_running_one_keeps_its_own,
    use_between_the_rollback_and_the_restore_is_kept_on_top,
    a_count_that_started_from_another_anchors_is_not_doubled,
    a_restored_settlement_does_not_lower_a_later_figure_of_the_vendors,
    a_block_comes_back_after_each_rollback_to_one_snapshot,
    a_block_that_was_replaced_does_not_come_back_for_part_of_the_fleet,
    a_settlement_down_a_reset_and_a_cleared_ban_outlive_a_rollback,
    a_settlement_down_a_reset_and_a_cleared_ban_outlive_an_empty_restart,
);

async fn a_cleared_block_stays_cleared_and_a_later_one_stays_in_force(mut redis: Deployment) {
    let clients = ["cleared", "kept", "later"].map(|client| month(client, 100));
    let blocked = async |limiter: &Limiter| {
        let mut blocked = Vec::new();
        for client in &clients {
            blocked.push(limiter.check(client, 0).await.is_blocked());
        }
        blocked
    };
    let (knowing, operator) = (instance(&redis).await, instance(&redis).await);
    operator.block(&clients[0], DAY).await.unwrap();
    operator.block(&clients[1], DAY).await.unwrap();
    eventually("it has the blocks", async || blocked(&knowing).await == [true, true, false]).await;
    let snapshot = redis.snapshot();

    operator.clear(&clients[0]).await.unwrap();
    operator.block(&clients[2], DAY).await.unwrap();
    drop(operator);
    let latest = vec![false, true, true];
    eventually("it has the changes", async || blocked(&knowing).await == latest).await;

    redis.restart_from(&snapshot);
    let newcomer = instance(&redis).await;
    assert_comes_to(latest.clone(), async || blocked(&newcomer).await).await;
    assert_eq!(blocked(&knowing).await, latest);
}

async fn finished_requests_hold_no_places_and_a_running_one_keeps_its_own(mut redis: Deployment) {
    // The lease is so long that only the instance can free a place in time.
    let (knowing, ada) = (instance(&redis).await, bucket("ada", Quota::concurrent(3).lease(HOUR)));
    let _running = take(&knowing, &ada, 1).await;
    let finishing = [take(&knowing, &ada, 1).await, take(&knowing, &ada, 1).await];
    let snapshot = redis.snapshot();
    drop(finishing);
    eventually("two places are free", async || used(&knowing, &ada).await == 1).await;

    redis.restart_from(&snapshot);
    let newcomer = instance(&redis).await;
    assert_comes_to(1, async || used(&newcomer, &ada).await).await;
    let _admitted = [take(&newcomer, &ada, 1).await, take(&newcomer, &ada, 1).await];
    assert!(!newcomer.check(&ada, 1).await.is_allowed());
}

async fn use_between_the_rollback_and_the_restore_is_kept_on_top(mut redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 100));
    let knowing = [ready(patient(links.url())).await, ready(patient(links.url())).await];
    spend(&knowing[0], &ada, 20).await;
    let snapshot = redis.snapshot();
    spend(&knowing[0], &ada, 10).await;
    spend(&knowing[1], &ada, 20).await;
    for limiter in &knowing {
        sever(&links, limiter).await;
    }

    redis.restart_from(&snapshot);
    let newcomer = instance(&redis).await;
    assert_eq!(take(&newcomer, &ada, 7).await.used(), 27);
    for limiter in &knowing {
        mend(&links, limiter).await;
    }
    assert_comes_to(57, async || used(&newcomer, &ada).await).await;
}

async fn a_count_that_started_from_another_anchors_is_not_doubled(mut redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 10_000));
    let anchored = bucket("ada", ada.quota().anchor(2026, 1, 15));
    let knowing = ready(patient(links.url())).await;
    spend(&knowing, &ada, 800).await;
    let snapshot = redis.snapshot();
    assert_eq!(take(&knowing, &anchored, 100).await.used(), 900);
    sever(&links, &knowing).await;

    redis.restart_from(&snapshot);
    let newcomer = instance(&redis).await;
    assert_eq!(take(&newcomer, &anchored, 5).await.used(), 805);
    mend(&links, &knowing).await;
    assert_comes_to(905, async || used(&newcomer, &anchored).await).await;
}

async fn a_block_comes_back_after_each_rollback_to_one_snapshot(mut redis: Deployment) {
    let (knowing, [early, late]) =
        (instance(&redis).await, ["early", "late"].map(|it| month(it, 9)));
    knowing.block(&early, DAY).await.unwrap();
    let snapshot = redis.snapshot();
    knowing.block(&late, DAY).await.unwrap();
    knowing.refresh_rules().await.unwrap();

    for _ in 0..2 {
        redis.restart_from(&snapshot);
        let newcomer = instance(&redis).await;
        assert_comes_to(true, async || newcomer.check(&late, 0).await.is_blocked()).await;
    }
}

async fn a_restored_settlement_does_not_lower_a_later_figure_of_the_vendors(mut redis: Deployment) {
    let (links, vendor) = (redis.links(), month("vendor", 10_000));
    let knowing = ready(patient(links.url())).await;
    let estimate = take(&knowing, &vendor, 1_000).await;
    let snapshot = redis.snapshot();
    settle(&knowing, &estimate, 10);
    knowing.flush(PATIENT).await.unwrap();
    sever(&links, &knowing).await;

    redis.restart_from(&snapshot);
    let newcomer = instance(&redis).await;
    newcomer.lower_remaining(&vendor, 8_800, ms(0));
    newcomer.flush(PATIENT).await.unwrap();
    mend(&links, &knowing).await;
    spend(&knowing, &vendor, 5).await;
    assert_comes_to(1_205, async || used(&newcomer, &vendor).await).await;
}

async fn a_block_that_was_replaced_does_not_come_back_for_part_of_the_fleet(redis: Deployment) {
    let (current, ada) = (instance(&redis).await, month("ada", 9));
    current.block(&ada, DAY).await.unwrap();
    let links = redis.links();
    let outdated = ready(patient(links.url())).await;
    sever(&links, &outdated).await;
    redis.run("FLUSHALL");
    let operator = instance(&redis).await;
    operator.block(&month("bob", 9), HOUR).await.unwrap();
    operator.set_override(&month("ada", 20), ms(2_000)).await.unwrap();
    current.refresh_rules().await.unwrap();

    sleep(ms(2_500)).await;
    // A write clears away what has ended.
    operator.block(&month("carol", 9), HOUR).await.unwrap();
    mend(&links, &outdated).await;
    outdated.refresh_rules().await.unwrap();
    let is_blocked = async || {
        let mut by_any = false;
        for limiter in [&current, &outdated] {
            by_any |= limiter.check(&ada, 0).await.is_blocked();
        }
        by_any
    };
    assert_comes_to(false, is_blocked).await;
}

/// One instance last saw the counts high and the ban in force, and another saw them lowered.
async fn assert_the_newest_sighting_wins(mut redis: Deployment, keeps_a_snapshot: bool) {
    let [settled, reset] = ["settled", "reset"].map(|client| month(client, 10_000));
    let banned = bucket("banned", stock(1));
    let found = async |limiter: &Limiter| {
        let counts = (used(limiter, &settled).await, used(limiter, &reset).await);
        (counts, is_banned(limiter, &banned).await)
    };
    let (outdated, current) = (instance(&redis).await, instance(&redis).await);
    let estimate = take(&current, &settled, 1_000).await;
    spend(&outdated, &settled, 5).await;
    spend(&outdated, &reset, 700).await;
    earn_a_ban(&outdated, &banned).await;
    assert_eq!(found(&outdated).await, ((1_005, 700), true));
    let snapshot = redis.snapshot();

    settle(&current, &estimate, 10);
    current.reset(&reset).await.unwrap();
    current.clear(&banned).await.unwrap();
    let lowered = ((15, 0), false);
    eventually("they are lowered", async || found(&current).await == lowered).await;

    if keeps_a_snapshot {
        redis.restart_from(&snapshot);
    } else {
        redis.restart();
    }
    let newcomer = instance(&redis).await;
    assert_comes_to(lowered, async || found(&newcomer).await).await;
    assert_eq!(found(&outdated).await, lowered);
}

async fn a_settlement_down_a_reset_and_a_cleared_ban_outlive_a_rollback(redis: Deployment) {
    assert_the_newest_sighting_wins(redis, true).await;
}

async fn a_settlement_down_a_reset_and_a_cleared_ban_outlive_an_empty_restart(redis: Deployment) {
    assert_the_newest_sighting_wins(redis, false).await;
}
