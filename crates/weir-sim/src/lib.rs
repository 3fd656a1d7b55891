//! A fleet of real limiters on paused time, against a simulated network and Redis.
//!
//! A seed picks a `scenario`. The `fleet` plays it through the library's public API. Each
//! process reaches `redis` over the `network`, with its real transport and its real scripts.
//! What clients were told goes into the `history`, and the `judge` holds that against the promises
//! of `docs/guarantees.md`, from both sides. Nothing here knows how the library stores anything.
//!
//! `scripts/simulate 17` replays one seed and prints its history, and
//! `scripts/simulate 0..100000` runs a range.

mod fleet;
mod history;
mod judge;
mod network;
mod redis;
mod scenario;
mod time;

use std::{
    num::NonZero,
    ops::Range,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use scenario::Scenario;

/// A promise that a seed broke.
#[derive(Debug)]
pub struct Failure {
    /// The seed that shows it.
    pub seed: u64,
    /// A few words, the same for all failures of one check.
    pub kind: &'static str,
    /// The request or the count at fault, and what was expected.
    pub details: String,
}

/// Plays a seed, and gives its first failure of each kind.
pub fn run(seed: u64) -> Vec<Failure> {
    let scenario = Rc::new(Scenario::new(seed));
    let judged = AssertUnwindSafe(|| judge::judge(&scenario, &fleet::play(&scenario)));
    panic::catch_unwind(judged).unwrap_or_else(|panic| {
        let details = panic.downcast_ref::<String>().cloned().unwrap_or_default();
        vec![Failure { seed, kind: "a panic", details }]
    })
}

/// Plays seeds on all cores, and gives the failures in the order of their seeds.
pub fn run_all(seeds: Range<u64>) -> Vec<Failure> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let own = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        own.take_while(|seed| *seed < seeds.end).flat_map(run).collect::<Vec<_>>()
    };
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut failures: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().expect("`run` catches panics"))
            .collect()
    });
    failures.sort_by_key(|failure| failure.seed);
    failures
}

/// A seed's scenario.
pub fn scenario(seed: u64) -> String {
    Scenario::new(seed).to_string()
}

/// Plays a seed, and gives all that happened, a line each. Times are in milliseconds.
pub fn history(seed: u64) -> String {
    fleet::play(&Rc::new(Scenario::new(seed))).to_string()
}
