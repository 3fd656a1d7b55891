//! Does each count equal its books, and did each decision go by the count?

use tower_weir::{Fallback, Source};

use super::{
    books::Books,
    count::{self, View},
    level,
};
use crate::history::{Answer, Line, Request};

pub(super) fn check(books: &Books<'_>) {
    for (request, line) in books.decisions() {
        if line.answer == Answer::OverLimit {
            was_it_exceeded(books, request, line);
        } else if books.schedule.is_long() && request.took(books.key).is_some() {
            did_it_fit(books, request, line);
        }
    }
    if books.schedule.is_long() {
        the_final_count_is_right(books);
    }
}

fn was_it_exceeded(books: &Books<'_>, request: &Request, line: &Line) {
    let parts = books.share_divisor(request, line);
    if !level::may_be_exceeded(books, request, line, parts) {
        let (key, most) = (books.key, level::most(books, request, line, parts));
        let details = format_args!("{key} had {most:.1} used at most: {request}");
        books.run.fail("what fits was denied", details);
    }
}

fn did_it_fit(books: &Books<'_>, request: &Request, line: &Line) {
    let kind = match line.source {
        Source::Redis => "Redis admitted beyond a long quota",
        Source::Fallback if books.limit.fallback == Fallback::Allow => return,
        _ => "an instance admitted beyond the level that it knew",
    };
    let least = count::least(books, View::of(books, request, line));
    if least + books.run.scenario.cost > line.terms.burst {
        books.run.fail(kind, format_args!("{} had {least} used at least: {request}", books.key));
    }
}

fn the_final_count_is_right(books: &Books<'_>) {
    let readings = books.run.history.readings.iter().filter(|reading| reading.key == books.key);
    let mut counts = readings.flat_map(|reading| &reading.counts);
    let Some(&(terms, used)) = counts.find(|(terms, _)| terms.schedule == books.schedule) else {
        return;
    };
    let (least, most) =
        (count::least(books, View::at_the_end()), count::most(books, View::at_the_end()));
    let details = format_args!("{} {terms} has {used} used, not {least} to {most}", books.key);
    if used < least {
        books.run.fail("a final count is too low", details);
    } else if used > most {
        books.run.fail("a final count is too high", details);
    }
}
