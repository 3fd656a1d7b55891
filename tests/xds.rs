//! The Envoy service with its rules from an xDS server.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::json;
use weir_testkit::{Certificates, Cluster, Port, Server, avoid_midnight, eventually};

use crate::{support::*, xds_server::*};

fn daily(key: &str, requests: u32) -> Descriptor {
    avoid_midnight();
    let limit = Some(Limit { unit: DAY, requests, name: format!("{key}-daily") });
    Descriptor { key: key.to_owned(), limit, ..Descriptor::default() }
}

fn rules(requests: u32) -> Vec<Any> {
    vec![resource("app", vec![daily("user", requests)])]
}

fn variables(server: &str) -> Vec<(&str, &str)> {
    vec![
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", server),
        ("CONFIG_GRPC_XDS_NODE_ID", NODE),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
    ]
}

fn launch(server: &Port, more: &[(&str, &str)]) -> Gateway {
    Gateway::ratelimit(&[&variables(&server.address().to_string()), more].concat())
}

async fn admitted(service: &Gateway, key: &str, value: &str, tries: usize) -> usize {
    let call = json!({ "domain": "app", "descriptors": [{ "entries": [{ "key": key, "value": value }] }] });
    let mut admitted = 0;
    for _ in 0..tries {
        let answer = service.client.post(service.url("/json")).body(call.to_string());
        admitted += usize::from(status(answer).await == 200);
    }
    admitted
}

