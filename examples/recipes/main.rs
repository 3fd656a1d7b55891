//! The code of `docs/guides`, as `build.rs` cuts them out, on a real Cluster.

mod support;

macro_rules! recipe {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
    };
}

mod metering;
mod prometheus;

mod single_routes {
    use crate::support::*;
    recipe!("single-routes");

    #[tokio::test]
    async fn each_route_has_its_own_limit_across_instances() {
        let (_cluster, limiters) = two_instances().await;
        let apps = limiters.map(|limiter| app(limiter).unwrap());
        for (method, path, admitted) in
            [("GET", "/search", 5), ("POST", "/signup", 2), ("GET", "/", 20)]
        {
            let request = |_| from(1).method(method).uri(path).body(String::new());
            assert_eq!(count(&at_once(&apps, 20, request).await.0, 200), admitted, "{path}");
        }
    }
}

mod saas {
    use crate::support::*;
    recipe!("saas-plans");

    #[tokio::test]
    async fn plans_allowances_and_the_ip_limit_hold_across_instances() {
        let (_cluster, limiters) = two_instances().await;
        let apps = limiters.map(|limiter| app(limiter).unwrap());
        let keyed = |host, key: &str| from(host).header("x-api-key", key).body(String::new());

        for (host, key, rate, daily) in [(1, "free-key", 2, 1_000), (2, "paid-key", 50, 100_000)] {
            let (statuses, elapsed) = at_once(&apps, 90, |_| keyed(host, key)).await;
            let admitted = count(&statuses, 200);
            assert!(
                admitted >= rate && admitted as f64 <= rate as f64 * (1.0 + elapsed),
                "{key}: {admitted}"
            );
            assert_eq!(admitted + count(&statuses, 429), 90);

            let response = send(&apps[0], keyed(host, key)).await;
            let fields = ["ratelimit-policy", "ratelimit"]
                .map(|name| response.headers()[name].to_str().unwrap());
            assert!(
                fields[0].contains(&format!(r#""daily";q={daily};w=86400, "database";q=5000;w=1"#))
            );
            let left: usize = fields[1]
                .split(r#""daily";r="#)
                .nth(1)
                .unwrap()
                .split(';')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            assert!(
                (daily - admitted - 1..=daily).contains(&left),
                "denied requests are free: {left}"
            );
        }

        let (statuses, elapsed) = at_once(&apps, 400, |n| keyed(3, &format!("invented-{n}"))).await;
        let looked_up = count(&statuses, 401);
        assert!(looked_up >= 100 && looked_up as f64 <= 100.0 * (1.0 + elapsed), "{looked_up}");
        assert_eq!(looked_up + count(&statuses, 429), 400);
    }
}

mod login {
    use crate::support::*;
    recipe!("login-form");

    #[tokio::test]
    async fn successes_are_free_and_a_hundred_parallel_guesses_get_five_tries() {
        let (_cluster, limiters) = two_instances().await;
        let apps = limiters.map(app);
        let form = |host, account: &str, password: &str| {
            let request = from(host).method("POST").uri("/login");
            let request = request.header("content-type", "application/x-www-form-urlencoded");
            request.body(format!("account={account}&password={password}"))
        };
        for _ in 0..8 {
            assert_eq!(send(&apps[0], form(1, "ada", "correct+horse")).await.status(), 200);
        }
        let (statuses, elapsed) =
            at_once(&apps, 100, |n| form(1, ["ada", "+ADA"][n / 50], "guess")).await;
        assert_eq!((count(&statuses, 401), count(&statuses, 429)), (5, 95));
        let wait = retry_after(&send(&apps[1], form(1, "ada", "correct+horse")).await);
        assert!((170.0 - elapsed..=180.0).contains(&wait.as_secs_f64()), "{wait:?}");
        assert_eq!(send(&apps[0], form(2, "ada", "correct+horse")).await.status(), 200);
        assert_eq!(send(&apps[0], form(1, "bob", "guess")).await.status(), 401);
    }
}

mod grpc {
    use tonic::{Code, transport::Channel};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    use crate::support::*;
    recipe!("grpc-methods");

    #[tokio::test]
    async fn each_method_has_its_own_limit_across_instances() {
        let (_cluster, limiters) = two_instances().await;
        let mut clients = limiters.map(|limiter| {
            let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
            let url = format!("http://{}", incoming.local_addr().unwrap());
            tokio::spawn(serve(limiter, incoming));
            HealthClient::new(Channel::from_shared(url).unwrap().connect_lazy())
        });
        for call in 0..7 {
            let client = &mut clients[call % 2];
            let check =
                client.check(HealthCheckRequest::default()).await.err().map(|status| status.code());
            let watch =
                client.watch(HealthCheckRequest::default()).await.err().map(|status| status.code());
            assert_eq!(
                [check, watch],
                [5, 2].map(|limit| (call >= limit).then_some(Code::ResourceExhausted))
            );
        }
    }
}

mod one_grpc_service {
    use tonic::{Code, transport::Channel};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    use crate::support::two_instances;
    recipe!("one-grpc-service");

    #[tokio::test]
    async fn the_service_keeps_its_name_and_has_its_limit() {
        let (_cluster, [limiter, _]) = two_instances().await;
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        tokio::spawn(serve(limiter, incoming));
        let mut client = HealthClient::new(Channel::from_shared(url).unwrap().connect_lazy());
        for call in 0..7 {
            let error = client.check(HealthCheckRequest::default()).await.err();
            assert_eq!(error.map(|it| it.code()), (call >= 5).then_some(Code::ResourceExhausted));
        }
    }
}

mod shadow {
    use crate::support::*;
    recipe!("shadow-mode");

    #[tokio::test]
    async fn it_shows_whom_it_would_deny_and_is_then_enforced() {
        let (_cluster, [limiter, _]) = two_instances().await;
        let log = Log::capture();
        let layer = try_out(limiter).unwrap();
        let app = axum::Router::new().fallback(()).layer(layer.clone());
        let search = async |host| send(&app, from(host).uri("/search").body(String::new())).await;
        for host in [1, 1, 1, 1, 2] {
            let response = search(host).await;
            assert!(response.status() == 200 && !response.headers().contains_key("ratelimit"));
        }
        let log = log.text();
        assert!(log.matches("would deny").count() == 1 && log.contains("203.0.113.1"), "{log}");
        enforce(&layer).unwrap();
        assert_eq!([search(1).await.status(), search(2).await.status()], [429, 200]);
    }
}

mod another_region {
    use weir_testkit::{Fault, Proxy, Server};

    use crate::support::*;
    recipe!("redis-in-another-region");

    #[tokio::test]
    async fn requests_do_not_wait_for_redis_and_the_limit_holds() {
        use axum::{Extension, routing::get};
        use tower_weir::Decisions;

        let server = Server::start();
        let link = Proxy::start(server.address());
        link.set(Fault::Delay(Duration::from_millis(80)));
        let (limiter, layer) = far_away(&link.url()).await.unwrap();
        let source = async |Extension(decisions): Extension<Decisions>| {
            [("source", format!("{:?}", decisions.get("api").unwrap().source()))]
        };
        let app = axum::Router::new().route("/", get(source)).layer(layer);

        for _ in 0..20 {
            let response = send(&app, from(1).body(String::new())).await;
            assert_eq!(response.headers()["source"], "Overdraft");
        }
        let started = std::time::Instant::now();
        limiter.flush(Duration::from_secs(30)).await.unwrap();
        let (statuses, _) =
            at_once(&[app.clone(), app], 200, |_| from(1).body(String::new())).await;
        let refilled = 1 + (started.elapsed().as_secs_f64() * 100.0 / 60.0).ceil() as usize;
        assert!((80..=80 + refilled).contains(&count(&statuses, 200)), "{statuses:?}");
    }
}

mod shutdown {
    use tower_weir::{Limit, Policy, Quota, RateLimitLayer, key};

    use crate::support::*;
    recipe!("shutdown");

    #[tokio::test]
    async fn the_last_refund_has_reached_redis_when_it_returns() {
        let (_cluster, [limiter, other]) = two_instances().await;
        let limit = Limit::new("api", Quota::per_day(9)).key(key::global());
        let policy =
            Policy::builder().limit(limit.refund_on(|status| status == 404)).build().unwrap();
        let app = axum::Router::new().route("/", axum::routing::get(()));
        let app = app.layer(RateLimitLayer::new(limiter.clone(), policy.clone()));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let traffic = async move {
            let client = reqwest::Client::builder().no_proxy().build().unwrap();
            for path in ["/", "/", "/missing"] {
                client.get(format!("{url}{path}")).send().await.unwrap();
            }
        };
        serve(listener, app, limiter, traffic).await.unwrap();
        let bucket = policy.bucket("api", tower_weir::Identity::global()).unwrap();
        assert_eq!(other.inspect(&bucket).await.unwrap().used(), 2);
    }
}

mod short_lived {
    recipe!("short-lived-process");

    #[test]
    fn of_six_runs_three_do_their_job() {
        let (cluster, mut jobs) = (weir_testkit::Cluster::start(), 0);
        for _ in 0..6 {
            let runtime = tokio::runtime::Runtime::new().unwrap();
            runtime.block_on(run_once(&cluster.url(), || jobs += 1)).unwrap();
        }
        assert_eq!(jobs, 3);
    }
}

mod unit_test {
    recipe!("unit-test");
}

mod grpc_tenants {
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

    use crate::support::two_instances;
    recipe!("grpc-tenants");

    #[tokio::test]
    async fn each_tenant_of_one_address_has_its_own_bucket() {
        let (_cluster, [limiter, _]) = two_instances().await;
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let url = format!("http://{}", incoming.local_addr().unwrap());
        tokio::spawn(serve(limiter, incoming));
        let channel = tonic::transport::Channel::from_shared(url).unwrap().connect().await.unwrap();
        for tenant in ["acme", "initech"] {
            let mut served = 0;
            for _ in 0..8 {
                let mut call = Request::new(HealthCheckRequest::default());
                call.metadata_mut().insert("x-token", tenant.parse().unwrap());
                served += u32::from(HealthClient::new(channel.clone()).check(call).await.is_ok());
            }
            assert_eq!(served, 5, "{tenant}");
        }
    }
}
