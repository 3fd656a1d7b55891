//! A healthy Redis that answers later than the timeout still counts, and its rules still hold.

use futures_util::future::join_all;
use tokio::time::sleep;
use tower_weir::{Fallback, Limiter};
use weir_testkit::{Deployment, Fault, Links, holds_within, on_each_deployment};

use crate::support::*;

on_each_deployment!(
    a_fleet_far_from_redis_shares_one_month,
    a_block_reaches_a_fleet_far_from_redis,
);

/// Three instances, with a timeout of 50 ms and replies that take 150.
async fn far_fleet(redis: &Deployment) -> (Links, [Limiter; 3]) {
    let links = redis.links();
    links.set(Fault::Delay(ms(150)));
    let fleet = [(); 3].map(|()| on(links.url()).timeout(ms(50)).build().unwrap());
    // It starts them connecting. Whether so distant a Redis counts as ready is not the point.
    join_all(fleet.iter().map(|limiter| limiter.ready(ms(2_000)))).await;
    (links, fleet)
}

async fn a_fleet_far_from_redis_shares_one_month(redis: Deployment) {
    let (_links, fleet) = far_fleet(&redis).await;
    let (observer, ada) = (instance(&redis).await, month("ada", 20).fallback(Fallback::Local));
    let mut served = 0;
    for limiter in fleet.iter().cycle().take(60) {
        served += admitted(limiter, &ada, 1).await;
        sleep(ms(80)).await;
    }
    // An instance learns of the others' use a round trip late, and ten requests take most of a second.
    let counted = used(&observer, &ada).await;
    assert!((20..=30).contains(&served), "{served} are admitted, and {counted} counted");

    // What the fallback admitted drains a bucket to empty, and need not put it into debt.
    let is_counted = async || (20..=served).contains(&used(&observer, &ada).await);
    assert_comes_to(true, is_counted).await;
}

async fn a_block_reaches_a_fleet_far_from_redis(redis: Deployment) {
    let (_links, fleet) = far_fleet(&redis).await;
    let [mallory, ada] = ["mallory", "ada"].map(|client| month(client, 1_000_000));
    for limiter in &fleet {
        assert_eq!(admitted(limiter, &mallory, 5).await, 5);
    }
    instance(&redis).await.block(&mallory, DAY).await.unwrap();
    for limiter in &fleet {
        let is_blocked = async || limiter.check(&mallory, 1).await.is_blocked();
        assert!(holds_within(SOON, is_blocked).await, "the block has not taken effect");
        spend(limiter, &ada, 1).await;
    }
}
