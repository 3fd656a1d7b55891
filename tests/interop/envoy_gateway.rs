//! The service as Envoy Gateway sets it up, with real Envoy as the caller.
//!
//! Envoy Gateway itself does not run. Its variables, its kind of certificates, the shape of its rules and
//! its Envoy's TLS settings are made here, and [`XdsServer`] serves the rules.

use std::{fs, path::Path, process::Command};

use reqwest::Client;
use weir_testkit::{Port, Server, avoid_midnight, eventually};

use crate::{openssl::openssl, program::Program, proxies::app, support::*, xds_server::*};

const DOMAIN: &str = "default/eg/http";
const ROUTE: &str = "httproute/default/shop/rule/0/match/0/shop_example";
const HEADER: &str = "rule-0-match-0";

/// RSA keys in PKCS#1, and certificates with no extended key usage.
fn issue(directory: &Path) {
    let usage =
        "keyUsage=critical,digitalSignature,nonRepudiation,keyEncipherment,dataEncipherment";
    fs::write(directory.join("ext"), format!("{usage}\nsubjectAltName=DNS:localhost")).unwrap();
    for words in [
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=envoy-gateway -keyout ca.key -out ca.pem",
        "genrsa -traditional -out key.pem 2048",
        "req -new -key key.pem -subj /CN=envoy -out cert.csr",
        "x509 -req -in cert.csr -CA ca.pem -CAkey ca.key -days 2 -extfile ext -out cert.pem",
    ] {
        openssl(directory, words);
    }
    assert!(
        fs::read_to_string(directory.join("key.pem")).unwrap().contains("BEGIN RSA PRIVATE KEY")
    );
}

/// So many a day for each value of a header.
fn policy(unit: i32, requests: u32) -> Vec<Any> {
    let limit = Some(Limit { unit, requests, name: String::new() });
    let user = Descriptor { key: HEADER.to_owned(), limit, ..Descriptor::default() };
    let (key, value) = (ROUTE.to_owned(), ROUTE.to_owned());
    vec![resource(
        DOMAIN,
        vec![Descriptor { key, value, descriptors: vec![user], ..Descriptor::default() }],
    )]
}

fn service(certificates: &Path, grpc: &Port, xds: &Port, redis: &Server) -> Gateway {
    let [ca, cert, key] =
        ["ca.pem", "cert.pem", "key.pem"].map(|name| certificates.join(name).display().to_string());
    let service = Gateway::ratelimit(&[
        ("RUNTIME_ROOT", "/data"),
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_IGNOREDOTFILES", "true"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("LOG_LEVEL", "info"),
        ("USE_STATSD", "false"),
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &format!("localhost:{}", xds.number())),
        ("CONFIG_GRPC_XDS_NODE_ID", NODE),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &cert),
        ("GRPC_SERVER_TLS_KEY", &key),
        ("GRPC_SERVER_TLS_CA_CERT", &ca),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &cert),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &key),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &ca),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", &redis.address().to_string()),
        ("PROMETHEUS_MAPPER_YAML", "/etc/statsd-exporter/conf.yaml"),
        // These are the test's own.
        ("GRPC_PORT", &grpc.number().to_string()),
        ("GRPC_MAX_CONNECTION_AGE", "1s"),
        ("WEIR_REDIS_TIMEOUT", "5s"),
    ]);
    service.listening()
}

/// It answers 500 if a call to the service fails.
async fn envoy(certificates: &Path, services: &[Port]) -> Program {
    let endpoint = |port: &Port| {
        format!(
            "{{ endpoint: {{ address: {{ socket_address: {{ address: 127.0.0.1, port_value: {port} }} }} }} }}"
        )
    };
    let port = Port::reserve();
    let config = include_str!("envoy_gateway.yaml")
        .replace("PORT", &port.number().to_string())
        .replace("APP", &app().await)
        .replace("DOMAIN", DOMAIN)
        .replace("ROUTE", ROUTE)
        .replace("HEADER", HEADER)
        .replace("ENDPOINTS", &services.iter().map(endpoint).collect::<Vec<_>>().join(", "))
        .replace("CERTIFICATES", &certificates.display().to_string());
    let mut command = Command::new("envoy");
    command.args(["-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart"]);
    Program::beside(&[("envoy.yaml", &config)], command, port)
}

async fn admitted(envoy: &Program, user: &str, tries: usize) -> usize {
    let (client, mut admitted) = (Client::builder().no_proxy().build().unwrap(), 0);
    for _ in 0..tries {
        let code = status(client.get(envoy.url()).header("x-user", user)).await;
        assert!([200, 429].contains(&code), "{code}: {}", envoy.log());
        admitted += usize::from(code == 200);
    }
    admitted
}

#[tokio::test(flavor = "multi_thread")]
async fn envoy_is_limited_over_tls_by_rules_from_xds_whatever_becomes_of_their_server() {
    avoid_midnight();
    let (directory, xds, mut redis) =
        (tempfile::tempdir().unwrap(), Port::reserve(), Server::start());
    let (certificates, ports) = (directory.path(), [(); 2].map(|()| Port::reserve()));
    issue(certificates);
    let server = XdsServer::start(xds.address(), Some(certificates));
    server.set("1", policy(DAY, 5));
    let services = ports.each_ref().map(|grpc| service(certificates, grpc, &xds, &redis));
    let all_log = async |text, times| {
        for service in &services {
            service.until_logged(text, times).await;
        }
    };
    all_log("reloaded", 1).await;
    let envoy = envoy(certificates, &ports).await;
    assert_eq!(admitted(&envoy, "ada", 20).await, 5);
    let series =
        format!(r#"over_limit{{domain="{DOMAIN}",key1="{ROUTE}_{ROUTE}",key2="{HEADER}"}}"#);
    let over = [services[0].metric(&series).await, services[1].metric(&series).await];
    assert!(over[0] + over[1] == 15.0 && !over.contains(&0.0), "{over:?}");
    assert!(!services[0].log().contains("ignored"), "{}", services[0].log());

    server.set("2", policy(0, 50));
    all_log("the old limits stay", 1).await;
    assert_eq!(admitted(&envoy, "bob", 20).await, 5);

    drop(server);
    all_log("the last rules stay", 1).await;
    assert_eq!(admitted(&envoy, "eve", 20).await, 5);

    let server = XdsServer::start(xds.address(), Some(certificates));
    server.set("1", policy(DAY, 8));
    all_log("reloaded", 2).await;
    assert_eq!(admitted(&envoy, "ivy", 20).await, 8);

    // Connections grow old and are replaced meanwhile, and no call fails.
    let start = std::time::Instant::now();
    eventually("some ages have passed", async || {
        admitted(&envoy, "ivy", 4).await == 0 && start.elapsed().as_secs() >= 5
    })
    .await;

    redis.kill();
    assert_eq!(admitted(&envoy, "joe", 40).await, 2 * 8);

    server.set("2", Vec::new());
    all_log("reloaded", 3).await;
    assert_eq!(admitted(&envoy, "ada", 20).await, 20);
}
