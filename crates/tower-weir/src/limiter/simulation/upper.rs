//! Were too many admitted? The bounds are those of `docs/guarantees.md`.

use super::{
    history::{Deed, End, History, Key, Request},
    scenario::{Limit, OWN, Scenario, TIMEOUT, TRAFFIC_STARTS, Weather},
};
use crate::{Fallback, Quota, Source, bucket::Micros};

pub(super) fn check(scenario: &Scenario, history: &History) -> Result<(), String> {
    for (limit, key) in Key::all(scenario).filter(|(limit, _)| !limit.shadow) {
        let took = |request: &&Request| request.took(key).is_some();
        let requests: Vec<_> = history.requests.iter().filter(took).collect();
        let run = Run { scenario, history, limit, key, requests };
        run.redis_is_exact()?;
        (0..history.processes()).try_for_each(|process| run.fallback_keeps_to_its_part(process))?;
        run.an_outage_admits_what_is_stated()?;
    }
    Ok(())
}

/// The most tokens that come back in `time`.
pub(super) fn refill(quota: Quota, time: Micros) -> f64 {
    let periods = time.0 as f64 / quota.period.0 as f64;
    quota.tokens as f64 * if quota.is_windowed() { periods.ceil() } else { periods }
}

/// One bucket's part of a history.
struct Run<'a> {
    scenario: &'a Scenario,
    history: &'a History,
    limit: &'a Limit,
    key: Key,
    /// Those that took from it.
    requests: Vec<&'a Request>,
}

