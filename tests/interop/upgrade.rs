//! An upgrade: the last release's gateway writes every kind of state and stops, and the current
//! one reads it whole with no command run.

use std::{future::pending, path::PathBuf, time::Duration};

use axum::{Router, body::Body, extract::Path, routing::get};
use futures_util::stream;
use reqwest::Response;
use weir_testkit::{Deployment, eventually, on_each_deployment};

use crate::support::*;

on_each_deployment!(the_current_gateway_reads_all_that_the_last_release_stored);

/// Each covers the paths under its name, and none gives a token back while the test runs.
const LIMITS: [(&str, &str); 7] = [
    ("smooth", "rate = '10/day'"),
    ("window", "rate = '10/day'\nrefill = 'window'"),
    ("month", "rate = '10/month'\nanchor = '2026-01-15'"),
    ("tokens", "rate = '1000/month'\ncost = 100\nsettle_from = 'header:x-cost'"),
    ("login", "rate = '2/day'\nban = { after = 3, within = '1h', for = '1h' }"),
    ("ruled", "rate = '2/month'"),
    ("streams", "concurrent = 3\nlease = '1h'"),
];

async fn config(redis: &Deployment) -> String {
    let costing = async |Path(cost): Path<String>| [("x-cost", cost)];
    let endless = async || Body::from_stream(stream::once(pending::<std::io::Result<String>>()));
    let app = Router::new()
        .route("/tokens/{cost}", get(costing))
        .route("/streams", get(endless))
        .fallback(());
    let limits = LIMITS.map(|(name, rest)| {
        format!("[[limit]]\nname = '{name}'\npaths = ['/{name}']\nkey = 'header:key'\n{rest}\n")
    });
    let redis = format!("[redis]\nurls = '{}'\ntimeout = '5s'\n", redis.url());
    format!("{}{redis}{}", upstream(app).await, limits.concat())
}

fn old_gateway(config: &str) -> Gateway {
    let program = std::env::var_os("WEIR_OLD_GATEWAY").expect("scripts/interop sets it");
    Gateway::start_program(&PathBuf::from(program), Some(config), &[])
}

#[track_caller]
fn command(gateway: &Gateway, line: &str) -> String {
    let (code, printed) = gateway.command(line);
    assert_eq!(code, 0, "{line}: {printed}");
    printed
}

async fn until_inspect_shows(gateway: &Gateway, bucket: &str, text: &str) {
    let shows = async || command(gateway, &format!("inspect {bucket}")).contains(text);
    eventually(&format!("{bucket} has {text:?}"), shows).await;
}

async fn ask(gateway: &Gateway, path: &str, client: &str) -> Response {
    gateway.get(path).header("key", client).send().await.unwrap()
}

/// How many of `tries` requests get a 200. The others must get a 429.
async fn served(gateway: &Gateway, path: &str, client: &str, tries: usize) -> usize {
    let statuses = gateway.statuses(path, &[("key", client)], tries).await;
    assert!(statuses.iter().all(|status| [200, 429].contains(status)), "{path}: {statuses:?}");
    statuses.iter().filter(|status| **status == 200).count()
}

async fn write_every_kind_of_state(old: Gateway) {
    for path in ["/smooth", "/window", "/month"] {
        assert_eq!(served(&old, path, "ada", 4).await, 4, "{path}");
    }
    for (client, cost) in [("ada", 750), ("debtor", 2_500)] {
        assert_eq!(served(&old, &format!("/tokens/{cost}"), client, 1).await, 1);
        until_inspect_shows(&old, &format!("tokens {client}"), &format!("used: {cost}\n")).await;
    }

    assert_eq!(served(&old, "/login", "guesser", 5).await, 2);
    until_inspect_shows(&old, "login guesser", "banned_for").await;

    command(&old, "override ruled raised --rate 10/month --for 1day");
    command(&old, "block ruled mallory --for 30days");
    let is_blocked = async || ask(&old, "/ruled", "mallory").await.status() == 403;
    eventually("the rules are in force", is_blocked).await;
    assert_eq!(served(&old, "/ruled", "raised", 4).await, 4);

    let streams = [ask(&old, "/streams", "ada").await, ask(&old, "/streams", "ada").await];
    assert!(streams.iter().all(|stream| stream.status() == 200));
    // Dropping kills it, so it never frees the places.
    drop(old);
}

async fn the_current_gateway_reads_all_that_the_last_release_stored(redis: Deployment) {
    let config = config(&redis).await;
    write_every_kind_of_state(old_gateway(&config)).await;
    let new = Gateway::start(&config);
    eventually("it is healthy", async || new.health().await["healthy"] == true).await;

    for path in ["/smooth", "/window", "/month"] {
        assert_eq!(served(&new, path, "ada", 10).await, 6, "{path}");
    }
    assert_eq!(served(&new, "/tokens/100", "ada", 5).await, 2);
    assert_eq!(served(&new, "/tokens/100", "debtor", 1).await, 0);
    assert_eq!(served(&new, "/login", "guesser", 1).await, 0);
    assert_eq!(ask(&new, "/ruled", "mallory").await.status(), 403);
    assert_eq!(served(&new, "/ruled", "raised", 10).await, 6);
    assert_eq!(served(&new, "/ruled", "ada", 10).await, 2);
    let streams = [ask(&new, "/streams", "ada").await, ask(&new, "/streams", "ada").await];
    assert_eq!(streams.each_ref().map(|stream| stream.status().as_u16()), [200, 429]);
    assert_eq!(new.metric(r#"source="fallback""#).await, 0.0);
    assert_eq!(new.metric("weir_redis_errors_total").await, 0.0);

    // Only now a command, for what a response does not show.
    assert!(command(&new, "inspect tokens debtor").contains("used: 2500\ndebt: 1500\n"));
    let login = command(&new, "inspect login guesser");
    let ban = login.lines().find_map(|line| line.strip_prefix("banned_for: ")).expect(&login);
    let about_an_hour = Duration::from_secs(3_400)..=Duration::from_secs(3_600);
    assert!(about_an_hour.contains(&humantime::parse_duration(ban).unwrap()), "{login}");
}
