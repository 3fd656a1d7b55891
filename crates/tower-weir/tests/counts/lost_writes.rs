//! Counted once: a write counts exactly once, whether its request or its reply is lost.

use fastrand::Rng;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower_weir::{Check, Decision, Limiter, Source};
use weir_testkit::{Deployment, Fault, Links, eventually, on_each_deployment};

use crate::support::*;

/// What the client has used besides, so that a refund that runs twice shows.
const EARLIER: u64 = 3_000;

on_each_deployment!(
    a_refund_whose_request_is_lost_counts_once,
    a_refund_whose_reply_is_lost_counts_once,
    a_settlement_down_whose_request_is_lost_counts_once,
    a_settlement_down_whose_reply_is_lost_counts_once,
    a_settlement_up_whose_request_is_lost_counts_once,
    a_settlement_up_whose_reply_is_lost_counts_once,
    an_overdraft_whose_reply_is_lost_counts_once,
    served_checks_whose_requests_are_lost_count_once,
    served_checks_whose_replies_are_lost_count_once,
    settlements_over_links_that_keep_breaking_add_up_exactly,
    a_thousand_refunds_at_once_all_count_though_their_requests_could_have_waited,
);

#[derive(Clone, Copy)]
enum Lost {
    Request,
    Reply,
}

/// Replies are held back until the link is severed, which loses them.
const HOLD_REPLIES: Fault = Fault::Delay(HOUR);

async fn break_and_mend(links: &Links, limiter: &Limiter) {
    sever(links, limiter).await;
    mend(links, limiter).await;
}

/// Takes an estimate of 1,000, and breaks the link with `amend`'s write on it.
async fn assert_amended_once(
    redis: Deployment,
    lost: Lost,
    amend: impl FnOnce(&Limiter, &Decision),
    true_cost: u64,
) {
    let (links, observer, ada) = (redis.links(), instance(&redis).await, month("ada", 10_000));
    let limiter = ready(patient(links.url())).await;
    spend(&observer, &ada, EARLIER).await;
    let estimate = take(&limiter, &ada, 1_000).await;

    match lost {
        Lost::Request => {
            links.set(Fault::DropRequests);
            amend(&limiter, &estimate);
            sleep(ms(300)).await;
            assert_eq!(used(&observer, &ada).await, EARLIER + 1_000);
        }
        Lost::Reply => {
            links.set(HOLD_REPLIES);
            amend(&limiter, &estimate);
            let has_run = async || used(&observer, &ada).await != EARLIER + 1_000;
            eventually("the write has run", has_run).await;
        }
    }
    break_and_mend(&links, &limiter).await;
    assert_comes_to(EARLIER + true_cost, async || used(&observer, &ada).await).await;
}

fn settle_at(cost: u64) -> impl FnOnce(&Limiter, &Decision) {
    move |limiter, estimate| settle(limiter, estimate, cost)
}

async fn a_refund_whose_request_is_lost_counts_once(redis: Deployment) {
    assert_amended_once(redis, Lost::Request, Limiter::refund, 0).await;
}

async fn a_refund_whose_reply_is_lost_counts_once(redis: Deployment) {
    assert_amended_once(redis, Lost::Reply, Limiter::refund, 0).await;
}

async fn a_settlement_down_whose_request_is_lost_counts_once(redis: Deployment) {
    assert_amended_once(redis, Lost::Request, settle_at(10), 10).await;
}

async fn a_settlement_down_whose_reply_is_lost_counts_once(redis: Deployment) {
    assert_amended_once(redis, Lost::Reply, settle_at(10), 10).await;
}

async fn a_settlement_up_whose_request_is_lost_counts_once(redis: Deployment) {
    assert_amended_once(redis, Lost::Request, settle_at(2_500), 2_500).await;
}

async fn a_settlement_up_whose_reply_is_lost_counts_once(redis: Deployment) {
    assert_amended_once(redis, Lost::Reply, settle_at(2_500), 2_500).await;
}

async fn an_overdraft_whose_reply_is_lost_counts_once(redis: Deployment) {
    let (links, observer) = (redis.links(), instance(&redis).await);
    let (limiter, ada) = (ready(patient(links.url())).await, month("ada", 1_000).overdraft(20));
    links.set(HOLD_REPLIES);
    spend(&limiter, &ada, 10).await;
    eventually("the write has run", async || used(&observer, &ada).await > 0).await;

    break_and_mend(&links, &limiter).await;
    assert_comes_to(10, async || used(&observer, &ada).await).await;
}

