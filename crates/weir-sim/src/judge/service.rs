//! Was every request decided in time, by Redis if it could be, and was no fault kept quiet?

use tower_weir::Source;

use super::{
    Run,
    timing::{GRACE, TICK},
};
use crate::{
    history::{Answer, End, Request},
    scenario::{Action, Feature, TIMEOUT},
    time::{Ms, Span},
};

/// An idle instance's first request waits this long at most for the rules.
const WAIT_FOR_RULES: Ms = 250;

pub(super) fn check(run: &Run<'_>) {
    for (kind, details) in &run.history.complaints {
        run.fail(kind, details);
    }
    for (at, error) in &run.history.traffic.errors {
        run.fail("Redis answered with an error", format_args!("at {at}: {error}"));
    }
    for operation in run.history.operations.iter().filter(|one| one.error.is_some()) {
        if run.timing.is_prompt(operation.process, operation.during) {
            run.fail("an operation failed though Redis was well", operation);
        }
    }
    for request in run.history.requests.iter().filter(|request| request.end != End::Abandoned) {
        let is_prompt = run.timing.is_prompt(request.process, request.during);
        if request.lines.iter().any(|line| line.source == Source::Fallback) {
            if is_prompt {
                run.fail("it fell back though Redis was well", request);
            } else if !request.was_unhealthy {
                run.fail("it fell back and the health did not show it", request);
            }
        }
        let longest = longest_wait(run, request, is_prompt);
        if request.during.length() > longest {
            run.fail("a request took too long", format_args!("over {longest} ms: {request}"));
        }
        could_it_have_waited(run, request);
    }
}

fn longest_wait(run: &Run<'_>, request: &Request, is_prompt: bool) -> Ms {
    let scenario = run.scenario;
    let trip = if is_prompt { scenario.round_trip + TICK } else { TIMEOUT + 2 * TICK };
    let max_wait = scenario.max_wait();
    // A bucket that looked empty is asked first, as are places that looked taken.
    let was_short = run.history.requests.iter().any(|other| {
        let is_empty = other.lines.iter().any(|line| line.remaining < 2 * scenario.cost);
        other.process == request.process && other.during.from <= request.during.to && is_empty
    });
    let may_look_empty = scenario.limits.len() > 1 && (was_short || !scenario.orders.is_empty());
    let trips = 1
        + Ms::from(may_look_empty)
        // A changed rule makes the first request after a lull ask again.
        + Ms::from(scenario.has(Feature::Rules));
    // The rules' script may have to be sent first, which takes a second round trip.
    let is_after_lull = !run.history.requests.iter().any(|other| {
        let lately = Span::new(request.during.from.saturating_sub(900), request.during.from);
        other.process == request.process && lately.contains(other.during.to + 1)
    });
    let rules = match is_prompt {
        true if is_after_lull => 2 * trip,
        true => 0,
        false => WAIT_FOR_RULES,
    };
    // A waiter's time starts after its first try. It may ask just before the end, and then a last time.
    let waited = if max_wait > 0 { max_wait + GRACE + 2 * trips * trip } else { 0 };
    trips * trip + rules + waited
}

/// A request whose tokens are due within its `max_wait` waits for them, also through a pause.
fn could_it_have_waited(run: &Run<'_>, request: &Request) {
    let mut denials = request.lines.iter().filter(|line| line.answer != Answer::Fits);
    let (Some(line), None) = (denials.next(), denials.next()) else { return };
    let limit = run.scenario.limit(line.key.0);
    // Nobody waits out a ban.
    if request.end != End::Denied || limit.ban.is_some() {
        return;
    }
    // Another limit that was not asked may be known to be short for longer.
    if request.lines.iter().any(|line| line.source != Source::Redis) {
        return;
    }
    // What was used under a higher rate refills at that rate, but a waiter is timed by its own.
    if run.scenario.terms_of(line.key).any(|terms| terms.tokens > line.terms.tokens) {
        return;
    }
    // The wait that a client is told leaves out its process's queue, and what that has settled,
    // charged or paused meanwhile.
    let is_changed = run.history.operations.iter().any(|it| {
        (it.process, it.key) == (request.process, line.key)
            && matches!(it.action, Action::Charge(_) | Action::Pause(_))
            && request.during.contains(it.during.from)
    });
    let is_beside = |other: &&Request| {
        other.process == request.process
            && Span::new(other.during.from, other.finished).overlaps(request.during)
    };
    if line.terms.schedule.is_places() {
        if request.during.length() < limit.max_wait {
            run.fail("a request that could wait was denied", request);
        }
        return;
    } else if is_changed || run.history.requests.iter().filter(is_beside).count() > 1 {
        return;
    }
    let due = line.retry_after.map(|wait| request.during.length() + wait + TIMEOUT);
    if due.is_some_and(|due| due < limit.max_wait) {
        let details = format_args!("{:?} ms were left: {request}", line.retry_after);
        run.fail("a request that could wait was denied", details);
    }
}
