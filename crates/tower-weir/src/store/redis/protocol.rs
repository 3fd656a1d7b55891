//! Groups to commands, and replies to answers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use redis::{Cmd, Pipeline, Value};
use smallvec::SmallVec;

use super::{
    batch::{self, Fold, Run},
    probe::Probe,
    reply::{self, Notes},
    request::{Request, answer_script},
    script::{self, Options},
    transport::{Arrival, Dialect, Job, Protocol, Refusal, Sharing},
};
use crate::{
    StoreError,
    bucket::{Level, Micros, Op, Timestamp},
    error::Fault,
    store::{Answer, Clock, Keys, Name, Observer, Received, Reply},
    telemetry,
};

/// Behind a proxy, each server must be sent the script, and any run may be the one to get there.
const SCRIPTS_FOR_A_PROXY: u8 = 64;
/// No name has a `~`, so a limit that changes from a rate to places gets other keys.
const PLACES_SUFFIX: &[u8] = b"~places";
/// The stored format. Without it, the key is that of format 1.
const FORMAT_SUFFIX: &[u8] = b"~2";
/// For this long after connecting, writes leave room for other instances to restore what Redis
/// may have lost.
const YOUNG_CONNECTION: Micros = Micros::SECOND.times(30);

pub(super) struct BucketProtocol {
    keys: Keys,
    script: &'static script::Text,
    clock: Clock,
    writer: u64,
    observer: Arc<dyn Observer>,
    probe: Probe,
    /// A foreign value, and one of a later format.
    warned_of: [AtomicBool; 2],
}

impl Protocol for BucketProtocol {
    type Call = Request;
    type Packing = Vec<Run>;

    fn probe(&self, number: u32) -> Request {
        Request::new(self.probe.group(number), &self.keys)
    }

    fn pack(&self, jobs: &[Job<Request>], dialect: &mut Dialect) -> (Pipeline, Vec<Run>) {
        let runs = batch::runs(jobs, dialect.sharing);
        let may_be_proxy = dialect.sharing == Sharing::Tag;
        let scripts_needed = if may_be_proxy { SCRIPTS_FOR_A_PROXY } else { 1 };
        let mut pipeline = Pipeline::with_capacity(runs.len());
        let mut key = Vec::with_capacity(64);
        let mut input = script::Input::new(Timestamp(dialect.last_heard));
        let usual_options = options_for(dialect);
        for run in &runs {
            if run.asking {
                pipeline.cmd("ASKING");
            }
            let leader = run.folds[0].leader(jobs);
            if let Some(script) = &leader.call.script {
                // It has come back if the server did not know it.
                pipeline.add_command(script.command(&self.keys, leader.bounces > 0, may_be_proxy));
                continue;
            }
            let mut command = Cmd::with_capacity(run.keys + 5, 64 + run.keys * 128);
            if dialect.scripts_sent >= scripts_needed {
                command.arg("EVALSHA").arg(self.script.sha1.as_str());
            } else {
                command.arg("EVAL").arg(self.script.source.as_str());
                dialect.scripts_sent += 1;
            }
            // A run is exclusive on a Cluster, where a missing key would stop it.
            let is_led = may_be_proxy && !run.exclusive;
            command.arg(run.keys + usize::from(is_led));
            if is_led {
                self.keys.write_lead(&leader.call.group.digest, &mut key);
                command.arg(key.as_slice());
            }
            input.clear();
            let mut options =
                Options { has_lead_key: is_led, is_asking: run.asking, ..usual_options };
            for fold in &run.folds {
                let group = &fold.leader(jobs).call.group;
                for (name, op) in &group.entries {
                    self.keys.write_bucket(&group.digest, name, &mut key);
                    let is_places = op.quota.is_concurrent();
                    key.extend_from_slice(if is_places { PLACES_SUFFIX } else { FORMAT_SUFFIX });
                    command.arg(key.as_slice());
                }
                input.add(group, fold.callers(jobs), fold.reread);
                if group.numbers.is_some() {
                    options.writer = self.writer;
                }
            }
            command.arg(input.finish(&options));
            self.add_old_keys(run, jobs, &mut command, &mut key);
            pipeline.add_command(command);
        }
        (pipeline, runs)
    }

    fn unpack(
        &self,
        runs: Vec<Run>,
        jobs: &mut [Job<Request>],
        arrival: Arrival<'_>,
        dialect: &mut Dialect,
    ) -> Vec<(usize, Refusal)> {
        let (received_at, round_trip) = (self.clock.now(), Micros::of(arrival.round_trip));
        let mut refused = Vec::new();
        let mut values = arrival.values.iter();
        for run in &runs {
            let asking = run.asking.then(|| values.next()).flatten();
            let value = values.next();
            let (mut bytes, refusal) = match (asking, value) {
                (_, Some(Value::BulkString(bytes))) => (bytes.as_slice(), None),
                (Some(Value::ServerError(error)), _) | (_, Some(Value::ServerError(error))) => {
                    (&[][..], Some(Refusal::new(error, arrival.from)))
                }
                _ => (&[][..], None),
            };
            let first = usize::from(run.folds[0].jobs[0]);
            if jobs[first].call.script.is_some() {
                let again = answer_script(&mut jobs[first], value, refusal);
                refused.extend(again.map(|refusal| (first, refusal)));
                continue;
            }
            // Redis 6.2 says ASK if any key has left. Following it with one that
            // has not would make a second bucket, so each job first asks alone.
            let refusal = match refusal {
                Some(Refusal::Ask(_)) if run.folds.len() > 1 => Some(Refusal::TryAgain),
                refusal => refusal,
            };
            for fold in &run.folds {
                let (asked, mut notes) = (fold.callers(jobs), Notes::default());
                let entries = fold.leader(jobs).call.group.entries.iter();
                let answers: Option<SmallVec<[Answer; 2]>> = entries
                    .map(|(_, op)| reply::decode(&mut bytes, op, asked, &mut notes))
                    .collect();
                let Some(answers) = answers else {
                    // What is left cannot be told from the next group's answers.
                    bytes = &[];
                    let refusal = refusal.clone().unwrap_or_else(garbled);
                    refused.extend(fold.jobs.iter().map(|&job| (job.into(), refusal.clone())));
                    continue;
                };
                dialect.no_time |= notes.no_time();
                dialect.note_server_time(answers[0].level.at.0);
                // The transport is not told, since it would open the breaker for every bucket.
                if let Err(error) = self.heed(notes, &arrival) {
                    fold.jobs.iter().for_each(|job| jobs[usize::from(*job)].refuse(error.clone()));
                    continue;
                }
                let in_time = fold.members(jobs).filter(|job| job.is_awaited()).count() as u64;
                let connection = arrival.connection;
                self.observe(
                    fold,
                    jobs,
                    &answers,
                    &Received { at: received_at, round_trip, asked, in_time, connection },
                );
                answer(fold, jobs, &answers);
            }
        }
        refused
    }
}

