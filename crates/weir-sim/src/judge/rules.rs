//! Did each request go by the override or the block that was in force, and by no other?

use tower_weir::Source;

use super::Run;
use crate::{
    history::{Answer, Line, Operation, Request},
    scenario::{Action, Key, Terms},
    time::{Ms, SECOND, Span},
};

/// Promised: a rule is in force on every instance this soon.
const SPREADING: Ms = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    None,
    Override(Terms),
    Block,
}

pub(super) fn check(run: &Run<'_>, key: Key) {
    let is_rule = |one: &&Operation| {
        one.key == key
            && matches!(one.action, Action::Override(..) | Action::Block(_) | Action::Clear)
    };
    let writes: Vec<_> = run.history.operations.iter().filter(is_rule).collect();
    for (request, line) in run.decisions_and_reading(key) {
        let possible = possible_rules(run, &writes, request);
        if !possible.iter().any(|rule| explains(run, *rule, line)) {
            let kind = match possible.contains(&Rule::None) {
                true => "a rule was in force after its end",
                false => "a rule was not in force",
            };
            run.fail(kind, format_args!("{key} should go by one of {possible:?}: {request}"));
        }
    }
}

fn explains(run: &Run<'_>, rule: Rule, line: &Line) -> bool {
    let limit = run.scenario.limit(line.key.0);
    match rule {
        Rule::Block => line.answer == Answer::Blocked,
        _ if line.answer == Answer::Blocked => false,
        Rule::Override(terms) => line.terms == terms,
        Rule::None => line.terms == limit.terms || line.terms == limit.changed,
    }
}

/// The rules that the request's process may rightly go by.
fn possible_rules(run: &Run<'_>, writes: &[&Operation], request: &Request) -> Vec<Rule> {
    let known = writes.iter().filter(|write| must_be_known(run, write, request));
    let newest_known = known.map(|write| write.during.from).max();
    let mut possible = Vec::from_iter(newest_known.is_none().then_some(Rule::None));
    for write in writes.iter().filter(|write| write.during.from <= request.during.to) {
        let written = run.timing.effect_of(write);
        if newest_known.is_some_and(|newest| written.to < newest) {
            continue;
        }
        let (rule, length) = match write.action {
            Action::Override(terms, length) => (Rule::Override(terms), length),
            Action::Block(length) => (Rule::Block, length),
            _ => (Rule::None, 0),
        };
        // A copy's end is off by as long as the reply that brought it took.
        let error = run.timing.slowest_reply(request.process, request.during.to);
        let ends = Span::new(written.from + length, written.to + length).widened(error);
        possible.extend((request.during.from <= ends.to).then_some(rule));
        possible.extend((request.during.to >= ends.from).then_some(Rule::None));
    }
    possible
}

fn must_be_known(run: &Run<'_>, write: &Operation, request: &Request) -> bool {
    let (timing, sent) = (&run.timing, run.timing.last_try(request).from);
    if write.error.is_some() || write.during.to >= sent {
        return false;
    }
    let knew_by =
        |process, by| process == write.process || has_read(run, process, write.during.to, by);
    let exposed =
        timing.loss.filter(|loss| (write.during.from..=request.during.to).contains(&loss.from));
    let in_redis_since = match exposed {
        None => write.during.to,
        // An instance keeps what it knew, whatever Redis has lost.
        Some(loss) if knew_by(request.process, loss.from) => return true,
        Some(loss) => {
            let mut survivors =
                (0..run.scenario.processes.len()).filter(|one| timing.survives(*one));
            if !survivors.any(|survivor| knew_by(survivor, loss.from)) {
                return false;
            }
            loss.to
        }
    };
    request.process == write.process
        || has_read(run, request.process, in_redis_since, sent)
        || waits_for_rules(run, request, in_redis_since)
}

/// Whether the process must have read the rules between `since` and `by`. It asks once a second
/// while it serves, and nothing while it is idle.
fn has_read(run: &Run<'_>, process: usize, since: Ms, by: Ms) -> bool {
    let trip = run.timing.round_trip(process);
    let own = run.history.requests.iter().filter(|request| request.process == process);
    own.map(|request| request.during.from).any(|sent| {
        // A few round trips: one for a read that is under way, and more to load its script.
        let reading = Span::new(sent, sent + SPREADING / 2 - 100 + 4 * trip);
        let is_due = sent >= since + SPREADING / 2 + 100;
        is_due && reading.to <= by && run.timing.is_well(process, reading)
    })
}

/// An idle instance's next request waits for the rules, unless the link is too slow or it is
/// within an overdraft.
fn waits_for_rules(run: &Run<'_>, request: &Request, since: Ms) -> bool {
    if run.scenario.processes[request.process].instance.is_none() {
        return true;
    }
    let wait = SPREADING + 4 * run.timing.round_trip(request.process);
    let lately = Span::new(request.during.from.saturating_sub(wait), request.during.to);
    lately.from >= since
        && run.timing.is_prompt(request.process, lately)
        && request.lines.iter().all(|line| line.source != Source::Overdraft)
}
