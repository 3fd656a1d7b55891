//! Did pauses and bans hold for as long as they should, and was nobody else held up?

use tower_weir::{Fallback, Source};

use super::{Run, books::Books, level};
use crate::{
    history::{Answer, Line, Operation, Request},
    scenario::{Action, Key, TIMEOUT},
    time::{DAY, Ms, NEVER, SECOND, Span},
};

/// A pause or a ban that surely exists.
struct Pause {
    /// The process that made it or was told of it, and since when that one knows.
    known_to: Option<(usize, Ms)>,
    /// When it reached Redis, or was seen there.
    lands: Span,
    until: Ms,
}

struct Pauses<'a> {
    run: &'a Run<'a>,
    key: Key,
    all_books: &'a [Books<'a>],
}

pub(super) fn check(run: &Run<'_>, key: Key, all_books: &[Books<'_>]) {
    let pauses = Pauses { run, key, all_books };
    let certain: Vec<_> = pauses.made().chain(pauses.seen()).chain(pauses.earned_ban()).collect();
    let earning = pauses.denials_that_may_earn_a_ban();
    for (request, line) in run.decisions_and_reading(key) {
        if let Answer::Paused(left) = line.answer {
            let until = request.during.from + left;
            let cleared = pauses.last_cleared(request, line);
            if !pauses.may_be_paused(request, until, cleared)
                && !pauses.may_be_banned(&earning, request, until, cleared)
            {
                run.fail("paused or banned without cause", format_args!("{key}: {request}"));
            }
        } else if request.took(key).is_some()
            && let Some(pause) = certain.iter().find(|pause| pauses.stops(pause, request, line))
        {
            let Pause { lands: Span { from, .. }, until, .. } = pause;
            let details = format_args!("{key} was paused in {from}..{until}: {request}");
            run.fail("a pause or a ban did not hold", details);
        }
    }
}

