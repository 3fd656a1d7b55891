//! The shipped configs of the proxies that ask for a verdict, each in front of two instances.
//!
//! Addresses are changed, and the limit, to ten requests that do not come back. nginx gets two
//! settings that its users often add.

use std::{
    fs,
    net::IpAddr,
    process::Command,
    time::{Duration, Instant},
};

use axum::{Router, routing::any};
use bytes::Bytes;
use reqwest::{Client, RequestBuilder, StatusCode};
use weir_testkit::{Port, Server, eventually, in_three_tries};

use crate::{program::Program, support::*};

/// More settings of the limit, which a forged header could turn to its use.
const WAYS_AROUND: &str = "plan_from = 'header:x-plan'
plans = { pro = { rate = '1000/s' } }
except_paths = ['/other']
methods = ['POST']
hosts = ['127.0.0.1']
";

struct Site {
    proxy: Program,
    instances: [Gateway; 2],
    redis: Server,
}

#[derive(Clone, Copy, PartialEq)]
enum Timing {
    /// So long that a noisy machine causes no fallback.
    Patient,
    AsShipped,
}

fn shipped(path: &str) -> String {
    fs::read_to_string(root().join("deploy").join(path))
        .unwrap()
        .replace("192.0.2.254", "127.0.0.4")
}

#[track_caller]
fn changed(text: String, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(text, |text, (from, to)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    })
}

/// The port of an app that answers with the length of the body.
pub(crate) async fn app() -> String {
    let app = Router::new().route("/a/forbidden", any(async || StatusCode::FORBIDDEN));
    let line = upstream(app.fallback(any(async |body: Bytes| body.len().to_string()))).await;
    line.rsplit(':').next().unwrap().trim_end_matches(['\'', '\n']).to_owned()
}

fn instance(proxy: &str, redis: &Server, timing: Timing) -> Gateway {
    let url = redis.url();
    let mut flags = vec!["--redis", &url];
    if timing == Timing::Patient {
        flags.extend(["--redis-timeout", "5s"]);
    }
    let limit = [("10/s", "1/h"), (" 20\n", " 10\n")];
    match proxy {
        "envoy" => Gateway::envoy(&changed(shipped("envoy/rules.yaml"), &limit), &flags),
        _ => {
            let config = changed(shipped(&format!("{proxy}/weir.toml")), &limit) + WAYS_AROUND;
            Gateway::start_with(Some(&config), &flags)
        }
    }
}

async fn site(name: &str, timing: Timing) -> Site {
    // Envoy goes by the number of balancers, and not by their addresses.
    let (name, hops) = name.split_once(" behind").map_or((name, 0), |(name, _)| (name, 1));
    let (redis, app, port, inner) =
        (Server::start(), app().await, Port::reserve(), Port::reserve());
    let instances = [(); 2].map(|()| instance(name, &redis, timing));
    let [first, second] =
        instances.each_ref().map(|instance| instance.address().port().to_string());
    // Each with what stands before it, so that no new number is taken for an old one.
    let ports = |text: String, before: &str, after: &str| {
        let pairs = [("8081", &first), ("8082", &second), ("3000", &app)]
            .map(|(from, to)| [format!("{before}{from}{after}"), format!("{before}{to}{after}")]);
        changed(text, &pairs.each_ref().map(|[from, to]| (from.as_str(), to.as_str())))
    };
    let (listen, inner_address) = (port.address().to_string(), inner.address().to_string());
    let mut command = Command::new(name);
    let proxy = match name {
        "nginx" => Program::nginx(|port| {
            changed(
                ports(shipped("nginx/nginx.conf").replace(":3000;", ":3000 ;"), ":", " "),
                &[
                    ("listen 8000", &format!("listen {}", port.address())),
                    (
                        "error_page",
                        "client_max_body_size 50m; proxy_intercept_errors on; error_page",
                    ),
                ],
            )
        }),
        "traefik" => {
            let inner = [("127.0.0.1:8090", inner_address.as_str())];
            let settings = changed(
                shipped("traefik/traefik.yml"),
                &[(" :8000", &format!(" {listen}")), inner[0]],
            );
            let routes = changed(ports(shipped("traefik/routes.yml"), ":", "\n"), &inner);
            command.args(["--configFile", "traefik.yml"]);
            Program::beside(&[("traefik.yml", &settings), ("routes.yml", &routes)], command, port)
        }
        "caddy" => {
            let site = format!(":{} {{\nbind 127.0.0.1", port.number());
            let config = ports(shipped("caddy/Caddyfile").replace(":3000\n", ":3000 \n"), ":", " ");
            command.arg("run");
            Program::beside(
                &[(
                    "Caddyfile",
                    &changed(config, &[(":8000 {", &site), ("servers {", "admin off\nservers {")]),
                )],
                command,
                port,
            )
        }
        _ => {
            let listen = format!("127.0.0.1, port_value: {}", port.number());
            let timeout = if timing == Timing::Patient { "10s" } else { "0.02s" };
            let config = changed(
                ports(shipped("envoy/envoy.yaml"), "port_value: ", " "),
                &[
                    ("0.0.0.0, port_value: 8000", &listen),
                    ("0.02s", timeout),
                    ("hops: 0", &format!("hops: {hops}")),
                ],
            );
            command.args(["-c", "envoy.yaml", "--disable-hot-restart", "--concurrency", "1"]);
            Program::beside(&[("envoy.yaml", &config)], command, port)
        }
    };
    let site = Site { proxy, instances, redis };
    // Traefik listens before it has its routes, and each has yet to connect to both instances.
    eventually("the site answers", async || {
        site.statuses(9, 4).await.iter().all(|status| [200, 429].contains(status))
    })
    .await;
    site
}

