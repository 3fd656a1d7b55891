//! The gateway under `wrk`: against nginx's `limit_req` and a bare hyper proxy, and saturated on Redis.

use std::{num::NonZero, thread};

use anyhow::{Result, ensure};
use weir_testkit::{Port, Server};

use crate::{
    Plan,
    load::{self, IN_FLIGHT},
    report::{Report, Target},
    running::{Running, built, decisions_from},
};

const NGINX_ZONE: &str = "limit_req_zone $binary_remote_addr zone=api:10m rate=1r/s;";
const NGINX_LIMIT: &str = "limit_req zone=api burst=100000000 nodelay;";

pub(crate) async fn against_nginx(plan: Plan, report: &mut Report) -> Result<()> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    with_workers("The gateway proxying, one worker", 1, plan, report).await?;
    with_workers("The gateway proxying, one worker a core", cores, plan, report).await?;

    let upstream = Running::nginx(cores, "", "return 200 'ok';")?;
    let address = upstream.port.address().to_string();
    let mut bare = built("weir-bench", "bare-proxy")?;
    bare.arg(&address);
    let ours = Running::gateway(&format!("upstream = 'http://{address}'"))?;
    let (title, theirs) =
        ("The gateway proxying, against no limit", Running::at_last_argument(bare, "")?);
    let rounds =
        load::interleave(title, plan, async || ours.wrk(plan.turn), async || theirs.wrk(plan.turn))
            .await?;
    report.compare(title, "bare hyper", Target::AtLeast(0.95), rounds);
    Ok(())
}

async fn with_workers(
    title: &'static str,
    workers: usize,
    plan: Plan,
    report: &mut Report,
) -> Result<()> {
    let upstream = Running::nginx(workers, "", "return 200 'ok';")?;
    let address = upstream.port.address();
    let ours =
        Running::gateway(&format!("upstream = 'http://{address}'\nserver.workers = {workers}"))?;
    let theirs = Running::nginx( workers,
        &format!("{NGINX_ZONE} upstream app {{ server {address}; keepalive {IN_FLIGHT}; keepalive_requests 100000000; }}"),
        &format!(
            "{NGINX_LIMIT} proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection '';
             proxy_set_header Host $http_host; proxy_set_header X-Forwarded-For $remote_addr;
             proxy_set_header X-Forwarded-Host $http_host; proxy_set_header X-Forwarded-Proto $scheme;"
        ),
    )?;

    let rounds =
        load::interleave(title, plan, async || ours.wrk(plan.turn), async || theirs.wrk(plan.turn))
            .await?;
    report.compare(title, "nginx", Target::AtLeast(0.85), rounds);
    Ok(())
}

pub(crate) fn saturated(plan: Plan, report: &mut Report) -> Result<()> {
    eprintln!("The gateway saturated, on Redis");
    let (redis, admin) = (Server::start(), Port::reserve());
    let gateway = Running::gateway(&format!(
        "admin = '{}'\nredis.urls = '{}'",
        admin.address(),
        redis.url()
    ))?;
    let turn = gateway.wrk(plan.turn * plan.rounds)?;

    let fallback = decisions_from("fallback", &admin)?;
    let all = fallback + decisions_from("redis", &admin)?;
    ensure!(all >= turn.decisions, "the metrics miss decisions");
    report.find(
        "Decided by fallback, gateway saturated by `wrk`",
        "≤ 0.1%",
        format!("{fallback} of {all}, at {:.1} k a second", turn.per_second / 1e3),
        fallback * 1_000 <= all,
    );
    Ok(())
}
