//! Passwords, ACLs, TLS and Sentinel.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Instant,
};

use tower_weir::{Credentials, Limiter, Quota, Source};
use weir_testkit::{Certificates, Cluster, Port, Proxy, Sentinels, Server, eventually};

use crate::support::*;

/// The line in the manual, so that it is the one that is tested.
fn documented_acl() -> &'static str {
    let manual = include_str!("../../../../docs/guides/redis.md");
    manual.lines().find(|line| line.starts_with("ACL SETUSER weir ")).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_acl_is_enough_on_a_cluster_also_while_a_slot_moves() {
    let cluster = Cluster::start();
    cluster.nodes.iter().for_each(|node| node.run(documented_acl()));
    let limiter = ready(on(as_user(&cluster.url(), "weir:PASSWORD"))).await;
    let bucket = bucket(&client_on(&cluster, 0, &limiter), Quota::per_day(1).burst(3_000));
    let slot = cluster.slot_of(&limiter.digest(&bucket.identity()));
    let migration = tokio::task::spawn_blocking(move || {
        cluster.migrate(slot, 1, ms(200));
        cluster
    });
    let mut taken = 0;
    while !migration.is_finished() {
        taken += 1;
        let decision = limiter.check(&bucket, 1).await;
        assert_eq!((decision.source(), decision.remaining()), (Source::Redis, 3_000 - taken));
        tokio::time::sleep(ms(10)).await;
    }
    assert!(!limiter.check(&bucket, 3_000).await.is_allowed());
    let cluster = migration.await.unwrap();
    for node in &cluster.nodes {
        let refused: Vec<Vec<redis::Value>> = node.query(&["ACL", "LOG"]);
        let is_ours =
            |entry: &&Vec<redis::Value>| entry.contains(&redis::Value::BulkString(b"weir".into()));
        assert_eq!(refused.iter().find(is_ours), None);
    }
    // Its entry in the audit trail is refused, and it is made all the same.
    limiter.reset(&bucket).await.unwrap();
    assert!(limiter.check(&bucket, 3_000).await.is_allowed());
}

#[tokio::test]
async fn a_user_without_time_shares_the_bucket_on_redis_clock() {
    let server = Server::start();
    let instead = if server.version() < (6, 2) { "+pexpireat" } else { "" };
    server.run(&format!("{} -time {instead}", documented_acl().replace("+cluster|slots", "")));
    let limiters =
        [ready(on(as_user(&server.url(), "weir:PASSWORD"))).await, ready(on(server.url())).await];
    let (quick, started) = (bucket("a", Quota::per_second(200).burst(50)), Instant::now());
    let mut admitted = 0.0;
    for limiter in limiters.iter().cycle().take_while(|_| started.elapsed() < ms(700)) {
        let decision = limiter.check(&quick, 1).await;
        assert_ne!(decision.source(), Source::Fallback);
        admitted += f64::from(decision.is_allowed());
    }
    let budget = 50.0 + 200.0 * started.elapsed().as_secs_f64();
    assert!(admitted <= budget + 1.0 && admitted > 60.0, "{admitted} of {budget}");

    let slow = bucket("b", Quota::per_hour(1));
    server.run(&format!("DEL {}", server.buckets("api").join(" ")));
    assert!(limiters[0].check(&slow, 0).await.is_allowed());
    assert_eq!(server.buckets("api"), [""; 0], "reading the clock leaves no key");
    assert!(
        limiters[0].check(&slow, 1).await.is_allowed()
            && !limiters[0].check(&slow, 1).await.is_allowed()
    );
    assert!((3_500..=3_600).contains(&server.query::<u64>(&["TTL", &server.buckets("api")[0]])));
}

#[tokio::test]
async fn ready_names_what_is_wrong_and_never_the_password() {
    let (log, server) = (Log::capture(), Server::start());
    server.run("ACL SETUSER blind on >hunter2 ~other:* +@all");
    server.run("ACL SETUSER mute on >hunter2 ~* +@all -set");
    server.run("CONFIG SET requirepass p@/#%");
    for (userinfo, kind) in [
        (":hunter2", "auth"),
        ("", "auth"),
        ("blind:hunter2", "noperm"),
        ("mute:hunter2", "noperm"),
    ] {
        let limiter = on(as_user(&server.url(), userinfo)).build().unwrap();
        let error = limiter.ready(ms(30_000)).await.unwrap_err();
        assert_eq!(error.kind(), kind, "{userinfo}: {error}");
        assert_eq!(source(&limiter).await, Source::Fallback);
        assert_eq!(
            limiter.inspect(&bucket("a", Quota::per_day(1))).await.unwrap_err().kind(),
            kind
        );
        assert!(!format!("{error:?} {:?} {}", limiter.health(), log.text()).contains("hunter2"));
    }
    assert_eq!(log.count("WRONGPASS"), 1);
    let limiter = ready(on(as_user(&server.url(), ":p%40%2F%23%25") + "/3")).await;
    assert_eq!(source(&limiter).await, Source::Redis);
}

