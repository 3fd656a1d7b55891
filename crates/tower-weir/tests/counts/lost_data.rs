//! The fleet remembers: live instances restore what an emptied Redis has lost.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tower_weir::{Bucket, Limiter, Quota, Source, StoreError};
use weir_testkit::{Deployment, Fault, Links, eventually, holds_within, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    rules_bans_and_months_outlive_a_restart_under_a_serving_instance,
    rules_bans_and_months_outlive_a_flushall_under_a_serving_instance,
    an_idle_instance_restores_them_for_a_new_one,
    use_between_the_loss_and_the_restore_is_kept_on_top,
    use_beyond_the_quota_in_an_outage_is_restored_too,
    that_use_counts_once_if_a_raised_quota_has_found_it_since,
    a_lost_reset_erases_that_use_too,
    a_settlement_that_finds_others_use_in_place_of_its_own_counts_once,
    so_does_one_that_follows_it_to_the_lost_count,
    a_vendors_figure_and_a_restored_count_do_not_add_up,
    a_lost_reset_spares_a_vendors_figure_that_came_after_it,
    and_later_use_that_another_anchors_count_started_from,
    that_use_counts_once_after_a_rollback_to_before_or_after_it,
    an_instance_that_may_not_write_rules_keeps_its_copy_and_says_so,
    a_settlement_that_is_the_first_to_find_its_count_lost_still_counts,
);

const BLOCK: Duration = Duration::from_secs(30 * 86_400);

/// What an instance goes by.
#[derive(Debug, PartialEq)]
struct Found {
    is_blocked: bool,
    raised_to: u64,
    is_banned: bool,
    used_up_month: u64,
    half_used_month: u64,
}

const EVERYTHING: Found = Found {
    is_blocked: true,
    raised_to: 5_000,
    is_banned: true,
    used_up_month: 100,
    half_used_month: 50,
};

fn banned() -> Bucket {
    bucket("banned", stock(1))
}

async fn found_by(limiter: &Limiter) -> Found {
    Found {
        is_blocked: limiter.check(&month("blocked", 100), 0).await.is_blocked(),
        raised_to: limiter.check(&month("raised", 100), 0).await.bucket().quota().tokens(),
        is_banned: is_banned(limiter, &banned()).await,
        used_up_month: used(limiter, &month("used-up", 100)).await,
        half_used_month: used(limiter, &month("half-used", 100)).await,
    }
}

/// An instance that has seen [`EVERYTHING`]. The rules were set by a command that has ended.
async fn knowing_instance(redis: &Deployment) -> Limiter {
    let (limiter, operator) = (instance(redis).await, instance(redis).await);
    operator.block(&month("blocked", 100), BLOCK).await.unwrap();
    operator.set_override(&month("raised", 5_000), DAY).await.unwrap();
    earn_a_ban(&limiter, &banned()).await;
    spend(&limiter, &month("used-up", 100), 100).await;
    spend(&limiter, &month("half-used", 100), 50).await;
    eventually("it knows everything", async || found_by(&limiter).await == EVERYTHING).await;
    limiter
}

/// Sends requests of other clients until the test ends.
fn keep_serving(limiter: &Limiter) {
    let limiter = limiter.clone();
    tokio::spawn(async move {
        for client in (0..16).cycle() {
            let _ = limiter.check(&bucket(&client.to_string(), Quota::per_second(100)), 1).await;
            sleep(ms(10)).await;
        }
    });
}

/// Asks through a new instance first, so that the knowing one gets no hint from a request.
async fn assert_restored(redis: &Deployment, knowing: &Limiter, started: Instant) {
    let newcomer = instance(redis).await;
    assert_comes_to(EVERYTHING, async || found_by(&newcomer).await).await;
    assert_eq!(found_by(knowing).await, EVERYTHING);

    // Each ends when it would have, and no later.
    let rules = newcomer.rules();
    let block = rules.iter().find(|rule| rule.quota().is_none()).unwrap().expires_in();
    let ban = newcomer.inspect(&banned()).await.unwrap().paused_for().unwrap();
    for (left, whole) in [(block, BLOCK), (ban, DAY)] {
        let earliest = whole - started.elapsed() - ms(100);
        assert!((earliest..whole - ms(1_000)).contains(&left), "{left:?} of {whole:?}");
    }
    assert_eq!(admitted(&newcomer, &month("used-up", 100), 10).await, 0);
    assert_eq!(admitted(&newcomer, &month("half-used", 100), 60).await, 50);
}

async fn rules_bans_and_months_outlive_a_restart_under_a_serving_instance(mut redis: Deployment) {
    let (started, knowing) = (Instant::now(), knowing_instance(&redis).await);
    keep_serving(&knowing);
    redis.restart();
    assert_restored(&redis, &knowing, started).await;
}

async fn rules_bans_and_months_outlive_a_flushall_under_a_serving_instance(redis: Deployment) {
    let (started, knowing) = (Instant::now(), knowing_instance(&redis).await);
    keep_serving(&knowing);
    redis.run("FLUSHALL");
    assert_restored(&redis, &knowing, started).await;
}