impl<'a> Pauses<'a> {
    fn operations(&self) -> impl Iterator<Item = &'a Operation> {
        self.run.history.operations.iter().filter(|operation| operation.key == self.key)
    }

    fn clears(&self) -> impl Iterator<Item = &'a Operation> {
        self.operations().filter(|one| matches!(one.action, Action::Clear | Action::Reset))
    }

    /// Each call of `pause`, when it reached Redis, and its length.
    fn calls(&self) -> impl Iterator<Item = (&'a Operation, Span, Ms)> {
        self.operations().filter_map(|call| {
            let Action::Pause(length) = call.action else { return None };
            let delivered = self.run.timing.delivered(call.process, call.during.from, TIMEOUT);
            Some((call, Span::new(call.during.from, delivered), length))
        })
    }

    fn made(&self) -> impl Iterator<Item = Pause> {
        self.calls().map(|(call, lands, length)| {
            let error = self.run.timing.clock_error(call.process, call.during.from);
            let until = (call.during.from + length).saturating_sub(error);
            Pause { known_to: Some((call.process, call.during.to)), lands, until }
        })
    }

    fn seen(&self) -> impl Iterator<Item = Pause> {
        // Redis may show a pause that had been cleared, until it has been given back the clear.
        let is_sure = |(request, _): &(&Request, _)| {
            !self.run.timing.is_restoring(request.during)
                || self.clears().all(|clear| clear.during.from > request.during.to)
        };
        self.run.decisions(self.key).filter(is_sure).filter_map(|(request, line)| {
            match (line.answer, line.source) {
                (Answer::Paused(left), Source::Redis) => Some(Pause {
                    known_to: Some((request.process, request.during.to)),
                    lands: request.during,
                    until: (request.during.from + left).saturating_sub(TIMEOUT),
                }),
                _ => None,
            }
        })
    }

    /// Denials are not promised to count exactly once, so this is sure only if none is lost.
    fn earned_ban(&self) -> Option<Pause> {
        let (timing, ban) = (&self.run.timing, self.run.scenario.limit(self.key.0).ban?);
        // Denials during a pause do not count, and a clear starts the count again.
        let is_plain = self.calls().next().is_none() && self.clears().next().is_none();
        if ban.length < DAY || timing.has_link_faults() || !is_plain {
            return None;
        }
        let denials = self.run.decisions(self.key).filter(|(_, line)| {
            line.answer == Answer::OverLimit && line.source != Source::Fallback
        });
        let told = |(one, _): (&Request, _)| timing.delivered(one.process, one.during.to, SECOND);
        let mut told: Vec<_> = denials.map(told).collect();
        told.sort_unstable();
        let banned = *told.get(ban.after as usize - 1)?;
        Some(Pause { known_to: None, lands: Span::new(0, banned), until: NEVER })
    }

    /// Whether the pause should have stopped the request.
    fn stops(&self, pause: &Pause, request: &Request, line: &Line) -> bool {
        let (timing, Span { from: sent, to: ended }) = (&self.run.timing, request.during);
        let meanwhile = Span::new(pause.lands.from, ended);
        let may_be_cleared = self.clears().any(|clear| timing.effect_of(clear).overlaps(meanwhile));
        let is_known =
            pause.known_to.is_some_and(|(by, since)| by == request.process && since < sent);
        let is_in_redis = pause.lands.to < sent
            && timing.loss.is_none_or(|loss| {
                let is_remembered = pause.known_to.is_some_and(|(by, _)| timing.survives(by));
                !meanwhile.contains(loss.from) || (is_remembered && (is_known || sent > loss.to))
            });
        let applies = match line.source {
            Source::Redis => is_in_redis,
            Source::Fallback if self.run.scenario.limit(self.key.0).fallback == Fallback::Allow => {
                false
            }
            // Others' pauses show on an instance only with its next reply.
            _ => is_known && ended + timing.clock_error(request.process, sent) < pause.until,
        };
        applies && ended < pause.until && !may_be_cleared
    }

    /// The start of the last `clear` or `reset` that the decision must have known of.
    fn last_cleared(&self, request: &Request, line: &Line) -> Ms {
        let known = Span::new(self.books(line).level_known_since(request, line), request.during.to);
        let done = self.clears().filter(|clear| {
            clear.during.to < known.from && self.run.timing.still_holds(clear, known)
        });
        done.map(|clear| clear.during.from).max().unwrap_or(0)
    }

    fn books(&self, line: &Line) -> &'a Books<'a> {
        let found = self.all_books.iter().find(|books| books.schedule == line.terms.schedule);
        found.expect("every schedule has its books")
    }

    /// How much later than in Redis a pause may seem to end.
    fn slack(&self, request: &Request) -> Ms {
        self.run.timing.clock_error(request.process, request.during.to)
    }

    fn may_be_paused(&self, request: &Request, until: Ms, cleared: Ms) -> bool {
        self.calls().any(|(_, lands, length)| {
            let is_current = lands.from <= request.during.to && lands.to >= cleared;
            is_current && until <= lands.to + length + self.slack(request)
        })
    }

    /// From each such denial until Redis has heard of it. A denial that only `split`'s share
    /// caused is none of them.
    fn denials_that_may_earn_a_ban(&self) -> Vec<Span> {
        let limit = self.run.scenario.limit(self.key.0);
        let is_own = |one: &&Request| limit.ban.is_some() && limit.key(one.client) == self.key;
        let own = self.run.history.requests.iter().filter(is_own);
        let denials = own.filter(|request| match request.line(self.key) {
            Some(line) if line.answer == Answer::OverLimit => {
                let books = self.books(line);
                books.share_divisor(request, line) == 1
                    || level::may_be_exceeded(books, request, line, 1)
            }
            Some(_) => false,
            // Its client did not stay to be told.
            None => true,
        });
        let told = |one: &Request| self.run.timing.delivered(one.process, one.during.to, SECOND);
        denials.map(|one| Span::new(one.during.from, told(one))).collect()
    }

    fn may_be_banned(&self, denials: &[Span], request: &Request, until: Ms, cleared: Ms) -> bool {
        let Some(ban) = self.run.scenario.limit(self.key.0).ban else { return false };
        // Without Redis an instance goes by its own count, which no other's `clear` resets.
        let is_cut_off = self.run.timing.has_link_faults() || self.run.timing.loss.is_some();
        let ends_after = |since| {
            let counted =
                denials.iter().filter(|one| one.from <= request.during.to && one.to >= since);
            counted.fold((0, 0), |(count, last), one| (count + 1, one.to.max(last)))
        };
        let (count, last) = ends_after(if is_cut_off { 0 } else { cleared });
        count >= ban.after && last >= cleared && until <= last + ban.length + self.slack(request)
    }
}
