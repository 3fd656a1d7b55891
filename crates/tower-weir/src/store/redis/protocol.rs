//! Groups to commands, and replies to answers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use redis::{Cmd, Pipeline, Value};
use smallvec::SmallVec;

use super::{
    batch::{self, Fold, Run},
    request::{Request, answer_script},
    script::{self, Found},
    transport::{Arrival, Dialect, Job, Protocol, Refusal, Sharing},
};
use crate::{
    StoreError,
    bucket::{Action, Micros, Op, Quota, Skew, Timestamp},
    error::Fault,
    store::{Clock, Digest, Group, Keys, Name, Observer, Reply, Sighting},
    telemetry,
};

/// Behind a proxy, each server must be sent the script, and any run may be the one to get there.
const SCRIPTS_FOR_A_PROXY: u8 = 64;
/// No name has a `~`, so a limit that changes from a rate to places gets other keys.
const PLACES_SUFFIX: &[u8] = b"~places";

pub(super) struct BucketProtocol {
    keys: Keys,
    clock: Clock,
    observer: Arc<dyn Observer>,
    probe_name: Name,
    warned_of_foreign: AtomicBool,
}

impl Protocol for BucketProtocol {
    type Call = Request;
    type Packing = Vec<Run>;

    /// A charge to a bucket that is full again, and so expires, at once.
    fn probe(&self, number: u32) -> Request {
        let digest = Digest::of_bits(&u128::from(number).to_le_bytes());
        let op = Op::new(Quota::per_second(1_000_000), Action::Charge, 1);
        Request::new(Group::of_one(digest, None, self.probe_name.clone(), op), &self.keys)
    }

    fn pack(&self, jobs: &[Job<Request>], dialect: &mut Dialect) -> (Pipeline, Vec<Run>) {
        let runs = batch::runs(jobs, dialect.sharing);
        let may_be_proxy = dialect.sharing == Sharing::Tag;
        let scripts_needed = if may_be_proxy { SCRIPTS_FOR_A_PROXY } else { 1 };
        let mut pipeline = Pipeline::with_capacity(runs.len());
        let mut key = Vec::with_capacity(64);
        let mut input = script::Input::new();
        for run in &runs {
            if run.asking {
                pipeline.cmd("ASKING");
            }
            let leader = run.folds[0].leader(jobs);
            if let Some(script) = &leader.call.script {
                // It has come back if the server did not know it.
                pipeline.add_command(script.command(&self.keys, leader.bounces > 0));
                continue;
            }
            let mut command = Cmd::with_capacity(run.keys + 5, 64 + run.keys * 96);
            if dialect.scripts_sent >= scripts_needed {
                command.arg("EVALSHA").arg(script::SHA1.as_str());
            } else {
                command.arg("EVAL").arg(script::SOURCE);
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
            for fold in &run.folds {
                let group = &fold.leader(jobs).call.group;
                for (name, op) in &group.entries {
                    self.keys.write(&group.digest, name.as_str(), &mut key);
                    if op.quota.is_concurrent() {
                        key.extend_from_slice(PLACES_SUFFIX);
                    }
                    command.arg(key.as_slice());
                }
                let ops = group.entries.iter().map(|(_, op)| op);
                input.add(ops, fold.callers(jobs), fold.reread);
            }
            command.arg(input.as_slice());
            command.arg(script::options(is_led, dialect.no_time));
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
        let heard_at = self.clock.now();
        let round_trip = Micros::of(arrival.round_trip);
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
                let entries = fold.leader(jobs).call.group.entries.iter();
                let times = fold.callers(jobs);
                let found: Option<SmallVec<[Found; 2]>> =
                    entries.map(|(_, op)| script::decode(&mut bytes, op, times)).collect();
                let Some(found) = found else {
                    let refusal = refusal.clone().unwrap_or_else(garbled);
                    refused.extend(fold.jobs.iter().map(|&job| (job.into(), refusal.clone())));
                    continue;
                };
                dialect.no_time |= found[0].no_time;
                for _ in found.iter().filter(|found| found.foreign) {
                    self.report_foreign_value(&arrival);
                }
                if found[0].refused {
                    refuse_places(fold, jobs);
                    continue;
                }
                self.observe(fold, jobs, &found, heard_at, round_trip);
                answer(fold, jobs, &found);
            }
        }
        refused
    }
}

impl BucketProtocol {
    pub(super) fn new(keys: Keys, clock: Clock, observer: Arc<dyn Observer>) -> Self {
        let probe_name = Name::unchecked("~probe");
        Self { keys, clock, observer, probe_name, warned_of_foreign: false.into() }
    }

    fn observe(
        &self,
        fold: &Fold,
        jobs: &[Job<Request>],
        found: &[Found],
        heard_at: Timestamp,
        round_trip: Micros,
    ) {
        let group = &fold.leader(jobs).call.group;
        let awaited = fold.members(jobs).filter(|job| job.is_awaited());
        let callers = awaited.count() as u64;
        if callers == 0 {
            return;
        }
        let Some(client) = group.client else {
            return self.observer.observe_clock(Skew::between(found[0].level.at, heard_at));
        };
        let admitted = found[0].admitted;
        for ((name, op), found) in group.entries.iter().zip(found) {
            let left = op.applied(found.level, admitted.into());
            let denied = admitted < fold.callers(jobs) && !op.fits(&left);
            let sighting = Sighting { left, denied, callers, heard_at, round_trip };
            self.observer.observe(client, name, op, sighting);
        }
    }

    fn report_foreign_value(&self, arrival: &Arrival<'_>) {
        telemetry::redis_error(Fault::ForeignValue);
        let warned = self.warned_of_foreign.swap(true, Ordering::Relaxed);
        if !warned {
            tracing::warn!(
                node = %arrival.from,
                "replaced a value that is not a bucket; does something else use the prefix?"
            );
        }
    }
}

/// Each job sees the level that the ones folded ahead of it left.
fn answer(fold: &Fold, jobs: &mut [Job<Request>], found: &[Found]) {
    let admitted = u64::from(found[0].admitted);
    let mut ahead = 0;
    for &job in &fold.jobs {
        let job = &mut jobs[usize::from(job)];
        let levels = job.call.group.entries.iter().zip(found);
        let found = levels.map(|((_, op), found)| op.applied(found.level, ahead.min(admitted)));
        let reply = Reply { admitted: ahead < admitted, found: found.collect() };
        ahead += u64::from(job.call.callers());
        job.answer(reply);
    }
}

/// It is not told to the transport, which would open the breaker for every limit.
fn refuse_places(fold: &Fold, jobs: &mut [Job<Request>]) {
    let cause = "a concurrent limit needs the ACL +zadd +zcard +zrem +zremrangebyscore +pexpireat";
    telemetry::redis_error(Fault::NoPerm);
    for &job in &fold.jobs {
        jobs[usize::from(job)].refuse(StoreError::new(Fault::NoPerm, cause));
    }
}

fn garbled() -> Refusal {
    Refusal::Failed(StoreError::new(Fault::Other, "the reply is not the script's"))
}
