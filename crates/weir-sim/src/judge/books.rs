//! What each request and charge adds to one count, and when.
//!
//! Every way in which a count may differ from what was served is an entry here, or is in `count`
//! or `survival`.

use tower_weir::{Fallback, Source};

use super::{Run, timing::is_stray};
use crate::{
    history::{Answer, Correction, End, Line, Operation, Request},
    scenario::{Action, Key, Limit, Schedule, TIMEOUT, Terms},
    time::{Ms, NEVER, SECOND, Span},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    /// Admitted by Redis.
    Redis,
    Overdraft,
    Fallback,
    /// Admitted by the fallback after its check was lost with a connection. Nobody can know
    /// whether that check ran, so it may count once or not at all.
    LostCheck,
    Charge,
    /// Taken for a request that was then denied. It counts until its refund has arrived.
    Held,
    /// It may count or not. Each use gives its reason.
    Unknown,
}

#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    pub(super) kind: Kind,
    pub(super) tokens: u64,
    pub(super) process: usize,
    pub(super) request: Option<&'a Request>,
    /// When its process decided on it.
    pub(super) made: Span,
    /// When it reached Redis. Of `Held` tokens: from the take to the refund.
    pub(super) lands: Span,
    /// The time that it is counted for, which decides its window and how much has refilled.
    pub(super) dated: Span,
    /// A refund or a settlement: when it reached Redis, and what it adds.
    pub(super) correction: Option<(Span, i64)>,
}

/// The entries of one bucket under one schedule.
pub(super) struct Books<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) key: Key,
    pub(super) limit: &'a Limit,
    pub(super) schedule: Schedule,
    /// The lowest and the highest rate and burst among its quotas.
    pub(super) lowest: Terms,
    pub(super) highest: Terms,
    /// In the order of their latest dates.
    pub(super) entries: Vec<Entry<'a>>,
    pub(super) resets: Vec<&'a Operation>,
}

impl<'a> Books<'a> {
    pub(super) fn new(run: &'a Run<'a>, key: Key, schedule: Schedule) -> Self {
        let extreme = |choose: fn(u64, u64) -> u64| {
            let own = run.scenario.terms_of(key).filter(|terms| terms.schedule == schedule);
            let merge = |a: Terms, b: Terms| Terms {
                tokens: choose(a.tokens, b.tokens),
                burst: choose(a.burst, b.burst),
                ..a
            };
            own.reduce(merge).expect("some quota has the schedule")
        };
        let (lowest, highest, limit) =
            (extreme(u64::min), extreme(u64::max), run.scenario.limit(key.0));
        let (entries, resets) = (Vec::new(), Vec::new());
        let mut books = Self { run, key, limit, schedule, lowest, highest, entries, resets };
        for request in run.history.requests.iter().filter(|one| limit.key(one.client) == key) {
            books.add_request(request);
        }
        for operation in run.history.operations.iter().filter(|operation| operation.key == key) {
            let is_own = operation.terms.map(|terms| terms.schedule == schedule);
            match operation.action {
                Action::Reset => books.resets.push(operation),
                Action::Charge(tokens) if is_own.contains(&true) => {
                    let entry = books.written_later(operation.process, operation.during);
                    // It waits for stale rules, so those that came meanwhile may have named its count.
                    let kind = if is_own.contains(&false) { Kind::Unknown } else { Kind::Charge };
                    books.entries.push(Entry { kind, tokens, ..entry });
                }
                _ => {}
            }
        }
        books.entries.sort_by_key(|entry| entry.dated.to);
        books
    }

    /// The decisions that went by this count.
    pub(super) fn decisions(&self) -> impl Iterator<Item = (&'a Request, &'a Line)> {
        self.run.decisions(self.key).filter(|(_, line)| line.terms.schedule == self.schedule)
    }

    /// What a request's tokens weigh in its process's fallback.
    pub(super) fn share_divisor(&self, request: &Request, line: &Line) -> u64 {
        let is_split = line.source == Source::Fallback && self.limit.fallback == Fallback::Split;
        if is_split { request.counted.1.into() } else { 1 }
    }

