//! Instances and commands that disagree on the secret or on the slots find out.

use tower_weir::{Bucket, Identity, Limiter, LimiterBuilder};
use weir_testkit::{Cluster, Server, eventually, holds_within};

use crate::{HOUR, support::*};

/// Has each serve a request, and gives the causes in their healths.
async fn causes(limiters: &[&Limiter]) -> Vec<String> {
    let mut causes = Vec::new();
    for limiter in limiters {
        assert!(limiter.check(&bucket("a", stock(3_000)), 0).await.is_allowed());
        causes.push(limiter.health().error().map(ToString::to_string).unwrap_or_default());
    }
    causes
}

#[tokio::test]
async fn instances_that_disagree_are_unhealthy_until_the_rotation_is_over() {
    let cluster = Cluster::start();
    let rotate = async |prefix, change: fn(LimiterBuilder) -> LimiterBuilder, setting: &str| {
        let usual = || patient(cluster.url()).prefix(prefix).secret("hunter2");
        let (old, new) = (ready(usual()).await, ready(change(usual())).await);
        let both_know = async || causes(&[&old, &new]).await.iter().all(|it| it.contains(setting));
        eventually("both name the setting", both_know).await;
        assert!(!new.health().is_healthy());
        drop(old);
        assert!(holds_within(ms(30_000), async || causes(&[&new]).await == [""]).await);
    };
    tokio::join!(
        rotate("a", |limiter| limiter.secret("another"), "secret"),
        rotate("b", |limiter| limiter.gather_slots(3), "gather_slots"),
    );
}

#[tokio::test]
async fn instances_that_agree_are_healthy_and_their_fingerprint_expires() {
    let server = Server::start();
    let instance = async || ready(patient(server.url()).secret("hunter2")).await;
    let (one, other) = (instance().await, instance().await);
    assert!(!holds_within(ms(3_000), async || causes(&[&one, &other]).await != ["", ""]).await);
    let keys: Vec<String> = server.query(&["KEYS", "*~fingerprints"]);
    let value: String = server.query(&["GET", &keys[0]]);
    assert!(value.lines().count() == 1 && !value.contains("hunter2"), "{value}");
    assert!(server.query::<i64>(&["TTL", &keys[0]]) > 0);
}

#[tokio::test]
async fn an_operators_call_with_other_settings_is_refused_if_it_depends_on_them() {
    let server = Server::start();
    let instance = ready(patient(server.url()).secret("hunter2")).await;
    let client = bucket("a", stock(3));
    let digest = Identity::from_digest(&instance.digest(&client.identity())).unwrap();
    let by_digest = Bucket::new("api", digest, stock(3)).unwrap();

    let no_secret = ready(patient(server.url())).await;
    let refusal = no_secret.block(&client, HOUR).await.unwrap_err();
    assert!(refusal.kind() == "mismatch" && refusal.to_string().contains("WEIR_SECRET"));
    assert!(no_secret.inspect(&client).await.is_err() && no_secret.reset(&client).await.is_err());
    assert!(no_secret.inspect(&by_digest).await.is_ok());

    let gathered = ready(patient(server.url()).secret("hunter2").gather_slots(3)).await;
    assert!(gathered.reset(&by_digest).await.unwrap_err().to_string().contains("gather_slots"));
    gathered.block(&client, HOUR).await.unwrap();
    eventually("it is blocked", async || instance.check(&client, 0).await.is_blocked()).await;
}

#[tokio::test]
async fn a_job_that_checks_once_makes_its_new_secret_known() {
    let (server, client) = (Server::start(), bucket("a", stock(3)));
    for secret in ["old", "new"] {
        let job = ready(patient(server.url()).secret(secret)).await;
        assert!(job.check(&client, 1).await.is_allowed());
        job.flush(HOUR).await.unwrap();
    }
    let operator = ready(patient(server.url()).secret("new")).await;
    assert_eq!(operator.inspect(&client).await.unwrap().used(), 1);
}
