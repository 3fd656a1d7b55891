//! One real server.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::HeaderValue;
use tokio::{runtime::Builder, time::sleep};
use tower_weir::{Bucket, Identity, Limiter, Quota, RateLimitLayer, Source, key};
use weir_testkit::{Fault, Proxy, Server, eventually, wait_until};

use crate::support::*;

fn only_key(server: &Server) -> String {
    let [key] = server.buckets("api").try_into().unwrap();
    key
}

/// Every release must read this bucket as it is read here.
#[tokio::test]
async fn digests_keys_and_values_are_as_the_manual_says() {
    let server = Server::start();
    let (plain, keyed) = (ready(on(server.url())).await, ready(on(server.url()).secret("s")).await);
    let ip = |text: &str| Identity::ip(text.parse().unwrap());
    let identities =
        [Identity::global(), ip("203.0.113.7"), ip("2001:db8::1"), Identity::new("abc")];
    let digests = identities.map(|identity| plain.digest(&identity));
    assert_eq!(
        digests,
        [
            "bjQLnP-zepicpUTmu3gKLA",
            "7Dsj6Y-2DzdmF0G9779Nkw",
            "3aqOUyrnOh2w09nutQcx6Q",
            "fYSOAm7CoHk0RJcUVApP0A"
        ]
    );
    assert_eq!(plain.digest(&identities[3].and(identities[1])), "g2yyPX0ia0i0TJeZabm0oQ");
    assert_eq!(keyed.digest(&identities[3]), "roQzzON5ZUl2ADmKWu6RjA");

    let (seconds, micros): (u64, u64) = server.query(&["TIME"]);
    let (started, at) = (Instant::now(), seconds * 1_000_000 + micros);
    let seven_and_a_half_used =
        [&[0xB1][..], &at.to_be_bytes()[1..], &[0, 0, 0, 0, 0, 8], &[0x80, 0, 0, 0, 0, 0]];
    let key = format!("weir:{{{}}}:api", digests[3]);
    let mut connection = server.connection().unwrap();
    redis::cmd("SETEX")
        .arg(&key)
        .arg(86_400)
        .arg(seven_and_a_half_used.concat())
        .exec(&mut connection)
        .unwrap();

    let decision = plain.check(&bucket("abc", Quota::per_day(24)), 1).await;
    assert_eq!(decision.remaining(), 15);
    let full_after = Duration::from_secs(8 * 3_600 + 1_800);
    assert!(
        (full_after - started.elapsed() - ms(1_000)..=full_after).contains(&decision.full_after())
    );

    assert!(plain.check(&bucket("new", Quota::per_day(24)), 9).await.is_allowed());
    let key = format!("weir:{{{}}}:api~2", plain.digest(&Identity::new("new")));
    let written: Vec<u8> = server.query(&["GET", &key]);
    let (smooth_day, rate, used) =
        ([1, 0, 20, 29, 215, 96, 0, 0, 0, 0], [0, 0, 0, 0, 0, 24], [0, 0, 0, 0, 0, 9]);
    assert_eq!(written[..30], [&[0xB2, 0][..], &smooth_day, &rate, &used, &[0; 6]].concat());
    assert_eq!(written[30..37], written[37..], "it was made when it was written");
}

#[tokio::test]
async fn a_key_expires_when_its_bucket_is_full_and_no_sooner() {
    let server = Server::start();
    for (quota, cost, full_after) in [
        ("1/day".parse().unwrap(), 1, 86_400_000),
        ("1/30days".parse().unwrap(), 1, 30 * 86_400_000),
        (Quota::per_second(1_000_000_000).burst(1_000_000_000_000), 1_000_000_000_000, 1_000_000),
    ] {
        let limiter = ready(on(server.url())).await;
        let (bucket, started) = (bucket("a", quota), Instant::now());
        let decision = limiter.check(&bucket, cost).await;
        assert_eq!(
            (decision.is_allowed(), decision.source(), decision.remaining()),
            (true, Source::Redis, 0)
        );
        let ttl = ms(server.query(&["PTTL", &only_key(&server)]));
        assert!(
            (ms(full_after) - started.elapsed() - ms(1)..=ms(full_after + 2)).contains(&ttl),
            "{quota}: {ttl:?}"
        );
        server.run("FLUSHALL");
    }
    let limiter = ready(on(server.url())).await;
    for (quota, cost) in
        [(Quota::per_second(0), 1), (Quota::per_second(5), 6), (Quota::per_second(5), 0)]
    {
        assert_eq!(limiter.check(&bucket("a", quota), cost).await.is_allowed(), cost == 0);
    }
    assert_eq!(server.buckets("api"), [""; 0]);
    let keys: Vec<String> = server.query(&["KEYS", "*"]);
    assert!(keys.iter().all(|key| server.query::<i64>(&["PTTL", key]) != -1));
}

