//! Deciding all of one request's limits, so that a denied request takes from none.
//!
//! The limit that may wait goes first. Then each identity's limits go as one
//! group, narrowest identity first, and shadow limits last, one by one. When a
//! group is denied, the groups before it are refunded.

use std::{sync::atomic::Ordering, time::Duration};

use smallvec::SmallVec;

use super::{
    Core, Fallback,
    decision::{Decision, Verdict},
};
use crate::{
    Source,
    bucket::Action,
    store::{
        Reply,
        redis::{Digest, Group, RedisStore},
    },
};

pub(crate) type Checks = SmallVec<[Decision; 1]>;
/// The places in `Checks` of one group.
type Members = SmallVec<[usize; 2]>;

/// What an admission cannot go on without.
pub(crate) enum Stall {
    Redis(Members, Digest),
    /// The reservation at this place is not due yet.
    Turn(usize),
}

impl Core {
    /// Decides as far as it can without waiting. `None` means that all is decided.
    pub(crate) fn begin(&self, checks: &mut Checks) -> Option<Stall> {
        let now = self.local.now();
        let mut waiter_chosen = false;
        for check in checks.iter_mut() {
            check.owner = self.local.owner(check.bucket.identity.as_bytes());
            if check.may_wait() && !check.shadow {
                let full = self.waiters.load(Ordering::Relaxed) >= self.max_waiters;
                if std::mem::replace(&mut waiter_chosen, true) || full {
                    check.action = Action::Take { max_wait: 0 };
                    check.among_waiters = true;
                }
            }
            self.prejudge(check, now);
        }
        self.advance(checks, now)
    }

    /// Denies what no store needs to be asked about.
    fn prejudge(&self, check: &mut Decision, now: u64) {
        let level = if check.is_impossible() {
            Some(self.estimate(check, now))
        } else if let Some(redis) = &self.redis {
            redis.count_as_instance();
            self.local.known_denial(check.owner, &check.bucket.name, &check.op(), now)
        } else {
            None
        };
        if let Some(level) = level {
            check.declare(self.own_source(), Verdict::Denied, level);
        }
    }

    fn advance(&self, checks: &mut Checks, now: u64) -> Option<Stall> {
        loop {
            if checks.iter().any(Decision::denies) {
                self.abandon(checks, now);
                return None;
            }
            let Some(members) = next_group(checks) else {
                checks.iter().for_each(Decision::count);
                return None;
            };
            if let Some(redis) = &self.redis {
                let digest = self.keys.digest(checks[members[0]].bucket.identity.as_bytes());
                if !redis.is_down(&digest) {
                    return Some(Stall::Redis(members, digest));
                }
                self.fall_back(checks, &members, now);
            } else {
                self.run_here(checks, &members, Source::Memory, now);
            }
            if let Some(stall) = turn(checks, &members) {
                return Some(stall);
            }
        }
    }

    fn run_here(&self, checks: &mut Checks, members: &[usize], source: Source, now: u64) {
        let entries =
            members.iter().map(|&member| (&checks[member].bucket.name, checks[member].op()));
        let reply = self.local.run(checks[members[0]].owner, entries, now);
        settle(checks, members, source, &reply);
    }

    fn fall_back(&self, checks: &mut Checks, members: &[usize], now: u64) {
        let mut local = Members::new();
        for &member in members {
            let check = &mut checks[member];
            let verdict = match check.bucket.fallback {
                Fallback::Deny if check.action != Action::Charge => Verdict::Unavailable,
                Fallback::Allow | Fallback::Deny => Verdict::Allowed,
                Fallback::Local | Fallback::Split => {
                    if check.bucket.fallback == Fallback::Split {
                        check.share = self.board.instances();
                    }
                    local.push(member);
                    continue;
                }
            };
            check.declare(Source::Fallback, verdict, self.estimate(check, now));
        }
        if !local.is_empty() && !checks.iter().any(Decision::denies) {
            self.run_here(checks, &local, Source::Fallback, now);
        }
    }

