//! `meter`, `usage` and `alert_at`, on real gateways.

use std::{
    fs,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Json, Router, http::StatusCode, routing::post};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tempfile::TempDir;
use weir_testkit::{Cluster, Model, Port, Server, avoid_midnight, eventually};

use crate::{support::*, wire::Wire};

const CHAT: &str = "/v1/chat/completions";
const TOKENS: &str =
    "[[limit]]\nname = 'tokens'\nrate = '20000/month'\nkey = 'api-key'\nmeter = 'tokens'\n";

fn config(model: &Model, redis: &str, rest: &str) -> String {
    avoid_midnight();
    format!("upstream = '{}'\nredis = {{ urls = '{redis}', timeout = '5s' }}\n{rest}", model.url())
}

/// A call with 100 tokens of input, and so many `words` of output.
fn call(gateway: &Gateway, key: &str, words: u64, fields: Value) -> RequestBuilder {
    let mut body = json!({ "model": "gpt-5", "messages": [{ "content": " word".repeat(100) }] });
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let request = gateway.client.post(gateway.url(CHAT)).bearer_auth(key).header("x-words", words);
    request.header("content-type", "application/json").body(body.to_string())
}

async fn until_used(gateway: &Gateway, limit: &str, key: &str, used: &str) {
    let holds = async || {
        gateway.command(&format!("inspect {limit} {key}")).1.contains(&format!("\nused: {used}\n"))
    };
    eventually(&format!("{used} is used"), holds).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn default_streams_get_their_month_and_no_more_and_look_as_they_would_directly() {
    let (model, cluster) = (Model::start(), Cluster::start());
    let gateways = [0, 1].map(|_| Gateway::start(&config(&model, &cluster.url(), TOKENS)));
    let stream = |turn: usize| call(&gateways[turn % 2], "ada", 1_900, json!({ "stream": true }));
    let (client, direct) = stream(0).bearer_auth("other").build_split();
    let mut direct = direct.unwrap();
    *direct.url_mut() = (model.url() + CHAT).parse().unwrap();
    direct.headers_mut().insert("x-api-key", "direct".parse().unwrap());
    let expected = client.execute(direct).await.unwrap().text().await.unwrap();
    for turn in 0..10 {
        let response = stream(turn).send().await.unwrap();
        let left: u64 =
            response.headers()["x-ratelimit-remaining-tokens"].to_str().unwrap().parse().unwrap();
        assert!(left < 20_000 && response.text().await.unwrap() == expected);
        until_used(&gateways[0], "tokens", "ada", &(2_000 * (turn + 1)).to_string()).await;
    }
    let denial = stream(0).send().await.unwrap();
    assert!(denial.status() == 429 && denial.headers()["x-should-retry"] == "false");
    assert_eq!(model.books()["ada"], (10, 20_000));
    assert_eq!(gateways[0].metric(r#"weir_tokens_spent_total{limit="tokens"}"#).await, 10_000.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_stream_stops_the_upstream_and_is_charged_what_passed_also_at_shutdown() {
    let (model, redis) = (Model::start(), Server::start());
    let limits = format!("server.drain_timeout = '100ms'\n{TOKENS}usage = true");
    let mut gateway = Gateway::start(&config(&model, &redis.url(), &limits));
    let http2 = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let mut open = Vec::new();
    for (key, client) in
        [("stops", &gateway.client), ("stops-2", &http2), ("stays", &gateway.client)]
    {
        let request = call(&gateway, key, 1_000_000, json!({ "stream": true })).header("x-pace", 5);
        let mut response = client.execute(request.build().unwrap()).await.unwrap();
        response.chunk().await.unwrap();
        open.extend((key == "stays").then_some(response));
    }
    eventually("two have settled", async || gateway.usage("").len() == 2).await;
    gateway.process.terminate();
    eventually("it has exited", async || gateway.process.exit_status().is_some()).await;
    let charged: u64 = gateway.usage("").iter().map(|row| row["used"].as_u64().unwrap()).sum();
    let served: u64 = model.books().values().map(|books| books.1).sum();
    assert!(charged.abs_diff(served) < served / 10, "{charged} for {served}");
}

#[tokio::test(flavor = "multi_thread")]
async fn usage_that_redis_cannot_take_before_the_exit_is_in_the_log() {
    let (model, mut redis) =
        (Model::start(), Server::start_with("appendonly yes\nappendfsync always"));
    let by_tenant =
        "[[limit]]\nname = 'tenant'\nrate = '9/day'\nkey = 'path'\nkey_is_public = true\ncost = 0";
    let limits = format!("{TOKENS}usage = true\n{by_tenant}\nusage = true");
    let mut gateway = Gateway::start(&config(&model, &redis.url(), &limits));
    assert_eq!(status(call(&gateway, "ada", 10, json!({}))).await, 200);
    eventually("it is stored", async || gateway.usage("").len() == 2).await;
    redis.kill();
    for key in ["ada", "ada", "bob"] {
        assert_eq!(status(call(&gateway, key, 10, json!({}))).await, 200);
    }
    gateway.process.terminate();
    eventually("it has exited", async || gateway.process.exit_status().is_some()).await;

    redis.restart();
    let log = gateway.log();
    let lines = log.lines().filter(|line| line.contains("unsent_usage"));
    let logged: Vec<serde_json::Value> =
        lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    let stored = gateway.usage("");
    let used =
        |row: &serde_json::Value| row["used"].to_string().trim_matches('"').parse::<u64>().unwrap();
    let served: u64 = model.books().values().map(|books| books.1).sum();
    assert_eq!(logged.iter().chain(&stored).map(used).sum::<u64>(), served, "{log}");
    assert!(logged.iter().any(|row| row["digest"] == stored[0]["digest"]), "{log}");
    assert!(
        logged.iter().all(|row| row["client"].is_string() == (row["limit"] == "tenant")),
        "{log}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_that_never_left_is_free_and_our_own_timeout_is_not_refunded() {
    let (model, redis, closed) = (Model::start(), Server::start(), Port::reserve());
    let slow = config(
        &model,
        &redis.url(),
        &format!("proxy.response_timeout = '200ms'\n{TOKENS}refund_on = '5xx'"),
    );
    let unreached =
        Gateway::start(&slow.replace(&model.url(), &format!("http://{}", closed.address())));
    for _ in 0..10 {
        assert_eq!(status(call(&unreached, "ada", 1, json!({ "max_tokens": 6_000 }))).await, 502);
    }
    let gateway = Gateway::start(&slow);
    for expected in [504, 504, 504, 429] {
        let request =
            call(&gateway, "ada", 1, json!({ "max_tokens": 6_000 })).header("x-delay", 60_000);
        assert_eq!(status(request).await, expected);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_metered_call_is_waited_for_longer_than_others() {
    let model = Model::start();
    let gateway = Gateway::start(&format!(
        "upstream = '{}'\n{TOKENS}when.authorization = 'Bearer ada'",
        model.url()
    ));
    let slow = |key| status(call(&gateway, key, 1, json!({})).header("x-delay", 32_000));
    assert_eq!(tokio::join!(slow("ada"), slow("bob")), (200, 504));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_request_is_served_and_a_larger_one_gets_413_before_it_is_sent() {
    let model = Model::start();
    let gateway = Gateway::start(&format!("upstream = '{}'\n{TOKENS}", model.url()));
    let picture = json!({ "stream": true, "images": ["A".repeat(20 << 20)] });
    assert_eq!(status(call(&gateway, "ada", 1, picture)).await, 200);
    let mut client = Wire::to(gateway.address()).await;
    client
        .send(&format!("POST {CHAT} HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n", 65 << 20))
        .await
        .unwrap();
    assert!(client.head().await.starts_with("HTTP/1.1 413"));
    assert_eq!(model.books()["ada"], (1, 101));
}

const PRICES: &str = "[prices]\n'*' = { input = 0.15, output = 10 }\n";

#[tokio::test(flavor = "multi_thread")]
async fn money_is_shown_as_money_by_every_command() {
    let (model, redis) = (Model::start(), Server::start());
    let budget = TOKENS
        .replace("20000/", "2.50/")
        .replace("meter = 'tokens'", "meter = 'price'\nusage = true");
    let gateway = Gateway::start(&config(&model, &redis.url(), &(budget + PRICES)));
    assert_eq!(status(call(&gateway, "ada", 350, json!({}))).await, 200);
    until_used(&gateway, "tokens", "ada", "0.003515").await;
    eventually("it is listed", async || {
        gateway.command("usage --csv").1.ends_with(",,1,0.003515\n")
    })
    .await;
    assert!(
        gateway
            .command("override tokens ada --rate 0.001/month --for 1h")
            .1
            .contains("now: 0.001/month, money")
    );
    eventually("it is denied", async || status(call(&gateway, "ada", 0, json!({}))).await == 429)
        .await;
    assert_eq!(gateway.command("override tokens ada --rate 7/month --for 1h").0, 0);
    assert!(
        gateway
            .command("inspect tokens ada")
            .1
            .contains("quota: 7.00/month, money\nremaining: 6.99")
    );
    let explained = gateway
        .command(r#"explain POST /v1/messages -d {"model":"a","max_tokens":1000,"system":"a"}"#)
        .1;
    assert!(explained.contains("cost: 0.010001"), "{explained}");

    let check = || run(binary().arg("check").arg(gateway.config_path()));
    let effective = check();
    fs::write(gateway.config_path(), &effective.1).unwrap();
    assert_eq!((effective.0, &effective.1), (0, &check().1));
}

#[tokio::test(flavor = "multi_thread")]
async fn usage_has_names_from_a_list_or_a_public_key_and_they_stay_text() {
    let (model, cluster, files) = (Model::start(), Cluster::start(), TempDir::new().unwrap());
    let list = files.path().join("pro.csv");
    fs::write(&list, "Plan;Company;API key\npro;\"=SUM(1;\"\"2\"\")\";ada\n").unwrap();
    let plan =
        format!("usage = true\nplans.pro = {{ rate = '90000/month', clients = {list:?} }}\n");
    let teams = "[[limit]]\nname = 'teams'\nrate = '2/s'\nburst = 9\nkey = 'header:x-team'\nusage = true\nkey_is_public = true";
    let gateway =
        Gateway::start(&config(&model, &cluster.url(), &format!("{TOKENS}{plan}{teams}")));
    assert_eq!(
        (gateway.usage(""), gateway.command("usage --csv").1.as_str()),
        (vec![], "limit,digest,client,requests,used\n")
    );
    for (key, model) in [("ada", "gpt-5"), ("ada", "@cmd"), ("secret-key", "gpt-5")] {
        assert_eq!(
            status(call(&gateway, key, 600, json!({ "model": model })).header("x-team", "blue"))
                .await,
            200
        );
    }
    let sums = |flags| {
        let row = |row: &Value| {
            format!("{} {} {} {}", row["limit"], row["client"], row["requests"], row["used"])
        };
        let mut rows: Vec<_> = gateway.usage(flags).iter().map(row).collect();
        rows.sort();
        rows
    };
    let expected =
        [r#""teams" "blue" 3 3"#, r#""tokens" "=SUM(1;\"2\")" 2 1400"#, r#""tokens" null 1 700"#];
    eventually("all is listed", async || sums("") == expected).await;
    assert_eq!(sums("teams --from 2020-01-01"), expected[..1]);
    assert!(sums("--to 2020-01-31").is_empty());

    let csv = gateway.command("usage tokens --csv --by-day --by-model").1;
    assert!(
        csv.starts_with("limit,digest,client,day,model,requests,used\n")
            && csv.lines().count() == 4,
        "{csv}"
    );
    assert!(csv.contains(r#","'=SUM(1;""2"")",20"#) && csv.contains(",'@cmd,1,700\n"), "{csv}");
    let table = gateway.command("usage teams").1;
    assert!(
        table.starts_with("LIMIT  DIGEST") && table.ends_with("3               3  blue\n"),
        "{table}"
    );
    for (flags, cause) in [
        ("nope", "these do: tokens, teams"),
        ("--from 31.1.2026", "not a date"),
        ("--from 2026-02-01 --to 2026-01-01", "after the last"),
    ] {
        let (code, printed) = gateway.command(&format!("usage {flags}"));
        assert!(code == 2 && printed.contains(cause), "{printed}");
    }
    for node in &cluster.nodes {
        for key in node.query::<Vec<String>>(&["KEYS", "*~usage:*"]) {
            assert!(!node.query::<Vec<String>>(&["HGETALL", &key]).concat().contains("secret-key"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alert_is_logged_counted_and_posted_once_though_the_webhook_fails_at_first() {
    let posts = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = posts.clone();
    let hook = async move |Json(alert): Json<Value>| {
        seen.lock().unwrap().push(alert);
        if seen.lock().unwrap().len() < 3 {
            StatusCode::BAD_GATEWAY
        } else {
            StatusCode::NO_CONTENT
        }
    };
    let webhook = upstream(Router::new().route("/t0ps3cret", post(hook)))
        .await
        .replace("upstream", "alerts.webhook")
        .replace("'\n", "/t0ps3cret'\n");
    let (model, redis) = (Model::start(), Server::start());
    let config = config(&model, &redis.url(), &format!("{webhook}{TOKENS}alert_at = [80]"));
    let gateways = [0, 1].map(|_| Gateway::start(&config));
    for turn in 0..9 {
        assert_eq!(status(call(&gateways[turn % 2], "ada", 1_900, json!({}))).await, 200);
    }
    let count = async |series| gateways[0].metric(series).await + gateways[1].metric(series).await;
    eventually("it is sent", async || {
        count(r#"weir_webhook_calls_total{outcome="sent"}"#).await == 1.0
    })
    .await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(count("weir_quota_alerts_total").await, 1.0);
    let logs = gateways[0].log()
        + &gateways[1].log()
        + &run(binary().arg("check").arg(gateways[0].config_path())).1;
    assert!(logs.matches("quota_alert").count() == 1 && !logs.contains("t0ps3cret"), "{logs}");
    let posts = posts.lock().unwrap();
    assert!(posts.len() == 3 && posts.iter().all(|post| *post == posts[0]));
    assert!(
        posts[0]["percent"] == 80
            && posts[0]["quota"] == "20000/month"
            && posts[0]["used"].as_u64() >= Some(16_000)
    );
}
