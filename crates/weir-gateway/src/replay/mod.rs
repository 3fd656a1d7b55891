//! `replay`: a config over access logs. It connects to nothing.
//!
//! Each log is a `source` of lines, in the `common` format or in `json`. The `fields` of a `line` make a request, which
//! waits in the `schedule` until it is the earliest. The `report` and the `chart` tell what came of them.

mod chart;
mod common;
mod fields;
mod json;
mod line;
mod report;
mod schedule;
mod source;
mod time;

use std::{
    path::PathBuf,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use tower_weir::internal::replay::{Asked, Replay};

use crate::{
    access_log, actions::limits::Limits, cli::ReplayArgs, config::Config, failure::Failure, table,
};
use chart::Timeline;
use line::{Line, LineReader};
use report::{Skipped, Totals};
use schedule::{Schedule, Turns};
use source::Source;

/// One thread reads and another decides. Lines pass between them this many at once.
const A_BATCH: usize = 256;
const BATCHES_WAITING: usize = 8;

pub(crate) fn report(args: &ReplayArgs) -> Result<String, Failure> {
    let (totals, timeline) = run(args).map_err(Failure::Input)?;
    if let Some((file, timeline)) = args.chart.as_ref().zip(timeline) {
        timeline.draw(file, &totals.findings).map_err(Failure::Runtime)?;
    }
    if args.json { table::json(&totals.to_json()) } else { Ok(totals.to_text()) }
}

fn run(args: &ReplayArgs) -> Result<(Totals, Option<Timeline>)> {
    let config = Config::read(&args.config)?;
    let (policy, limiter) = (config.build_policy()?, config.limiter_in_memory()?);
    let directory = Limits::of_gateway(&config.policy, policy.clone()).directory(&limiter)?;
    let replay = Replay::new(policy.clone());
    let mut reader =
        LineReader::new(policy, replay.needs(), config.policy.trusts_proxies(), directory.clone());
    reader.secret_mark = (directory.len() > 1).then(|| access_log::secret_mark(&limiter));
    let mut totals = Totals::new(limiter, directory);
    let mut timeline = args.chart.as_ref().map(|_| Timeline::new(config.policy.limits().len()));

    let (sender, batches) = sync_channel(BATCHES_WAITING);
    let skipped = thread::scope(|scope| {
        scope.spawn(|| decide(batches, replay, &mut totals, &mut timeline));
        read(&args.logs, reader, sender)
    });
    totals.skipped = skipped?;
    ensure!(
        totals.requests > 0 || totals.skipped.count == 0,
        "no line is a request that can be read. {}",
        totals.skipped.first_text()
    );
    Ok((totals, timeline))
}

fn read(
    logs: &[PathBuf],
    mut reader: LineReader,
    sender: SyncSender<Vec<Line>>,
) -> Result<Skipped> {
    let (progress, standard_input) = (progress(), [PathBuf::from("-")]);
    let mut sources =
        Source::open_all(if logs.is_empty() { &standard_input } else { logs }, &progress)?;
    let (mut turns, mut skipped, mut batch) =
        (Turns::new(sources.len()), Skipped::default(), Vec::new());
    while let Some(log) = turns.next_log() {
        let Some(line) = next_line(&mut sources[log], &mut reader, &mut skipped)? else { continue };
        turns.note_line(log, line.time);
        batch.push(line);
        if batch.len() == A_BATCH {
            sender.send(std::mem::replace(&mut batch, Vec::with_capacity(A_BATCH)))?;
        }
    }
    sender.send(batch)?;
    progress.finish_and_clear();
    Ok(skipped)
}

fn next_line(
    source: &mut Source,
    reader: &mut LineReader,
    skipped: &mut Skipped,
) -> Result<Option<Line>> {
    while source.advance()? {
        match source.line().and_then(|text| reader.read(&text)) {
            Ok(line) => return Ok(Some(line)),
            Err(_) if json::is_a_message(&source.text()) => {}
            Err(cause) => skipped.add(source, cause),
        }
    }
    Ok(None)
}

fn decide(
    batches: Receiver<Vec<Line>>,
    mut replay: Replay,
    totals: &mut Totals,
    timeline: &mut Option<Timeline>,
) {
    let mut run = |replay: &mut Replay, (time, asked): (Duration, Asked)| {
        let Some(time) = totals.count(time, &asked) else { return };
        replay.decide(&asked, time, |limit, is_allowed| {
            timeline.iter_mut().for_each(|timeline| timeline.add(limit, time, is_allowed));
        });
    };
    let mut schedule = Schedule::default();
    for batch in batches {
        let asked: Vec<_> =
            batch.iter().map(|line| replay.ask(&line.request, line.status, line)).collect();
        let due: Vec<_> = batch
            .iter()
            .zip(asked)
            .filter_map(|(line, asked)| schedule.add(line.time, asked))
            .collect();
        replay.prepare(due.iter().map(|(_, asked)| asked));
        due.into_iter().for_each(|due| run(&mut replay, due));
    }
    while let Some(due) = schedule.take() {
        run(&mut replay, due);
    }
    totals.findings = replay.findings();
}

/// It draws only on a terminal.
fn progress() -> ProgressBar {
    let bar = ProgressBar::no_length();
    if let Ok(style) =
        ProgressStyle::with_template("{spinner} {bytes} read, {bytes_per_sec} {wide_bar} {msg}")
    {
        bar.set_style(style);
    }
    bar
}