impl BucketProtocol {
    pub(super) fn new(keys: Keys, clock: Clock, writer: u64, observer: Arc<dyn Observer>) -> Self {
        let (probe, script) = (Probe::new(), script::Text::of(keys.imports()));
        Self { keys, script, clock, writer, observer, probe, warned_of: Default::default() }
    }

    /// In format 1 a count was under its limit's name. The script can tell that key from the new
    /// one, unless the count is now stored under another name.
    fn add_old_keys(&self, run: &Run, jobs: &[Job<Request>], command: &mut Cmd, key: &mut Vec<u8>) {
        let groups = || run.folds.iter().map(|fold| &fold.leader(jobs).call.group);
        let names =
            || groups().flat_map(|group| group.entries.iter().map(move |it| (group, &it.0)));
        if self.keys.imports() && names().any(|(_, name)| self.keys.has_moved(name)) {
            for (group, name) in names() {
                self.keys.write(&group.digest, name.as_str(), key);
                command.arg(key.as_slice());
            }
        }
    }

    fn observe(
        &self,
        fold: &Fold,
        jobs: &mut [Job<Request>],
        answers: &[Answer],
        received: &Received,
    ) {
        let group = &fold.leader(jobs).call.group;
        if group.client.is_none() {
            if self.probe.shows_a_loss(group, &answers[0]) {
                self.observer.observe_loss(received);
            }
            return self.observer.observe_clock(answers[0].level.at, received);
        }
        if self.observer.observe(group, answers, received) {
            // As a late answer does, this sends them to the fallback, and has their takes undone.
            let error =
                StoreError::new(Fault::DataLost, "Redis has lost a count, which is being restored");
            fold.jobs.iter().for_each(|job| jobs[usize::from(*job)].stop_waiting(error.clone()));
        }
    }

    /// Counts and logs what the script has remarked on. Gives an error if the group did not run.
    #[inline]
    fn heed(&self, notes: Notes, arrival: &Arrival<'_>) -> Result<(), StoreError> {
        let report = |kind: usize, message: &str| {
            telemetry::redis_error(Fault::ForeignValue);
            if !self.warned_of[kind].swap(true, Ordering::Relaxed) {
                tracing::warn!(node = %arrival.from, "{message}");
            }
        };
        if notes.was_lost() {
            telemetry::redis_error(Fault::DataLost);
        }
        if notes.is_foreign() {
            report(0, "replaced a value that is not a bucket; does something else use the prefix?");
        }
        if notes.is_of_a_later_format() {
            let cause = "a bucket is in the format of a later release, so its fallback decides";
            report(1, cause);
            return Err(StoreError::new(Fault::ForeignValue, cause));
        }
        if notes.lacks_a_grant() {
            let cause =
                "a concurrent limit needs the ACL +zadd +zcard +zrem +zremrangebyscore +pexpireat";
            telemetry::redis_error(Fault::NoPerm);
            return Err(StoreError::new(Fault::NoPerm, cause));
        }
        Ok(())
    }
}

fn options_for(dialect: &Dialect) -> Options {
    let options = Options { no_time: dialect.no_time, ..Options::default() };
    let connected = dialect.first_heard.map_or(Timestamp::NEVER, Timestamp);
    match Timestamp(dialect.last_heard) < connected + YOUNG_CONNECTION {
        true => Options { broke: Timestamp(dialect.heard_before_break), connected, ..options },
        false => options,
    }
}

/// Each job sees the level that it and the ones folded ahead of it left.
fn answer(fold: &Fold, jobs: &mut [Job<Request>], answers: &[Answer]) {
    let mut left = answers[0].admitted;
    for &job in &fold.jobs {
        let job = &mut jobs[usize::from(job)];
        let (admitted, behind) = (left.min(job.call.callers()), u64::from(left.saturating_sub(1)));
        let own_level = |((_, op), answer): (&(Name, Op), &Answer)| Level {
            used: answer.level.used.saturating_sub(op.cost * behind),
            ..answer.level
        };
        let levels = job.call.group.entries.iter().zip(answers).map(own_level).collect();
        left -= admitted;
        job.answer(Reply { admitted, levels, ceiling: answers[0].ceiling });
    }
}

fn garbled() -> Refusal {
    Refusal::Failed(StoreError::new(Fault::Other, "the reply is not the script's"))
}