    /// The earliest moment whose level a decision may have gone by.
    pub(super) fn level_known_since(&self, request: &Request, line: &Line) -> Ms {
        let (timing, sent) = (&self.run.timing, request.during.from);
        // Promised: an instance that denies by itself asks again at least every second.
        let cached = sent.saturating_sub(SECOND + 2 * timing.round_trip(request.process) + 2);
        match line.source {
            Source::Redis => sent,
            Source::Cache if timing.is_prompt(request.process, Span::new(cached, sent)) => cached,
            _ => self.last_seen(request.process, sent),
        }
    }

    /// The process has seen the count as it was at this moment, or later.
    fn last_seen(&self, process: usize, by: Ms) -> Ms {
        let checks = self.decisions().filter(|(request, line)| {
            let was_asked = request.end == End::Admitted || line.answer != Answer::Fits;
            let is_earlier = request.process == process && request.during.to < by;
            is_earlier
                && was_asked
                && line.source == Source::Redis
                && line.answer != Answer::Blocked
        });
        // A write is answered with the level too. A short count's may have refilled unsent.
        let writes = self.entries.iter().filter(|entry| {
            let is_written = matches!(entry.kind, Kind::Fallback | Kind::Overdraft)
                && entry.correction.is_none()
                && self.schedule.is_long();
            let answered = entry.lands.to + self.run.timing.round_trip(process);
            is_written && entry.process == process && answered < by
        });
        let checks = checks.map(|(request, _)| request.during.from);
        checks.chain(writes.map(|entry| entry.made.from)).max().unwrap_or(0)
    }