async fn an_idle_instance_restores_them_for_a_new_one(mut redis: Deployment) {
    let (started, knowing) = (Instant::now(), knowing_instance(&redis).await);
    // Whatever its last request started has ended by now.
    sleep(ms(2_000)).await;
    redis.restart();
    assert_restored(&redis, &knowing, started).await;
}

async fn use_between_the_loss_and_the_restore_is_kept_on_top(mut redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 100));
    let knowing = [ready(patient(links.url())).await, ready(patient(links.url())).await];
    spend(&knowing[0], &ada, 20).await;
    spend(&knowing[1], &ada, 30).await;
    for limiter in &knowing {
        sever(&links, limiter).await;
    }

    redis.restart();
    let newcomer = instance(&redis).await;
    assert_eq!(take(&newcomer, &ada, 7).await.used(), 7);
    for limiter in &knowing {
        mend(&links, limiter).await;
    }
    assert_comes_to(57, async || used(&newcomer, &ada).await).await;
}

/// Two instances whose fallbacks have each admitted 50 of `60/month`. Each has its own links.
async fn after_an_outage(redis: &Deployment) -> [(Links, Limiter); 2] {
    let fleet = [redis.links(), redis.links()];
    let limiters = [ready(patient(fleet[0].url())).await, ready(patient(fleet[1].url())).await];
    for (links, limiter) in fleet.iter().zip(&limiters) {
        sever(links, limiter).await;
        spend(limiter, &month("ada", 60), 50).await;
    }
    for (links, limiter) in fleet.iter().zip(&limiters) {
        mend(links, limiter).await;
        limiter.flush(PATIENT).await.unwrap();
    }
    let ([first_links, second_links], [first, second]) = (fleet, limiters);
    [(first_links, first), (second_links, second)]
}

/// Lets the instances restore what Redis loses, the last one first.
async fn restore_after(loss: impl FnOnce(), fleet: &[(Links, Limiter)]) {
    for (links, limiter) in fleet {
        sever(links, limiter).await;
    }
    loss();
    for (links, limiter) in fleet.iter().rev() {
        mend(links, limiter).await;
        drop(limiter.check(&month("ada", 60), 0).await);
        limiter.flush(PATIENT).await.unwrap();
    }
}

/// Empties Redis first. Gives what a new instance then finds under a quota that has room for it all.
async fn restored_by(fleet: &[(Links, Limiter)], redis: &mut Deployment) -> u64 {
    restore_after(|| redis.restart(), fleet).await;
    used(&instance(redis).await, &month("ada", 500)).await
}

async fn use_beyond_the_quota_in_an_outage_is_restored_too(mut redis: Deployment) {
    let fleet = after_an_outage(&redis).await;
    assert_eq!(restored_by(&fleet, &mut redis).await, 100);
    assert_eq!(used(&instance(&redis).await, &month("ada", 60)).await, 60, "it is still no debt");
}

async fn that_use_counts_once_if_a_raised_quota_has_found_it_since(mut redis: Deployment) {
    let fleet = after_an_outage(&redis).await;
    spend(&fleet[0].1, &month("ada", 500), 5).await;
    assert_eq!(restored_by(&fleet, &mut redis).await, 105);
}

async fn a_lost_reset_erases_that_use_too(mut redis: Deployment) {
    let fleet = after_an_outage(&redis).await;
    fleet[0].1.reset(&month("ada", 60)).await.unwrap();
    spend(&fleet[0].1, &month("ada", 60), 5).await;
    assert_eq!(restored_by(&fleet, &mut redis).await, 5);
}

async fn that_use_counts_once_after_a_rollback_to_before_or_after_it(mut redis: Deployment) {
    spend(&instance(&redis).await, &month("ada", 60), 5).await;
    let before = redis.snapshot();
    let fleet = after_an_outage(&redis).await;
    let after = redis.snapshot();
    for snapshot in [after, before] {
        restore_after(|| redis.restart_from(&snapshot), &fleet).await;
        assert_eq!(used(&instance(&redis).await, &month("ada", 500)).await, 105);
        assert_eq!(used(&instance(&redis).await, &month("ada", 60)).await, 60);
    }
}

async fn an_instance_that_may_not_write_rules_keeps_its_copy_and_says_so(redis: Deployment) {
    // The manual's lines for buckets, for places and for reading rules.
    let manual = include_str!("../../../../docs/guides/redis.md").lines();
    for line in manual.filter(|line| line.starts_with("ACL SETUSER")).take(3) {
        // Redis 6 knows no subcommands.
        redis.run(&line.replace("+cluster|slots", "+cluster"));
    }
    let [mallory, ada] = ["mallory", "ada"].map(|client| month(client, 1_000_000));
    instance(&redis).await.block(&mallory, BLOCK).await.unwrap();
    let reader = ready(patient(redis.url().replace("://", "://weir:PASSWORD@"))).await;
    assert!(reader.check(&mallory, 1).await.is_blocked() && reader.health().is_healthy());

    redis.run("FLUSHALL");
    let health = async || {
        assert!(reader.check(&mallory, 1).await.is_blocked(), "it has dropped its copy");
        assert_eq!(take(&reader, &ada, 1).await.source(), Source::Redis);
        let health = reader.health();
        (health.is_healthy(), health.error().map(StoreError::kind))
    };
    assert_comes_to((false, Some("noperm")), health).await;

    redis.run("ACL SETUSER weir +@all");
    assert!(holds_within(SOON, async || health().await == (true, None)).await);
    assert!(instance(&redis).await.check(&mallory, 1).await.is_blocked());
}