impl Run<'_> {
    fn tokens(&self, wanted: impl Fn(&Request) -> bool) -> f64 {
        let count = self.requests.iter().filter(|request| wanted(request)).count();
        (count as u64 * self.scenario.cost) as f64
    }

    fn is_kept(&self, request: &Request, source: Source) -> bool {
        request.end == End::Admitted && request.took(self.key) == Some(source)
    }

    /// Redis admitted it, or an instance did ahead of Redis.
    fn is_kept_while_well(&self, request: &Request) -> bool {
        self.is_kept(request, Source::Redis) || self.is_kept(request, Source::Overdraft)
    }

    /// `N × overdraft`. A process that takes another's place has one of its own.
    fn overdrafts(&self) -> f64 {
        (self.history.processes() as u64 * self.limit.overdraft) as f64
    }

    fn at_most(&self, what: &str, admitted: f64, bound: f64) -> Result<(), String> {
        match admitted <= bound + 1e-6 {
            true => Ok(()),
            false => Err(format!("{:?}: {what} admitted {admitted}, above {bound}", self.key)),
        }
    }

    /// `B + r × T + N × overdraft`, in windows from the start and in a second from anywhere.
    fn redis_is_exact(&self) -> Result<(), String> {
        let quota = self.limit.highest();
        let burst = quota.burst as f64 + self.overdrafts();
        let waiting = refill(quota, self.limit.max_wait);
        let bursts = burst + (burst + waiting) * self.history.upsets(self.key) as f64;
        // The refund of what the fallback admitted goes to Redis, even if it had refilled there.
        let spent_twice =
            self.tokens(|r| r.end == End::Refunded && r.took(self.key) == Some(Source::Fallback));
        for step in 0..20 {
            let from = TRAFFIC_STARTS + Micros::SECOND * step / 2;
            let until = from + Micros::SECOND;
            let since = |from| {
                self.tokens(|r| self.is_kept_while_well(r) && r.sent >= from && r.ended <= until)
            };
            let bound = bursts + spent_twice + refill(quota, until - TRAFFIC_STARTS);
            self.at_most("Redis", since(TRAFFIC_STARTS), bound)?;

            let entries =
                self.history.entries_of(self.key).filter(|e| (from..=until).contains(&e.at));
            let refunds =
                entries.map(|e| if let Deed::Refund(tokens) = e.deed { tokens } else { 0 });
            let bound = bursts + refunds.sum::<u64>() as f64 + refill(quota, Micros::SECOND);
            self.at_most("in one second Redis", since(from), bound)?;
        }
        Ok(())
    }

    /// Between two answers from Redis, an instance admits its part of one budget.
    fn fallback_keeps_to_its_part(&self, process: usize) -> Result<(), String> {
        let own = || self.requests.iter().filter(|request| request.process == process);
        if !own().any(|request| self.is_kept(request, Source::Fallback)) {
            return Ok(());
        }
        let parts = match self.limit.fallback {
            Fallback::Deny => return Err(format!("{:?}: `deny` admitted a request", self.key)),
            Fallback::Allow => return Ok(()),
            Fallback::Local => 1,
            Fallback::Split => own().map(|request| request.counted.0).min().unwrap_or(1),
        };
        let entries = self.history.entries_of(self.key).filter(|entry| entry.process == process);
        let heard = entries.filter(|entry| matches!(entry.deed, Deed::Heard(_))).map(|e| e.at);
        let moments: Vec<_> =
            [Micros::ZERO].into_iter().chain(heard).chain([Micros::FOREVER]).collect();
        for pair in moments.windows(2) {
            let is_within =
                |r: &Request| r.process == process && r.sent > pair[0] && r.ended < pair[1];
            let kept = || own().filter(|r| is_within(r) && self.is_kept(r, Source::Fallback));
            let Some(first) = kept().map(|request| request.sent).min() else { continue };
            let last = kept().map(|request| request.ended).max().unwrap_or(first);
            let quota = self.limit.highest();
            let bursts = if self.limit.quota == self.limit.changed { 1 } else { 2 };
            let budget = (bursts * quota.burst) as f64 + refill(quota, last - first);
            let refunded = self.tokens(|r| r.process == process && r.end == End::Refunded);
            let bound = budget / f64::from(parts) + self.scenario.cost as f64 + refunded;
            self.at_most(
                "one fallback",
                (kept().count() as u64 * self.scenario.cost) as f64,
                bound,
            )?;
        }
        Ok(())
    }

    /// For a client that keeps its bucket drained on all instances.
    fn an_outage_admits_what_is_stated(&self) -> Result<(), String> {
        let Scenario { weather, clients, faults, instances, is_crowded, .. } = self.scenario;
        let is_drained = self.key.1.is_some_and(|client| clients[client].is_drained);
        if *weather != Weather::Outage || self.limit.name != OWN || !is_drained || *is_crowded {
            return Ok(());
        }
        let quota = self.limit.quota;
        let end = self.requests.iter().map(|request| request.ended).max().unwrap_or_default();
        let budget = quota.burst as f64 + refill(quota, end - TRAFFIC_STARTS) + self.overdrafts();
        let fell_back = self.requests.iter().filter(|r| self.is_kept(r, Source::Fallback));
        let outage = fell_back.map(|r| r.ended).max().unwrap_or_default() - faults[0].from;
        // What the bucket held when an instance last heard of it, every instance may admit.
        let unseen: u64 =
            (0..*instances).map(|process| self.left_unseen(process, faults[0].from)).sum();
        let unanswered = self.history.unanswered(self.key);
        let waiting = *instances as f64 * refill(quota, self.limit.max_wait);
        let bound = match self.limit.fallback {
            Fallback::Local => {
                let each = refill(quota, outage + TIMEOUT * 2);
                budget + (instances - 1) as f64 * each + unseen as f64
            }
            Fallback::Split => 1.1 * budget + (unseen / *instances as u64) as f64,
            Fallback::Deny => budget,
            Fallback::Allow => return Ok(()),
        };
        self.at_most("the fleet", self.tokens(|_| true), bound + unanswered as f64 + waiting)
    }

    fn left_unseen(&self, process: usize, at: Micros) -> u64 {
        let entries =
            self.history.entries_of(self.key).filter(|e| e.process == process && e.at <= at);
        let heard = entries.filter_map(|entry| match entry.deed {
            Deed::Heard(used) => Some((entry.at, used)),
            _ => None,
        });
        let (quota, (then, used)) = (self.limit.quota, heard.last().unwrap_or_default());
        // The used count is rounded up.
        (quota.burst.saturating_sub(used) + refill(quota, at - then).ceil() as u64 + 1)
            .min(quota.burst)
    }
}
