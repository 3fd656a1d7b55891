//! What the way from one process to one shard is like at each moment.

use fastrand::Rng;

use crate::{
    scenario::{Fault, Process, Scenario, Trouble},
    time::{Ms, NEVER, Span},
};

pub(super) struct Link {
    pub(super) process: usize,
    pub(super) shard: usize,
    pub(super) round_trip: Ms,
    /// No command that is sent before the shard restarts runs after it.
    pub(super) restarts_at: Option<Ms>,
    faults: Vec<Fault>,
}

impl Link {
    pub(super) fn new(scenario: &Scenario, process: &Process, shard: usize) -> Self {
        let strikes = |fault: &Fault| fault.shard.is_none_or(|own| own == shard);
        let restart = scenario.restart.filter(|restart| restart.strikes(shard));
        Self {
            process: process.number,
            shard,
            round_trip: scenario.round_trip_of(process),
            restarts_at: restart.map(|restart| restart.down.from),
            faults: scenario.faults_of(process).filter(strikes).collect(),
        }
    }

    fn troubles(&self, at: Ms) -> impl Iterator<Item = (Trouble, Span)> {
        let faults = self.faults.iter().filter(move |fault| fault.during.contains(at));
        faults.map(|fault| (fault.trouble, fault.during))
    }

    pub(super) fn has(&self, wanted: Trouble, at: Ms) -> bool {
        self.troubles(at).any(|(trouble, _)| trouble == wanted)
    }

    /// The first moment from `now` on at which the link is cut.
    pub(super) fn next_cut(&self, now: Ms) -> Ms {
        let cuts = self.faults.iter().filter(|fault| fault.trouble == Trouble::Cut);
        let ahead = cuts.filter(|cut| cut.during.to >= now);
        ahead.map(|cut| cut.during.from.max(now)).min().unwrap_or(NEVER)
    }

    /// When a command that is sent now reaches Redis.
    pub(super) fn command_arrives(&self, now: Ms, rng: &mut Rng) -> Ms {
        self.arrives(now, Trouble::Frozen, rng)
    }

    /// When a reply that is sent now reaches the process.
    pub(super) fn reply_arrives(&self, now: Ms, rng: &mut Rng) -> Ms {
        self.arrives(now, Trouble::Deaf, rng)
    }

    fn arrives(&self, now: Ms, holds_it: Trouble, rng: &mut Rng) -> Ms {
        let arrival = |(trouble, during): (Trouble, Span)| match trouble {
            Trouble::Slow(by) => now + rng.u64(by / 4..=by * 3 / 4),
            _ if trouble == holds_it => during.to,
            _ => now,
        };
        self.troubles(now).map(arrival).max().unwrap_or(now) + self.round_trip / 2
    }
}
