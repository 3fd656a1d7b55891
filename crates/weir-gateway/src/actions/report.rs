//! What an order has found or done. The API gives it as JSON, and a command prints it.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tower_weir::{metering::Amount, operations::FleetRule};

/// Tokens or money. It is written as it prints, since a float would not be exact.
pub(crate) type Number = Box<RawValue>;

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct Report {
    pub(crate) limit: String,
    /// The client's digest, under the name that a command prints.
    pub(crate) client: String,
    pub(crate) digest: String,
    pub(crate) quota: Option<String>,
    pub(crate) remaining: Option<Number>,
    pub(crate) retry_after: Option<String>,
    pub(crate) full_after: Option<String>,
    pub(crate) used: Option<Number>,
    pub(crate) debt: Option<Number>,
    pub(crate) reset_after: Option<String>,
    pub(crate) reset_after_seconds: Option<u64>,
    pub(crate) banned_for: Option<String>,
    pub(crate) banned_for_seconds: Option<u64>,
    pub(crate) ceiling: Option<u64>,
    pub(crate) rule: Option<String>,
    pub(crate) rule_seconds: Option<u64>,
    /// What is left under each plan that a request may name.
    pub(crate) plans: Vec<PlanLevel>,
    pub(crate) now: Option<String>,
    #[serde(rename = "for")]
    pub(crate) duration: Option<String>,
    pub(crate) replaced: Option<String>,
    pub(crate) ended: Option<String>,
    pub(crate) notes: Vec<String>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct PlanLevel {
    pub(crate) plan: String,
    pub(crate) quota: String,
    pub(crate) remaining: Number,
}

impl Report {
    pub(super) fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ceiling = self.ceiling.map(|places| places.to_string());
        let lines = [
            ("limit", Some(&*self.limit)),
            ("client", Some(&*self.client)),
            ("quota", self.quota.as_deref()),
            ("remaining", self.remaining.as_deref().map(RawValue::get)),
            ("retry_after", self.retry_after.as_deref()),
            ("full_after", self.full_after.as_deref()),
            ("used", self.used.as_deref().map(RawValue::get)),
            ("debt", self.debt.as_deref().map(RawValue::get)),
            ("reset_after", self.reset_after.as_deref()),
            ("banned_for", self.banned_for.as_deref()),
            ("ceiling", ceiling.as_deref()),
            ("rule", self.rule.as_deref()),
            ("now", self.now.as_deref()),
            ("for", self.duration.as_deref()),
            ("replaced", self.replaced.as_deref()),
            ("ended", self.ended.as_deref()),
        ];
        for (name, value) in lines {
            value.map_or(Ok(()), |value| writeln!(f, "{name}: {value}"))?;
        }
        for PlanLevel { plan, quota, remaining } in &self.plans {
            writeln!(f, "plan: if its requests name {plan}, it has {remaining} left of {quota}")?;
        }
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {note}"))
    }
}

pub(crate) fn number(amount: Amount) -> Number {
    RawValue::from_string(amount.to_string()).unwrap_or_default()
}

/// Rounded up.
pub(crate) fn whole_seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}

/// To the second, rounded up.
pub(crate) fn time(span: Duration) -> String {
    in_days_and_less(Duration::from_secs(whole_seconds(span)))
}

/// humantime's months and years are not those that the commands read.
pub(super) fn in_days_and_less(span: Duration) -> String {
    const DAY: Duration = Duration::from_secs(86_400);
    let days = span.as_secs() / DAY.as_secs();
    let rest = span - Duration::from_secs(days * DAY.as_secs());
    match days {
        0..30 => humantime::format_duration(span).to_string(),
        _ if rest.is_zero() => format!("{days}days"),
        _ => format!("{days}days {}", humantime::format_duration(rest)),
    }
}

pub(super) fn describe(rule: &FleetRule) -> String {
    let effect =
        rule.quota().map_or("a block".to_owned(), |quota| format!("an override of {quota}"));
    format!("{effect}, with {} left", time(rule.expires_in()))
}

#[cfg(test)]
mod tests {
    use tower_weir::internal::parse_duration;

    use super::*;

    #[test]
    fn a_printed_time_reads_back() {
        for text in ["90min", "29days 1s", "1month", "31days 2h", "1year"] {
            let span = parse_duration(text).unwrap();
            assert_eq!(parse_duration(&time(span)), Ok(span), "{text}");
        }
    }
}
