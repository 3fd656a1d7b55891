//! This process's copy of the overrides and blocks, and when it is to be refreshed.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use parking_lot::RwLock;
use tokio::sync::Notify;

use super::rule::{FleetRule, overridden};
use crate::{
    StoreError,
    bucket::{Micros, Timestamp},
    limiter::bucket::Bucket,
    store::{
        Digest, Keys, Name, Prehashed,
        scripts::rules::{self, Effect, Line, MAX_RULES},
    },
};

/// A request that finds the copy this old has it refreshed, and goes on.
const DUE_AFTER: Micros = Micros::SECOND;
/// One that finds it this old, on an instance that has been idle, waits for that.
const STALE_AFTER: Micros = Micros::SECOND.times(2);
/// Rules that have ended are ignored at once, and swept out this often.
const BETWEEN_SWEEPS: Micros = Micros::SECOND.times(10);

/// Times are on the process's clock.
#[derive(Default)]
pub(crate) struct Rulebook {
    /// A bit for each limit that has rules, so that the others need no digest and no lock.
    limits: AtomicU64,
    due: AtomicU64,
    stale: AtomicU64,
    refreshed: Notify,
    /// The last refresh was refused, and that has been logged.
    pub(super) is_refused: AtomicBool,
    copy: RwLock<Held>,
}

#[derive(Default)]
struct Held {
    rules: Rules,
    position: Position,
    next_sweep: Timestamp,
}

/// How far the copy has come. What was read for one position is of no use at another.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Position {
    /// That of the last change in Redis that it has.
    pub(super) mark: String,
    /// How many rules this process has written into it, ahead of that.
    own_writes: u64,
}

impl Position {
    pub(super) fn has_no_write_since(&self, earlier: &Self) -> bool {
        self.own_writes == earlier.own_writes
    }
}

#[derive(Default)]
pub(super) struct Rules(HashMap<u128, Kept, Prehashed>);

struct Kept {
    limit: Name,
    digest: Digest,
    effect: Effect,
    ends: Timestamp,
}

fn key(digest: &Digest, limit: &Name) -> u128 {
    u128::from_le_bytes(digest.bits()) ^ limit.hash()
}

#[inline]
fn bit(limit: &Name) -> u64 {
    1 << (limit.hash() as u64 % 64)
}

impl Kept {
    fn at(&self, now: Timestamp) -> Option<FleetRule> {
        let Self { digest, effect, ends, .. } = *self;
        (ends > now).then(|| FleetRule {
            limit: self.limit.clone(),
            digest,
            effect,
            left: ends.since(now),
        })
    }
}

impl Rules {
    /// Gives the rule that the line replaces. The bound has room for rules that have
    /// ended and are not swept out yet.
    pub(super) fn apply(&mut self, line: Line, now: Timestamp) -> Option<FleetRule> {
        let (key, Line { digest, limit, rule }) = (key(&line.digest, &line.limit), line);
        let old = self.0.remove(&key);
        if let Some((effect, left)) = rule.filter(|_| self.0.len() < 2 * MAX_RULES) {
            self.0.insert(key, Kept { limit, digest, effect, ends: now + left });
        }
        old?.at(now)
    }

    /// Gives the bits of the limits that are left.
    fn sweep(&mut self, now: Timestamp) -> u64 {
        self.0.retain(|_, kept| kept.ends > now);
        if self.0.is_empty() {
            self.0.shrink_to_fit();
        }
        self.0.values().fold(0, |limits, kept| limits | bit(&kept.limit))
    }
}

/// What requests ask.
impl Rulebook {
    /// Whether a check of `limit` can go ahead with no regard to the rules.
    #[inline]
    pub(crate) fn is_silent_on(&self, limit: &Name, now: Timestamp) -> bool {
        self.limits.load(Relaxed) & bit(limit) == 0 && !self.is_due(now) && !self.is_stale(now)
    }

    /// Gives `bucket` the quota of its override, if it has one. Says whether it is blocked.
    #[inline]
    pub(crate) fn apply_to(&self, bucket: &mut Bucket, keys: &Keys, now: Timestamp) -> bool {
        if self.limits.load(Relaxed) & bit(&bucket.name) == 0 {
            return false;
        }
        let key = key(&bucket.identity.digest(keys), &bucket.name);
        let copy = self.copy.read();
        match copy.rules.0.get(&key).filter(|kept| kept.ends > now).map(|kept| kept.effect) {
            Some(Effect::Block) => return true,
            Some(Effect::Override(wanted)) => bucket.quota = overridden(bucket.quota, wanted),
            None => {}
        }
        false
    }