    /// A charge of one request's cost.
    fn written_later(&self, process: usize, made: Span) -> Entry<'a> {
        // Promised: overdrawn tokens and a counter's denials are sent within a second, and other
        // writes at once.
        let may_gather = self.limit.overdraft > 0 || self.highest.is_counter;
        let delay = if may_gather { SECOND } else { SECOND / 2 };
        let lands = Span::new(made.from, self.run.timing.delivered(process, made.to, delay));
        // It may be counted for when it was made, or for when it arrived.
        let error = self.clock_error(process, made.from);
        let dated = Span::new(made.from.saturating_sub(error), lands.to.max(made.to + error));
        let (kind, tokens) = (Kind::Charge, self.run.scenario.cost);
        Entry { kind, tokens, process, request: None, made, lands, dated, correction: None }
    }

    pub(super) fn clock_error(&self, process: usize, at: Ms) -> Ms {
        if self.schedule.is_windowed() { self.run.timing.clock_error(process, at) } else { 1 }
    }

    fn add_request(&mut self, request: &'a Request) {
        let (timing, line) = (&self.run.timing, request.line(self.key));
        let entry = self.written_later(request.process, request.during);
        let entry = Entry { request: Some(request), kind: Kind::Unknown, ..entry };
        let own_line = line.filter(|line| line.terms.schedule == self.schedule);
        let was_lost = timing.lost_calls(request).next().is_some();
        let has_waited = timing.may_have_waited(request);
        // Redis's answer for the bucket shows that its check was not among the lost calls.
        let was_answered = own_line.is_some_and(|line| {
            let is_final = request.end == End::Admitted || line.answer != Answer::Fits;
            line.source == Source::Redis && is_final && !has_waited
        });

        if request.end == End::Abandoned {
            // It may count as if its client had stayed.
            self.entries.push(entry);
        } else if let Some(line) = own_line.filter(|_| request.took(self.key).is_some()) {
            self.add_admission(entry, request, line, was_lost);
            // A take that ran late counts beside the fallback's tokens, until it has been undone.
            let mut calls = timing.mishaps(request.process, request.during);
            if is_late(line) && calls.any(|call| call.fate.ran().is_some()) {
                self.entries.push(Entry { kind: Kind::Held, ..entry });
            }
            // So do the tokens of an earlier try, which another limit denied.
            if has_waited && self.run.scenario.limits.len() > 1 {
                self.entries.push(self.held(entry));
            }
        } else if self.highest.is_counter {
            // A counter counts denials too, but for those that it is never asked about.
            self.entries.push(entry);
        } else if was_answered {
            return;
        } else if timing.lost_calls(request).any(|fate| fate.ran().is_some()) {
            // Its check may have taken tokens, which nobody knew to give back.
            // So may each try of a waiter.
            let lost = timing.lost_calls(request).filter(|fate| fate.ran().is_some());
            let tries = if has_waited { lost.count() } else { 1 };
            return self.entries.extend(std::iter::repeat_n(entry, tries));
        } else if has_waited
            || own_line.is_none_or(|line| line.answer == Answer::Fits || is_late(line))
        {
            self.entries.push(self.held(entry));
        }
        let mut calls = timing.mishaps(request.process, request.during);
        let is_cut_short = entry.lands.to == NEVER && calls.any(|call| call.fate.ran().is_some());
        if !was_answered && (is_cut_short || timing.lost_calls(request).any(is_stray)) {
            // Its check may have run, and its process have crashed before it could undo that.
            // Or it ran only after it had been undone.
            self.entries.push(entry);
        }
        if has_waited {
            // Each of its tries may have been lost.
            let lost = timing.lost_calls(request).filter(|fate| fate.ran().is_some());
            self.entries.extend(lost.map(|_| entry));
        }
    }

    /// Promised: a refund follows a denial at once. An overdraft's may wait.
    fn held(&self, entry: Entry<'a>) -> Entry<'a> {
        let delay = if self.limit.overdraft > 0 { SECOND } else { TIMEOUT };
        let refunded = self.run.timing.delivered(entry.process, entry.made.to, delay);
        Entry { kind: Kind::Held, lands: Span::new(entry.made.from, refunded), ..entry }
    }

    /// Whether the entry's check was answered too late, so that its take has been refunded.
    pub(super) fn has_late_take(&self, entry: &Entry<'_>) -> bool {
        entry.kind == Kind::Fallback
            && self.run.timing.mishaps(entry.process, entry.made).next().is_some()
    }

    fn add_admission(&mut self, entry: Entry<'a>, request: &Request, line: &Line, was_lost: bool) {
        let cost = entry.tokens as i64;
        let correction = request.correction.map(|correction| {
            let made = Span::new(request.finished, request.finished);
            let lands = self.written_later(request.process, made).lands;
            match correction {
                Correction::Refund => (lands, -cost),
                Correction::Settle { true_cost } => (lands, true_cost as i64 - cost),
            }
        });
        let (entry, made) = (Entry { correction, ..entry }, self.run.timing.last_try(request));
        self.entries.push(match line.source {
            Source::Redis => Entry { kind: Kind::Redis, made, lands: made, dated: made, ..entry },
            Source::Overdraft => Entry { kind: Kind::Overdraft, ..entry },
            _ => {
                // It counts for when it was admitted, unless a slow call counted it on running.
                let calls = self.run.timing.mishaps(request.process, entry.lands);
                let admitted = made.to + self.clock_error(request.process, made.from);
                let last = calls.filter_map(|call| call.fate.ran()).fold(admitted, Ms::max);
                let kind = if was_lost { Kind::LostCheck } else { Kind::Fallback };
                Entry { kind, dated: Span::new(entry.dated.from, last.min(NEVER)), ..entry }
            }
        });
    }
}

/// Whether Redis may have been asked, and have admitted what the fallback denied.
fn is_late(line: &Line) -> bool {
    line.source == Source::Fallback
}

impl Entry<'_> {
    pub(super) fn is_admission(&self) -> bool {
        matches!(self.kind, Kind::Redis | Kind::Overdraft) || self.is_fallback()
    }

    pub(super) fn is_fallback(&self) -> bool {
        matches!(self.kind, Kind::Fallback | Kind::LostCheck)
    }

    /// The tokens that its correction gives back, and when.
    pub(super) fn refund(&self) -> Option<(Span, u64)> {
        self.correction.filter(|(_, tokens)| *tokens < 0).map(|(at, n)| (at, n.unsigned_abs()))
    }

    /// The tokens that its correction adds, and when.
    pub(super) fn surcharge(&self) -> Option<(Span, u64)> {
        self.correction.filter(|(_, tokens)| *tokens > 0).map(|(at, n)| (at, n.unsigned_abs()))
    }

    pub(super) fn is_of(&self, request: Option<&Request>) -> bool {
        self.request.zip(request).is_some_and(|(own, other)| std::ptr::eq(own, other))
    }
}
