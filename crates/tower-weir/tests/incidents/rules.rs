//! Overrides and blocks.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::time::{advance, sleep};
use tower_weir::{Bucket, Check, Identity, Limit, Limiter, Quota, RateLimitLayer, Source};
use weir_testkit::{
    Cluster, Fault, Links, Log, Proxy, Server, eventually, holds_within, in_three_tries,
};

use crate::{HOUR, support::*};

async fn is_blocked(limiter: &Limiter, bucket: &Bucket) -> bool {
    limiter.check(bucket, 1).await.is_blocked()
}

#[tokio::test(start_paused = true)]
async fn a_raise_that_ends_leaves_no_debt_beyond_its_own_refill() {
    let (limiter, ada) = (Limiter::in_memory(), bucket("ada", Quota::per_minute(6)));
    limiter.set_override(&bucket("ada", Quota::per_minute(1_000)), ms(5_000)).await.unwrap();
    assert_eq!(admitted(&limiter, &ada, 1_100).await, 1_000);
    assert_eq!(admitted(&limiter, &bucket("bob", ada.quota()), 10).await, 6);

    advance(ms(5_000)).await;
    assert!(limiter.rules().is_empty());
    assert_eq!(admitted(&limiter, &ada, 10).await, 0);
    advance(ms(55_000)).await;
    assert_eq!(admitted(&limiter, &ada, 10).await, 6);
}

#[tokio::test]
async fn a_blocked_client_gets_403_and_pays_no_other_limit() {
    let limiter = Limiter::in_memory();
    let limits = policy([Limit::new("first", stock(2)), Limit::new("second", stock(9))]);
    let second = limits.bucket("second", ip(1)).unwrap();
    let layer = RateLimitLayer::new(limiter.clone(), limits);
    limiter.block(&second, HOUR).await.unwrap();

    for _ in 0..3 {
        let response = send(&layer, from(1)).await;
        assert_eq!(response.status(), 403);
        assert!(!response.headers().contains_key("retry-after"));
    }
    let call = send(&layer, from(1).header("content-type", "application/grpc")).await;
    assert_eq!(call.headers()["grpc-status"], "7");
    assert_eq!(passed(&layer, 2, 5).await, 2);

    assert!(limiter.clear(&second).await.unwrap().is_some());
    assert_eq!(passed(&layer, 1, 5).await, 2);
}

#[tokio::test]
async fn a_block_under_a_shadow_denies_nothing() {
    let (limiter, ada) = (Limiter::in_memory(), bucket("ada", stock(5)));
    limiter.block(&ada, HOUR).await.unwrap();
    let verdict = limiter.check_all([Check::new(ada, 1).shadow(true)]).await;
    assert!(verdict.is_allowed() && !verdict.is_blocked() && verdict.decisions()[0].is_blocked());
}

#[tokio::test]
async fn a_raise_of_the_same_period_keeps_the_billing_day() {
    let limiter = Limiter::in_memory();
    let monthly = |count| Quota::per_month(count).anchor(2026, 1, 17);
    limiter.set_override(&bucket("ada", Quota::per_month(50)), HOUR).await.unwrap();
    let decision = limiter.check(&bucket("ada", monthly(5)), 1).await;
    assert_eq!(decision.bucket().quota(), monthly(50));
}

#[tokio::test]
async fn a_serving_instance_follows_within_two_seconds() {
    let cluster = Cluster::start();
    let (operator, instance) =
        (ready(patient(cluster.url())).await, ready(patient(cluster.url())).await);
    let ada = bucket("ada", Quota::per_second(100_000));
    in_three_tries(async || {
        operator.block(&ada, HOUR).await.unwrap();
        let began = holds_within(ms(2_000), async || is_blocked(&instance, &ada).await).await;
        operator.clear(&ada).await.unwrap();
        let ended = holds_within(ms(2_000), async || !is_blocked(&instance, &ada).await).await;
        (began && ended).then_some(()).ok_or(format!("began: {began}, ended: {ended}"))
    })
    .await;
}

