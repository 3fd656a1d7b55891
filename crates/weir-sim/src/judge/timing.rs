//! When the links were well, by when a write must have arrived, and who outlived a loss of data.

use crate::{
    history::{Call, End, Fate, History, Operation, Request},
    scenario::{Exit, Feature, LATEST_STRAY, Scenario, TIMEOUT},
    time::{Ms, NEVER, Span},
};

/// Promised: a call may take this much longer, both to leave and to be given up.
pub(super) const TICK: Ms = 2;
/// Promised: a waiter may be served this much after its `max_wait`.
pub(super) const GRACE: Ms = 25;
/// Promised: others leave room for a waiter for this long at most after it last asked.
pub(super) const CLAIM: Ms = 1_250;
/// Promised: Redis decides again this soon after it is able to.
const RECOVERY: Ms = 2_000;
/// To connect, learn the topology, connect again, and load a script takes this many round trips.
const TRIPS_TO_CONNECT: Ms = 6;
/// Promised: what Redis lost is restored this soon after an instance has reconnected.
const RESTORING: Ms = 2_000;
/// An instance tries to reconnect every 200 ms, and may just have missed a try.
const RECONNECTING: Ms = 500;

// So a stray always runs while its link still counts as troubled.
const _: () = assert!(LATEST_STRAY < RECOVERY);

pub(super) struct Timing<'a> {
    scenario: &'a Scenario,
    history: &'a History,
    /// For each process, in order: when it was connecting, had a fault, or was recovering.
    troubled: Vec<Vec<Span>>,
    /// From a loss of Redis's data until the fleet must have restored what it knew.
    ///
    /// The judge does not know which shard holds a bucket, so this goes for all buckets.
    pub(super) loss: Option<Span>,
}

impl<'a> Timing<'a> {
    pub(super) fn new(scenario: &'a Scenario, history: &'a History) -> Self {
        let troubled = scenario.processes.iter().map(|process| {
            let connecting = TRIPS_TO_CONNECT * scenario.round_trip_of(process);
            let with_recovery = |span: Span| Span::new(span.from, span.to + RECOVERY + connecting);
            let mut spans: Vec<_> =
                scenario.faults_of(process).map(|fault| with_recovery(fault.during)).collect();
            spans.push(Span::new(0, process.starts + connecting + TIMEOUT));
            spans.sort_by_key(|span| span.from);
            spans
        });
        let mut timing = Self { scenario, history, troubled: troubled.collect(), loss: None };
        timing.loss = scenario.restart.map(|restart| {
            let last_fault = scenario.faults.iter().map(|fault| fault.during.to + RECOVERY).max();
            let reconnected = last_fault.unwrap_or(0).max(restart.down.to + RECONNECTING);
            let trips = (TRIPS_TO_CONNECT + 3) * scenario.round_trip;
            Span::new(restart.down.from, reconnected + RESTORING + trips)
        });
        timing
    }

    pub(super) fn round_trip(&self, process: usize) -> Ms {
        self.scenario.round_trip_of(&self.scenario.processes[process])
    }

    pub(super) fn is_well(&self, process: usize, during: Span) -> bool {
        !self.troubled[process].iter().any(|span| span.overlaps(during))
    }

    /// Whether Redis could decide the process's requests.
    pub(super) fn is_prompt(&self, process: usize, during: Span) -> bool {
        self.is_well(process, during) && self.round_trip(process) < TIMEOUT
    }

    /// Whether the request may have been in a queue, and so have asked more than once.
    pub(super) fn may_have_waited(&self, request: &Request) -> bool {
        let is_slow = request.during.length() > self.round_trip(request.process) + TICK;
        self.scenario.max_wait() > 0
            && (is_slow || !self.is_prompt(request.process, request.during))
    }

    /// When an admitted request made the check that admitted it.
    pub(super) fn last_try(&self, request: &Request) -> Span {
        let Span { from, to } = request.during;
        // It may ask a bucket that looked empty first, and again for a changed rule. It may then
        // sit out a round trip and 10 ms, by which it took its tokens early.
        let longest = 6 * (self.round_trip(request.process) + TICK) + 10;
        match request.end == End::Admitted && self.is_prompt(request.process, request.during) {
            true if self.scenario.max_wait() > 0 => {
                Span::new(from.max(to.saturating_sub(longest)), to)
            }
            _ => request.during,
        }
    }

