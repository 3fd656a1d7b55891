//! What requests feel while a node freezes, at the default timeout.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::{task::JoinSet, time::sleep};
use tower_weir::{Bucket, Identity, Limiter, Source};
use weir_testkit::Server;

use crate::{
    Plan,
    load::quantile,
    plain,
    report::{Report, time},
    store::ROOMY,
};

const CALLERS: usize = 32;
const PACE: Duration = Duration::from_millis(1);
const FROZEN: Duration = Duration::from_millis(1_500);
/// By then the breaker is long open.
const SETTLED: Duration = Duration::from_millis(500);

pub(crate) async fn measure(plan: Plan, report: &mut Report) -> Result<()> {
    eprint!("A node freezes ");
    let server = Server::start();
    let limiter = Limiter::redis(server.url())?;
    let (mut slowest, mut once_open) = (Vec::new(), Vec::new());
    for _ in 0..plan.rounds {
        limiter.ready(Duration::from_secs(10)).await?;
        let (freeze_at, mut callers) = (Instant::now() + SETTLED, JoinSet::new());
        for caller in 0..CALLERS {
            let bucket = Bucket::new("api", Identity::ip(plain::address(caller).into()), ROOMY)?;
            let limiter = limiter.clone();
            callers.spawn(async move {
                let mut seen = Vec::new();
                while Instant::now() < freeze_at + FROZEN {
                    let sent = Instant::now();
                    let source = limiter.check(&bucket, 1).await.source();
                    seen.push((sent, sent.elapsed().as_secs_f64(), source));
                    sleep(PACE).await;
                }
                seen
            });
        }
        sleep(SETTLED).await;
        server.process().freeze();
        let seen = callers.join_all().await.concat();
        server.process().thaw();
        slowest.push(seen.iter().map(|(_, took, _)| *took).fold(0.0, f64::max));
        for (_, took, source) in seen.into_iter().filter(|(sent, ..)| *sent > freeze_at + SETTLED) {
            ensure!(source == Source::Fallback, "a frozen server decided");
            once_open.push(took);
        }
        eprint!(".");
    }
    eprintln!();
    let [typical, worst] = [0.5, 1.0].map(|share| quantile(&mut slowest, share));
    let measured =
        format!("{} in the worst round, {} in the median one", time(worst), time(typical));
    report.find(
        "Slowest request while a node freezes",
        "≤ 50 ms timeout + 10 ms",
        measured,
        worst <= 0.060,
    );
    let median = quantile(&mut once_open, 0.5);
    report.find(
        "Median decision once its breaker is open",
        "< 0.1 ms",
        time(median),
        median < 1e-4,
    );
    Ok(())
}