/// Breaks the link with 300 checks on it, which the fallback then admits.
async fn assert_served_checks_count_once(redis: Deployment, lost: Lost) {
    let (links, observer, ada) = (redis.links(), instance(&redis).await, month("ada", 10_000));
    let limiter = ready(patient(links.url())).await;
    spend(&limiter, &ada, 7).await;
    sleep(ms(500)).await;

    links.set(if let Lost::Request = lost { Fault::DropRequests } else { HOLD_REPLIES });
    let checks = join_all((0..300).map(|_| limiter.check(&ada, 1)));
    let breaking = async {
        match lost {
            Lost::Request => sleep(ms(300)).await,
            Lost::Reply => {
                eventually("they have run", async || used(&observer, &ada).await == 307).await;
            }
        }
        sever(&links, &limiter).await;
    };
    let (decisions, ()) = tokio::join!(checks, breaking);
    assert!(decisions.iter().all(|one| one.is_allowed() && one.source() == Source::Fallback));

    mend(&links, &limiter).await;
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&observer, &ada).await, 307);
}

async fn served_checks_whose_requests_are_lost_count_once(redis: Deployment) {
    assert_served_checks_count_once(redis, Lost::Request).await;
}

async fn served_checks_whose_replies_are_lost_count_once(redis: Deployment) {
    assert_served_checks_count_once(redis, Lost::Reply).await;
}

async fn settlements_over_links_that_keep_breaking_add_up_exactly(redis: Deployment) {
    const INSTANCES: u64 = 3;
    const CLIENTS: usize = 8;
    const SETTLEMENTS: usize = 400;
    let faults = [Fault::None, Fault::DropRequests, Fault::Cut, Fault::Delay(ms(40))];
    let clients: Vec<_> = (0..CLIENTS).map(|n| month(&n.to_string(), 1_000_000_000)).collect();

    let run_instance = async |seed| {
        let (links, mut rng) = (redis.links(), Rng::with_seed(seed));
        let limiter = ready(patient(links.url())).await;
        // The estimates are taken first: a check on a link that breaks may count or not.
        let takes = clients.iter().cycle().take(SETTLEMENTS).map(|one| take(&limiter, one, 1_000));
        let estimates = join_all(takes).await;

        let mut costs = [0; CLIENTS];
        for (index, estimate) in estimates.iter().enumerate() {
            match index % 40 {
                0 => links.set(Fault::None),
                25 => links.set(faults[index / 40 % faults.len()]),
                37 => links.set(Fault::Severed),
                _ => {}
            }
            let cost = rng.u64(..2_000);
            settle(&limiter, estimate, cost);
            costs[index % CLIENTS] += cost;
            sleep(ms(10)).await;
        }
        mend(&links, &limiter).await;
        limiter.flush(SOON).await.unwrap();
        costs
    };
    let costs = join_all((0..INSTANCES).map(run_instance)).await;

    let observer = instance(&redis).await;
    let spent: Vec<u64> = (0..CLIENTS).map(|n| costs.iter().map(|costs| costs[n]).sum()).collect();
    assert_eq!(join_all(clients.iter().map(|client| used(&observer, client))).await, spent);
}

async fn a_thousand_refunds_at_once_all_count_though_their_requests_could_have_waited(
    redis: Deployment,
) {
    let (limiter, ada) = (instance(&redis).await, month("ada", 10_000));
    spend(&limiter, &ada, EARLIER).await;
    let mut verdicts = Vec::new();
    for _ in 0..1_000 {
        verdicts.push(limiter.check_all([Check::new(ada.clone(), 1).max_wait(ms(500))]).await);
    }
    assert_eq!(used(&limiter, &ada).await, EARLIER + 1_000);
    // The last is due by now, however far off this process's idea of Redis's clock is.
    sleep(ms(100)).await;
    verdicts.iter().for_each(|verdict| limiter.refund(&verdict.decisions()[0]));
    limiter.flush(PATIENT).await.unwrap();
    assert_eq!(used(&limiter, &ada).await, EARLIER);
}
