//! What is shipped beside the code agrees with the gateway.

use std::{collections::BTreeSet, fs};

use weir_testkit::{Cluster, Port, Server, avoid_midnight, eventually};

use crate::support::*;

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap()
}

#[test]
fn every_shipped_or_documented_config_passes_check() {
    let configs = shipped_configs();
    assert!(configs.len() >= 4);
    for config in configs {
        // Beside the example's files, which the manual names too.
        let site = example_site();
        let file = site.path().join("weir.toml");
        fs::write(&file, &config).unwrap();
        fs::write(site.path().join("tokens.txt"), format!("{ADA},Ada")).unwrap();
        for name in ["pro.csv", "customers.csv", "denied.json", "denied.html"] {
            fs::write(site.path().join(name), "key-of-acme,Acme Inc").unwrap();
        }
        let (code, printed) =
            run(binary().env("WEIR_REDIS_URL", "redis://127.0.0.1:1").arg("check").arg(file));
        assert_eq!(code, 0, "{config}\n{printed}");
    }
}

#[tokio::test]
async fn every_metric_in_a_rule_a_panel_or_the_manual_is_exported() {
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words
            .filter(|word| word.starts_with("weir_") && *word != "weir_gateway")
            .map(str::to_owned)
            .collect()
    };
    let mut server = Server::start();
    let (upstream, redis) = (upstream(axum::Router::new().fallback(())).await, server.url());
    let ban = "ban = { after = 1, within = '1s', for = '1s' }";
    let adapting = "[[limit]]\nname = 'db'\nkey = 'global'\nconcurrent = 9\nadapt.latency = '9s'";
    let limit = format!("{ROOMY}burst = 1\nsettle_from = 'header:x-cost'\n{ban}\n{adapting}");
    let money = "[[limit]]\nname = 'money'\nrate = '1/day'\nmeter = 'price'\nalert_at = [1]\n[prices]\n'*'.input = 50000";
    let webhook = upstream.replace("upstream", "alerts.webhook");
    let gateway =
        Gateway::start(&format!("{upstream}{webhook}[redis]\nurls = '{redis}'\n{limit}\n{money}"));
    let embedding = gateway.client.post(gateway.url("/embeddings")).body(r#"{"input":"a"}"#);
    assert_eq!([status(embedding).await, status(gateway.get("/")).await], [200, 429]);
    eventually("it has alerted", async || gateway.metric("weir_webhook").await > 0.0).await;
    assert_eq!(gateway.command("block api 127.0.0.1 --for 1h").0, 0);
    eventually("it is blocked", async || status(gateway.get("/")).await == 403).await;
    server.kill();
    eventually("an error is counted", async || {
        gateway.metric("weir_redis_errors_total").await > 0.0
    })
    .await;
    let nobody = Port::reserve();
    let service = Gateway::ratelimit(&[
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &nobody.address().to_string()),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
    ]);
    let of_envoy = service.listening().admin("/metrics").await;
    let exported = names(&(gateway.admin("/metrics").await + &of_envoy));
    for file in [
        "deploy/prometheus/alerts.yml",
        "deploy/grafana/dashboards/weir.json",
        "docs/guides/alerts.md",
        "docs/reference/metrics.md",
    ] {
        let named = names(&read(file));
        assert!(!named.is_empty(), "{file} names no metric");
        let unknown: Vec<_> = named.difference(&exported).collect();
        assert!(unknown.is_empty(), "{file}: {unknown:?}");
    }
    let manual = read("docs/reference/metrics.md");
    for metric in &exported {
        let family = ["_bucket", "_sum", "_count"]
            .iter()
            .fold(&**metric, |name, end| name.trim_end_matches(end));
        assert!(manual.contains(family), "{metric} is not in the manual");
    }
}

#[test]
fn every_alert_points_at_its_section_of_the_manual() {
    let (rules, manual) = (read("deploy/prometheus/alerts.yml"), read("docs/guides/alerts.md"));
    let alerts: Vec<&str> = rules.split("- alert: ").skip(1).collect();
    assert!(alerts.len() >= 4);
    for alert in alerts {
        let name = alert.lines().next().unwrap();
        assert!(
            alert.contains(&format!("docs/guides/alerts.md#{}\n", name.to_lowercase())),
            "{name}"
        );
        assert!(manual.contains(&format!("\n## {name}\n")), "{name}");
    }
}

#[test]
fn the_shipped_envoy_rules_pass_check() {
    for rules in ["deploy/envoy/rules.yaml", "deploy/istio/rules.yaml"] {
        let (code, printed) = run(binary().arg("check").arg(root().join(rules)));
        assert!(code == 0 && printed.contains("app.remote_address  10/s, burst 20"), "{printed}");
    }
}

#[tokio::test]
async fn a_restart_that_loses_data_is_counted_whatever_the_quota() {
    for rate in ["100/s", "100/day"] {
        let mut server = Server::start();
        let gateway = Gateway::start(&format!(
            "[redis]\nurls = '{}'\ntimeout = '5s'\n[[limit]]\nname = 'api'\nrate = '{rate}'",
            server.url()
        ));
        let losses = async || {
            status(gateway.get("/")).await;
            gateway.metric(r#"kind="data_lost""#).await
        };
        assert_eq!(losses().await, 0.0);
        server.kill();
        server.restart();
        eventually(rate, async || losses().await > 0.0).await;
    }
}

#[tokio::test]
async fn so_is_a_restart_of_any_one_shard() {
    avoid_midnight();
    let mut cluster = Cluster::start();
    let gateway = Gateway::start(&format!("redis.urls = '{}'\n{ROOMY}", cluster.url()));
    let losses = async || gateway.metric(r#"kind="data_lost""#).await;
    for shard in 0..3 {
        let before = losses().await;
        assert_eq!(before > 0.0, shard > 0);
        cluster.nodes[shard].kill();
        cluster.nodes[shard].restart();
        eventually("it is counted", async || losses().await > before).await;
    }
}
