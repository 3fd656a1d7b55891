//! The least and the most that a long-lived count can be.
//!
//! Once all is quiet the two are equal, unless a check was lost, a client hung up, a process
//! crashed, Redis lost data, or a write may lie on either side of a reset or a window's end.

use tower_weir::Source;

use super::{
    books::{Books, Kind},
    survival::Survival,
};
use crate::{
    history::{Line, Request},
    time::{Ms, NEVER, Span},
};

/// Bounds hold for the count at every moment of `during`.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    during: Span,
    /// The present is in this span. A stale level still refills when its window ends.
    now: Span,
    /// The request that is being decided, whose own tokens are left out.
    request: Option<&'a Request>,
    /// Its process adds what it has admitted itself.
    is_local: bool,
    /// The request's own check ran and was lost, so its fallback may have seen those tokens.
    has_own_take: bool,
}

impl<'a> View<'a> {
    /// When everything that will ever arrive has arrived.
    pub(super) fn at_the_end() -> Self {
        let end = Span::new(NEVER / 2, NEVER / 2);
        Self { during: end, now: end, request: None, is_local: false, has_own_take: false }
    }

    pub(super) fn of(books: &Books<'_>, request: &'a Request, line: &Line) -> Self {
        let is_local = line.source != Source::Redis;
        let error =
            if is_local { books.clock_error(request.process, request.during.from) } else { 1 };
        let during = Span::new(books.level_known_since(request, line), request.during.to);
        let has_own_take = line.source == Source::Fallback
            && books.run.timing.lost_calls(request).any(|fate| fate.ran().is_some());
        let now = request.during.widened(error);
        Self { during, now, request: Some(request), is_local, has_own_take }
    }
}

/// When the count's window ends, if that may be during the run.
fn turn(books: &Books<'_>) -> Option<Ms> {
    let scenario = books.run.scenario;
    let turn = books.schedule.next_turn(scenario.redis_clock)? - scenario.redis_clock;
    (turn <= scenario.reader().starts).then_some(turn)
}

fn resets(books: &Books<'_>) -> impl Iterator<Item = Span> {
    books.resets.iter().map(|reset| books.run.timing.effect_of(reset))
}

/// The count of a schedule that differs only in its anchor or zone. A new count starts from it.
fn akin<'a>(books: &Books<'a>) -> Option<Books<'a>> {
    let mut all = books.run.scenario.terms_of(books.key).map(|terms| terms.schedule);
    Some(Books::new(books.run, books.key, all.find(|other| other.is_akin_to(books.schedule))?))
}

pub(super) fn least(books: &Books<'_>, view: View<'_>) -> u64 {
    let reset = resets(books).filter(|span| span.from <= view.during.to).map(|span| span.to).max();
    let turn = turn(books).filter(|turn| *turn <= view.now.to);
    let start = match turn {
        _ if reset.is_some() => 0,
        None => inherited(books, view),
        Some(_) if books.highest.is_counter => 0,
        // Debt is carried into the next window.
        Some(turn) => {
            let during = Span::new(view.during.from.min(turn - 1), view.during.to);
            let before = View { during, is_local: false, ..view };
            least_since(books, before, 0, (None, None)).saturating_sub(books.highest.tokens)
        }
    };
    least_since(books, view, start, (reset, turn))
}

/// What the count surely started from.
fn inherited(books: &Books<'_>, view: View<'_>) -> u64 {
    let Some(other) = akin(books).filter(|other| turn(other).is_none()) else { return 0 };
    // Which of the two came first after a loss of data cannot be told.
    if view.is_local || books.run.timing.loss.is_some() {
        return 0;
    }
    // Anything under this schedule may have started its count, a denial too.
    let taken = books.entries.iter().filter(|entry| entry.kind != Kind::Held).map(|one| one.made);
    let decided = books.decisions().map(|(request, _)| request.during);
    let operations = books.run.history.operations.iter();
    let operated = operations
        .filter(|one| one.terms.iter().any(|terms| terms.schedule == books.schedule))
        .map(|one| one.during);
    let first =
        taken.chain(decided).chain(operated).fold(view.during.from, |at, one| at.min(one.from));
    least_since(&other, View { during: Span::new(first, view.during.to), ..view }, 0, (None, None))
}