#[tokio::test]
async fn an_idle_instance_does_not_poll_and_its_first_request_goes_by_the_rules() {
    let server = Server::start();
    let idle = ready(patient(server.url()).instances(1)).await;
    in_three_tries(async || {
        let ada = bucket(&fastrand::u64(..).to_string(), stock(5));
        let (url, blocked) = (server.url(), ada.clone());
        as_a_process(async move || {
            patient(url).build().unwrap().block(&blocked, HOUR).await.unwrap();
        })
        .await;
        let reads = server.calls("hget");
        sleep(ms(2_500)).await;
        assert_eq!(server.calls("hget"), reads);

        if !is_blocked(&idle, &ada).await {
            return Err("the rules came too late".to_owned());
        }
        idle.clear(&ada).await.unwrap();
        eventually("the token is back", async || used(&idle, &ada).await == 0).await;
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn rules_cost_a_request_no_call() {
    let server = Server::start();
    let limiter = ready(patient(server.url()).instances(1)).await;
    let (ada, mallory) = (bucket("ada", stock(1)), bucket("mallory", stock(1)));
    limiter.set_override(&bucket("ada", stock(500)), HOUR).await.unwrap();
    limiter.block(&mallory, HOUR).await.unwrap();

    let calls = || server.calls("evalsha") + server.calls("eval");
    let (before, started) = (calls(), Instant::now());
    assert_eq!(admitted(&limiter, &ada, 200).await, 200);
    assert_eq!(admitted(&limiter, &mallory, 200).await, 0);
    let background = 6 * (started.elapsed().as_secs() + 1);
    assert!((200..=200 + background).contains(&(calls() - before)), "{}", calls() - before);
}

#[tokio::test]
async fn rules_hold_through_an_outage_and_end_in_it() {
    let cluster = Cluster::start();
    let (links, operator) = (Links::to(&cluster), ready(patient(cluster.url())).await);
    let (ada, mallory) = (bucket("ada", stock(1)), bucket("mallory", stock(1)));
    let (started, length) = (Instant::now(), Duration::from_secs(8));
    operator.set_override(&bucket("ada", stock(20)), HOUR).await.unwrap();
    operator.block(&mallory, length).await.unwrap();
    let instance = ready(patient(links.url())).await;
    sever(&links, &instance).await;

    assert_eq!(admitted(&instance, &ada, 30).await, 20);
    assert_eq!(instance.check(&ada, 1).await.source(), Source::Fallback);
    eventually("the block ends", async || !is_blocked(&instance, &mallory).await).await;
    assert!(started.elapsed() >= length - ms(50));
    assert!(instance.block(&mallory, HOUR).await.is_err());
    assert!(!is_blocked(&instance, &mallory).await);
}

#[tokio::test]
async fn rules_that_redis_has_lost_are_restored_with_a_warning() {
    let (log, server) = (Log::capture(), Server::start());
    let instance = ready(patient(server.url())).await;
    let operator = async || ready(patient(server.url())).await;
    let [mallory, eve] = ["mallory", "eve"].map(|name| bucket(name, Quota::per_second(100_000)));
    operator().await.block(&mallory, HOUR).await.unwrap();
    eventually("it is blocked", async || is_blocked(&instance, &mallory).await).await;

    // A new history that has come as far as the old one is not taken for it.
    server.run("FLUSHALL");
    operator().await.block(&eve, HOUR).await.unwrap();
    instance.refresh_rules().await.unwrap();
    for limiter in [instance, operator().await] {
        assert!(is_blocked(&limiter, &eve).await && is_blocked(&limiter, &mallory).await);
    }
    assert_eq!(log.count("has lost overrides and blocks"), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_rules_are_copied_whole_and_one_more_is_refused() {
    let _alone = alone().await;
    let server = Server::start();
    let (operator, behind) =
        (ready(patient(server.url())).await, ready(patient(server.url())).await);
    let client = |number| Bucket::new("api", ip(number), stock(5)).unwrap();
    operator.block(&client(0), HOUR).await.unwrap();
    behind.refresh_rules().await.unwrap();
    let block = async |number| drop(operator.block(&client(number), HOUR).await.unwrap());
    stream::iter(1..100_000).for_each_concurrent(64, block).await;

    let error = operator.block(&client(100_000), HOUR).await.unwrap_err();
    assert!(error.kind() == "full" && error.to_string().contains("100000"), "{error}");
    assert!(operator.set_override(&client(7), HOUR).await.unwrap().is_some());
    operator.clear(&client(8)).await.unwrap();
    operator.block(&client(100_000), HOUR).await.unwrap();

    behind.refresh_rules().await.unwrap();
    assert_eq!(behind.rules().len(), 100_000);
    for (number, blocked) in [(0, true), (7, false), (8, false), (99_999, true), (100_000, true)] {
        assert_eq!(is_blocked(&behind, &client(number)).await, blocked, "{number}");
    }
}

#[tokio::test]
async fn a_digest_stands_for_its_client() {
    let server = Server::start();
    let (operator, instance) =
        (ready(patient(server.url())).await, ready(patient(server.url())).await);
    let ada = bucket("ada", stock(3));
    assert_eq!(admitted(&instance, &ada, 3).await, 3);
    let identity = Identity::from_digest(&instance.digest(&ada.identity())).unwrap();
    let by_digest = |quota| Bucket::new("api", identity, quota).unwrap();
    assert_eq!(used(&operator, &by_digest(stock(3))).await, 3);

    operator.set_override(&by_digest(stock(10)), HOUR).await.unwrap();
    instance.refresh_rules().await.unwrap();
    assert_eq!(admitted(&instance, &ada, 20).await, 7);
    assert!(Identity::from_digest("ada").is_err());
}

#[tokio::test]
async fn no_request_waits_for_a_refresh_that_has_failed() {
    let server = Server::stopped("");
    let (limiter, ada) = (on(server.url()).build().unwrap(), bucket("ada", stock(1)));
    assert!(limiter.refresh_rules().await.is_err());
    assert!(tokio::time::timeout(PATIENT, limiter.check(&ada, 1)).await.unwrap().is_allowed());
}

#[tokio::test]
async fn a_rule_that_is_read_late_ends_on_time() {
    let server = Server::start();
    let link = Proxy::start(server.address());
    let (operator, instance) =
        (ready(patient(server.url())).await, ready(patient(link.url())).await);
    operator.block(&bucket("mallory", stock(1)), HOUR).await.unwrap();
    link.set(Fault::Delay(ms(2_000)));
    let mend = async {
        sleep(ms(1_000)).await;
        link.set(Fault::None);
    };
    tokio::join!(instance.refresh_rules(), mend).0.unwrap();
    let [own, copied] = [operator, instance].map(|limiter| limiter.rules()[0].expires_in());
    assert!(own.abs_diff(copied) < ms(1_000), "{own:?}, {copied:?}");
}

#[tokio::test]
async fn rules_are_still_purged_after_their_index_was_evicted() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    let [short, long, last] = ["a", "b", "c"].map(|name| bucket(name, Quota::per_second(1)));
    limiter.block(&long, HOUR).await.unwrap();
    limiter.block(&short, ms(50)).await.unwrap();
    let key = |end: &str| server.query::<Vec<String>>(&["KEYS", &format!("*{end}")]).remove(0);
    server.run(&format!("DEL {}", key("~rules:ends")));
    sleep(ms(100)).await;
    limiter.block(&last, HOUR).await.unwrap();
    let fields: Vec<String> = server.query(&["HKEYS", &key("~rules")]);
    assert_eq!(fields.iter().filter(|field| field.contains(' ')).count(), 2, "{fields:?}");
    assert_eq!(server.query::<u64>(&["ZCARD", &key("~rules:ends")]), 2);
}

#[tokio::test]
async fn an_override_that_a_layers_limit_could_not_have_is_refused() {
    let limiter = tower_weir::Limiter::in_memory();
    let limit = tower_weir::Limit::new("api", stock(900)).cost(500);
    let _layer = tower_weir::RateLimitLayer::with_limit(limiter.clone(), limit).unwrap();
    let set = async |quota| limiter.set_override(&bucket("a", quota), HOUR).await;
    assert!(set(stock(499)).await.unwrap_err().to_string().contains("above the burst"));
    assert!(set(tower_weir::Quota::concurrent(5)).await.is_err());
    assert!(limiter.rules().is_empty());
    assert!(set(stock(500)).await.is_ok());
}

#[tokio::test]
async fn the_name_default_means_the_first_bare_quota_in_every_call() {
    use tower_weir::{Bucket, Identity, Limiter, Quota, RateLimitLayer};

    let limiter = Limiter::in_memory();
    let _layers =
        [stock(10), Quota::concurrent(5)].map(|it| RateLimitLayer::new(limiter.clone(), it));
    let default = |quota| Bucket::new("default", Identity::new("a"), quota).unwrap();
    limiter.charge(&default(stock(10)), 10).await;
    assert!(!limiter.check(&default(stock(10)), 1).await.is_allowed());
    assert!(limiter.set_override(&default(Quota::concurrent(9)), HOUR).await.is_err());
    assert!(limiter.set_override(&default(stock(20)), HOUR).await.is_ok());
}
