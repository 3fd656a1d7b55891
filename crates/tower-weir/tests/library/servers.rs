//! Servers as people have them: where they listen, what they cost, and what is wrong with them.

use std::time::Duration;

use futures_util::future::join_all;
use redis::Value;
use tokio::time::sleep;
use tower_weir::{Limiter, Quota, RateLimitLayer, Source, key};
use weir_testkit::{
    Certificates, Cluster, Impostor, Port, Sentinels, Server, Words, eventually, holds_within,
};

use crate::support::*;

#[tokio::test]
async fn a_unix_socket_takes_a_password_and_a_database() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("re@dis.sock").display().to_string();
    let server = Server::start_with(&format!("unixsocket {path}\nuser app on >pw ~* +@all"));
    for url in [format!("unix://{path}"), format!("redis+unix://app:pw@{path}?db=2")] {
        let limiter = ready(on(url)).await;
        let decision = limiter.check(&bucket("a", Quota::per_day(5)), 1).await;
        assert_eq!((decision.source(), decision.remaining()), (Source::Redis, 4));
        assert_eq!(limiter.health().nodes()[0].address(), path);
    }
    assert!(server.info("db2").is_some());
    let missing = cause(on(format!("unix://{path}.gone"))).await;
    assert!(missing.contains("No such file"), "{missing}");
}

#[tokio::test]
async fn a_server_of_the_wrong_kind_is_named_as_such() {
    let sentinels = Sentinels::start("");
    let (certificates, tls_port) = (Certificates::issue(&["localhost"]), Port::reserve());
    let server = Server::start_with(&certificates.redis_config(&tls_port));
    let plain_as_tls = server.url().replace("redis:", "rediss:");
    for (limiter, expected) in [
        (on(sentinels.urls().remove(0)), "is a Sentinel; set sentinel_master"),
        (on(server.url()).sentinel_master("limits"), "is not a Sentinel"),
        (on(format!("redis://127.0.0.1:{tls_port}")), "rediss://"),
        (on(plain_as_tls).ca_pem(certificates.pem("ca")).timeout(ms(50)), "TLS handshake"),
    ] {
        let cause = cause(limiter).await;
        assert!(cause.contains(expected), "{cause}");
    }
}

#[tokio::test]
async fn a_server_with_all_its_clients_says_so_and_is_used_once_it_has_room() {
    let server = Server::start_with("user app on >pw ~* +@all");
    let mut only = server.connection().unwrap();
    let mut allow =
        |clients| redis::cmd("CONFIG").arg(&["SET", "maxclients", clients]).exec(&mut only);
    allow("1").unwrap();
    for url in [server.url(), as_user(&server.url(), "app:pw")] {
        // The refusal comes unasked, so it races with the first command.
        for _ in 0..20 {
            let cause = cause(on(url.clone())).await;
            assert!(cause.contains("max number of clients"), "{cause}");
        }
    }
    let limiter = on(as_user(&server.url(), "app:pw")).build().unwrap();
    assert_eq!(limiter.ready(ms(500)).await.unwrap_err().kind(), "connection");
    allow("100").unwrap();
    until_redis_decides(&limiter).await;
}

/// Redis 4 runs a script, but not one that writes after it has read the clock.
#[tokio::test]
async fn a_server_that_is_too_old_is_told_by_its_version() {
    let old = Impostor::start(|| {
        |words: &Words| {
            Some(match &words[0][..] {
                b"CLUSTER" => Impostor::error("ERR This instance has cluster support disabled"),
                b"INFO" => Value::BulkString(b"# Server\r\nredis_version:4.0.14\r\n".to_vec()),
                b"EVAL" if words[2] == b"0" => Value::Nil,
                _ => Impostor::error(
                    "ERR Write commands not allowed after non deterministic commands",
                ),
            })
        }
    });
    let cause = cause(on(old.url())).await;
    assert!(cause.contains("Redis 4.0.14") && cause.contains("6.0"), "{cause}");
}

