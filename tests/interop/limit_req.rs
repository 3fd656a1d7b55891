//! The manual's translations of `limit_req`, beside nginx itself.

use std::time::{Duration, Instant};

use axum::{Router, routing::any};
use futures_util::future::join_all;
use weir_testkit::in_three_tries;

use crate::{program::Program, support::*};

/// Of 40 requests at once: how many were admitted, and how long the last of those took.
async fn volley(url: String) -> (usize, Duration) {
    let (client, started) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), Instant::now());
    let requests =
        (0..40).map(async |_| (status(client.get(&url)).await == 200).then(|| started.elapsed()));
    let admitted: Vec<Duration> = join_all(requests).await.into_iter().flatten().collect();
    (admitted.len(), admitted.into_iter().max().unwrap())
}

#[tokio::test]
async fn each_translation_admits_as_many_as_nginx_and_as_soon() {
    let manual = include_str!("../../docs/guides/from-nginx.md");
    let rows: Vec<&str> = manual.lines().filter(|line| line.starts_with("| `rate=")).collect();
    assert_eq!(rows.len(), 4);
    let line = upstream(Router::new().route("/", any(()))).await;
    let app = line.split('\'').nth(1).unwrap();
    for row in rows {
        let [rate, options, settings] = row.split('|').collect::<Vec<_>>()[1..4] else {
            panic!("{row}")
        };
        let code = |cell: &str| cell.split('`').skip(1).step_by(2).collect::<Vec<_>>().join("\n");
        in_three_tries(async || {
            let nginx = Program::nginx(|port| {
                format!(
                    "limit_req_zone $binary_remote_addr zone=api:1m {};\n\
                     server {{ listen {}; location / {{ limit_req zone=api {}; proxy_pass {app}; }} }}",
                    code(rate),
                    port.address(),
                    code(options),
                )
            });
            let gateway = Gateway::start(&format!("{line}[[limit]]\nname = 'api'\n{}", code(settings)));
            let (theirs, ours) = (volley(nginx.url()).await, volley(gateway.url("/")).await);
            let is_alike = theirs.0 == ours.0 && theirs.1.abs_diff(ours.1) < Duration::from_millis(300);
            if is_alike { Ok(()) } else { Err(format!("{row}: {theirs:?} and {ours:?}")) }
        })
        .await;
    }
}