async fn until_connected(service: &Gateway, connected: f64) {
    eventually("the gauge follows", async || {
        service.metric("weir_xds_connected").await == connected
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_is_healthy_before_any_rules_and_then_follows_each_whole_set() {
    let port = Port::reserve();
    let service = launch(&port, &[]).listening();
    assert_eq!(status(service.get("/healthcheck")).await, 200);
    assert!(service.log().contains("nothing is limited until"), "{}", service.log());
    assert!(service.admin("/metrics").await.contains("weir_xds_connected 0"));
    assert_eq!(admitted(&service, "user", "ada", 5).await, 5);

    let server = XdsServer::start(port.address(), None);
    // A window counts denied hits too, so the second set finds 3 used.
    let sets = [(rules(2), 3, 2), (rules(6), 9, 3), (vec![], 9, 9)];
    for (round, (resources, tries, expected)) in (1..).zip(sets) {
        server.push(&round.to_string(), resources, 1).await;
        service.until_logged("reloaded", round).await;
        assert_eq!(admitted(&service, "user", "ada", tries).await, expected, "{round}");
    }
    until_connected(&service, 1.0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_the_split_fallback_instances_count_each_other_before_they_have_rules() {
    let (port, redis) = (Port::reserve(), Server::start());
    let settings = [("WEIR_FALLBACK", "split"), ("WEIR_REDIS_URL", &*redis.url())];
    let services = [(); 2].map(|()| launch(&port, &settings)).map(Gateway::listening);
    for service in &services {
        eventually("both are counted", async || service.health().await["instances"] == 2).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_resource_is_refused_with_its_cause_and_the_old_rules_stay() {
    let port = Port::reserve();
    let server = XdsServer::start(port.address(), None);
    server.set("good", rules(2));
    let service = launch(&port, &[("FORCE_START_WITHOUT_INITIAL_CONFIG", "false")]).listening();

    let no_unit =
        Descriptor { limit: Some(Limit { unit: 99, ..Limit::default() }), ..daily("b", 1) };
    let deep = (0..200)
        .fold(daily("a", 1), |inner, _| Descriptor { descriptors: vec![inner], ..daily("a", 1) });
    let bad = [
        (
            resource("other", vec![daily("a", 1), no_unit]),
            r#"resource "other": descriptor 2: invalid rate limit unit"#,
        ),
        (resource("other", vec![daily("", 1)]), "descriptor 1: the descriptor has an empty key"),
        (resource("other", vec![daily("a", 1), daily("a", 2)]), "duplicate descriptor"),
        (resource("app", vec![]), "duplicate domain"),
        (resource("", vec![]), "the domain is missing"),
        (resource("other", vec![deep]), "recursion limit"),
        (Any { type_url: TYPE.to_owned(), value: vec![0xff] }, "resource 2: failed to decode"),
        (Any { type_url: "a/Cluster".to_owned(), value: vec![] }, "not a RateLimitConfig"),
    ];
    for (round, (resource, cause)) in bad.into_iter().enumerate() {
        server.set(&round.to_string(), [rules(9), vec![resource]].concat());
        let is_refusal = |asked: &Asked| {
            asked.version == "good"
                && asked.error.as_ref().is_some_and(|it| it.message.contains(cause))
        };
        eventually(cause, async || server.asked().iter().any(is_refusal)).await;
        service.until_logged("the old limits stay", round + 1).await;
        assert_eq!(admitted(&service, "user", cause, 9).await, 2, "{cause}");
    }
    assert_eq!(service.metric("weir_reload_failed").await, 1.0);

    // The server sends refused rules again at once. That must not become a busy loop.
    let (before, start) = (server.asked().len(), Instant::now());
    eventually("it refuses again", async || server.asked().len() >= before + 3).await;
    assert!(start.elapsed() >= Duration::from_secs(1));
    assert_eq!(service.log().matches("not a RateLimitConfig").count(), 1);

    server.push("mended", rules(4), 1).await;
    eventually("it is well", async || service.metric("weir_reload_failed").await == 0.0).await;
    assert_eq!(admitted(&service, "user", "ada", 9).await, 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn rules_outlast_the_server_whose_next_life_may_use_the_same_version() {
    let port = Port::reserve();
    let (server, service) = (XdsServer::start(port.address(), None), launch(&port, &[]));
    server.set("1", rules(2));
    let service = service.listening();
    until_connected(&service, 1.0).await;
    drop(server);
    until_connected(&service, 0.0).await;
    assert_eq!(admitted(&service, "user", "ada", 3).await, 2);

    let server = XdsServer::start(port.address(), None);
    server.push("1", rules(6), 1).await;
    until_connected(&service, 1.0).await;
    assert_eq!(admitted(&service, "user", "ada", 9).await, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn unless_forced_it_takes_no_call_before_its_rules_and_can_be_stopped_meanwhile() {
    let port = Port::reserve();
    let (server, silent) = (XdsServer::start(port.address(), None), Port::reserve());
    server.set("empty", Vec::new());
    let mut stopped = launch(&silent, &[("FORCE_START_WITHOUT_INITIAL_CONFIG", "")]);
    let service = launch(&port, &[("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "true")]);
    for waiting in [&stopped, &service] {
        waiting.until_logged("waiting for the xDS server", 1).await;
        assert!(waiting.get("/healthcheck").send().await.is_err());
    }
    stopped.process.terminate();
    eventually("it exits", async || stopped.process.exit_status().is_some_and(|it| it.success()))
        .await;
    server.set("1", rules(2));
    assert_eq!(admitted(&service.listening(), "user", "ada", 9).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_server_with_the_right_certificate_is_followed_and_ours_may_be_replaced() {
    let (port, right, wrong) = (
        Port::reserve(),
        Certificates::issue(&["envoy-gateway"]),
        Certificates::issue(&["envoy-gateway"]),
    );
    let server = XdsServer::start(port.address(), Some(right.directory()));
    server.set("1", rules(2));
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| wrong.path(name).display().to_string());
    let with_name = |name| {
        let tls = [
            ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
            ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &ca),
            ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", name),
            ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &cert),
            ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &key),
        ];
        launch(&port, &tls)
    };
    let (service, misnamed) = (with_name("envoy-gateway"), with_name(""));
    for refusing in [&service, &misnamed] {
        refusing.until_logged("invalid peer certificate", 1).await;
    }
    assert!(server.asked().is_empty());

    for name in ["ca", "cert", "key"] {
        fs::write(wrong.path(name), right.pem(name)).unwrap();
    }
    misnamed.until_logged("not valid for name", 1).await;
    service.until_logged("reloaded", 1).await;
    assert_eq!(admitted(&service.listening(), "user", "ada", 9).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_share_counts_and_a_command_gets_its_rules_from_the_server() {
    let (port, cluster) = (Port::reserve(), Cluster::start());
    let (server, redis) = (XdsServer::start(port.address(), None), cluster.url());
    server.set("1", rules(3));
    let more = [
        ("REDIS_URL", &*redis),
        ("WEIR_REDIS_TIMEOUT", "5s"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "false"),
    ];
    let [first, second] = [(); 2].map(|()| launch(&port, &more).listening());
    assert_eq!(
        admitted(&first, "user", "ada", 2).await + admitted(&second, "user", "ada", 9).await,
        3
    );

    let mut block = binary();
    block.envs(variables(&port.address().to_string())).envs(more);
    let (code, printed) = run(block.args(["block", "user-daily", "user=bob", "--for", "1h"]));
    assert_eq!(code, 0, "{printed}");
    let is_blocked = async || {
        admitted(&second, "user", "bob", 1).await;
        second.metric("weir_blocked_total").await > 0.0
    };
    eventually("bob is blocked", is_blocked).await;

    drop(server);
    let (code, printed) = run(&mut block);
    assert!(code != 0 && printed.contains("cannot get the rules from"), "{printed}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_variable_says_what_decides_without_redis() {
    let (port, redis) = (Port::reserve(), Server::stopped(""));
    let (server, url) = (XdsServer::start(port.address(), None), redis.url());
    server.set("1", rules(2));
    for (fallback, expected) in [("", 2), ("allow", 9), ("Deny", 0)] {
        let service =
            launch(&port, &[("REDIS_URL", &url), ("WEIR_FALLBACK", fallback)]).listening();
        until_connected(&service, 1.0).await;
        assert_eq!(admitted(&service, "user", "ada", 9).await, expected, "{fallback}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_dashboards_counters_go_by_domain_and_key_and_show_no_secret() {
    let port = Port::reserve();
    let server = XdsServer::start(port.address(), None);
    let route = Descriptor { value: "route".to_owned(), ..daily("route", 10) };
    let customer =
        Descriptor { value: "sk_live_4242".to_owned(), shadow_mode: true, ..daily("key", 1) };
    server.set("1", vec![resource("app", vec![route, customer])]);
    let service = launch(&port, &[]).listening();
    until_connected(&service, 1.0).await;
    assert_eq!(admitted(&service, "route", "route", 13).await, 10);
    assert_eq!(admitted(&service, "key", "sk_live_4242", 3).await, 3);

    let names = ["total_hits", "within_limit", "near_limit", "over_limit", "shadow_mode"];
    for (key, counts) in [("route_route", [13, 10, 2, 3, 0]), ("key", [3, 1, 1, 2, 2])] {
        for (name, count) in names.into_iter().zip(counts) {
            let series =
                format!(r#"ratelimit_service_rate_limit_{name}{{domain="app",key1="{key}"}}"#);
            assert_eq!(service.metric(&series).await, f64::from(count), "{series}");
        }
    }
    assert!(!(service.admin("/metrics").await + &service.log()).contains("sk_live"));
}