    pub(super) fn in_force(&self, now: Timestamp) -> Vec<FleetRule> {
        self.copy.read().rules.0.values().filter_map(|kept| kept.at(now)).collect()
    }
}

/// Changing the copy.
impl Rulebook {
    pub(super) fn position(&self) -> Position {
        self.copy.read().position.clone()
    }

    /// For a limiter that has no Redis to hold it to the bound.
    pub(super) fn write_if_room(
        &self,
        line: Line,
        now: Timestamp,
    ) -> Result<Option<FleetRule>, StoreError> {
        let mut copy = self.copy.write();
        let is_new =
            line.rule.is_some() && !copy.rules.0.contains_key(&key(&line.digest, &line.limit));
        if is_new && copy.rules.0.len() >= MAX_RULES {
            copy.rules.sweep(now);
            if copy.rules.0.len() >= MAX_RULES {
                return Err(rules::full());
            }
        }
        Ok(self.add(&mut copy, line, now))
    }

    /// Takes in what this process has written to Redis.
    pub(super) fn note_written(&self, line: Line, now: Timestamp) {
        let mut copy = self.copy.write();
        copy.position.own_writes += 1;
        self.add(&mut copy, line, now);
    }

    pub(super) fn follow(&self, from: &Position, mark: String, lines: Vec<Line>, now: Timestamp) {
        let mut copy = self.copy.write();
        if copy.position.mark == from.mark {
            copy.position.mark = mark;
            for line in lines {
                self.add(&mut copy, line, now);
            }
        }
    }

    pub(super) fn replace(&self, from: &Position, mark: String, mut rules: Rules, now: Timestamp) {
        let limits = rules.sweep(now);
        let mut copy = self.copy.write();
        if copy.position.mark == from.mark {
            copy.position.mark = mark;
            std::mem::swap(&mut copy.rules, &mut rules);
            self.limits.store(limits, Relaxed);
        }
    }

    /// Empties the copy, and says how many of its rules were still in force.
    pub(super) fn empty(&self, from: &Position, now: Timestamp) -> usize {
        if from.mark.is_empty() && self.limits.load(Relaxed) == 0 {
            return 0;
        }
        let mut copy = self.copy.write();
        if copy.position != *from {
            return 0;
        }
        copy.position.mark.clear();
        self.limits.store(0, Relaxed);
        let lost = std::mem::take(&mut copy.rules);
        drop(copy);
        lost.0.values().filter(|kept| kept.ends > now).count()
    }

    pub(super) fn sweep_if_due(&self, now: Timestamp) {
        if self.limits.load(Relaxed) != 0 && now >= self.copy.read().next_sweep {
            let mut copy = self.copy.write();
            copy.next_sweep = now + BETWEEN_SWEEPS;
            self.limits.store(copy.rules.sweep(now), Relaxed);
        }
    }

    fn add(&self, copy: &mut Held, line: Line, now: Timestamp) -> Option<FleetRule> {
        self.limits.fetch_or(bit(&line.limit), Relaxed);
        copy.rules.apply(line, now)
    }
}

/// When it is refreshed.
impl Rulebook {
    #[inline]
    pub(super) fn is_due(&self, now: Timestamp) -> bool {
        now.0 >= self.due.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_stale(&self, now: Timestamp) -> bool {
        now.0 >= self.stale.load(Relaxed)
    }

    /// Whether a refresh is due, and the caller is the one to start it.
    pub(super) fn claim_refresh(&self, now: Timestamp) -> bool {
        let next = |due| (now.0 >= due).then_some((now + DUE_AFTER).0);
        self.due.fetch_update(Relaxed, Relaxed, next).is_ok()
    }

    /// Starts no other refresh for a while, unless requests would wait for one: only a refresh
    /// that a request has started is sure to let them go.
    pub(super) fn note_refreshing(&self, now: Timestamp) {
        if !self.is_stale(now) {
            self.trust_from(now);
            self.due.fetch_max((now + DUE_AFTER).0, Relaxed);
        }
    }

    /// Lets requests go by the copy as it is, as if it had been read at this time.
    pub(super) fn trust_from(&self, read_at: Timestamp) {
        self.stale.fetch_max((read_at + STALE_AFTER).0, Relaxed);
        self.refreshed.notify_waiters();
    }

    /// Ends once the copy is good enough for a request that came at this time.
    pub(crate) async fn until_trusted(&self, came_at: Timestamp) {
        let refreshed = self.refreshed.notified();
        if self.is_stale(came_at) {
            refreshed.await;
        }
    }
}
