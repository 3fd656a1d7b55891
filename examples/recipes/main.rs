//! The recipes of `docs/recipes.md`, as `build.rs` cuts them out, on a real Cluster.

mod support;

macro_rules! recipe {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $name, ".rs"));
    };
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

mod metered {
    use crate::support::*;
    recipe!("metered-endpoint");

    #[tokio::test]
    async fn the_overrun_is_charged_and_the_client_waits_it_off() {
        let (_cluster, limiters) = two_instances().await;
        let apps = limiters.map(|limiter| app(limiter).unwrap());
        let prompt = |words| {
            from(1)
                .method("POST")
                .uri("/generate")
                .header("authorization", "Bearer a")
                .body("a ".repeat(words))
        };
        let started = std::time::Instant::now();
        assert_eq!(send(&apps[0], prompt(130)).await.status(), 200);
        let wait = retry_after(&send(&apps[1], prompt(1)).await);
        assert!(wait.as_secs() <= 4 && (wait + started.elapsed()).as_millis() >= 3_000, "{wait:?}");
        tokio::time::sleep(wait).await;
        assert_eq!(send(&apps[1], prompt(1)).await.status(), 200);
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

mod unit_test {
    recipe!("unit-test");
}