#[tokio::test]
async fn a_key_lives_as_long_as_its_longest_count() {
    let server = Server::start();
    let limiter = ready(on(server.url())).await;
    let (loose, tight) = (bucket("a", Quota::per_minute(100)), bucket("a", Quota::per_day(100)));
    assert!(limiter.check(&tight, 100).await.is_allowed());
    for _ in 0..2 {
        assert!(limiter.check(&loose, 50).await.is_allowed());
    }
    assert!(!limiter.check(&tight, 1).await.is_allowed());
    assert!((86_000..=86_400).contains(&server.query::<u64>(&["TTL", &only_key(&server)])));
}

#[tokio::test]
async fn no_key_of_a_client_shows_in_redis_the_log_or_debug_output() {
    let (log, server) = (Log::capture(), Server::start());
    let limiter = ready(on(server.url()).secret("hunter2")).await;
    let limit =
        once("api").key(key::header("key")).quota_for(Identity::new("hunter2"), Quota::per_day(1));
    let layer = RateLimitLayer::new(limiter.clone(), policy([limit]));
    for value in [b"hunter2".to_vec(), b"hunter2".repeat(1_200), b"hunter2\xff\xfe".to_vec()] {
        let request = || get("/").header("key", HeaderValue::from_bytes(&value).unwrap());
        assert_eq!(statuses(&layer, [request(), request()]).await, [200, 429]);
    }
    let keys = server.buckets("api");
    assert_eq!(keys.iter().map(String::len).collect::<Vec<_>>(), [35; 3]);
    let by_ip =
        Bucket::new("api", Identity::ip([203, 0, 113, 7].into()), Quota::per_day(1)).unwrap();
    let builder = on("redis://:hunter2@host".into()).secret("hunter2");
    let shown = format!(
        "{keys:?} {layer:?} {builder:?} {by_ip:?} {:?} {}",
        limiter.check(&by_ip, 1).await,
        log.text()
    );
    assert!(!shown.contains("hunter2") && !shown.contains("203"), "{shown}");
}

