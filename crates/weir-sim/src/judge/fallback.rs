//! Did the fallbacks keep to the bounds that `docs/guarantees.md` gives them?

use tower_weir::{Fallback, Source};

use super::{
    books::{Books, Entry},
    rates::{overdrafts, refill},
};
use crate::{
    history::Answer,
    scenario::{Feature, TIMEOUT, TRAFFIC},
    time::{Ms, Span},
};

pub(super) fn check(books: &Books<'_>) {
    for (request, line) in books.decisions().filter(|(_, line)| line.source == Source::Fallback) {
        let is_wrong = match books.limit.fallback {
            Fallback::Deny => request.took(books.key).is_some(),
            Fallback::Allow => !matches!(line.answer, Answer::Fits | Answer::Blocked),
            _ => line.answer == Answer::Unavailable,
        };
        if is_wrong {
            let details = format_args!("{} has {:?}: {request}", books.key, books.limit.fallback);
            books.run.fail("the wrong fallback decided", details);
        }
    }
    if books.limit.fallback != Fallback::Allow {
        (0..books.run.scenario.processes.len())
            .for_each(|process| keeps_to_its_part(books, process));
        an_outage_admits_what_is_stated(books);
    }
}

/// Between two replies from Redis, an instance admits its part of one budget.
fn keeps_to_its_part(books: &Books<'_>, process: usize) {
    let timing = &books.run.timing;
    let own = || books.entries.iter().filter(move |entry| entry.process == process);
    let mut admitted: Vec<_> = own().filter(|entry| entry.is_fallback()).collect();
    admitted.sort_by_key(|entry| entry.made.to);
    let last_reply = |entry: &Entry<'_>| timing.last_reply(process, entry.made.to);
    admitted.retain(|entry| last_reply(entry) < entry.made.from);
    for stretch in admitted.chunk_by(|a, b| last_reply(a) == last_reply(b)) {
        let from = stretch.iter().map(|entry| entry.made.from).min().unwrap_or(0);
        let span = Span::new(from, stretch[stretch.len() - 1].made.to);
        let counted = stretch.iter().filter_map(|entry| Some(entry.request?.counted.0)).min();
        let parts = counted.filter(|_| books.limit.fallback == Fallback::Split).unwrap_or(1);
        // By its own clock, a window may end at another moment.
        let error = books.clock_error(process, from).min(books.schedule.period() / 2);
        let budget = books.highest.burst as f64 + refill(books, span.widened(error));
        let refunded: u64 = own().filter_map(|entry| Some(entry.refund()?.1)).sum();
        // A share always has room for one request.
        let bound = budget / f64::from(parts) + (books.run.scenario.cost + refunded) as f64;
        let tokens: u64 = stretch.iter().map(|entry| entry.tokens).sum();
        if tokens as f64 > bound {
            let (key, to) = (books.key, span.to);
            let details =
                format_args!("{key}: process {process}, {tokens} in {from}..{to}, not {bound:.1}");
            books.run.fail("a fallback admitted more than its part", details);
        }
    }
}

/// The bound is stated for one outage, and a client that keeps its bucket drained everywhere.
fn an_outage_admits_what_is_stated(books: &Books<'_>) {
    let scenario = books.run.scenario;
    let usual = [Feature::Outage, Feature::Overdrafts, Feature::Waiting, Feature::LongQuota];
    let is_drained = books.key.1.is_some_and(|client| scenario.clients[client].is_heavy);
    let Some(fault) = scenario.faults.first().filter(|_| scenario.features.are_among(&usual))
    else {
        return;
    };
    if !is_drained || books.limit.name != scenario.limits[0].name {
        return;
    }
    let admitted = || books.entries.iter().filter(|entry| entry.is_admission());
    let (began, instances) = (fault.during.from, scenario.instances as f64);
    let last = admitted().map(|entry| entry.made.to).max().unwrap_or(0);
    let run = Span::new(TRAFFIC.from, last);
    let budget = books.highest.burst as f64 + refill(books, run) + overdrafts(books, run);
    let ended =
        admitted().filter(|one| one.is_fallback()).map(|one| one.made.to).fold(began, Ms::max);
    let unseen: f64 =
        (0..scenario.instances).map(|process| left_unseen(books, process, began)).sum();
    let bound = match books.limit.fallback {
        Fallback::Local => {
            let each = refill(books, Span::new(began, ended).widened(TIMEOUT));
            budget + (instances - 1.0) * each + unseen
        }
        // Each share has room for one request, however small it is.
        Fallback::Split => 1.1 * budget + unseen / instances + instances * scenario.cost as f64,
        _ => budget,
    };
    let hung = books.decisions().filter(|(request, line)| {
        line.source == Source::Fallback && request.during.length() >= TIMEOUT
    });
    let bound = bound + (hung.count() as u64 * scenario.cost) as f64;
    let tokens: u64 = admitted().map(|entry| entry.tokens).sum();
    if tokens as f64 > bound {
        let details = format_args!("{}: {tokens}, not {bound:.1}", books.key);
        books.run.fail("an outage admitted more than is stated", details);
    }
}

/// What the bucket held at `at`, as far as the process knew. Every instance may admit that.
fn left_unseen(books: &Books<'_>, process: usize, at: Ms) -> f64 {
    let heard = books.decisions().filter(|(request, line)| {
        request.process == process && request.during.to < at && line.source == Source::Redis
    });
    let burst = books.highest.burst as f64;
    heard.last().map_or(burst, |(request, line)| {
        // What remains is rounded down.
        let left = (line.remaining + 1) as f64 + refill(books, Span::new(request.during.from, at));
        left.min(burst)
    })
}
