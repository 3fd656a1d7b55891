//! Did the fleet keep to `B + r × T + N × overdraft`, in every window `T`?

use tower_weir::Source;

use super::books::{Books, Entry, Kind};
use crate::time::{Ms, Span};

pub(super) fn check(books: &Books<'_>) {
    let is_shared = |entry: &&Entry<'_>| matches!(entry.kind, Kind::Redis | Kind::Overdraft);
    let mut admitted: Vec<_> = books.entries.iter().filter(is_shared).collect();
    admitted.sort_by_key(|entry| entry.made.to);
    for first in &admitted {
        let (from, mut tokens) = (first.made.from, 0);
        let spent_twice = returned_from_before(books, from);
        for entry in admitted.iter().filter(|entry| entry.made.from >= from) {
            tokens += entry.tokens - entry.refund().map_or(0, |(_, tokens)| tokens);
            let bound = budget(books, Span::new(from, entry.made.to)) + spent_twice as f64;
            if tokens as f64 > bound + 1e-6 {
                let (key, terms, to) = (books.key, books.highest, entry.made.to);
                let details =
                    format_args!("{key} {terms}: {tokens} in {from}..{to}, not {bound:.1}");
                return books.run.fail("the fleet admitted more than its rate", details);
            }
        }
    }
}

/// The most tokens that come back during `span`.
pub(super) fn refill(books: &Books<'_>, span: Span) -> f64 {
    // Redis's clock is finer than the judge's.
    let periods = books.schedule.periods(span.widened(1), books.run.scenario.redis_clock);
    periods * books.highest.tokens as f64
}

/// `N × overdraft`. A process that takes another's place has an overdraft of its own. A counter
/// carries no debt, so it has them anew in each window of `span`.
pub(super) fn overdrafts(books: &Books<'_>, span: Span) -> f64 {
    let terms = books.highest;
    let turns = if terms.is_counter { refill(books, span) / terms.tokens as f64 } else { 0.0 };
    (1.0 + turns) * overdrafts_at_once(books)
}

fn overdrafts_at_once(books: &Books<'_>) -> f64 {
    let processes = books.run.scenario.processes.iter().filter(|one| one.instance.is_some());
    (processes.count() as u64 * books.limit.overdraft) as f64
}

fn budget(books: &Books<'_>, span: Span) -> f64 {
    let (timing, terms) = (&books.run.timing, books.highest);
    let full = terms.burst as f64 + overdrafts_at_once(books);
    // A reset fills the bucket. So may a loss of data, and again the restoring of a reset.
    let resets = books.resets.iter().filter(|reset| timing.effect_of(reset).from <= span.to);
    let fills = resets.count() + usize::from(timing.loss.is_some_and(|loss| loss.from <= span.to));
    let usual = terms.burst as f64 + refill(books, span) + overdrafts(books, span);
    usual + fills as f64 * full
}

/// Tokens that were taken before `from` and may have come back after it. What the fallback
/// admitted counts whenever it was taken, since its refund may come after it had refilled. So may
/// the undoing of its lost check.
fn returned_from_before(books: &Books<'_>, from: Ms) -> u64 {
    let returned = books.entries.iter().filter_map(|entry| {
        let (lands, tokens) = match entry.kind {
            Kind::Held | Kind::Unknown => (entry.lands, entry.tokens),
            Kind::LostCheck => (entry.lands, entry.tokens + entry.refund().map_or(0, |(_, n)| n)),
            _ => entry.refund()?,
        };
        let line = entry.request.and_then(|request| request.line(books.key));
        let is_local = line.is_some_and(|line| line.source == Source::Fallback);
        ((entry.made.from < from || is_local) && lands.to >= from).then_some(tokens)
    });
    returned.sum()
}
