//! Did a concurrent limit let in no more than its places, and deny none while one was free?

use tower_weir::{Fallback, Source};

use super::{
    Run,
    timing::{CLAIM, is_stray},
};
use crate::{
    history::{Answer, End, Line, Request},
    scenario::{Key, TIMEOUT},
    time::{Ms, NEVER, Span},
};

/// After a fault Redis is told of the holders as soon as it answers, and a short lease that was
/// lost or left behind has been renewed or has run out by then.
const SETTLING: Ms = 1_000;

pub(super) fn check(run: &Run<'_>, key: Key) {
    for (request, line) in run.decisions(key) {
        if request.took(key).is_some() {
            was_there_room(run, request, line);
        } else if line.answer == Answer::OverLimit && is_settled(run, request.during) {
            // Promised: under shares or priorities, a refusal may be repeated for 100 ms.
            let limit = run.scenario.limit(key.0);
            let is_repeated =
                line.source == Source::Cache && (limit.is_fair || limit.has_priorities);
            let age = if is_repeated { 100 + TIMEOUT } else { 0 };
            let since = Span::new(request.during.from.saturating_sub(age), request.during.to);
            let others = may_hold(run, key, since) - 1;
            if others + may_be_kept(run, request, line) < line.terms.burst {
                let details = format_args!("beside {others} others at most: {request}");
                run.fail("a free place was denied", details);
            }
        }
    }
    for reading in run.history.readings.iter().filter(|reading| reading.key == key) {
        let most = may_hold(run, key, reading.request.during);
        if let Some((_, taken)) = reading.counts.iter().find(|(_, taken)| *taken > most) {
            run.fail("places were never freed", format_args!("{taken} are taken, not {most}"));
        }
    }
}

/// The most places that the request may have had to leave for others.
fn may_be_kept(run: &Run<'_>, request: &Request, line: &Line) -> u64 {
    let (limit, is_heavy) =
        (run.scenario.limit(line.key.0), run.scenario.clients[request.client].is_heavy);
    let may_claim = |other: &Request| {
        let claim = Span::new(other.during.from, other.during.to + CLAIM);
        !std::ptr::eq(other, request)
            && run.timing.may_have_waited(other)
            && claim.overlaps(request.during)
    };
    let for_waiters = limit.max_wait > 0 && run.history.requests.iter().any(may_claim);
    // Of so few places, all but one may be kept.
    let for_others = limit.is_fair || (limit.has_priorities && is_heavy);
    u64::from(for_waiters) + if for_others { line.terms.burst - 1 } else { 0 }
}

/// Whether Redis knows of every live holder.
fn is_settled(run: &Run<'_>, during: Span) -> bool {
    let lately = Span::new(during.from.saturating_sub(SETTLING), during.to);
    let mut present = run.scenario.processes.iter().filter(|process| {
        let is_gone = process.crashes().is_some_and(|at| at < during.from);
        process.instance.is_some() && process.starts <= during.to && !is_gone
    });
    present.all(|process| run.timing.is_prompt(process.number, lately))
        && !run.timing.is_restoring(during)
}

fn was_there_room(run: &Run<'_>, request: &Request, line: &Line) {
    let limit = run.scenario.limit(line.key.0);
    if line.source == Source::Fallback && limit.fallback == Fallback::Deny {
        return run.fail("the wrong fallback decided", request);
    }
    let (now, is_settled) = (request.during.to, is_settled(run, request.during));
    let holders = run.history.requests.iter().filter(|other| {
        let crashes = run.scenario.processes[other.process].crashes().unwrap_or(NEVER);
        // No fault lets one process have more than all the places, for one client and priority.
        let is_alike = other.client == request.client || !(limit.is_fair || limit.has_priorities);
        let counts = is_settled || (other.process == request.process && is_alike);
        let in_flight = other.during.to..other.finished.min(crashes);
        counts && other.end == End::Admitted && in_flight.contains(&now)
    });
    let holders = holders.count() as u64;
    if holders > line.terms.burst {
        run.fail("too many were in flight", format_args!("{holders} with {request}"));
    }
}

/// How many requests may have had a place in Redis at some time in `during`.
fn may_hold(run: &Run<'_>, key: Key, during: Span) -> u64 {
    let (timing, lease) = (&run.timing, run.scenario.limit(key.0).terms.schedule.period());
    let held = |request: &Request| {
        // A place is taken from when it is asked for until Redis has heard of its end.
        let delay = if request.end == End::Abandoned { TIMEOUT } else { 0 };
        let freed = timing.delivered(request.process, request.finished, delay);
        let crashes = run.scenario.processes[request.process].crashes().unwrap_or(NEVER);
        let mut until = freed.min(crashes + lease + TIMEOUT);
        // A take or a renewal that runs after its connection was given up stays for a lease.
        let calls = timing.mishaps(request.process, Span::new(request.during.from, freed));
        let late = calls.filter(|call| is_stray(call.fate) || crashes < NEVER);
        until = late.filter_map(|call| Some(call.fate.ran()? + lease)).fold(until, Ms::max);
        // So does a place that a snapshot brings back, if its process is no longer there.
        if let Some(restart) = run.scenario.restart.filter(|_| !timing.survives(request.process))
            && Span::new(request.during.from, until).contains(restart.saved)
        {
            until = until.max(restart.saved + lease);
        }
        Span::new(request.during.from, until)
    };
    let was_refused = |request: &Request| {
        let line = request.line(key);
        line.is_some_and(|line| line.answer == Answer::OverLimit && line.source == Source::Redis)
            && !request.during.overlaps(during)
    };
    let holders =
        run.history.requests.iter().filter(|one| one.during.from <= during.to && !was_refused(one));
    holders.filter(|request| held(request).overlaps(during)).count() as u64
}