#[tokio::test]
async fn concurrent_checks_fold_into_few_calls_and_stay_exact() {
    let server = Server::start();
    let (limiter, bucket) = (ready(on(server.url())).await, bucket("a", Quota::per_day(700)));
    let before = server.calls("set");
    let decisions = join_all((0..1_000).map(|_| limiter.check(&bucket, 1))).await;
    let mut left: Vec<_> =
        decisions.iter().filter(|d| d.is_allowed()).map(|d| d.remaining()).collect();
    left.sort_unstable();
    assert_eq!(left, (0..700).collect::<Vec<_>>(), "each sees its own level");
    assert!(server.calls("set") - before < 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_with_mixed_costs_and_refunds_spend_exactly_the_burst() {
    let server = Server::start();
    let limiters = join_all((0..3).map(|_| ready(on(server.url())))).await;
    let bucket = bucket("a", Quota::per_day(1).burst(3_000));
    let workers = (0..60).map(|worker| {
        let (limiter, bucket) = (limiters[worker % 3].clone(), bucket.clone());
        tokio::spawn(async move {
            let (mut rng, mut spent) = (fastrand::Rng::with_seed(worker as u64), 0);
            for _ in 0..60 {
                let cost = rng.u64(1..4);
                match limiter.check(&bucket, cost).await {
                    decision if rng.u8(..5) == 0 => limiter.refund(&decision),
                    decision if decision.is_allowed() => spent += cost,
                    _ => {}
                }
            }
            spent
        })
    });
    let spent: u64 = join_all(workers).await.into_iter().map(Result::unwrap).sum();
    // Behind each instance's last refunds.
    join_all(limiters.iter().map(|limiter| limiter.inspect(&bucket))).await;
    assert_eq!(spent + limiters[0].inspect(&bucket).await.unwrap().remaining(), 3_000);
    assert!(spent > 2_900, "{spent}");
}

#[tokio::test]
async fn a_flood_is_denied_here_and_a_reset_elsewhere_shows_within_a_second() {
    let server = Server::start();
    let (limiter, other) = (ready(on(server.url())).await, ready(on(server.url())).await);
    let (bucket, started) = (bucket("a", Quota::per_day(1)), Instant::now());
    let mut asked = 0;
    while started.elapsed() < ms(1_600) {
        asked += u64::from(limiter.check(&bucket, 1).await.source() != Source::Cache);
    }
    assert!(asked <= 2 + started.elapsed().as_millis() as u64 / 750, "{asked}");
    assert!(limiter.health().is_healthy(), "a denial is not a failure");
    other.reset(&bucket).await.unwrap();
    sleep(ms(1_000)).await;
    assert!(limiter.check(&bucket, 1).await.is_allowed());
}

#[tokio::test]
async fn the_deny_cache_denies_nothing_that_fits() {
    let server = Server::start();
    let limiter = ready(on(server.url())).await;
    let bucket = bucket("a", Quota::per_day(10));
    let taken = limiter.check(&bucket, 7).await;
    assert_eq!(limiter.check(&bucket, 5).await.source(), Source::Redis);
    assert!(!limiter.check(&bucket, 4).await.is_allowed());
    assert!(
        join_all((0..3).map(|_| limiter.check(&bucket, 1))).await.iter().all(|d| d.is_allowed())
    );
    limiter.refund(&taken);
    assert!(limiter.check(&bucket, 7).await.is_allowed(), "a refund here shows at once");

    let quick = crate::support::bucket("b", Quota::per_second(20).burst(1));
    for _ in 0..10 {
        if let Some(wait) = limiter.check(&quick, 1).await.retry_after() {
            sleep(wait).await;
            assert!(limiter.check(&quick, 1).await.is_allowed());
        }
    }
}

#[tokio::test]
async fn instances_take_turns_on_one_queue() {
    let server = Server::start();
    let limiters = join_all((0..2).map(|_| ready(on(server.url())))).await;
    let (bucket, started) = (bucket("a", Quota::per_second(10).burst(1)), Instant::now());
    let turns = (0..6)
        .map(async |n| (limiters[n % 2].acquire(&bucket, 1, ms(9_000)).await, started.elapsed()));
    let mut turns = join_all(turns).await;
    turns.sort_by_key(|(_, waited)| *waited);
    for (place, (decision, waited)) in (0..).zip(turns) {
        assert!(decision.is_allowed() && waited >= ms(100) * place, "{place}: {waited:?}");
    }
}

#[tokio::test]
async fn a_busy_process_does_not_blame_redis() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let limiter = ready(on(proxy.url()).timeout(ms(100))).await;
    proxy.set(Fault::Delay(ms(10)));
    let hog = async {
        for _ in 0..6 {
            std::thread::sleep(ms(250));
            tokio::task::yield_now().await;
        }
    };
    let sources =
        async { [source(&limiter).await, source(&limiter).await, source(&limiter).await] };
    assert_eq!(tokio::join!(sources, hog).0, [Source::Redis; 3]);
}

#[tokio::test]
async fn a_slow_link_within_the_timeout_is_no_failure() {
    let server = Server::start();
    let proxy = Proxy::start(server.address());
    let limiter = ready(on(proxy.url()).timeout(ms(1_000))).await;
    proxy.set(Fault::Delay(ms(600)));
    let sources = (0..5).map(async |n| {
        sleep(ms(20 * n)).await;
        source(&limiter).await
    });
    assert_eq!(join_all(sources).await, [Source::Redis; 5]);
}

#[tokio::test]
async fn a_connection_that_the_server_closes_is_replaced_without_alarm() {
    let (log, server) = (Log::capture(), Server::start());
    let limiter = ready(on(server.url())).await;
    server.run("CLIENT KILL TYPE normal");
    eventually("it has reconnected", async || server.info("connected_clients").unwrap() == "2")
        .await;
    assert_eq!((source(&limiter).await, log.count("is down")), (Source::Redis, 0));
}

#[test]
fn tasks_follow_the_runtime_and_end_with_the_last_clone() {
    let server = Server::start();
    let limiter: Limiter = on(server.url()).timeout(ms(200)).build().unwrap();
    let runtime = || Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!(server.info("connected_clients").unwrap(), "1", "building does not connect");
    for _ in 0..2 {
        assert_eq!(runtime().block_on(source(&limiter)), Source::Redis);
    }

    let idle = runtime();
    assert_eq!(idle.block_on(source(&limiter)), Source::Redis);
    let live = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    assert_eq!(live.block_on(source(&limiter)), Source::Fallback, "nobody drives the tasks");
    assert_eq!(live.block_on(source(&limiter)), Source::Redis);

    drop((idle, limiter));
    wait_until("the tasks have ended", || live.metrics().num_alive_tasks() == 0);
    wait_until("the connections have closed", || server.info("connected_clients").unwrap() == "1");
}

#[test]
fn an_outage_seen_by_a_runtime_that_then_idles_still_ends() {
    let mut server = Server::stopped("");
    let limiter = on(server.url()).build().unwrap();
    let [setup, serving] =
        [(); 2].map(|()| Builder::new_current_thread().enable_all().build().unwrap());
    assert!(setup.block_on(limiter.ready(ms(200))).is_err());
    server.restart();
    serving.block_on(eventually("Redis decides", async || source(&limiter).await == Source::Redis));
}
