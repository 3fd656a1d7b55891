//! Runs a range of seeds, or replays one.

use std::{collections::BTreeMap, env, ops::Range, process::ExitCode, time::Instant};

use weir_sim::Failure;

/// The system's allocator takes a fifth of a run's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAILURES_SHOWN: usize = 20;

fn main() -> ExitCode {
    let Some(seeds) = parse(env::args().nth(1).as_deref().unwrap_or("0..1000")) else {
        eprintln!("usage: weir-sim [SEED | FIRST..END]");
        return ExitCode::from(2);
    };
    let count = seeds.end - seeds.start;
    if count == 1 {
        println!("{}", weir_sim::scenario(seeds.start));
        println!("{}", weir_sim::history(seeds.start));
    }
    let started = Instant::now();
    let mut failures = weir_sim::run_all(seeds);
    for Failure { seed, kind, details } in failures.iter().take(FAILURES_SHOWN) {
        println!("seed {seed}: {kind}: {details}");
    }
    print_kinds(&failures);
    failures.dedup_by_key(|failure| failure.seed);
    println!("{} of {count} seeds failed, in {:.1?}", failures.len(), started.elapsed());
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn parse(text: &str) -> Option<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((first, end)) => first.parse().ok()?..end.parse().ok()?,
        None => text.parse().ok()?..text.parse::<u64>().ok()?.checked_add(1)?,
    };
    (!seeds.is_empty()).then_some(seeds)
}

fn print_kinds(failures: &[Failure]) {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for failure in failures {
        kinds.entry(failure.kind).or_default().push(failure.seed);
    }
    for (kind, seeds) in kinds {
        println!("{:>6} {kind}, first in {:?}", seeds.len(), &seeds[..seeds.len().min(8)]);
    }
}
