//! `top`, `override`, `block`, `clear` and `rules`.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::Value;
use tower_weir::{Bucket, Identity, Limiter, Quota};
use weir_testkit::{Cluster, Server, eventually};

use crate::support::*;

const CUSTOMER: [(&str, &str); 1] = [("key", "sk_live_customer_4242")];
const FLOODER: [(&str, &str); 1] = [("key", "sk_live_flooder_6666")];

fn config(url: &str, more: &str) -> String {
    format!(
        "show_clients = true\n[redis]\nurls = '{url}'\ntimeout = '2s'\n\
         [[limit]]\nname = 'api'\nrate = '1/day'\nburst = 3\nkey = 'header:key'\n{more}"
    )
}

#[track_caller]
fn succeeds(gateway: &Gateway, line: &str) -> String {
    let (code, printed) = tokio::task::block_in_place(|| gateway.command(line));
    assert_eq!(code, 0, "{line}: {printed}");
    printed
}

fn listed(gateway: &Gateway, command: &str) -> Vec<Value> {
    serde_json::from_str(&succeeds(gateway, &format!("{command} --json"))).unwrap()
}

/// What each gateway answers one request with.
async fn answers(gateways: &[Gateway], client: &[(&str, &str)]) -> Vec<u16> {
    join_all(gateways.iter().map(|gateway| gateway.statuses("/", client, 1))).await.concat()
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_flood_a_customer_is_found_and_raised_and_the_flooder_is_blocked() {
    const LENGTH: Duration = Duration::from_secs(20);
    let cluster = Cluster::start();
    let gateways = [0, 1, 2].map(|seed| Gateway::start(&config(&cluster.nodes[seed].url(), "")));
    let floods = gateways.each_ref().map(|gateway| {
        let request = gateway.get("/").header(FLOODER[0].0, FLOODER[0].1);
        tokio::spawn(async move {
            loop {
                status(request.try_clone().unwrap()).await;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        })
    });
    for (gateway, times) in gateways.iter().zip([30, 20, 20]) {
        gateway.statuses("/", &CUSTOMER, times).await;
    }
    let mut top = Vec::new();
    eventually("top has both", async || {
        top = listed(&gateways[0], "top");
        top.len() == 2 && top[1]["denied"] == 67
    })
    .await;
    assert_eq!(
        [&top[0]["client"], &top[1]["client"], &top[1]["limit"]],
        ["...6666", "...4242", "api"]
    );
    let [flooder, customer] = [0, 1].map(|row| top[row]["digest"].as_str().unwrap());

    let (set_at, length) = (Instant::now(), LENGTH.as_secs());
    succeeds(
        &gateways[0],
        &format!("override api --digest {customer} --rate 1/day --burst 3000 --for {length}s"),
    );
    succeeds(&gateways[1], &format!("block api --digest {flooder} --for {length}s"));
    let rules = listed(&gateways[2], "rules");
    assert_eq!(rules.len(), 2);
    tokio::time::sleep(Duration::from_secs(2)).await;
    let both = async || [answers(&gateways, &CUSTOMER).await, answers(&gateways, &FLOODER).await];
    assert_eq!(both().await, [[200; 3], [403; 3]]);

    let nodes = || cluster.nodes.iter().map(Server::process);
    nodes().for_each(|node| node.freeze());
    for gateway in &gateways {
        eventually("it is without Redis", async || {
            let seen = both().await;
            assert!(seen == [[200; 3], [403; 3]] || set_at.elapsed() >= LENGTH, "{seen:?}");
            gateway.metric(r#"outcome="allowed",source="fallback""#).await > 0.0
        })
        .await;
        assert!(gateway.metric("weir_blocked_total").await > 0.0);
    }
    nodes().for_each(|node| node.thaw());

    eventually("the block ends", async || answers(&gateways, &FLOODER).await == [429; 3]).await;
    assert!(set_at.elapsed() >= LENGTH);
    assert_eq!(answers(&gateways, &CUSTOMER).await, [429; 3]);
    assert!(listed(&gateways[0], "rules").is_empty());
    let shown = succeeds(&gateways[0], &format!("inspect api --digest {customer}"));
    assert!(!shown.contains("debt: 0\n"), "what it used under the override stays: {shown}");
    floods.iter().for_each(|flood| flood.abort());
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_first_acl_line_it_limits_and_a_command_names_the_grants_it_lacks() {
    let cluster = Cluster::start();
    let manual = std::fs::read_to_string(root().join("docs/guides/redis.md")).unwrap();
    let first_line = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    cluster.nodes.iter().for_each(|node| node.run(first_line));
    let gateway = Gateway::start(&config(&cluster.url().replace("://", "://weir:PASSWORD@"), ""));
    assert_eq!(gateway.statuses("/", &CUSTOMER, 5).await, [200, 200, 200, 429, 429]);
    eventually("top has it", async || listed(&gateway, "top").len() == 1).await;

    for line in ["block api a --for 1h", "override api a --rate 5/s --for 1h"] {
        let (code, printed) = gateway.command(line);
        assert!(code == 1 && printed.contains("+hset"), "{printed}");
    }
    // Rules that this user may not read hold up no command.
    let everything = Limiter::redis(cluster.url()).unwrap();
    let other = Bucket::new("api", Identity::new("b"), Quota::per_day(1)).unwrap();
    everything.block(&other, Duration::from_secs(60)).await.unwrap();
    assert!(succeeds(&gateway, "inspect api a").contains("remaining: 3"));
    assert_eq!(gateway.metric(r#"source="fallback""#).await, 0.0);
    assert_eq!(gateway.metric("weir_redis_errors_total").await, 0.0);
    assert_eq!(gateway.health().await["healthy"], true);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ban_shows_in_inspect_and_clear_ends_it() {
    let server = Server::start();
    let ban = "ban = { after = 2, within = '1min', for = '15min' }";
    let gateway = Gateway::start(&config(&server.url(), ban));
    assert_eq!(gateway.statuses("/", &[("key", "a")], 5).await, [200, 200, 200, 429, 429]);
    eventually("it is banned", async || {
        succeeds(&gateway, "inspect api a").contains("banned_for: 14m")
    })
    .await;
    assert_eq!(gateway.metric("weir_bans_total").await, 1.0);

    assert!(succeeds(&gateway, "override api a --rate 100/s --for 1h").contains("is banned"));
    let printed = succeeds(&gateway, "clear api a");
    assert!(
        printed.contains("ended: an override of 100/s") && printed.contains("; a ban"),
        "{printed}"
    );
    assert!(!succeeds(&gateway, "inspect api a").contains("banned"));
    assert!(succeeds(&gateway, "clear api a").contains("ended: nothing"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_digest_finds_the_bucket_and_its_own_quota_and_the_wrong_secret_is_refused() {
    let server = Server::start();
    let gateway = Gateway::start(&config(&server.url(), "overrides = { a = { rate = '5/day' } }"));
    assert_eq!(gateway.statuses("/", &[("key", "a")], 2).await, [200; 2]);
    let digest = Limiter::in_memory().digest(&Identity::new("a"));
    let printed = succeeds(&gateway, &format!("inspect api --digest {digest}"));
    assert!(printed.contains("remaining: 3\n") && !printed.contains("nothing"), "{printed}");

    let printed = succeeds(&gateway, "override api a --rate 100/s --for 1h");
    assert!(!printed.contains("nothing"), "its day's count is still there: {printed}");
    succeeds(&gateway, "clear api a");

    let mut reset = binary();
    reset.env("WEIR_SECRET", "another").args(["reset", "api", "a", "--config"]);
    let (code, printed) = run(reset.arg(gateway.config_path()));
    assert!(code == 1 && printed.contains("another secret (WEIR_SECRET)"), "{printed}");
    let mut block = binary();
    block.env("WEIR_SECRET", "another").args(["block", "api", "a", "--for", "1h", "--config"]);
    assert_eq!((run(block.arg(gateway.config_path())).0, listed(&gateway, "rules").len()), (1, 0));
    assert!(!succeeds(&gateway, &format!("reset api --digest {digest}")).contains("nothing"));
    assert_eq!(gateway.statuses("/", &[("key", "a")], 6).await, [200, 200, 200, 200, 200, 429]);
    succeeds(&gateway, "inspect api --digest -AAAAAAAAAAAAAAAAAAAAA");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_whose_bucket_cannot_be_read_can_still_be_blocked() {
    let server = Server::start();
    let gateway = Gateway::start(&config(&server.url(), ""));
    let key = format!("weir:{{{}}}:api~2", Limiter::in_memory().digest(&Identity::new("a")));
    let of_a_later_release = "return redis.call('SET', KEYS[1], string.char(0xB3))";
    server.query::<()>(&["EVAL", of_a_later_release, "1", &key]);
    assert_ne!(gateway.command("inspect api a").0, 0);

    assert!(succeeds(&gateway, "block api a --for 1h").contains("now: blocked"));
    assert_eq!(listed(&gateway, "rules").len(), 1);
}

#[test]
fn a_wrong_rule_is_exit_2_and_the_cause() {
    let server = Server::start();
    let more = "cost = 3\n[[limit]]\nname = 'streams'\nconcurrent = 2";
    let gateway = Gateway::start(&config(&server.url(), more));
    for (line, cause) in [
        ("block api a", "--for"),
        ("block api a --for 5", "with its unit"),
        ("block api a --for 2years", "366days"),
        ("block api --digest abc --for 1h", "22 letters"),
        ("block api a --digest AAAAAAAAAAAAAAAAAAAAAA --for 1h", "cannot be used with"),
        ("block nope --digest AAAAAAAAAAAAAAAAAAAAAA --for 1h", "there are: api, streams"),
        ("override api a --for 1h", "--rate"),
        ("override api a --rate 5/s --burst 0 --for 1h", "burst is 0"),
        ("override api a --rate 2/day --for 1h", "the cost 3 is above the burst 2"),
        ("override api a --concurrent 5 --for 1h", "takes --rate"),
        ("override streams 10.0.0.1 --rate 5/s --for 1h", "takes --concurrent"),
    ] {
        let (code, printed) = gateway.command(line);
        assert!(code == 2 && printed.contains(cause), "{line}: {printed}");
    }
    assert!(gateway.command("rules").1.starts_with("No overrides"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cell_of_top_is_not_taken_for_a_key() {
    let server = Server::start();
    let gateway = Gateway::start(&config(&server.url(), ""));
    assert!(succeeds(&gateway, "top").contains("the prefix \"weir\""));
    gateway.statuses("/", &FLOODER, 4).await;
    eventually("top has it", async || listed(&gateway, "top").len() == 1).await;
    for cell in ["digest", "client"] {
        let word = listed(&gateway, "top")[0][cell].as_str().unwrap().to_owned();
        let (code, printed) = gateway.command(&format!("block --for 1h api -- {word}"));
        assert!(code == 2 && printed.contains("--digest"), "{printed}");
    }
    assert!(listed(&gateway, "rules").is_empty());
    succeeds(&gateway, "block api a_key_of_22_characters --for 1h");
}

#[tokio::test]
async fn a_change_under_a_prefix_that_nobody_uses_is_refused() {
    let server = Server::start();
    let gateway = Gateway::start(&format!("redis.urls = '{}'\n{ROOMY}", server.url()));
    let block = |more: &str| gateway.command(&format!("block api 127.0.0.1 --for 1h {more}"));
    let (code, printed) = block("--prefix typo");
    assert!(code == 1 && printed.contains("--force") && !printed.contains("blocked"), "{printed}");
    assert_eq!(block("--prefix typo --force").0, 0);
    eventually("the gateway is known", async || block("").0 == 0).await;
}

#[tokio::test]
async fn a_rule_of_a_limit_that_is_gone_can_be_cleared() {
    let server = Server::start();
    let gateway = Gateway::start(&format!("redis.urls = '{}'\n{ROOMY}", server.url()));
    let client = ["gone", "--digest", "r2b8N5PpL1u7sGxWcE9aTg"];
    let flags = ["--redis", &server.url(), "--for", "1h", "--force"];
    assert_eq!(run(binary().arg("block").args(client).args(flags)).0, 0);
    let (code, printed) = gateway.command(&format!("clear {}", client.join(" ")));
    assert!(code == 0 && printed.contains("ended: a block"), "{printed}");
}

#[tokio::test]
async fn a_rule_is_not_set_under_a_name_that_nothing_shows_to_be_a_limit() {
    const KEY: &str = "sk-live-4eC39HqLyjWDarjtT1zdp7dc";
    let server = Server::start();
    let gateway = Gateway::start(&format!("redis.urls = '{}'\n{ROOMY}", server.url()));
    let command = |line: &str| run(binary().args(line.split(' ')).args(["--redis", &server.url()]));
    let client = "--digest r2b8N5PpL1u7sGxWcE9aTg --for 1h";
    for line in
        [format!("{KEY} {client}"), format!("{KEY} {client} --force"), format!("apy {client}")]
    {
        let (code, printed) = command(&format!("block {line}"));
        assert!(code == 2 && printed.contains("--config") && !printed.contains(KEY), "{printed}");
    }
    assert!(gateway.command("rules").1.starts_with("No overrides"));
}
