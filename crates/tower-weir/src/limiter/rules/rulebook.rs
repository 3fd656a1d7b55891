//! This process's copy of the overrides and blocks.
//!
//! Rules merge by their time of writing, in any order. So the copy can always take in what Redis
//! says, and what it then has that Redis lacks was lost there.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::RwLock;
use tokio::sync::{Mutex, MutexGuard};

use super::{
    freshness::Freshness,
    rule::{FleetRule, overridden},
};
use crate::{
    StoreError,
    bucket::{Micros, Skew, Timestamp},
    limiter::bucket::Bucket,
    store::{
        Digest, Keys, Name,
        scripts::rules::{self, Effect, MAX_RULES, Rule},
    },
};

/// Rules that have ended are ignored at once, and swept out this often.
const BETWEEN_SWEEPS: Micros = Micros::SECOND.times(10);
/// Those in force, those that are remembered, and room for those that are not swept out yet.
const MOST_KEPT: usize = 3 * MAX_RULES;

/// `now` is on the process's clock.
#[derive(Default)]
pub(crate) struct Rulebook {
    /// A bit for each limit that has rules, so that the others need no digest and no lock.
    limits: AtomicU64,
    copy: RwLock<LocalCopy>,
    freshness: Freshness,
    comparing: Mutex<()>,
}

#[derive(Default)]
struct LocalCopy {
    rules: HashMap<u128, Kept>,
    /// The hashes of the limits that may have rules in force.
    limits: HashSet<u128>,
    /// That of the last change in Redis that it has.
    mark: String,
    /// Redis's clock, which the rules' times are on.
    skew: Option<Skew>,
    /// Some rules are not `is_in_redis`, though all of Redis's have been read.
    has_lost_rules: bool,
    next_sweep: Timestamp,
}

struct Kept {
    rule: Rule,
    is_in_redis: bool,
}

fn key(digest: &Digest, limit: &Name) -> u128 {
    u128::from_le_bytes(digest.bits()) ^ limit.hash()
}

#[inline]
fn bit(limit_hash: u128) -> u64 {
    1 << (limit_hash as u64 % 64)
}

impl LocalCopy {
    #[inline]
    fn time(&self, now: Timestamp) -> Timestamp {
        self.skew.unwrap_or_default().to_theirs(now)
    }

    /// The rule in force for the client with this `digest`.
    #[inline]
    fn rule(&self, digest: &Digest, limit: &Name, now: Timestamp) -> Option<&Rule> {
        let (client, time) = (u128::from_le_bytes(digest.bits()), self.time(now));
        let under = |limit: &u128| {
            self.rules.get(&(client ^ limit)).map(|kept| &kept.rule).filter(|rule| rule.ends > time)
        };
        let under_another_name =
            || self.limits.iter().filter_map(under).max_by_key(|it| it.written);
        under(&limit.hash()).or_else(|| limit.follows_its_client().then(under_another_name)?)
    }

    /// Gives the bits of the limits that have rules in force.
    fn sweep(&mut self, now: Timestamp) -> u64 {
        let time = self.time(now);
        self.rules.retain(|_, kept| kept.rule.kept_until > time);
        if self.rules.is_empty() {
            self.rules.shrink_to_fit();
        }
        let in_force = self.rules.values().filter(|kept| kept.rule.ends > time);
        self.limits = in_force.map(|kept| kept.rule.limit.hash()).collect();
        self.limits.iter().fold(0, |bits, limit| bits | bit(*limit))
    }
}

/// What requests ask.
impl Rulebook {
    #[inline]
    pub(crate) fn freshness(&self) -> &Freshness {
        &self.freshness
    }

    /// Whether a check of `limit` can go ahead with no regard to the rules.
    #[inline]
    pub(crate) fn is_silent_on(&self, limit: &Name, now: Timestamp) -> bool {
        !self.may_have_rules(limit) && self.freshness.is_current(now)
    }

    #[inline]
    fn may_have_rules(&self, limit: &Name) -> bool {
        let limits = self.limits.load(Relaxed);
        limits != 0 && (limits & bit(limit.hash()) != 0 || limit.follows_its_client())
    }

    /// Gives `bucket` the quota of its override, if it has one. Says whether it is blocked.
    #[inline]
    pub(crate) fn apply_to(&self, bucket: &mut Bucket, keys: &Keys, now: Timestamp) -> bool {
        if !self.may_have_rules(&bucket.name) {
            return false;
        }
        let (digest, copy) = (bucket.identity.digest(keys), self.copy.read());
        let rule = copy.rule(&digest, &bucket.name, now);
        match rule.map(|rule| rule.effect) {
            Some(Effect::Block) => return true,
            Some(Effect::Override(wanted)) => bucket.quota = overridden(bucket.quota, wanted),
            Some(Effect::Cleared) | None => {}
        }
        false
    }

    /// The name that a client's rule has, if that is not the name of its `limit`.
    pub(super) fn other_name(&self, digest: &Digest, limit: &Name, now: Timestamp) -> Option<Name> {
        let copy = self.copy.read();
        copy.rule(digest, limit, now).map(|rule| rule.limit.clone()).filter(|name| name != limit)
    }

    pub(super) fn in_force(&self, now: Timestamp) -> Vec<FleetRule> {
        let copy = self.copy.read();
        copy.rules.values().filter_map(|kept| FleetRule::of(&kept.rule, copy.time(now))).collect()
    }
}