fn least_since(
    books: &Books<'_>,
    view: View<'_>,
    start: u64,
    (reset, turn): (Option<Ms>, Option<Ms>),
) -> u64 {
    let survival = Survival::new(books, view.during, view.request);
    let is_after_reset = |lands: Span| reset.is_none_or(|reset| lands.from > reset);
    let (mut added, mut returned, mut by_fallback, mut unconfirmed) = (start, 0, 0, 0);
    for entry in books.entries.iter().filter(|entry| !entry.is_of(view.request)) {
        let is_own = view.request.is_some_and(|request| {
            request.process == entry.process && entry.made.to < request.during.from
        });
        let has_arrived =
            entry.lands.to < view.during.from || (view.is_local && is_own && entry.is_admission());
        let is_in_window = turn.is_none_or(|turn| entry.dated.from > turn);
        let may_be_missing = entry.kind == Kind::LostCheck || !survival.keeps(entry, entry.lands);
        let counts = !matches!(entry.kind, Kind::Held | Kind::Unknown)
            && has_arrived
            && is_in_window
            && is_after_reset(entry.lands)
            && !may_be_missing;
        if counts {
            added += entry.tokens;
            by_fallback += if entry.is_fallback() { entry.tokens } else { 0 };
        }
        if let Some((lands, tokens)) = entry.surcharge() {
            let has_arrived = lands.to < view.during.from && survival.keeps(entry, lands);
            added += if has_arrived && is_in_window && is_after_reset(lands) { tokens } else { 0 };
        }
        // The refund of a late take may be repeated after a loss. And its process counts on it,
        // though in Redis it may only come off what the fallback admitted beyond the burst.
        if counts && books.has_late_take(entry) {
            let is_repeated = survival.straddles(entry.lands);
            returned += entry.tokens * u64::from(is_repeated || (view.is_local && is_own));
        }
        let held = (entry.kind == Kind::Held).then_some((entry.lands, entry.tokens));
        if let Some((lands, tokens)) =
            entry.refund().or(held).filter(|(at, _)| at.from <= view.during.to)
        {
            // A refund only cancels its own take, unless that take has gone missing.
            // A process that had not learnt the time may date it after a reset or a window's end.
            let is_undated = books.run.timing.clock_error(entry.process, entry.made.from) == NEVER;
            let once = counts
                || (is_undated && held.is_none())
                || (may_be_missing && (held.is_none() || survival.straddles(lands)));
            let tokens = tokens * (u64::from(once) + u64::from(survival.may_repeat(entry, lands)));
            let answered = lands.to + books.run.timing.round_trip(entry.process);
            match view.is_local && is_own && answered >= view.during.from {
                true => unconfirmed += tokens,
                false => returned += tokens,
            }
        }
    }
    // What the fallback admitted raises the count to the burst at most. That is the level that a
    // process sees, and it takes its own refunds off it until Redis has answered them.
    let total = added.saturating_sub(returned);
    total.min(books.lowest.burst).max(total.saturating_sub(by_fallback)).saturating_sub(unconfirmed)
}

pub(super) fn most(books: &Books<'_>, view: View<'_>) -> u64 {
    let timing = &books.run.timing;
    let done = books.resets.iter().filter(|reset| {
        reset.during.to < view.during.from && timing.still_holds(reset, view.during)
    });
    let reset = done.map(|reset| reset.during.from).max().unwrap_or(0);
    // Either count may start from the other, at any time that it is zero. A refund that comes
    // afterwards goes to only one of them, so none is sure.
    if let Some(other) = akin(books) {
        let view = View { during: Span::new(0, view.during.to), ..view };
        return most_since(books, view, reset, 0).total + most_since(&other, view, reset, 0).total;
    }
    let (sum, carried) = match turn(books).filter(|turn| *turn < view.now.from) {
        None => (most_since(books, view, reset, 0), 0),
        Some(turn) => {
            let during = Span::new(view.during.from.min(turn), turn);
            let before = most_since(books, View { during, ..view }, reset, 0).capped(books);
            let is_dropped = books.highest.is_counter || reset > turn;
            let carried = if is_dropped { 0 } else { before.saturating_sub(books.lowest.tokens) };
            (most_since(books, view, reset, turn), carried)
        }
    };
    sum.capped(books) + carried
}

#[derive(Default)]
struct Sum {
    total: u64,
    /// The part that may lie above the burst.
    debt: u64,
}

impl Sum {
    /// Neither Redis nor the fallback takes a count above the burst.
    fn capped(&self, books: &Books<'_>) -> u64 {
        // But a counter does, and what is restored goes on top of what was used meanwhile.
        match books.highest.is_counter || books.run.timing.loss.is_some() {
            true => self.total,
            false => self.total.min(books.highest.burst + self.debt),
        }
    }
}

fn most_since(books: &Books<'_>, view: View<'_>, reset: Ms, window: Ms) -> Sum {
    let (survival, mut sum) = (Survival::new(books, view.during, view.request), Sum::default());
    let cuts: Vec<_> = resets(books).chain(turn(books).map(|at| Span::new(at, at))).collect();
    let has_arrived =
        |entry, lands: Span| lands.to < view.during.from && survival.keeps(entry, lands);
    for entry in books.entries.iter().filter(|one| view.has_own_take || !one.is_of(view.request)) {
        let times = |lands| 1 + u64::from(survival.may_repeat(entry, lands));
        // Overdrawn tokens that a fault holds up past their window's end cannot be refunded.
        let is_stranded = books.limit.overdraft > 0
            && turn(books).is_some_and(|turn| entry.dated.contains(turn))
            && books.run.timing.mishaps(entry.process, entry.lands).next().is_some();
        let is_returned =
            entry.kind == Kind::Held && has_arrived(entry, entry.lands) && !is_stranded;
        let may_count = entry.lands.from.min(entry.dated.from) <= view.during.to
            && entry.lands.to >= reset
            && entry.dated.to >= window
            && !is_returned;
        if may_count {
            let tokens =
                entry.tokens * if entry.kind == Kind::Redis { 1 } else { times(entry.lands) };
            sum.total += tokens;
            sum.debt += if entry.kind == Kind::Redis || entry.is_fallback() { 0 } else { tokens };
        }
        if let Some((lands, tokens)) = entry.refund().filter(|_| may_count) {
            // A refund is ignored if a reset or a window's end lies between it and its take.
            let between = Span::new(entry.dated.from, lands.to);
            let is_honoured = !cuts.iter().any(|cut| cut.overlaps(between));
            sum.total -= if is_honoured && has_arrived(entry, lands) { tokens } else { 0 };
        }
        if let Some((lands, tokens)) = entry.surcharge()
            && lands.from.min(entry.dated.from.max(window)) <= view.during.to
            && lands.to >= reset.max(window)
        {
            sum.total += tokens * times(lands);
            sum.debt += tokens * times(lands);
        }
    }
    sum
}
