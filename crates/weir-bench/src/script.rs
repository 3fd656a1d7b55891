//! What Redis spends in the script on one client, for each kind of work.

use std::{fmt::Write, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tower_weir::{Bucket, Check, Identity, Limiter, Quota, Source};
use weir_testkit::Server;

use crate::{
    Plan,
    load::{IN_FLIGHT, quantile},
    plain,
    report::{Report, time},
    weir,
};

const CLIENTS: usize = 10_000;
const QUOTA: Quota = Quota::per_hour(10);

/// Each client goes through these in order, and so has its keys from the second on.
#[derive(Clone, Copy)]
enum Step {
    Start,
    Take,
    TakeTwo,
    Settle,
    Deny,
}

const SHOWN: [(Step, &str); 4] = [
    (Step::Take, "A take"),
    (Step::TakeTwo, "Two takes, all or nothing"),
    (Step::Settle, "A take, and the refund of a part of it"),
    (Step::Deny, "A denial"),
];

impl Step {
    async fn run(self, limiter: &Limiter, client: usize) -> Result<()> {
        let identity = Identity::ip(plain::address(client).into());
        let (names, cost): (&[&str], u64) = match self {
            Self::Start | Self::TakeTwo => (&["first", "second"], 1),
            Self::Take => (&["first"], 1),
            Self::Settle => (&["first"], 3),
            Self::Deny => (&["first"], QUOTA.capacity()),
        };
        let check = |name: &&str| Ok(Check::new(Bucket::new(name, identity, QUOTA)?, cost));
        let verdict = limiter.check_all(names.iter().map(check).collect::<Result<Vec<_>>>()?).await;
        let decision = &verdict.decisions()[0];
        ensure!(decision.source() == Source::Redis, "{decision:?}");
        ensure!(verdict.is_allowed() != matches!(self, Self::Deny), "{verdict:?}");
        if let Self::Settle = self {
            limiter.reservation(decision).set_cost(1);
        }
        Ok(())
    }

    /// Gives the seconds that a client took.
    async fn run_for_all(self, server: &Server, limiter: &Limiter, at_once: usize) -> Result<f64> {
        server.run("CONFIG RESETSTAT");
        let clients = stream::iter(0..CLIENTS).map(Ok);
        clients.try_for_each_concurrent(at_once, |client| self.run(limiter, client)).await?;
        limiter.flush(Duration::from_secs(10)).await?;
        let stats = server.info("cmdstat_evalsha").context("the script has not run")?;
        let micros = stats.split(',').find_map(|field| field.strip_prefix("usec="));
        Ok(micros.context("INFO has no time")?.parse::<f64>()? / 1e6 / CLIENTS as f64)
    }
}

pub(crate) async fn measure(plan: Plan, report: &mut Report) -> Result<()> {
    eprintln!("The script's time");
    let mut seconds = SHOWN.map(|_| [Vec::new(), Vec::new()]);
    for _ in 0..plan.rounds {
        for (column, at_once) in [1, IN_FLIGHT].into_iter().enumerate() {
            let server = Server::start();
            let limiter = weir::on(&server.url()).build()?;
            limiter.ready(Duration::from_secs(10)).await?;
            Step::Start.run_for_all(&server, &limiter, IN_FLIGHT).await?;
            for ((step, _), row) in SHOWN.iter().zip(&mut seconds) {
                row[column].push(step.run_for_all(&server, &limiter, at_once).await?);
            }
        }
    }
    let mut table =
        format!("| The script | One at a time | {IN_FLIGHT} at once |\n|---|--:|--:|\n");
    for ((_, title), row) in SHOWN.iter().zip(seconds) {
        let [alone, together] = row.map(|mut rounds| time(quantile(&mut rounds, 0.5)));
        writeln!(table, "| {title} | {alone} | {together} |")?;
    }
    report.tables.push(table);
    Ok(())
}
