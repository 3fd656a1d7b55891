//! Many jobs as few runs of the script.

use std::collections::HashMap;

use smallvec::SmallVec;

use super::{
    request::Request,
    transport::{Call, Job, Sharing},
};
use crate::{
    bucket::Action,
    store::{Digest, Group, Prehashed},
};

/// A run blocks the server: some 0.4 ms for this many keys.
const KEYS_A_RUN: usize = 64;

/// Odd and large, to make a hash of a slot number or a digest.
const SPREAD: u128 = 0x9E37_79B9_7F4A_7C15;

/// Identical jobs that go as one group, to be admitted as many times as fit.
#[derive(Debug)]
pub(super) struct Fold {
    /// Their places in the batch.
    pub(super) jobs: SmallVec<[u16; 4]>,
    /// An earlier fold of the same run may have written its keys.
    pub(super) reread: bool,
}

impl Fold {
    pub(super) fn leader<'a>(&self, jobs: &'a [Job<Request>]) -> &'a Job<Request> {
        &jobs[usize::from(self.jobs[0])]
    }

    pub(super) fn members<'a>(
        &self,
        jobs: &'a [Job<Request>],
    ) -> impl Iterator<Item = &'a Job<Request>> {
        self.jobs.iter().map(|job| &jobs[usize::from(*job)])
    }

    /// How often its group is to be run.
    pub(super) fn callers(&self, jobs: &[Job<Request>]) -> u16 {
        self.members(jobs).map(|job| job.call.callers()).sum()
    }
}

/// One run of the script.
#[derive(Debug)]
pub(crate) struct Run {
    pub(super) folds: SmallVec<[Fold; 1]>,
    pub(super) keys: usize,
    pub(super) asking: bool,
    /// It takes no further jobs.
    pub(super) exclusive: bool,
}

fn folds_into(job: &Job<Request>, leader: &Job<Request>) -> bool {
    let plain = |action| match action {
        // Each fair take raises the floor of the next.
        Action::TakeInTurn(turn) => !turn.is_fair() && !turn.has_waited() && turn.early == 0,
        action => action == Action::Take,
    };
    job.call.group.numbers.is_none()
        && job.call.group == leader.call.group
        && stored_names(job).eq(stored_names(leader))
        && (job.asking, job.alone) == (leader.asking, leader.alone)
        && job.call.group.entries.iter().all(|(_, op)| plain(op.action))
}

fn stored_names(job: &Job<Request>) -> impl Iterator<Item = u64> {
    job.call.group.entries.iter().map(|(name, _)| name.stored_hash())
}

/// What groups must have in common to share a run, if anything.
fn place(request: &Request, sharing: Sharing) -> Option<u128> {
    match sharing {
        Sharing::All => None,
        Sharing::Tag if request.gathered_slot.is_none() => hash_of(&request.group.digest),
        // A gathered slot has one tag.
        Sharing::Slot | Sharing::Tag => {
            Some((request.slot().number() as u128).wrapping_mul(SPREAD))
        }
    }
}

/// Whose buckets a group is on, by the digest in their keys. Places have other keys, and so do scripts.
fn client_of(group: &Group) -> Option<u128> {
    let (_, op) = group.entries.first()?;
    hash_of(&group.digest).filter(|_| !op.quota.is_concurrent())
}

fn hash_of(digest: &Digest) -> Option<u128> {
    Some(u128::from_le_bytes(*digest.as_bytes().first_chunk()?).wrapping_mul(SPREAD))
}

/// One identity's jobs keep their order: a job folds only into its identity's latest.
pub(super) fn runs(jobs: &[Job<Request>], sharing: Sharing) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    // The last job needs no index, and an empty map allocates nothing.
    let indexed = jobs.len() - 1;
    let mut latest: HashMap<u128, (usize, usize), Prehashed> =
        HashMap::with_capacity_and_hasher(indexed, Prehashed::default());
    let places = if sharing == Sharing::All { 0 } else { indexed };
    let mut open_runs: HashMap<u128, usize, Prehashed> =
        HashMap::with_capacity_and_hasher(places, Prehashed::default());
    for (index, job) in jobs.iter().enumerate() {
        let client = client_of(&job.call.group).filter(|_| indexed > 0);
        let previous = client.and_then(|client| latest.get(&client).copied());
        if let Some((run, fold)) = previous {
            let fold = &mut runs[run].folds[fold];
            if folds_into(job, fold.leader(jobs)) {
                fold.jobs.push(index as u16);
                continue;
            }
        }
        let place = (indexed > 0).then(|| place(&job.call, sharing)).flatten();
        let exclusive = job.alone || job.asking || job.call.script.is_some();
        let open = match place {
            Some(place) => open_runs.get(&place).copied(),
            None => runs.len().checked_sub(1),
        };
        let has_room = |run: &usize| !runs[*run].exclusive && runs[*run].keys < KEYS_A_RUN;
        let run = open.filter(|run| !exclusive && has_room(run)).unwrap_or(runs.len());
        if run == runs.len() {
            runs.push(Run { folds: SmallVec::new(), keys: 0, asking: job.asking, exclusive });
            if let Some(place) = place {
                open_runs.insert(place, run);
            }
        }
        runs[run].keys += job.call.group.entries.len();
        if let Some(client) = client.filter(|_| index < indexed) {
            latest.insert(client, (run, runs[run].folds.len()));
        }
        let reread = previous.is_some_and(|(earlier, _)| earlier == run);
        runs[run].folds.push(Fold { jobs: smallvec::smallvec![index as u16], reread });
    }
    runs
}