#[tokio::test]
async fn rotated_credentials_are_fetched_for_the_next_connection() {
    let (server, password) = (Server::start(), Arc::new(Mutex::new("first")));
    server.run("ACL SETUSER app on >first ~* +@all");
    let current = password.clone();
    let fetch = move || {
        std::future::ready(Ok::<_, Infallible>(Credentials::password(*current.lock().unwrap())))
    };
    let limiter = ready(on(as_user(&server.url(), "app")).credentials(fetch)).await;
    server.run("ACL SETUSER app resetpass >second");
    server.run("CLIENT KILL USER app");
    eventually("the old password is refused", async || !limiter.health().is_healthy()).await;
    *password.lock().unwrap() = "second";
    until_redis_decides(&limiter).await;
}

#[tokio::test]
async fn sentinels_may_have_their_own_password() {
    let mut sentinels = Sentinels::start("");
    sentinels.primary.run("ACL SETUSER app on >data ~* +@all");
    let urls: Vec<_> = sentinels.urls().iter().map(|url| as_user(url, "app:data")).collect();
    let limiter = |name| Limiter::builder().redis(&urls).sentinel_master(name).timeout(PATIENT);
    assert_eq!(source(&ready(limiter(Sentinels::MASTER)).await).await, Source::Redis);
    let lost = limiter("other").build().unwrap();
    eventually("the name is refused", async || {
        lost.ready(ms(50)).await.unwrap_err().to_string().contains("knows no master \"other\"")
    })
    .await;

    sentinels.require_password("watch");
    let error = limiter(Sentinels::MASTER).build().unwrap().ready(ms(30_000)).await.unwrap_err();
    assert_eq!(error.kind(), "auth");
    ready(limiter(Sentinels::MASTER).sentinel_credentials(Credentials::password("watch"))).await;
}

#[tokio::test]
async fn a_demoted_primary_is_left_for_the_one_that_its_name_now_points_at() {
    let (old, new) = (Server::start(), Server::start());
    let name = Proxy::start(old.address());
    let limiter = ready(on(name.url())).await;
    old.run(&format!("REPLICAOF 127.0.0.1 {}", new.address().port()));
    assert_eq!(source(&limiter).await, Source::Fallback);
    assert!(!limiter.health().is_healthy());
    name.point_at(new.address());
    until_redis_decides(&limiter).await;
}

/// This test program links two crypto providers and installs none.
#[tokio::test]
async fn tls_checks_the_server_and_shows_a_client_certificate() {
    let (certificates, port) = (Certificates::issue(&["localhost"]), Port::reserve());
    let _server = Server::start_with(&certificates.redis_config(&port));
    let trusting =
        |host, ca: &Certificates| on(format!("rediss://{host}:{port}")).ca_pem(ca.pem("ca"));
    let known = |limiter: tower_weir::LimiterBuilder| {
        limiter.client_certificate_pem(certificates.pem("cert"), certificates.pem("key"))
    };
    assert_eq!(
        source(&ready(known(trusting("localhost", &certificates))).await).await,
        Source::Redis
    );
    for (limiter, cause) in [
        (
            known(trusting("localhost", &Certificates::issue(&["localhost"]))),
            "invalid peer certificate",
        ),
        (known(trusting("127.0.0.1", &certificates)), "not valid for name"),
        (trusting("localhost", &certificates), "connection was lost"),
    ] {
        let limiter = limiter.build().unwrap();
        assert_eq!(source(&limiter).await, Source::Fallback);
        let error = limiter.ready(ms(10)).await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn nodes_announced_by_name_ipv6_or_nothing_are_reached_with_and_without_tls() {
    let (certificates, ports) =
        (Certificates::issue(&["localhost"]), [(); 3].map(|()| Port::reserve()));
    let plain = Cluster::start();
    let secure = Cluster::start_with(false, |node| {
        certificates.redis_config(&ports[node]) + "tls-cluster yes"
    });
    let over_tls = || {
        let limiter = on(format!("rediss://localhost:{}", ports[0])).ca_pem(certificates.pem("ca"));
        limiter.client_certificate_pem(certificates.pem("cert"), certificates.pem("key"))
    };
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let ipv6 = if has_ipv6 { "::1" } else { "::ffff:127.0.0.1" };
    let mut settings = vec![("", "127.0.0.1:".to_owned())];
    let announce_ipv6 = format!("cluster-announce-ip {ipv6}");
    // Redis 6.2 can announce only addresses.
    if plain.nodes[0]
        .try_query::<()>(&["CONFIG", "SET", "cluster-preferred-endpoint-type", "ip"])
        .is_ok()
    {
        settings.push(("cluster-preferred-endpoint-type unknown-endpoint", String::new()));
        settings.push((
            "cluster-announce-hostname localhost cluster-preferred-endpoint-type hostname",
            "localhost:".into(),
        ));
        settings.push(("cluster-preferred-endpoint-type ip", "127.0.0.1:".into()));
        settings.push((&announce_ipv6, format!("[{ipv6}]:")));
    }
    for (setting, host) in settings {
        for (cluster, tls) in [(&plain, false), (&secure, true)] {
            for node in cluster.nodes.iter().filter(|_| !setting.is_empty()) {
                node.run(&format!("CONFIG SET {setting}"));
            }
            eventually(&format!("a node is reached with {setting:?}"), async || {
                let limiter = ready(if tls { over_tls() } else { on(cluster.url()) }).await;
                for _ in 0..20 {
                    assert_eq!(source(&limiter).await, Source::Redis);
                }
                let health = limiter.health();
                health.nodes().len() == 3
                    && health.nodes().iter().any(|node| node.address().starts_with(&host))
            })
            .await;
        }
    }
}