async fn a_settlement_that_is_the_first_to_find_its_count_lost_still_counts(redis: Deployment) {
    let (limiter, ada) = (instance(&redis).await, month("ada", 10_000));
    let estimate = take(&limiter, &ada, 1_000).await;
    redis.run("FLUSHALL");
    settle(&limiter, &estimate, 10);
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&instance(&redis).await, &ada).await, 10);
}

async fn a_settlement_that_finds_others_use_in_place_of_its_own_counts_once(redis: Deployment) {
    let (limiter, other) = (instance(&redis).await, instance(&redis).await);
    let ada = month("ada", 10_000);
    let estimate = take(&limiter, &ada, 1_000).await;
    redis.run("FLUSHALL");
    spend(&other, &ada, 500).await;
    settle(&limiter, &estimate, 10);
    assert_comes_to(510, async || used(&other, &ada).await).await;
}

async fn so_does_one_that_follows_it_to_the_lost_count(redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 10_000));
    let limiter = ready(patient(links.url())).await;
    let estimates = [take(&limiter, &ada, 1_000).await, take(&limiter, &ada, 1_000).await];
    links.set(Fault::Delay(ms(200)));
    redis.run("FLUSHALL");
    settle(&limiter, &estimates[0], 10);
    sleep(ms(20)).await;
    settle(&limiter, &estimates[1], 10);
    // This sends the second write before the first is answered.
    spend(&limiter, &ada, 0).await;
    let observer = instance(&redis).await;
    assert_comes_to(20, async || used(&observer, &ada).await).await;
}

async fn a_vendors_figure_and_a_restored_count_do_not_add_up(mut redis: Deployment) {
    let (links, vendors) = (redis.links(), ["more", "less"].map(|name| month(name, 1_000)));
    let knowing = ready(patient(links.url())).await;
    for vendor in &vendors {
        spend(&knowing, vendor, 900).await;
    }
    sever(&links, &knowing).await;

    redis.restart();
    let newcomer = instance(&redis).await;
    newcomer.lower_remaining(&vendors[0], 95, Duration::ZERO);
    newcomer.lower_remaining(&vendors[1], 990, Duration::ZERO);
    newcomer.flush(PATIENT).await.unwrap();
    mend(&links, &knowing).await;
    let both = async || (used(&newcomer, &vendors[0]).await, used(&newcomer, &vendors[1]).await);
    assert_comes_to((905, 900), both).await;
}

async fn a_lost_reset_spares_a_vendors_figure_that_came_after_it(mut redis: Deployment) {
    let ([links, other_links], vendor) = ([redis.links(), redis.links()], month("ada", 1_000));
    let (stale, knowing) =
        (ready(patient(links.url())).await, ready(patient(other_links.url())).await);
    let yearly = bucket("ada", Quota::new(1_000, 300 * DAY));
    spend(&stale, &vendor, 900).await;
    knowing.reset(&yearly).await.unwrap();
    spend(&knowing, &yearly, 7).await;
    sever(&links, &stale).await;
    sever(&other_links, &knowing).await;

    redis.restart();
    let newcomer = instance(&redis).await;
    newcomer.lower_remaining(&vendor, 95, Duration::ZERO);
    newcomer.flush(PATIENT).await.unwrap();
    mend(&links, &stale).await;
    spend(&stale, &vendor, 0).await;
    stale.flush(PATIENT).await.unwrap();
    mend(&other_links, &knowing).await;
    assert_comes_to(7, async || used(&newcomer, &yearly).await).await;
    assert_eq!(used(&newcomer, &vendor).await, 905);
}

async fn and_later_use_that_another_anchors_count_started_from(mut redis: Deployment) {
    let (links, ada) = (redis.links(), month("ada", 1_000));
    let anchored = bucket("ada", ada.quota().anchor(2026, 1, 15));
    let knowing = ready(patient(links.url())).await;
    spend(&knowing, &ada, 50).await;
    knowing.reset(&ada).await.unwrap();
    spend(&knowing, &ada, 7).await;
    sever(&links, &knowing).await;

    redis.restart();
    let newcomer = instance(&redis).await;
    spend(&newcomer, &ada, 300).await;
    assert_eq!(take(&newcomer, &anchored, 1).await.used(), 301);
    mend(&links, &knowing).await;
    assert_comes_to(307, async || used(&newcomer, &ada).await).await;
    assert_eq!(used(&newcomer, &anchored).await, 301);
}