    pub(super) fn has_link_faults(&self) -> bool {
        !self.scenario.faults.is_empty() || self.scenario.has(Feature::FarAway)
    }

    /// By when a write has reached Redis, if it is made at `made` and may wait for `delay`.
    /// `NEVER` if its process may have crashed first.
    pub(super) fn delivered(&self, process: usize, made: Ms, delay: Ms) -> Ms {
        // The check that it follows, an earlier write of its bucket, and itself.
        let lag = delay + 3 * self.round_trip(process) + 10;
        let mut start = made;
        for span in &self.troubled[process] {
            if span.overlaps(Span::new(start, start + lag)) {
                start = span.to;
            }
        }
        (start + lag).min(NEVER)
    }

    /// When an operation that is not sent again may have taken effect.
    pub(super) fn effect_of(&self, operation: &Operation) -> Span {
        let Operation { during, process, .. } = *operation;
        let has_strays = self.mishaps(process, during).any(|call| is_stray(call.fate));
        if operation.error.is_none() && !has_strays {
            return during;
        }
        // Its command may still be on its way. That does not end with a crash.
        let ran = self.mishaps(process, during).filter_map(|call| call.fate.ran());
        Span::new(during.from, ran.fold(during.to, Ms::max))
    }

    /// The process's commands that were sent in `during`, and were not answered promptly.
    pub(super) fn mishaps(&self, process: usize, during: Span) -> impl Iterator<Item = &'a Call> {
        let calls = self.history.traffic.mishaps.iter();
        calls.filter(move |call| call.process == process && call.sent.overlaps(during))
    }

    /// Those that may have carried the request's check, and were lost with their connection.
    pub(super) fn lost_calls(&self, request: &Request) -> impl Iterator<Item = Fate> {
        // A check may be queued for a timeout, and goes on when its client has hung up.
        let Span { from, to } = request.during;
        let fates = self.mishaps(request.process, Span::new(from, to.max(from + TIMEOUT)));
        fates.map(|call| call.fate).filter(|fate| !matches!(fate, Fate::Slow { .. }))
    }

    /// When the last reply of any kind reached the process, up to `by`.
    pub(super) fn last_reply(&self, process: usize, by: Ms) -> Ms {
        let replies = &self.history.traffic.replies;
        let earlier = &replies[..replies.partition_point(|(_, at)| *at <= by)];
        earlier.iter().rfind(|(to, _)| *to == process).map_or(0, |(_, at)| *at)
    }

    /// How far off the process's idea of Redis's clock may be.
    pub(super) fn clock_error(&self, process: usize, at: Ms) -> Ms {
        // Until it has heard from Redis it goes by its own clock, which may be an hour off.
        let is_ready = self.history.ready.iter().any(|(by, since)| *by == process && *since <= at);
        let has_heard = at >= self.delivered(process, self.scenario.processes[process].starts, 0);
        if is_ready || has_heard { self.slowest_reply(process, at) } else { NEVER }
    }

    /// A time that a process learns from a reply is off by as long as that may have travelled.
    pub(super) fn slowest_reply(&self, process: usize, at: Ms) -> Ms {
        let travel = self.mishaps(process, Span::new(0, at)).map(|call| match call.fate {
            Fate::Slow { answered, .. } if answered <= at + TIMEOUT => answered - call.sent.to,
            _ => 0,
        });
        travel.fold(TIMEOUT / 2, Ms::max)
    }

    /// Whether the process lives on to restore what it knew.
    pub(super) fn survives(&self, process: usize) -> bool {
        self.scenario.processes[process].exit == Exit::Never
    }

    /// Whether Redis may be without some of its data at some time in `during`.
    pub(super) fn is_restoring(&self, during: Span) -> bool {
        self.loss.is_some_and(|loss| loss.overlaps(during))
    }

    /// Whether an operation surely holds throughout `during`, as far as Redis's data goes.
    pub(super) fn still_holds(&self, operation: &Operation, during: Span) -> bool {
        let was_exposed =
            self.loss.is_some_and(|loss| (operation.during.from..=during.to).contains(&loss.from));
        let is_restored = self.survives(operation.process) && !self.is_restoring(during);
        operation.error.is_none() && (!was_exposed || is_restored)
    }
}

pub(super) fn is_stray(fate: Fate) -> bool {
    matches!(fate, Fate::Stray { .. })
}
