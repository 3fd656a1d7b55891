//! Translating between a scenario's limits and the library's types.

use std::time::Duration;

use tower_weir::{Bucket, Check, Decision, Identity, Quota};

use crate::{
    history::{Answer, Line},
    scenario::{Key, Limit, Process, Scenario, Terms, Whose},
    time::{DAY, Ms, duration},
};

/// Every bucket under every quota that it may have. Looking up a zone is too slow to repeat.
pub(super) struct Buckets(Vec<(Key, Terms, Bucket)>);

impl Buckets {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let under_each_quota = |key: Key| {
            scenario.terms_of(key).map(move |terms| (key, terms, bucket(scenario, key, terms)))
        };
        Self(scenario.keys().flat_map(under_each_quota).collect())
    }

    pub(super) fn get(&self, key: Key, terms: Terms) -> &Bucket {
        let found = self.0.iter().find(|known| (known.0, known.1) == (key, terms));
        &found.expect("the scenario has that quota").2
    }

    pub(super) fn terms(&self, key: Key, quota: Quota) -> Terms {
        let found = self.0.iter().find(|known| known.0 == key && known.2.quota() == quota);
        found.unwrap_or_else(|| panic!("{key} was judged by {quota:?}, which nobody set")).1
    }

    pub(super) fn check(
        &self,
        scenario: &Scenario,
        limit: &Limit,
        client: usize,
        terms: Terms,
    ) -> Check {
        let cost = if terms.schedule.is_places() { 1 } else { scenario.cost };
        let mut check = Check::new(self.get(limit.key(client), terms).clone(), cost);
        if limit.is_fair {
            check = check.fair_by(Identity::new([client as u8]));
        }
        if limit.has_priorities {
            check = check.priority(u8::from(!scenario.clients[client].is_heavy), 1);
        }
        let check = check.max_wait(duration(limit.max_wait)).shadow(limit.shadow);
        match limit.ban {
            Some(ban) => check.ban(ban.after, duration(DAY), duration(ban.length)),
            None => check,
        }
    }

    pub(super) fn line(&self, key: Key, decision: &Decision) -> Line {
        let ms = |time: Duration| time.as_millis() as Ms;
        let answer = match decision.paused_for() {
            _ if decision.is_allowed() => Answer::Fits,
            _ if decision.is_blocked() => Answer::Blocked,
            _ if decision.is_unavailable() => Answer::Unavailable,
            Some(left) => Answer::Paused(ms(left)),
            None => Answer::OverLimit,
        };
        Line {
            key,
            terms: self.terms(key, decision.bucket().quota()),
            answer,
            source: decision.source(),
            used: decision.used(),
            remaining: decision.remaining(),
            retry_after: decision.retry_after().map(ms),
        }
    }
}

/// The quota in a process's own config.
pub(super) fn configured(limit: &Limit, process: &Process, now: Ms) -> Terms {
    if now >= process.changes_quotas { limit.changed } else { limit.terms }
}

fn bucket(scenario: &Scenario, key: Key, terms: Terms) -> Bucket {
    let (limit, client) = (scenario.limit(key.0), key.1.unwrap_or(0) as u8);
    // By the seed, so that buckets fall on different shards.
    let seed = scenario.seed as u8;
    let identity = match limit.whose {
        Whose::Address => Identity::ip([10, 0, seed, client].into()),
        Whose::Key => Identity::new([seed, client]),
        Whose::Everyone => Identity::global(),
    };
    let bucket = Bucket::new(limit.name, identity, terms.quota()).expect("the quota is in range");
    bucket.fallback(limit.fallback).overdraft(limit.overdraft)
}
