//! What a replay has counted, as text or as JSON.

use std::{fmt::Write, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tower_weir::{
    Limiter,
    internal::{
        replay::{Asked, Finding, Need, Refused},
        without_secrets,
    },
};

use super::{json::field_names, source::Source, time::shown};
use crate::{actions::limits::Directory, table::table};

/// A line that is out of its place by no more than this counts as of the present.
const LATEST_LINE: Duration = Duration::from_secs(60);
const SHOWN_OF_A_LINE: usize = 200;
const SHARES: [(&str, f64); 2] = [("99", 0.99), ("99.9", 0.999)];

pub(super) struct Totals {
    pub(super) requests: u64,
    pub(super) skipped: Skipped,
    pub(super) findings: Vec<Finding>,
    late: u64,
    refused: u64,
    between: Option<(Duration, Duration)>,
    has_fractions: bool,
    limiter: Limiter,
    directory: Arc<Directory>,
}

#[derive(serde::Serialize)]
struct Unread {
    file: String,
    line: u64,
    cause: &'static str,
    text: String,
}

/// The lines that cannot be read.
#[derive(Default)]
pub(super) struct Skipped {
    pub(super) count: u64,
    first: Option<Unread>,
}

impl Skipped {
    pub(super) fn add(&mut self, source: &Source, cause: &'static str) {
        self.count += 1;
        self.first.get_or_insert_with(|| {
            let text = source.text();
            // A value or a query may be a key, however plain it looks.
            let text = match field_names(&text) {
                Some(names) => format!("an object with the fields {}", names.join(", ")),
                None => text
                    .split_once('?')
                    .map_or(text.to_string(), |(start, _)| format!("{start}?...")),
            };
            let text = printable(&text);
            let text = without_secrets(&text, &text);
            Unread { file: source.name.clone(), line: source.line_number, cause, text }
        });
    }

    pub(super) fn first_text(&self) -> String {
        let text = |it: &Unread| {
            format!("The first is line {} of {}: {}.\n  {}", it.line, it.file, it.cause, it.text)
        };
        self.first.as_ref().map(text).unwrap_or_default()
    }
}

impl Totals {
    pub(super) fn new(limiter: Limiter, directory: Arc<Directory>) -> Self {
        let (skipped, findings) = (Skipped::default(), Vec::new());
        Self {
            requests: 0,
            skipped,
            findings,
            late: 0,
            refused: 0,
            between: None,
            has_fractions: false,
            limiter,
            directory,
        }
    }

    /// Gives the time at which a request counts, unless it comes too late for that.
    pub(super) fn count(&mut self, time: Duration, asked: &Asked) -> Option<Duration> {
        let (_, now) = self.between.get_or_insert((time, time));
        if time + LATEST_LINE < *now {
            self.late += 1;
            return None;
        }
        *now = time.max(*now);
        self.requests += 1;
        self.refused += u64::from(asked.is_refused());
        self.has_fractions |= time.subsec_nanos() > 0;
        Some(*now)
    }

    /// Why the log says nothing of a limit.
    fn why_unjudged(finding: &Finding) -> Option<String> {
        match &finding.lacking {
            _ if finding.clients > 0 => None,
            Some(need) => Some(lacks(need)),
            None => Some("it covers no request in the log".to_owned()),
        }
    }

    /// What makes a limit's figures less sure than they look.
    fn notes(&self, finding: &Finding) -> Vec<String> {
        let (quota, mut notes) = (finding.quota, Vec::new());
        if let Some(need) = &finding.lacking {
            notes.push(format!(
                "{} more requests could not be judged: {}",
                finding.unjudged,
                lacks(need)
            ));
        }
        if self
            .between
            .is_some_and(|(first, last)| last - first + Duration::from_secs(1) < quota.period())
        {
            notes.push("the log is too short to judge it: it covers less than one period, so more may be denied".to_owned());
        }
        let refill = quota.period().as_secs_f64() * quota.capacity() as f64 / quota.tokens() as f64;
        if !self.has_fractions && refill < 5.0 {
            notes.push("the log has whole seconds, so each second's requests come at once and fewer may be denied".to_owned());
        }
        if finding.is_shared_out {
            notes.push("classes and fair_by are left out; they change who is denied".to_owned());
        }
        notes
    }

    /// Its digest, and its name or whatever else may be shown.
    fn who(&self, client: &Refused) -> (String, Option<String>) {
        let digest = self.limiter.digest(&client.identity);
        let name = self.directory.get(&digest).and_then(|listed| listed.name.as_deref());
        let shown = name.or(client.label.as_deref()).map(printable);
        (digest, shown)
    }

    pub(super) fn to_json(&self) -> Value {
        let client = |client: &Refused| {
            let ((digest, name), (first, last)) = (self.who(client), client.between);
            json!({
                "digest": digest, "client": name, "requests": client.requests, "denied": client.denied,
                "first_denied": shown(first), "last_denied": shown(last),
            })
        };
        let limit = |it: &Finding| {
            let (why, spares) = (
                Self::why_unjudged(it),
                SHARES.map(|(_, share)| it.quota_that_spares(share).map(|it| it.to_string())),
            );
            json!({
                "limit": it.limit, "quota": it.quota.to_string(), "shadow": it.is_shadow, "judged": why.is_none(),
                "allowed": it.allowed, "denied": it.denied, "unjudged": it.unjudged,
                "clients": it.clients, "denied_clients": it.denied_clients,
                "first_denied": it.denials_between.map(|it| shown(it.0)),
                "last_denied": it.denials_between.map(|it| shown(it.1)),
                "most_denied": it.most_denied.iter().map(client).collect::<Value>(),
                "spares_99": spares[0], "spares_99_9": spares[1],
                "notes": why.map_or_else(|| self.notes(it), |why| vec![why]),
            })
        };
        json!({
            "requests": self.requests, "skipped": self.skipped.count + self.late, "late": self.late, "refused": self.refused,
            "first_skipped": self.skipped.first,
            "from": self.between.map(|it| shown(it.0)), "to": self.between.map(|it| shown(it.1)),
            "limits": self.findings.iter().map(limit).collect::<Value>(),
        })
    }

    pub(super) fn to_text(&self) -> String {
        let span =
            self.between.map(|(first, last)| format!(", from {} to {}", shown(first), shown(last)));
        let mut text = format!("{} requests{}.\n", self.requests, span.unwrap_or_default());
        if self.skipped.count > 0 {
            let _ = writeln!(
                text,
                "Lines that cannot be read: {}. {}",
                self.skipped.count,
                self.skipped.first_text()
            );
        }
        if self.late > 0 {
            let _ = writeln!(
                text,
                "Lines that are too far out of order to count: {}. Give each log as a file of its own.",
                self.late
            );
        }
        if self.refused > 0 {
            let _ = writeln!(
                text,
                "Requests that would get 400 or 403 before any limit: {}.",
                self.refused
            );
        }
        text.extend(self.findings.iter().map(|finding| self.limit_text(finding)));
        text
    }

    fn limit_text(&self, it: &Finding) -> String {
        let mut text = format!(
            "\n{}: {}{}\n",
            it.limit,
            it.quota,
            if it.is_shadow { " (shadow)" } else { "" }
        );
        if let Some(why) = Self::why_unjudged(it) {
            return format!("{text}  cannot be judged: {why}\n");
        }
        let share = |part: u64, whole: u64| {
            format!("{part} of {whole} ({:.2}%)", 100.0 * part as f64 / whole.max(1) as f64)
        };
        let mut lines = vec![
            format!("requests denied: {}", share(it.denied, it.allowed + it.denied)),
            format!("clients denied: {}", share(it.denied_clients, it.clients)),
        ];
        let spares = |(percent, share)| {
            Some(format!("spares {percent}% of clients: {}", it.quota_that_spares(share)?))
        };
        lines.extend(SHARES.into_iter().filter_map(spares));
        lines.extend(self.notes(it).iter().map(|note| format!("note: {note}")));
        let row = |client: &Refused| {
            let ((digest, name), (first, last)) = (self.who(client), client.between);
            vec![
                name.unwrap_or(digest),
                client.denied.to_string(),
                client.requests.to_string(),
                shown(first),
                shown(last),
            ]
        };
        if !it.most_denied.is_empty() {
            let rows =
                table(&["CLIENT", "DENIED", "OF", "FIRST", "LAST"], it.most_denied.iter().map(row));
            lines.extend(rows.lines().map(str::to_owned));
        }
        text.extend(lines.iter().map(|line| format!("  {line}\n")));
        text
    }
}

fn lacks(need: &Need) -> String {
    match need {
        Need::Room => format!("there is no {need}"),
        need => format!("the log does not have {need}"),
    }
}

/// A client writes parts of a log, and must not write to the terminal.
fn printable(text: &str) -> String {
    text.chars()
        .take(SHOWN_OF_A_LINE)
        .map(|letter| if letter.is_control() { '?' } else { letter })
        .collect()
}
