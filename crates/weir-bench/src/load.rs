//! A closed loop of concurrent callers, an open one at a fixed rate, and two contenders
//! taking turns.

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::{
    runtime::Handle,
    task::{JoinSet, spawn_blocking},
};

use crate::Plan;

pub(crate) const IN_FLIGHT: usize = 256;
/// Reading the clock costs as much as the fastest decisions, so one in this many is timed.
const TIMED: u64 = 16;

/// One contender's turn.
#[derive(Clone, Copy, Default)]
pub(crate) struct Turn {
    pub(crate) decisions: u64,
    pub(crate) per_second: f64,
    pub(crate) p50: Duration,
    pub(crate) p99: Duration,
    /// How many decisions were asked of Redis.
    pub(crate) reached_redis: u64,
    /// Seconds of Redis's CPU a decision.
    pub(crate) redis_cpu: Option<f64>,
}

pub(crate) trait Contender: Clone + Send + 'static {
    /// Decides for the client with this number. Says whether Redis was asked,
    /// and fails if the decision did not come the way that is being measured.
    fn decide(&mut self, client: usize) -> impl Future<Output = Result<bool>> + Send;
}

pub(crate) fn quantile<T: Copy + PartialOrd + Default>(values: &mut [T], share: f64) -> T {
    values.sort_unstable_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values
        .get(((values.len().max(1) - 1) as f64 * share).round() as usize)
        .copied()
        .unwrap_or_default()
}

pub(crate) async fn run(
    contender: &impl Contender,
    in_flight: usize,
    clients: usize,
    length: Duration,
) -> Result<Turn> {
    let (started, mut callers) = (Instant::now(), JoinSet::new());
    for _ in 0..in_flight {
        let mut contender = contender.clone();
        callers.spawn(async move {
            let (mut rng, mut times, mut reached) = (fastrand::Rng::new(), Vec::new(), 0);
            while started.elapsed() < length {
                let timed = rng.u64(..TIMED);
                for call in 0..TIMED {
                    let sent = (call == timed).then(Instant::now);
                    reached += u64::from(contender.decide(rng.usize(..clients)).await?);
                    times.extend(sent.map(|sent| sent.elapsed()));
                }
                // A server's tasks wait for their sockets; one that never did would starve the rest.
                tokio::task::yield_now().await;
            }
            anyhow::Ok((times, reached))
        });
    }
    let finished = callers.join_all().await;
    let (elapsed, mut times, mut reached_redis) = (started.elapsed(), Vec::new(), 0);
    for caller in finished {
        let (own, reached) = caller?;
        times.extend(own);
        reached_redis += reached;
    }
    let decisions = times.len() as u64 * TIMED;
    Ok(Turn {
        decisions,
        per_second: decisions as f64 / elapsed.as_secs_f64(),
        p50: quantile(&mut times, 0.5),
        p99: quantile(&mut times, 0.99),
        reached_redis,
        redis_cpu: None,
    })
}

/// Starts each request when it is due, whatever became of the others, and times it from then.
pub(crate) async fn at_rate(
    contender: &impl Contender,
    a_second: u32,
    clients: usize,
    length: Duration,
) -> Result<Turn> {
    let (contender, runtime, started) = (contender.clone(), Handle::current(), Instant::now());
    // On a thread, since tokio's timer has only milliseconds.
    let requests = spawn_blocking(move || {
        let offsets = (0..).map(|number| Duration::from_secs(number) / a_second);
        let start = |offset| {
            let (due, mut contender): (Instant, _) = (started + offset, contender.clone());
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            runtime.spawn(async move {
                contender.decide(fastrand::usize(..clients)).await.map(|_| due.elapsed())
            })
        };
        offsets.take_while(|offset| *offset < length).map(start).collect::<Vec<_>>()
    });
    let mut times = Vec::new();
    for request in requests.await? {
        times.push(request.await??);
    }
    Ok(Turn {
        decisions: times.len() as u64,
        per_second: times.len() as f64 / started.elapsed().as_secs_f64(),
        p50: quantile(&mut times, 0.5),
        p99: quantile(&mut times, 0.99),
        ..Turn::default()
    })
}

/// A warm-up, then rounds in which the two swap who goes first. Gives ours, then theirs.
pub(crate) async fn interleave(
    title: &str,
    plan: Plan,
    ours: impl AsyncFn() -> Result<Turn>,
    theirs: impl AsyncFn() -> Result<Turn>,
) -> Result<Vec<[Turn; 2]>> {
    eprint!("{title} ");
    let mut rounds = Vec::new();
    for round in 0..=plan.rounds {
        let turns = if round % 2 == 0 {
            [ours().await?, theirs().await?]
        } else {
            let first = theirs().await?;
            [ours().await?, first]
        };
        rounds.extend((round > 0).then_some(turns));
        eprint!(".");
    }
    eprintln!();
    Ok(rounds)
}
