//! The clients' requests, and the books of what each was served.

use std::rc::Rc;

use fastrand::Rng;
use tokio::{task::spawn_local, time::timeout_at};
use tower_weir::{Decision, Limiter, Verdict};

use super::{Fleet, PATIENCE, buckets::configured};
use crate::{
    history::{Correction, End, Request},
    scenario::{Feature, Process, TRAFFIC, one_in},
    time::{Ms, NEVER, Span},
};

impl Fleet {
    /// With no regard for the answers.
    pub(super) async fn send_traffic(self: Rc<Self>, client: usize, mut rng: Rng) {
        let (habits, mut requests) = (self.scenario.clients[client], Vec::new());
        let mut next = TRAFFIC.from + rng.u64(..habits.gap);
        let mut instances = (0..self.scenario.instances).cycle();
        while next < TRAFFIC.to {
            self.watch.until(next).await;
            let wanted = habits.sticks_to.or_else(|| instances.next()).unwrap_or(0);
            let process = self.process_for(wanted, next);
            let limiter = self.limiter(process.number).expect("it is serving");
            requests.push(spawn_local(self.clone().request(process, limiter, client, rng.fork())));
            // Now and then two come at once, and share a call.
            if !one_in(&mut rng, 12) {
                next += habits.gap / 2 + rng.u64(..habits.gap);
            }
        }
        for request in requests {
            let request = request.await.expect("a request panicked");
            self.history.borrow_mut().requests.push(request);
        }
    }

    /// The first instance is never idle, and stands in for those that are.
    fn process_for(&self, instance: usize, now: Ms) -> Process {
        let serving = self.scenario.processes.iter().find(|one| one.serves(instance, now));
        match serving.expect("an instance always has a process") {
            Process { idle: Some(idle), .. } if idle.contains(now) => self.process_for(0, now),
            process => *process,
        }
    }

    async fn request(
        self: Rc<Self>,
        process: Process,
        limiter: Rc<Limiter>,
        client: usize,
        mut rng: Rng,
    ) -> Request {
        let (scenario, sent, before) = (&self.scenario, self.watch.now(), limiter.health());
        let hangs_up = scenario.has(Feature::HangUps) && one_in(&mut rng, 12);
        let longest = if one_in(&mut rng, 3) { 400 } else { 2 * scenario.round_trip.min(40) };
        let patience = if hangs_up { rng.u64(..=longest) } else { PATIENCE };
        let crashes = process.crashes().unwrap_or(NEVER);
        let gives_up = self.watch.instant(crashes.min(sent + patience));

        let checks = scenario.limits.iter().map(|limit| {
            self.buckets.check(scenario, limit, client, configured(limit, &process, sent))
        });
        let verdict = timeout_at(gives_up, limiter.check_all(checks)).await.ok();
        let (ended, after) = (self.watch.now(), limiter.health());
        let verdict = verdict.filter(|_| ended < crashes);
        let end = match verdict.as_ref().map(Verdict::is_allowed) {
            None => End::Abandoned,
            Some(false) => End::Denied,
            Some(true) => End::Admitted,
        };
        let decisions = verdict.as_ref().map_or(&[][..], Verdict::decisions);
        let line = |decision: &Decision| {
            self.buckets.line(scenario.limit(decision.bucket().name()).key(client), decision)
        };
        let lines = decisions.iter().map(line).collect();
        let correction = match end {
            End::Admitted => self.serve(&limiter, decisions, &mut rng).await,
            End::Denied | End::Abandoned => None,
        };
        let counts = [before.instances(), after.instances()];
        Request {
            during: Span::new(sent, ended),
            process: process.number,
            client,
            end,
            lines,
            finished: self.watch.now(),
            correction,
            counted: (counts[0].min(counts[1]), counts[0].max(counts[1])),
            was_unhealthy: !after.is_healthy() || before != after,
        }
    }

    /// An admitted request's work, during which it holds its places and its estimate.
    async fn serve(
        &self,
        limiter: &Limiter,
        decisions: &[Decision],
        rng: &mut Rng,
    ) -> Option<Correction> {
        let true_cost = rng.u64(..=2 * self.scenario.cost);
        let overestimates = self.scenario.has(Feature::HighEstimates) && !one_in(rng, 4);
        let correction = match rng.u8(..8) {
            _ if overestimates => Some(Correction::Settle { true_cost: true_cost / 6 }),
            _ if !self.scenario.has(Feature::Corrections) => None,
            0 => Some(Correction::Refund),
            1..=3 => Some(Correction::Settle { true_cost }),
            _ => None,
        };
        let mut reservations = Vec::new();
        if let Some(Correction::Settle { true_cost }) = correction {
            reservations.extend(decisions.iter().map(|decision| limiter.reservation(decision)));
            reservations.iter().for_each(|reservation| reservation.set_cost(true_cost));
        }
        if correction.is_some() || self.scenario.has(Feature::Places) {
            // Some outlive a short lease, or last into the next fault.
            let longest = if overestimates || one_in(rng, 5) { 3_000 } else { 400 };
            self.watch.until((self.watch.now() + rng.u64(..longest)).min(TRAFFIC.to + 500)).await;
        }
        if correction == Some(Correction::Refund) {
            decisions.iter().for_each(|decision| limiter.refund(decision));
        }
        correction
    }
}
