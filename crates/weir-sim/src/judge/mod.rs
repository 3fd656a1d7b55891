//! Holding a history against the promises, from both sides.
//!
//! The judge sees only what clients and links saw, so it often cannot tell just when something
//! reached Redis. It therefore reasons in bounds: `timing` says by when a write must have
//! arrived, `books` turns requests into entries with such spans, and `count` and `level` give the
//! least and the most that a bucket can hold, with `survival` for a loss of Redis's data. The other
//! modules are the checks.

mod books;
mod count;
mod exactness;
mod fallback;
mod level;
mod pauses;
mod places;
mod rates;
mod rules;
mod service;
mod shares;
mod survival;
mod timing;

use std::{cell::RefCell, fmt};

use self::{books::Books, timing::Timing};
use crate::{
    Failure,
    history::{History, Line, Request},
    scenario::{Key, Scenario},
};

/// One seed, as it was played.
struct Run<'a> {
    scenario: &'a Scenario,
    history: &'a History,
    timing: Timing<'a>,
    failures: RefCell<Vec<Failure>>,
}

pub(crate) fn judge(scenario: &Scenario, history: &History) -> Vec<Failure> {
    let timing = Timing::new(scenario, history);
    let run = Run { scenario, history, timing, failures: RefCell::default() };
    service::check(&run);
    for key in scenario.keys() {
        if scenario.limit(key.0).terms.schedule.is_places() {
            places::check(&run, key);
            continue;
        }
        let all_books: Vec<_> = scenario
            .schedules_of(key)
            .iter()
            .map(|one| Books::new(&run, key, one.schedule))
            .collect();
        for books in &all_books {
            exactness::check(books);
            rates::check(books);
            fallback::check(books);
            shares::check(books);
        }
        rules::check(&run, key);
        pauses::check(&run, key, &all_books);
    }
    run.failures.take()
}

impl<'a> Run<'a> {
    /// Keeps the first failure of each kind, since later ones often just follow from it.
    fn fail(&self, kind: &'static str, details: impl fmt::Display) {
        let mut failures = self.failures.borrow_mut();
        if failures.iter().all(|failure| failure.kind != kind) {
            failures.push(Failure { seed: self.scenario.seed, kind, details: details.to_string() });
        }
    }

    /// The decisions on a bucket.
    fn decisions(&self, key: Key) -> impl Iterator<Item = (&'a Request, &'a Line)> + use<'a> {
        self.history.requests.iter().filter_map(move |request| Some((request, request.line(key)?)))
    }

    /// The same, and last what the reader found.
    fn decisions_and_reading(&self, key: Key) -> impl Iterator<Item = (&'a Request, &'a Line)> {
        let readings = self.history.readings.iter().map(|reading| &reading.request);
        let read = readings.filter_map(move |request| Some((request, request.line(key)?)));
        self.decisions(key).chain(read)
    }
}