impl Site {
    /// From 127.0.0.`client`.
    fn request(&self, client: u8, body: &'static str) -> RequestBuilder {
        let client = Client::builder().no_proxy().local_address(IpAddr::from([127, 0, 0, client]));
        client.build().unwrap().post(self.proxy.url() + "a%20b?c=d").body(body)
    }

    async fn assert_decides(&self, name: &str) {
        let statuses = self.statuses(2, 4).await;
        assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{name}: {statuses:?}");
    }

    async fn statuses(&self, client: u8, times: usize) -> Vec<u16> {
        let (request, mut statuses) = (self.request(client, ""), Vec::new());
        for _ in 0..times {
            statuses.push(status(request.try_clone().unwrap()).await);
        }
        statuses
    }
}

async fn holds_one_budget_against_forgery(name: &str) {
    let site = site(name, Timing::Patient).await;
    let first = site.request(2, "hello").send().await.unwrap();
    let told = match name {
        "envoy" => Some("x-ratelimit-remaining"),
        "traefik" => None,
        _ => Some("ratelimit"),
    };
    assert!(told.is_none_or(|header| first.headers().contains_key(header)), "{first:?}");
    assert_eq!(first.text().await.unwrap(), "5");
    assert_eq!(
        site.statuses(2, 19).await,
        [vec![200; 9], vec![429; 10]].concat(),
        "{}",
        site.proxy.log()
    );
    for instance in &site.instances {
        assert!(instance.metric(r#"outcome="allowed""#).await >= 4.0);
    }

    let denial = site.request(2, "hello").send().await.unwrap();
    let wait: u64 = denial.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((3_000..=3_600).contains(&wait), "{wait}");

    for (header, value) in [
        ("x-forwarded-for", "127.0.0.3"),
        ("x-real-ip", "127.0.0.3"),
        ("x-envoy-external-address", "127.0.0.3"),
        ("x-forwarded-uri", "/other"),
        ("x-forwarded-method", "GET"),
        ("x-forwarded-host", "other"),
        ("x-original-uri", "/other"),
        ("x-plan", "pro"),
        ("connection", "x-forwarded-for"),
        ("content-type", "application/grpc"),
        ("content-type", "application/connect+json"),
    ] {
        let forged = site.request(2, "hello").header(header, value).send().await.unwrap();
        // Envoy itself denies a gRPC call with a 200.
        let is_denied = forged.status() == 429 || forged.headers().contains_key("grpc-status");
        assert!(
            is_denied || (header == "connection" && forged.status() == 400),
            "{header}: {forged:?}"
        );
        assert_ne!(forged.text().await.unwrap(), "5");
    }
    assert_eq!(site.statuses(3, 11).await, [vec![200; 10], vec![429]].concat());
}

async fn limits_with_redis_frozen(name: &str) {
    in_three_tries(async || {
        let site = site(name, Timing::AsShipped).await;
        site.redis.process().freeze();
        // Long enough for the instances to want their rules refreshed too.
        tokio::time::sleep(Duration::from_millis(2_100)).await;
        let statuses = site.statuses(2, 60).await;
        let count = |wanted| statuses.iter().filter(|status| **status == wanted).count();
        assert!(count(200) <= 20, "{statuses:?}");
        // Each instance has the whole quota. Envoy's 500 is for an answer that was late.
        if (count(200), count(429)) == (20, 40) { Ok(()) } else { Err(format!("{statuses:?}")) }
    })
    .await;
}

macro_rules! for_each_proxy {
    ($($proxy:ident),+) => {$(
        mod $proxy {
            #[tokio::test(flavor = "multi_thread")]
            async fn holds_one_budget_against_forgery() {
                super::holds_one_budget_against_forgery(stringify!($proxy)).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn limits_with_redis_frozen() {
                super::limits_with_redis_frozen(stringify!($proxy)).await;
            }
        }
    )+};
}

for_each_proxy!(nginx, traefik, caddy, envoy);

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_client_keeps_its_403_behind_nginx() {
    let site = site("nginx", Timing::Patient).await;
    let block = format!("block per-client 127.0.0.2 --for 1h --redis {}", site.redis.url());
    assert_eq!(site.instances[0].command(&block).0, 0);
    eventually("it is blocked", async || site.statuses(2, 2).await == [403; 2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nginx_passes_a_large_upload_and_the_app_s_own_403() {
    let site = site("nginx", Timing::Patient).await;
    let upload = site.request(2, "").body(vec![0; 2_000_000]).send().await.unwrap();
    assert_eq!(upload.text().await.unwrap(), "2000000");
    let client = Client::builder().no_proxy().build().unwrap();
    assert_eq!(status(client.post(site.proxy.url() + "a/forbidden")).await, 403);
}

/// The test is the balancer, at 127.0.0.4. It passes on what its clients send.
#[tokio::test(flavor = "multi_thread")]
async fn behind_a_balancer_each_client_has_its_bucket_and_cannot_leave_it() {
    for name in ["nginx", "traefik", "caddy", "envoy behind a balancer"] {
        let site = site(name, Timing::Patient).await;
        let from = |hops: &str| site.request(4, "").header("x-forwarded-for", hops);
        for client in ["192.0.2.1", "192.0.2.2"] {
            for expected in [vec![200; 10], vec![429]].concat() {
                assert_eq!(status(from(client)).await, expected, "{name}: {client}");
            }
        }
        assert_eq!(status(from("192.0.2.9, 192.0.2.1")).await, 429, "{name}");
        for (header, value) in [
            ("x-forwarded-uri", "/other"),
            ("x-forwarded-method", "GET"),
            ("x-forwarded-host", "other"),
            ("x-plan", "pro"),
        ] {
            let forged = from("192.0.2.1").header(header, value);
            assert_eq!(status(forged).await, 429, "{name}: {header}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_proxy_goes_on_with_one_instance_and_fails_closed_with_none() {
    for name in ["nginx", "traefik", "caddy", "envoy"] {
        let mut site = site(name, Timing::Patient).await;
        site.instances[0].process.terminate();
        while site.instances[0].process.exit_status().is_none() {
            site.assert_decides(name).await;
        }
        site.assert_decides(name).await;
        site.instances[1].process.terminate();
        eventually(name, async || site.statuses(3, 2).await.iter().all(|status| *status >= 500))
            .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hung_instance_costs_a_forward_auth_request_its_timeout_and_not_its_answer() {
    for name in ["nginx", "traefik", "caddy"] {
        let site = site(name, Timing::Patient).await;
        site.instances[0].process.freeze();
        let started = Instant::now();
        site.assert_decides(name).await;
        assert!(started.elapsed() < Duration::from_secs(25), "{name} waited for its own default");

        // As in a rolling restart, it is needed again soon after it has failed.
        site.instances[0].process.thaw();
        tokio::time::sleep(Duration::from_secs(2)).await;
        site.instances[1].process.terminate();
        site.assert_decides(name).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn caddy_passes_a_query_that_a_uri_cannot_hold() {
    let site = site("caddy", Timing::Patient).await;
    let address = site.proxy.url().replace("http://", "").replace('/', "");
    let mut socket = std::net::TcpStream::connect(address).unwrap();
    let request = b"POST /a?q=\"x\" HTTP/1.0\r\nhost: 127.0.0.1\r\n\r\n";
    std::io::Write::write_all(&mut socket, request).unwrap();
    let answer = std::io::read_to_string(socket).unwrap();
    // The app may refuse it. Only an answer that was allowed is told of its limits.
    assert!(answer.to_lowercase().contains("ratelimit-policy"), "{answer}");
}
