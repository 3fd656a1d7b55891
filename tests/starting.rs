//! A gateway that starts serves nobody before it has the rules.

use std::time::Duration;

use tower_weir::{Identity, Limiter};
use weir_testkit::{Deployment, Fault, eventually, on_each_deployment, write_blocks};

use crate::support::*;

on_each_deployment!(a_new_gateway_with_99_990_rules_to_read_never_serves_a_blocked_client);

async fn a_new_gateway_with_99_990_rules_to_read_never_serves_a_blocked_client(redis: Deployment) {
    let blocked: Vec<String> = (0..20).map(|n| format!("blocked-{n}")).collect();
    let digest = |client| Limiter::in_memory().digest(&Identity::new(client));
    write_blocks(&redis, "api", &blocked.iter().map(digest).collect::<Vec<_>>(), 99_990);
    let links = redis.links();
    links.set(Fault::Delay(Duration::from_millis(15)));

    let redis = format!("[redis]\nurls = '{}'\ntimeout = '200ms'\n", links.url());
    let gateway = Gateway::start(&format!("{redis}{ROOMY}key = 'header:key'\n"));
    for client in &blocked {
        // Until it is ready it may refuse the connection, hold the request or answer 503.
        eventually("the client is told of its block", async || {
            let answer = gateway.get("/").header("key", client).send().await;
            let status = answer.ok().map(|response| response.status().as_u16());
            assert!(matches!(status, None | Some(403 | 503)), "{client} got {status:?}");
            status == Some(403)
        })
        .await;
    }
    assert_eq!(gateway.statuses("/", &[("key", "ada")], 1).await, [200]);
}