/// Changing the copy.
impl Rulebook {
    /// For a limiter that has no Redis to hold it to the bound. Gives the rule that it replaces.
    pub(super) fn write_if_room(
        &self,
        rule: Rule,
        now: Timestamp,
    ) -> Result<Option<FleetRule>, StoreError> {
        let mut copy = self.copy.write();
        let replaced = copy.rules.remove(&key(&rule.digest, &rule.limit));
        if copy.rules.len() >= MAX_RULES {
            copy.sweep(now);
        }
        if rule.ends > now {
            if copy.rules.len() >= MAX_RULES {
                return Err(rules::full());
            }
            self.add(&mut copy, rule);
        }
        Ok(replaced.and_then(|kept| FleetRule::of(&kept.rule, now)))
    }

    /// Takes in rules that Redis had at its `time`, for a call that was `asked` and `received` then.
    pub(super) fn merge(
        &self,
        rules: impl IntoIterator<Item = Rule>,
        time: Timestamp,
        (asked, received): (Timestamp, Timestamp),
    ) {
        let mut copy = self.copy.write();
        // A late reply would lengthen the rules, so a guess that it allows is kept.
        let (least, most) = (Skew::between(time, received), Skew::between(time, asked));
        copy.skew = Some(copy.skew.map_or(least, |skew| skew.clamp(least, most.max(least))));
        for rule in rules {
            // Redis has gone back to an older rule, unless the newer one follows among these.
            let kept = copy.rules.get_mut(&key(&rule.digest, &rule.limit));
            if let Some(kept) =
                kept.filter(|it| rule.written < it.rule.written && it.rule.written < time)
            {
                kept.is_in_redis = false;
                copy.has_lost_rules |= !copy.mark.is_empty();
            }
            self.add(&mut copy, rule);
        }
    }

    fn add(&self, copy: &mut LocalCopy, mut rule: Rule) {
        let key = key(&rule.digest, &rule.limit);
        match copy.rules.get(&key) {
            Some(kept) if kept.rule.written > rule.written => return,
            Some(kept) => rule.kept_until = rule.kept_until.max(kept.rule.kept_until),
            None if copy.rules.len() >= MOST_KEPT => return,
            None => {}
        }
        if rule.effect != Effect::Cleared {
            copy.limits.insert(rule.limit.hash());
            self.limits.fetch_or(bit(rule.limit.hash()), Relaxed);
        }
        copy.rules.insert(key, Kept { rule, is_in_redis: true });
    }

    pub(super) fn sweep_if_due(&self, now: Timestamp) {
        if !self.is_empty() && now >= self.copy.read().next_sweep {
            let mut copy = self.copy.write();
            copy.next_sweep = now + BETWEEN_SWEEPS;
            self.limits.store(copy.sweep(now), Relaxed);
        }
    }
}

/// How it stands against Redis.
impl Rulebook {
    pub(super) fn is_empty(&self) -> bool {
        self.copy.read().rules.is_empty()
    }

    pub(super) fn mark(&self) -> String {
        self.copy.read().mark.clone()
    }

    /// Unless another refresh has moved it since it was `known`.
    pub(super) fn move_mark(&self, known: &str, mark: String) {
        let mut copy = self.copy.write();
        if copy.mark == known {
            copy.mark = mark;
        }
    }

    /// To be held while all of Redis's rules are read, so that the others wait for that reading.
    pub(super) async fn lock_comparing(&self) -> MutexGuard<'_, ()> {
        self.comparing.lock().await
    }

    /// Before all of Redis's rules are read. Each that is merged is then known to be there.
    pub(super) fn begin_comparing(&self) {
        let mut copy = self.copy.write();
        copy.rules.values_mut().for_each(|kept| kept.is_in_redis = false);
        (copy.mark, copy.has_lost_rules) = (String::new(), false);
    }

    pub(super) fn end_comparing(&self, mark: String) {
        let mut copy = self.copy.write();
        (copy.mark, copy.has_lost_rules) = (mark, true);
    }

    /// For a rule that this process has written. The mark does not cover it, so it counts as lost
    /// until it has come back among the changes.
    pub(super) fn doubt(&self, digest: &Digest, limit: &Name) {
        let mut copy = self.copy.write();
        copy.has_lost_rules |= !copy.mark.is_empty();
        if let Some(kept) = copy.rules.get_mut(&key(digest, limit)) {
            kept.is_in_redis = false;
        }
    }

    /// Up to `most` rules that Redis lacks.
    pub(super) fn lost(&self, most: usize, now: Timestamp) -> Vec<Rule> {
        if !self.copy.read().has_lost_rules {
            return Vec::new();
        }
        let mut copy = self.copy.write();
        let is_lost = |kept: &&Kept| !kept.is_in_redis && kept.rule.kept_until > copy.time(now);
        let lost: Vec<_> =
            copy.rules.values().filter(is_lost).take(most).map(|kept| kept.rule.clone()).collect();
        copy.has_lost_rules &= !lost.is_empty();
        lost
    }

    pub(super) fn note_restored(&self, rules: Vec<Rule>) {
        let mut copy = self.copy.write();
        rules.into_iter().for_each(|rule| self.add(&mut copy, rule));
    }
}