    /// Ends a denied request: gives back what it took, and reports the limits it never reached.
    fn abandon(&self, checks: &mut Checks, now: u64) {
        checks.retain(|check| !check.shadow);
        for check in checks.iter_mut() {
            if check.verdict == Verdict::Pending {
                let level = self.estimate(check, now);
                match self.redis {
                    None => check.settle(Source::Memory, level, false),
                    Some(_) => check.declare(Source::Cache, Verdict::Allowed, level),
                }
            } else if let Some(refund) = self.refund(check) {
                check.level = refund.applied(check.level, 1);
            }
            if check.denies() {
                check.count();
            }
        }
    }

    async fn ask(
        &self,
        redis: &RedisStore,
        checks: &mut Checks,
        members: &[usize],
        digest: Digest,
        budget: &mut Duration,
    ) {
        let (owner, now) = (checks[members[0]].owner, self.local.now());
        let entries = members.iter().map(|&member| {
            let (name, mut op) = (&checks[member].bucket.name, checks[member].op());
            self.local.prepare(owner, name, &mut op, now);
            (name.clone(), op)
        });
        let group = Group { digest, owner: Some(owner), entries: entries.collect() };
        match redis.run(group, *budget).await {
            Ok(answer) => {
                *budget = budget.saturating_sub(answer.waited);
                settle(checks, members, Source::Redis, &answer.reply);
            }
            Err(_) => {
                let failed_at = self.local.now();
                *budget = budget.saturating_sub(Duration::from_micros(failed_at - now));
                self.fall_back(checks, members, failed_at);
            }
        }
    }

    /// Waits out `stall` and every later one. If it is dropped, what was taken is given back.
    pub(crate) async fn finish(&self, checks: Checks, stall: Stall) -> Checks {
        let mut undecided = Undecided { core: self, checks };
        let checks = &mut undecided.checks;
        let mut budget = self.redis.as_ref().map_or(Duration::ZERO, RedisStore::timeout);
        let mut stall = Some(stall);
        while let Some(current) = stall.take() {
            match (current, &self.redis) {
                (Stall::Redis(members, digest), Some(redis)) => {
                    self.ask(redis, checks, &members, digest, &mut budget).await;
                    stall = turn(checks, &members);
                }
                (Stall::Turn(member), _) => self.wait(&mut checks[member]).await,
                (Stall::Redis(..), None) => {}
            }
            stall = stall.or_else(|| self.advance(checks, self.local.now()));
        }
        std::mem::take(checks)
    }

    async fn wait(&self, check: &mut Decision) {
        let place = Place(self);
        // `begin` saw room, but others may have taken it while Redis answered.
        if self.waiters.fetch_add(1, Ordering::Relaxed) >= self.max_waiters {
            let refund = self.refund(check);
            check.level.used -= refund.map_or(0, |refund| refund.cost);
            (check.verdict, check.queued) = (Verdict::Denied, 0);
            return;
        }
        Box::pin(tokio::time::sleep(Duration::from_micros(check.queued))).await;
        drop(place);
    }
}

fn next_group(checks: &Checks) -> Option<Members> {
    let pending =
        || checks.iter().enumerate().filter(|(_, check)| check.verdict == Verdict::Pending);
    let (first, leader) =
        pending().min_by_key(|(_, check)| (check.shadow, !check.may_wait(), check.breadth))?;
    if leader.shadow || leader.may_wait() {
        return Some(smallvec::smallvec![first]);
    }
    let members = pending().filter(|(_, check)| !check.shadow && check.owner == leader.owner);
    Some(members.map(|(member, _)| member).collect())
}

fn settle(checks: &mut Checks, members: &[usize], source: Source, reply: &Reply) {
    for (&member, found) in members.iter().zip(&reply.found) {
        checks[member].settle(source, *found, reply.admitted);
    }
}

fn turn(checks: &Checks, members: &[usize]) -> Option<Stall> {
    let check = &checks[members[0]];
    (check.queued > 0 && !check.shadow).then_some(Stall::Turn(members[0]))
}

struct Undecided<'a> {
    core: &'a Core,
    checks: Checks,
}

impl Drop for Undecided<'_> {
    fn drop(&mut self) {
        for check in &self.checks {
            self.core.refund(check);
        }
    }
}

/// One of the bounded places to wait in.
struct Place<'a>(&'a Core);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Ordering::Relaxed);
    }
}