#[tokio::test]
async fn nodes_that_announce_no_endpoint_and_share_a_port_make_it_unhealthy() {
    let server = Server::start();
    for (first, second) in [("127.0.0.1", "?"), ("?", "?"), ("", "")] {
        let (relay, port) = (Impostor::relay(&server), i64::from(server.address().port()));
        let range = move |slots: [i64; 2], host: &str, id: &str| {
            let node =
                [Value::BulkString(host.into()), Value::Int(port), Value::BulkString(id.into())];
            Value::Array(vec![
                Value::Int(slots[0]),
                Value::Int(slots[1]),
                Value::Array(node.into()),
            ])
        };
        let slots = vec![range([0, 8_191], first, "a"), range([8_192, 16_383], second, "b")];
        let node = Impostor::start(move || {
            let (relay, slots) = (relay.clone(), slots.clone());
            move |words: &Words| match &words[0][..] {
                b"CLUSTER" => Some(Value::Array(slots.clone())),
                _ => relay(words),
            }
        });
        let cause = cause(on(node.url())).await;
        assert!(cause.contains("cluster-announce-hostname"), "{cause}");
    }
}

/// The commands that clients have sent. Those that scripts ran are not billed.
fn commands(server: &Server) -> u64 {
    ["eval", "evalsha", "cluster", "cluster|slots", "ping", "auth"]
        .map(|name| server.calls(name))
        .iter()
        .sum()
}

#[tokio::test]
async fn an_idle_instance_without_a_split_limit_sends_two_commands_a_minute_at_most() {
    let (single, cluster) = (Server::start(), Cluster::start());
    let limiters = [ready(on(single.url())).await, ready(on(cluster.url())).await];
    for limiter in &limiters {
        assert_eq!(source(limiter).await, Source::Redis);
    }
    let counts = || cluster.nodes.iter().chain([&single]).map(commands).collect::<Vec<_>>();
    let before = counts();
    // The clock is moved by hand, and real time is left for the replies.
    let started = tokio::time::Instant::now();
    while started.elapsed() < Duration::from_secs(300) {
        tokio::time::pause();
        tokio::time::advance(ms(950)).await;
        tokio::time::resume();
        sleep(ms(15)).await;
    }
    for (before, after) in before.into_iter().zip(counts()) {
        assert!((3..=10).contains(&(after - before)), "{} in five minutes", after - before);
    }
    for limiter in &limiters {
        until_redis_decides(limiter).await;
    }
}

/// Sends a few logins between one-off clients, whose buckets would live for a day.
async fn logins_admitted(limiter: &Limiter, server: &Server) -> u64 {
    let login = bucket("guesser", Quota::per_minute(10));
    let (mut admitted, mut clients) = (0, 0..);
    let evicted = || server.info("evicted_keys").unwrap().parse::<u64>().unwrap();
    while evicted() < 20_000 {
        let one_off = clients.by_ref().take(200).map(|n| bucket(&n.to_string(), Quota::per_day(1)));
        join_all(one_off.map(async |bucket| limiter.check(&bucket, 1).await)).await;
        // Past the deny cache, as a fleet of instances would be.
        let _ = limiter.inspect(&login).await;
        admitted += u64::from(limiter.check(&login, 1).await.is_allowed());
    }
    admitted
}

#[tokio::test]
async fn under_the_advised_eviction_policy_one_off_keys_do_not_push_out_a_busy_bucket() {
    let manual = include_str!("../../../../docs/guides/redis.md");
    let advised = manual.split("\nmaxmemory-policy ").nth(1).unwrap().lines().next().unwrap();
    assert!(include_str!("../../../../deploy/compose/compose.yml").contains(advised));
    let server = Server::start_with(&format!("maxmemory-policy {advised}"));
    let limiter = ready(on(server.url())).await;
    eventually("Redis decides", async || source(&limiter).await == Source::Redis).await;
    let used: u64 = server.info("used_memory").unwrap().parse().unwrap();
    server.run(&format!("CONFIG SET maxmemory {}", used + 1_000_000));

    let started = std::time::Instant::now();
    let admitted = logins_admitted(&limiter, &server).await;
    assert!((10..=11 + started.elapsed().as_secs() / 6).contains(&admitted), "{admitted}");
}

#[tokio::test]
async fn an_idle_instance_sees_a_node_die_and_one_with_a_split_limit_sees_it_freeze() {
    let mut cluster = Cluster::start();
    let start = async || ready(on(cluster.url()).timeout(ms(200))).await;
    let (idle, splitting) = (start().await, start().await);
    let _ = RateLimitLayer::new(splitting.clone(), policy([once("all").key(key::global())]));
    let sees_down = async |limiter: &Limiter, nodes| {
        let down = || limiter.health().nodes().iter().filter(|node| !node.is_up()).count();
        holds_within(ms(20_000), async || down() == nodes).await
    };
    cluster.nodes[0].kill();
    assert!(sees_down(&idle, 1).await);
    cluster.nodes[1..].iter().for_each(|node| node.process().freeze());
    assert!(sees_down(&splitting, 3).await);
}
