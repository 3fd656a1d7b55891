//! What happened in a run, as clients, operators and the links saw it.

use std::fmt;

use tower_weir::Source;

use crate::{
    scenario::{Action, Key, Terms},
    time::{Ms, Span},
};

#[derive(Debug, Default)]
pub(crate) struct History {
    /// In the order that they were sent.
    pub(crate) requests: Vec<Request>,
    /// In the order that they began.
    pub(crate) operations: Vec<Operation>,
    pub(crate) traffic: Traffic,
    /// Each process that got ready, and when.
    pub(crate) ready: Vec<(usize, Ms)>,
    /// What a new process found once all was quiet.
    pub(crate) readings: Vec<Reading>,
    /// What the fleet itself noticed: a kind of failure, and its details.
    pub(crate) complaints: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub(crate) struct Request {
    /// From when it was sent until it was decided, or its client hung up.
    pub(crate) during: Span,
    pub(crate) process: usize,
    pub(crate) client: usize,
    pub(crate) end: End,
    pub(crate) lines: Vec<Line>,
    /// When its work was done: its places were freed, and its `correction` was made.
    pub(crate) finished: Ms,
    pub(crate) correction: Option<Correction>,
    /// The fewest and the most instances that its process counted meanwhile.
    pub(crate) counted: (u32, u32),
    /// The health showed a fault, or changed, meanwhile.
    pub(crate) was_unhealthy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum End {
    Admitted,
    Denied,
    /// Its client hung up, or its process crashed.
    Abandoned,
}

/// What became of an admitted request's cost, under all its limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Correction {
    Refund,
    Settle { true_cost: u64 },
}

/// One limit's decision.
#[derive(Debug)]
pub(crate) struct Line {
    pub(crate) key: Key,
    /// The quota that it was judged by, which may be an override.
    pub(crate) terms: Terms,
    pub(crate) answer: Answer,
    pub(crate) source: Source,
    pub(crate) used: u64,
    pub(crate) remaining: u64,
    pub(crate) retry_after: Option<Ms>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Answer {
    Fits,
    OverLimit,
    /// With the time that is left of the pause or the ban.
    Paused(Ms),
    Blocked,
    Unavailable,
}

impl Request {
    pub(crate) fn line(&self, key: Key) -> Option<&Line> {
        self.lines.iter().find(|line| line.key == key)
    }

    /// Its line for this bucket, if it went ahead and took from it.
    pub(crate) fn took(&self, key: Key) -> Option<&Line> {
        self.line(key).filter(|line| line.answer == Answer::Fits && self.end == End::Admitted)
    }
}

/// A call of the limiter that is no request.
#[derive(Debug)]
pub(crate) struct Operation {
    pub(crate) during: Span,
    pub(crate) process: usize,
    pub(crate) key: Key,
    /// The quota that its process went by when it began, and when it ended.
    pub(crate) terms: [Terms; 2],
    pub(crate) action: Action,
    pub(crate) error: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) key: Key,
    /// What a request would have been told.
    pub(crate) request: Request,
    /// `used` under one quota of each schedule.
    pub(crate) counts: Vec<(Terms, u64)>,
}

/// What the links can tell without knowing what a command means.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) commands: usize,
    /// The process and the time of every reply that arrived.
    pub(crate) replies: Vec<(usize, Ms)>,
    /// The commands that were not answered promptly.
    pub(crate) mishaps: Vec<Call>,
    /// Error replies that no sound limiter provokes.
    pub(crate) errors: Vec<(Ms, String)>,
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) process: usize,
    pub(crate) shard: usize,
    /// From its first try, if it follows a `NOSCRIPT`.
    pub(crate) sent: Span,
    pub(crate) fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Slow {
        ran: Ms,
        answered: Ms,
    },
    NeverRan,
    ReplyLost {
        ran: Ms,
    },
    /// It ran after its connection had closed.
    Stray {
        ran: Ms,
    },
}

impl Fate {
    pub(crate) fn ran(self) -> Option<Ms> {
        match self {
            Self::Slow { ran, .. } | Self::ReplyLost { ran } | Self::Stray { ran } => Some(ran),
            Self::NeverRan => None,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { during: Span { from, to }, process, client, end, finished, .. } = self;
        write!(f, "{from}..{to} process {process}, client {client}: {end:?}")?;
        match self.correction {
            Some(correction) => write!(f, ", {correction:?} at {finished}")?,
            None if finished > to => write!(f, ", until {finished}")?,
            None => {}
        }
        for Line { key, terms, answer, source, remaining, .. } in &self.lines {
            write!(f, " [{key} {terms}: {answer:?} by {source:?}, {remaining} left]")?;
        }
        Ok(())
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { during: Span { from, to }, process, key, terms, action, error } = self;
        write!(f, "{from}..{to} process {process}: {action:?} on {key} {}", terms[0])?;
        if terms[1] != terms[0] {
            write!(f, ", then {}", terms[1])?;
        }
        error.iter().try_for_each(|error| write!(f, " failed: {error}"))
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        lines.extend(self.requests.iter().map(|one| (one.during.from, one.to_string())));
        lines.extend(self.operations.iter().map(|one| (one.during.from, one.to_string())));
        lines.extend(self.ready.iter().map(|(by, at)| (*at, format!("{at} process {by}: ready"))));
        for Reading { request, counts, .. } in &self.readings {
            lines.push((request.during.from, format!("{request}, inspected: {counts:?}")));
        }
        for Call { process, shard, sent, fate } in &self.traffic.mishaps {
            lines.push((
                sent.to,
                format!("{} process {process} to shard {shard}: {fate:?}", sent.to),
            ));
        }
        lines.sort_by_key(|(at, _)| *at);
        lines.iter().try_for_each(|(_, line)| writeln!(f, "{line}"))?;
        writeln!(f, "Redis ran {} commands", self.traffic.commands)
    }
}
