//! Did a higher priority and a lighter client find room in a limit that others had made short?

use tower_weir::Source;

use super::books::Books;
use crate::{
    history::{Answer, Line, Request},
    scenario::{Action, Feature, Limit, TRAFFIC},
    time::{SECOND, Span},
};

/// Promised: a usage fades by e in this time, for a bucket that refills sooner.
const MEMORY: f64 = 5.0 * SECOND as f64;

pub(super) fn check(books: &Books<'_>) {
    let limit = books.limit;
    for (request, line) in books.decisions().filter(|_| limit.is_fair || limit.has_priorities) {
        let is_heavy = books.run.scenario.clients[request.client].is_heavy;
        if is_heavy && limit.has_priorities {
            did_it_leave_room(books, request, line);
        } else if !is_heavy && line.answer == Answer::OverLimit && has_a_share(books, request) {
            books.run.fail("a light client was denied its share", request);
        }
    }
}

/// The most tokens that a client's take must leave for others.
pub(super) fn most_kept(books: &Books<'_>, request: &Request, line: &Line, parts: u64) -> f64 {
    let (scenario, Limit { is_fair, has_priorities, .. }) = (books.run.scenario, books.limit);
    let reserve = (line.terms.burst as f64 / parts as f64 - scenario.cost as f64).max(0.0) / 2.0;
    match (has_priorities, scenario.clients[request.client].is_heavy) {
        (true, true) => reserve.ceil(),
        (true, false) if *is_fair => (reserve / 2.0).ceil(),
        _ if *is_fair => reserve.ceil(),
        _ => 0.0,
    }
}

/// Promised: the lowest priority leaves half of the burst, and a quarter under `fair_by`.
fn did_it_leave_room(books: &Books<'_>, request: &Request, line: &Line) {
    let (scenario, part) = (books.run.scenario, if books.limit.is_fair { 4 } else { 2 });
    let kept = line.terms.burst.saturating_sub(scenario.cost) / part;
    let is_by_redis = request.took(books.key).is_some() && line.source == Source::Redis;
    if is_by_redis && line.terms.burst.saturating_sub(line.used) < kept {
        books.run.fail("a lower priority left no room", format_args!("not {kept}: {request}"));
    }
}

/// Whether Redis has lately seen all that was admitted, and little of it was this client's.
fn has_a_share(books: &Books<'_>, request: &Request) -> bool {
    let (run, sent) = (books.run, request.during.from);
    let lately = Span::new(sent.saturating_sub(SECOND).max(TRAFFIC.from), request.during.to);
    let mut instances = run.scenario.processes.iter().filter(|it| it.instance.is_some());
    let is_well = instances.all(|it| run.timing.is_prompt(it.number, lately));
    let is_only_taken_from = !run.scenario.has(Feature::Corrections)
        && !run.scenario.has(Feature::HighEstimates)
        && run.scenario.orders.iter().all(|it| it.key != books.key || it.action == Action::Reset);
    let others = || run.history.requests.iter().filter(|other| !std::ptr::eq(*other, request));
    let own = || others().filter(|it| it.client == request.client && it.during.from <= lately.to);
    let faded = |at: u64| (-(sent.saturating_sub(at) as f64) / MEMORY).exp();
    let heavy = others().filter(|other| {
        let is_counted = other.took(books.key).is_some_and(|it| it.source == Source::Redis);
        let is_kept = run.timing.loss.is_none_or(|loss| loss.to < other.during.from);
        other.client != request.client && other.during.to < sent && is_counted && is_kept
    });
    let heavy: f64 = heavy.map(|other| faded(other.during.from)).sum();
    let is_light = own().map(|other| faded(other.during.to)).sum::<f64>() < heavy / 2.0;
    let is_alone = own().all(|other| !other.during.overlaps(lately));
    is_well && is_only_taken_from && is_alone && (is_light || books.limit.has_priorities)
}
