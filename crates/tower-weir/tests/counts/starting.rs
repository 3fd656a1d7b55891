//! A new instance is not ready until it has the rules.

use tower_weir::Limiter;
use weir_testkit::{Deployment, Fault, eventually, on_each_deployment, write_blocks};

use crate::support::*;

const RULES: usize = 99_990;

on_each_deployment!(an_instance_is_ready_only_with_every_rule_in_force);

async fn an_instance_is_ready_only_with_every_rule_in_force(redis: Deployment) {
    let blocked: Vec<_> = (0..20).map(|n| month(&n.to_string(), 100)).collect();
    let digests: Vec<_> =
        blocked.iter().map(|client| Limiter::in_memory().digest(&client.identity())).collect();
    write_blocks(&redis, "api", &digests, RULES);

    let links = redis.links();
    links.set(Fault::Delay(ms(10)));
    let limiter = patient(links.url()).build().unwrap();
    // Each wait is long enough to connect, and too short to read them all.
    eventually("it is ready", async || limiter.ready(ms(300)).await.is_ok()).await;

    assert_eq!(limiter.rules().len(), RULES);
    for client in &blocked {
        assert!(limiter.check(client, 1).await.is_blocked());
    }
    spend(&limiter, &month("ada", 100), 1).await;
    assert!(limiter.health().is_healthy());
}
