//! The most that a short-lived count can be, and whether a denial can be right.

use tower_weir::{Fallback, Source};

use super::{
    books::{Books, Entry, Kind},
    count::{self, View},
    rates, shares,
    timing::CLAIM,
};
use crate::{
    history::{Answer, Line, Request},
    scenario::{Fault, TIMEOUT},
    time::{Ms, Span},
};

/// Whether the request's cost may not have fitted into one of `parts` equal parts of its quota.
pub(super) fn may_be_exceeded(
    books: &Books<'_>,
    request: &Request,
    line: &Line,
    parts: u64,
) -> bool {
    let ahead =
        still_asking(books, request, line) + waiting(books, request) + lost_tries(books, request);
    let wanted = ((1 + ahead) * books.run.scenario.cost) as f64;
    let kept = shares::most_kept(books, request, line, parts);
    (most(books, request, line, parts) + wanted + kept) * parts as f64 > line.terms.burst as f64
}

/// An instance that decides by itself leaves room for its checks that are under way. It cannot
/// know yet that Redis will deny them.
fn still_asking(books: &Books<'_>, request: &Request, line: &Line) -> u64 {
    let asking = books.decisions().filter(|(other, its_line)| {
        let is_denied = its_line.source == Source::Redis && its_line.answer != Answer::Fits;
        is_denied && other.process == request.process && other.during.overlaps(request.during)
    });
    if line.source == Source::Redis { 0 } else { asking.count() as u64 }
}

/// A waiter's own earlier try counts if it was lost with its connection.
fn lost_tries(books: &Books<'_>, request: &Request) -> u64 {
    let lost = books.run.timing.lost_calls(request).filter(|fate| fate.ran().is_some());
    if books.run.timing.may_have_waited(request) { lost.count() as u64 } else { 0 }
}

/// A request leaves room for those in its process's queue, and for one claim from elsewhere.
fn waiting(books: &Books<'_>, request: &Request) -> u64 {
    let waiters = books.run.history.requests.iter().filter(|other| {
        let is_another =
            !std::ptr::eq(*other, request) && books.limit.key(other.client) == books.key;
        is_another && books.limit.max_wait > 0 && books.run.timing.may_have_waited(other)
    });
    let is_beside =
        |it: &&Request| it.process == request.process && it.during.overlaps(request.during);
    let may_claim = |it: &Request| {
        // A waiter ends its claim when it leaves. If that does not arrive, the claim runs out.
        let timing = &books.run.timing;
        let ended = timing.delivered(it.process, it.during.to, 0);
        let is_ended = timing.is_prompt(it.process, Span::new(it.during.from, ended));
        let until = if is_ended { ended } else { it.during.to + CLAIM };
        Span::new(it.during.from, until).overlaps(request.during)
    };
    waiters.clone().filter(is_beside).count() as u64 + u64::from(waiters.clone().any(may_claim))
}

pub(super) fn most(books: &Books<'_>, request: &Request, line: &Line, parts: u64) -> f64 {
    if books.schedule.is_long() {
        return count::most(books, View::of(books, request, line)) as f64;
    }
    // The level is what was taken since the bucket was last full, less the refill since then.
    // Any take may have been the first since, so the highest of those results is a bound.
    let is_local = line.source != Source::Redis;
    let error = if is_local { books.clock_error(request.process, request.during.from) } else { 1 };
    let (mut taken, mut level, mut parts) = (0, 0.0, parts);
    for (dated, tokens, slowed_by) in takes(books, request, line).into_iter().rev() {
        taken += tokens;
        parts = parts.max(slowed_by);
        let since = Span::new(dated, request.during.from.saturating_sub(error));
        let periods = books.schedule.periods(since, books.run.scenario.redis_clock);
        // A counter starts each window from nothing.
        if books.lowest.is_counter && periods > 0.0 {
            break;
        }
        let refill = periods * books.lowest.tokens as f64 / parts as f64;
        level = f64::max(level, taken as f64 - refill);
    }
    level + lost_in_transit(books, request)
}

/// What the fallback admitted is sent as its process last reckoned it. So each outage may cost the
/// refill of one round trip.
fn lost_in_transit(books: &Books<'_>, request: &Request) -> f64 {
    let scenario = books.run.scenario;
    let has_cost = |fault: &&Fault| {
        let since = Span::new(fault.during.from, request.during.from);
        books.entries.iter().any(|entry| entry.is_fallback() && since.contains(entry.made.to))
    };
    let lost = scenario.faults.iter().filter(has_cost).count() as u64 * scenario.round_trip;
    let is_smooth = lost > 0 && !books.schedule.is_windowed();
    if is_smooth { rates::refill(books, Span::new(0, lost)) } else { 0.0 }
}

/// Promised: a refund is dropped if an outage holds it up until its bucket has had the time to refill.
fn may_have_lapsed(books: &Books<'_>, held: &Entry<'_>) -> bool {
    let refill = rates::refill(books, held.lands);
    !books.run.timing.is_well(held.process, held.lands) && refill >= books.lowest.burst as f64
}

/// What the decision may have counted, in the order of its latest date. Each take comes with the
/// number that its refill is divided by: under `split` an instance reckons with its share.
fn takes(books: &Books<'_>, request: &Request, line: &Line) -> Vec<(Ms, u64, u64)> {
    let known_since = books.level_known_since(request, line);
    // A process knows of the others' use only through replies.
    let heard = books.run.timing.last_reply(request.process, request.during.to);
    let mut takes = Vec::with_capacity(books.entries.len());
    for entry in books.entries.iter().filter(|entry| !entry.is_of(Some(request))) {
        let known_until = if entry.process == request.process { request.during.to } else { heard };
        // A refund may have been lost with Redis's data, after a snapshot had kept its take.
        let is_returned = entry.kind == Kind::Held
            && entry.lands.to < known_since
            && books.run.timing.loss.is_none()
            && !may_have_lapsed(books, entry);
        if entry.lands.from <= known_until && !is_returned {
            let is_split = entry.kind != Kind::Redis && books.limit.fallback == Fallback::Split;
            let fell_back = entry.request.filter(|one| is_split && one.was_unhealthy);
            let slowed_by = fell_back.map_or(1, |one| one.counted.1.into());
            takes.push((entry.dated.to, entry.tokens, slowed_by));
            // A write that is held up counts on running, and its process has meanwhile kept
            // later tokens from refilling behind it.
            let admitted = entry.made.to + books.clock_error(entry.process, entry.made.from);
            if entry.is_fallback() && entry.dated.to > admitted + TIMEOUT {
                takes.push((admitted, entry.tokens, slowed_by));
            }
        }
        let surcharge = entry.surcharge().filter(|(lands, _)| lands.from <= known_until);
        takes.extend(surcharge.map(|(lands, tokens)| (lands.to, tokens, 1)));
    }
    takes.sort_unstable();
    takes
}
