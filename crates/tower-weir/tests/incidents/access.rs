//! What each part needs of Redis's ACL.

use tower_weir::{Check, Limiter, Quota, Source};
use weir_testkit::{Log, Server, eventually};

use crate::{HOUR, support::*};

/// The manual's lines: the first one, those of places, of reading rules, and of writing them.
fn documented_acl() -> Vec<String> {
    let page = include_str!("../../../../docs/guides/redis.md").lines();
    let lines = page.filter(|line| line.starts_with("ACL SETUSER"));
    // Redis 6 knows no subcommands.
    lines.map(|line| line.replace("+cluster|slots", "+cluster")).collect()
}

async fn with_the_first_acl_line(server: &Server) -> Limiter {
    server.run(&documented_acl()[0]);
    ready(patient(server.url().replace("://", "://weir:PASSWORD@"))).await
}

#[tokio::test]
async fn the_first_acl_line_is_enough_for_bans_and_for_who_is_denied() {
    let server = Server::start();
    let (limiter, ada) = (with_the_first_acl_line(&server).await, bucket("ada", stock(1)));
    for _ in 0..4 {
        let _ = limiter.check_all([Check::new(ada.clone(), 1).ban(3, HOUR, HOUR)]).await;
    }
    limiter.flush(PATIENT).await.unwrap();

    let operator = with_the_first_acl_line(&server).await;
    assert_eq!(operator.most_denied().await.unwrap()[0].denied(), 3);
    assert!(operator.inspect(&ada).await.unwrap().paused_for().is_some());
    assert!(limiter.health().is_healthy());
    operator.clear(&ada).await.unwrap();
    assert!(operator.inspect(&ada).await.unwrap().paused_for().is_none());
}

#[tokio::test]
async fn a_missing_grant_is_named_and_fails_the_rules_alone() {
    let (log, server, acl) = (Log::capture(), Server::start(), documented_acl());
    let (limiter, ada) =
        (with_the_first_acl_line(&server).await, bucket("ada", Quota::per_second(100_000)));
    let grants = |line: &str| line.split(' ').skip(3).map(str::to_owned).collect::<Vec<_>>();
    let error = limiter.block(&ada, HOUR).await.unwrap_err();
    assert_eq!(error.kind(), "noperm");
    for grant in [grants(&acl[2]), grants(&acl[3])].concat() {
        assert!(error.to_string().contains(&grant), "{grant}: {error}");
    }

    ready(patient(server.url())).await.block(&ada, HOUR).await.unwrap();
    eventually("it says why it has no rules", async || {
        let decision = limiter.check(&ada, 1).await;
        assert!(decision.is_allowed() && decision.source() == Source::Redis);
        log.count(&grants(&acl[2]).join(" ")) == 1
    })
    .await;
    assert!(limiter.health().is_healthy());

    server.run(&acl[2]);
    eventually("it has them", async || limiter.check(&ada, 1).await.is_blocked()).await;
    assert!(limiter.clear(&ada).await.unwrap_err().to_string().contains("+hdel"));
    server.run(&acl[3]);
    limiter.clear(&ada).await.unwrap().unwrap();
    limiter.set_override(&ada, HOUR).await.unwrap();
}
