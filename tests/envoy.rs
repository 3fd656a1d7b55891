//! `weir-gateway envoy`. What it answers is tested in `weir-envoy`; this is the process around that.

use std::fs;

use serde_json::{Value, json};
use weir_testkit::{Cluster, Port, Sentinels, Server, avoid_midnight, eventually};

use crate::support::*;

const SECRET: &str = "sk_live_4242";

fn daily(count: u32) -> String {
    avoid_midnight();
    format!(
        "domain: app\ndescriptors:\n- key: user\n  rate_limit: {{ unit: day, requests_per_unit: {count} }}\n"
    )
}

fn call(service: &Gateway, user: &str) -> reqwest::RequestBuilder {
    let call = json!({ "domain": "app", "descriptors": [{ "entries": [{ "key": "user", "value": user }] }] });
    service.client.post(service.url("/json")).body(call.to_string())
}

/// Of `tries` calls, taking turns among the services.
async fn admitted(services: &[Gateway], user: &str, tries: usize) -> usize {
    let mut admitted = 0;
    for service in services.iter().cycle().take(tries) {
        admitted += usize::from(status(call(service, user)).await == 200);
    }
    admitted
}

fn with_variables(rules: &str, variables: &[(&str, &str)]) -> Gateway {
    Gateway::envoy_with(rules, |command, mount, port| {
        let root = mount.ancestors().nth(2).unwrap();
        command
            .args(["--redis-timeout", "5s"])
            .env("RUNTIME_ROOT", root)
            .env("PORT", port.number().to_string());
        command.envs([
            ("RUNTIME_SUBDIRECTORY", "ratelimit"),
            ("HOST", "127.0.0.1"),
            ("GRPC_HOST", "127.0.0.1"),
            ("GRPC_PORT", "0"),
        ]);
        command.envs(variables.iter().copied());
    })
}

#[tokio::test]
async fn the_samples_variables_are_the_whole_set_up() {
    let redis = Server::start();
    redis.run("ACL SETUSER limiter on >p@ss:word ~shop_* +@all");
    let service = with_variables(
        &daily(1),
        &[
            ("REDIS_URL", &redis.address().to_string()),
            ("REDIS_SOCKET_TYPE", "tcp"),
            ("REDIS_AUTH", "limiter:p@ss:word"),
            ("CACHE_KEY_PREFIX", "shop_"),
            ("LOG_LEVEL", "debug"),
            ("LOG_FORMAT", "json"),
            ("USE_STATSD", "false"),
            ("RUNTIME_WATCH_ROOT", "false"),
            ("RUNTIME_IGNOREDOTFILES", "true"),
            ("LIMIT_RESPONSE_HEADERS_ENABLED", "True"),
            ("LIMIT_REQUEST_HEADERS_ENABLED", "true"),
            ("LIMIT_REQUEST_REMAINING_HEADER", "x-left"),
            ("SHADOW_MODE", "1"),
            ("STATSD_HOST", "statsd"),
            ("REDIS_POOL_SIZE", "20"),
        ],
    );
    assert_eq!(service.get("/healthcheck").send().await.unwrap().text().await.unwrap(), "OK");
    assert_eq!(status(call(&service, SECRET)).await, 200);
    let spared = call(&service, SECRET)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .text()
        .await
        .unwrap();
    assert!(spared.contains("OVER_LIMIT") && spared.contains("RateLimit-Reset"), "{spared}");
    let told = &serde_json::from_str::<Value>(&spared).unwrap()["requestHeadersToAdd"][1];
    assert!(told["key"] == "x-left" && told["value"] == "0", "{spared}");
    assert_eq!(service.metric(r#"source="redis""#).await, 2.0);

    service.until_logged("would deny", 1).await;
    assert_eq!(service.health().await["limits"][1]["shadow"], true);
    let lines: Vec<Value> =
        service.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let warnings =
        lines.iter().filter(|line| line["level"] == "WARN").map(|line| line["variables"].as_str());
    assert_eq!(
        warnings.collect::<Vec<_>>(),
        [Some("STATSD_HOST"), Some("REDIS_POOL_SIZE")],
        "{lines:?}"
    );
    let keys: Vec<String> = redis.query(&["KEYS", "*"]);
    let seen = [
        keys.concat(),
        service.log(),
        service.admin("/metrics").await,
        service.admin("/fleet").await,
    ]
    .concat();
    assert!(
        keys.iter().any(|key| key.ends_with(":descriptor~2"))
            && !seen.contains(SECRET)
            && !seen.contains("p@ss"),
        "{seen}"
    );
}

#[tokio::test]
async fn the_variables_find_a_cluster_and_sentinels() {
    let (cluster, sentinels) = (Cluster::start(), Sentinels::start(""));
    let bare = |urls: Vec<String>| urls.join(",").replace("redis://", "");
    for (kind, url) in [
        ("CLUSTER", bare(vec![cluster.url()])),
        ("sentinel", format!("{},{}", Sentinels::MASTER, bare(sentinels.urls()))),
    ] {
        let services = [(); 2]
            .map(|()| with_variables(&daily(5), &[("REDIS_TYPE", kind), ("REDIS_URL", &url)]));
        assert_eq!(admitted(&services, "ada", 20).await, 5, "{kind}");
    }
}

#[test]
fn what_cannot_be_honoured_or_read_stops_it_and_is_named() {
    let port = Port::reserve().address().to_string();
    for (name, value) in [
        ("CONFIG_TYPE", "GRPC_XDS_DELTA"),
        ("WEIR_FALLBACK", "open"),
        ("GRPC_MAX_CONNECTION_AGE", "long"),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("BACKEND_TYPE", "memcache"),
        ("GRPC_UDS", "/a"),
        ("SHADOW_MODE", "maybe"),
        ("CACHE_KEY_PREFIX", "my app"),
        ("REDIS_URL", "127.0.0.1:port"),
        ("RUNTIME_ROOT", "/nonexistent"),
    ] {
        let (code, printed) = run(binary()
            .args(["envoy", "--listen", &port, "--http", &port])
            .env("REDIS_URL", &port)
            .env(name, value));
        assert!(code == 2 && printed.contains(name), "{name}: {printed}");
    }
}

#[tokio::test]
async fn swapped_rules_are_reloaded_and_wrong_or_missing_ones_change_nothing() {
    let services = [Gateway::envoy(&daily(2), &[])];
    let [service] = &services;
    assert_eq!(admitted(&services, "ada", 2).await, 2);
    mount_rules(&service.rules_path(), &daily(5));
    service.until_logged("reloaded", 1).await;

    mount_rules(&service.rules_path(), &daily(9).replace("day", "fortnight"));
    service.until_logged("app.yaml: line 4: invalid rate limit unit", 1).await;
    let (code, printed) = run(binary().arg("check").arg(service.rules_path()));
    assert!(code == 2 && printed.contains("app.yaml: line 4"), "{printed}");
    fs::remove_file(service.rules_path().join("app.yaml")).unwrap();
    service.until_logged("no rule file is left", 1).await;

    assert_eq!(service.metric("weir_reload_failed").await, 1.0);
    assert_eq!(admitted(&services, "ada", 10).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_finds_raises_and_blocks_a_descriptor() {
    let cluster = Cluster::start();
    let services = [(); 2]
        .map(|()| Gateway::envoy(&daily(3), &["--redis", &cluster.url(), "--redis-timeout", "5s"]));
    let rules = format!("--rules {}", services[0].rules_path().display());
    let command = |line: &str| {
        let (code, printed) = run(binary().args(line.split(' ')).args(["--redis", &cluster.url()]));
        assert_eq!(code, 0, "{line}: {printed}");
        printed
    };
    assert_eq!(admitted(&services, SECRET, 10).await, 3);
    let top = || serde_json::from_str::<Value>(&command("top --json")).unwrap();
    eventually("all denials are published", async || top()[0]["denied"] == 7).await;

    let digest = top()[0]["digest"].as_str().unwrap().to_owned();
    command(&format!("override app.user --digest {digest} --rate 15/day --for 1h"));
    command(&format!("block app.user user=bob --for 1h {rules}"));
    eventually("the denials have counted", async || {
        let shown = command(&format!("inspect app.user user={SECRET} {rules}"));
        shown.contains(&digest) && shown.contains("remaining: 5\n")
    })
    .await;
    for service in &services {
        eventually("it is blocked", async || {
            call(service, "bob").send().await.unwrap().text().await.unwrap().contains("OVER_LIMIT")
                && service.metric("weir_blocked").await > 0.0
        })
        .await;
    }
    assert_eq!(admitted(&services, SECRET, 10).await, 5);
    assert!(services[0].admin("/status").await.contains("app.user"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_block_follows_its_descriptor_to_a_renamed_rule() {
    let redis = Server::start();
    let service =
        Gateway::envoy(&daily(1_000), &["--redis", &redis.url(), "--redis-timeout", "5s"]);
    let command = |line: &str| {
        let mut command = binary();
        command.args(line.split(' ')).args(["--redis", &redis.url(), "--rules"]);
        run(command.arg(service.rules_path()))
    };
    let passes = async |user| admitted(std::slice::from_ref(&service), user, 1).await == 1;
    assert_eq!(command("block app.user user=bob --for 1h").0, 0);
    eventually("it is blocked", async || !passes("bob").await).await;

    let renamed = "domain: app\ndescriptors:\n\
        - { key: user, rate_limit: { name: users, unit: day, requests_per_unit: 1000 } }\n";
    mount_rules(&service.rules_path(), renamed);
    service.until_logged("reloaded", 1).await;
    assert_eq!((passes("bob").await, passes("ada").await), (false, true));
    assert!(command("inspect users user=bob").1.contains("rule: a block"));

    let (code, printed) = command("clear users user=bob");
    assert!(code == 0 && printed.contains("ended: a block"), "{printed}");
    eventually("it is served", async || passes("bob").await).await;
}

#[tokio::test]
async fn it_pays_what_it_owes_when_it_is_stopped_and_warns_of_a_short_deadline() {
    let redis = Server::start();
    let mut services =
        [Gateway::envoy(&daily(3), &["--redis", &redis.url(), "--redis-timeout", "5s"])];
    assert_eq!(admitted(&services, "ada", 50).await, 3);
    let [service] = &mut services;
    status(
        service.get("/").header("content-type", "application/grpc").header("grpc-timeout", "20m"),
    )
    .await;
    service.until_logged("lower --redis-timeout", 1).await;
    assert_eq!(service.metric("weir_envoy_refused_calls_total").await, 1.0);

    service.process.terminate();
    eventually("it exits", async || {
        service.process.exit_status().is_some_and(|status| status.success())
    })
    .await;
    let (_, shown) = run(binary()
        .args(["inspect", "app.user", "user=ada", "--redis", &redis.url(), "--rules"])
        .arg(service.rules_path()));
    assert!(shown.contains("used: 50\n"), "{shown}");
}

#[tokio::test]
async fn idle_instances_with_a_split_rule_count_each_other_and_an_unknown_domain_is_named() {
    let redis = Server::start();
    let rules = daily(10).replace("app", "other") + "  fallback: split\n";
    let services = [(); 2].map(|()| Gateway::envoy(&rules, &["--redis", &redis.url()]));
    eventually("both are counted", async || services[0].health().await["instances"] == 2).await;
    assert_eq!(admitted(&services, "ada", 30).await, 30);
    services[0].until_logged("no rules for a call's domain", 1).await;
}

#[tokio::test]
async fn the_tls_variables_add_a_ca_and_skip_only_the_name() {
    use weir_testkit::{Certificates, Port};

    let [ours, other] = [(); 2].map(|()| Certificates::issue(&["elsewhere"]));
    let tls = Port::reserve();
    let _server = Server::start_with(&format!("{}tls-auth-clients no", ours.redis_config(&tls)));
    for (given, system, skips_name, is_healthy) in [
        (&ours, &other, "true", true),
        (&other, &ours, "true", true),
        (&other, &other, "true", false),
        (&ours, &other, "false", false),
    ] {
        let service = Gateway::envoy_with("domain: shop", |command, mount, port| {
            command.arg("--rules").arg(mount).args(["--redis-timeout", "5s"]);
            command.args(["--listen", &port.address().to_string(), "--http", "127.0.0.1:0"]);
            command.env("REDIS_URL", format!("localhost:{tls}")).env("REDIS_TLS", "true");
            command.env("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", skips_name);
            command
                .env("REDIS_TLS_CACERT", given.path("ca"))
                .env("SSL_CERT_FILE", system.path("ca"));
        });
        eventually("it has tried Redis", async || {
            let health = service.health().await;
            let is_refused = health["error"].to_string().contains("certificate");
            (health["healthy"] == true, is_refused) == (is_healthy, !is_healthy)
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_calls_are_given_up_and_share_one_bound() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&config, "server.header_timeout = '8s'").unwrap();
    let service = Gateway::envoy("domain: shop", &["--config", config.path().to_str().unwrap()]);
    let most = vec![b' '; 3_900_000];
    let stall = async |_| {
        let mut socket = tokio::net::TcpStream::connect(service.address()).await.unwrap();
        let head = b"POST /json HTTP/1.1\r\nhost: a\r\ncontent-length: 4000000\r\n\r\n";
        socket.write_all(head).await.unwrap();
        socket.write_all(&most).await.unwrap();
        let mut answer = [0; 12];
        socket.read_exact(&mut answer).await.unwrap();
        String::from_utf8_lossy(&answer[9..]).into_owned()
    };
    let small = async {
        service.until_logged("too many large calls", 1).await;
        let call = r#"{"domain":"shop","descriptors":[{}]}"#;
        status(service.client.post(service.url("/json")).body(call)).await
    };
    let (stalled, small) = tokio::join!(futures_util::future::join_all((0..100).map(stall)), small);
    let count = |status: &str| stalled.iter().filter(|it| *it == status).count();
    assert_eq!((small, count("408") + count("503")), (200, 100));
    assert!((30..=70).contains(&count("408")), "256 MiB hold 70 of them: {stalled:?}");
}

#[test]
fn it_does_not_start_with_no_rule_file() {
    let empty = tempfile::TempDir::new().unwrap();
    let flags = ["envoy", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--rules"];
    let (code, printed) = run(binary().args(flags).arg(empty.path()));
    assert!(code == 2 && printed.contains("FORCE_START_WITHOUT_INITIAL_CONFIG"), "{printed}");
}
