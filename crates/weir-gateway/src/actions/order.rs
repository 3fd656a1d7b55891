//! What is to be done to one client under one limit, and its form as JSON.

use std::time::Duration;

use serde_json::{Map, Value, json};
use tower_weir::{ConfigError, Quota};

use super::problem::Problem;

/// In characters, as the audit trail keeps it.
const LONGEST_REASON: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Inspect,
    Reset,
    Override,
    Block,
    Clear,
}

impl Action {
    pub(crate) const ALL: [Self; 5] =
        [Self::Inspect, Self::Reset, Self::Override, Self::Block, Self::Clear];

    pub(crate) fn name(self) -> &'static str {
        ["inspect", "reset", "override", "block", "clear"][self as usize]
    }
}

#[derive(Clone, Default)]
pub(crate) struct Order {
    pub(crate) limit: String,
    /// A word for each part of the key, or all in one.
    pub(crate) client: Vec<String>,
    pub(crate) digest: Option<String>,
    pub(crate) rate: Option<Quota>,
    pub(crate) burst: Option<u64>,
    pub(crate) concurrent: Option<u64>,
    pub(crate) duration: Option<Duration>,
    pub(crate) reason: String,
}

impl Order {
    pub(crate) fn to_json(&self) -> Value {
        json!({
            "limit": self.limit,
            "client": Some(&self.client).filter(|words| !words.is_empty()),
            "digest": self.digest,
            "rate": self.rate.map(|rate| rate.to_string()),
            "burst": self.burst,
            "concurrent": self.concurrent,
            "for": self.duration.map(tower_weir::internal::print_duration),
            "reason": self.reason,
        })
    }

    pub(crate) fn from_json(body: &[u8]) -> Result<Self, Problem> {
        let mut fields = Fields::of(body)?;
        let order = Self {
            limit: fields
                .text("limit")?
                .ok_or_else(|| Problem::of("limit", "give the limit's name"))?,
            client: fields.words("client")?,
            digest: fields.text("digest")?,
            rate: fields.text("rate")?.as_deref().map(rate_field).transpose()?,
            burst: fields.count("burst")?,
            concurrent: fields.count("concurrent")?,
            duration: fields
                .text("for")?
                .map(|it| rule_duration(&it))
                .transpose()
                .map_err(|it| Problem::of("for", it))?,
            reason: reason(&fields.text("reason")?.unwrap_or_default())
                .map_err(|it| Problem::of("reason", it))?,
        };
        fields.end("limit, client, digest, rate, burst, concurrent, for and reason")?;
        if order.digest.is_some() && !order.client.is_empty() {
            return Err(Problem::of("digest", "give the client or its digest, and not both"));
        }
        Ok(order)
    }

    pub(super) fn duration(&self) -> Result<Duration, Problem> {
        self.duration.ok_or_else(|| Problem::of("for", "say how long it lasts, such as 24h"))
    }
}

/// A JSON object, taken apart so that each mistake names its field. A null is a field that is left out.
pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    pub(crate) fn of(body: &[u8]) -> Result<Self, Problem> {
        let wrong = |_| Problem::of("body", "it must be one JSON object");
        serde_json::from_slice(body).map(Self).map_err(wrong)
    }

    pub(crate) fn take(&mut self, field: &str) -> Option<Value> {
        self.0.remove(field).filter(|value| !value.is_null())
    }

    pub(crate) fn text(&mut self, field: &'static str) -> Result<Option<String>, Problem> {
        self.take(field).map(|value| text(value, field)).transpose()
    }

    fn words(&mut self, field: &'static str) -> Result<Vec<String>, Problem> {
        match self.take(field) {
            Some(Value::Array(words)) => words.into_iter().map(|word| text(word, field)).collect(),
            word => word.into_iter().map(|word| text(word, field)).collect(),
        }
    }

    fn count(&mut self, field: &'static str) -> Result<Option<u64>, Problem> {
        let count = |value: Value| {
            value.as_u64().ok_or_else(|| Problem::of(field, "it must be a whole number"))
        };
        self.take(field).map(count).transpose()
    }

    pub(crate) fn end(self, known: &str) -> Result<(), Problem> {
        let unknown =
            |name| Problem::of("body", format!("there is no field {name:?}; there are {known}"));
        self.0.keys().next().map(unknown).map_or(Ok(()), Err)
    }
}

fn text(value: Value, field: &'static str) -> Result<String, Problem> {
    match value {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(Problem::of(field, "it must be a string")),
    }
}

/// What was typed there may be a key.
fn rate_field(text: &str) -> Result<Quota, Problem> {
    rate(text).map_err(|error| {
        Problem::of("rate", error.to_string().replace(&format!("rate {text:?}: "), ""))
    })
}

pub(crate) fn rule_duration(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_secs(1)..=Duration::from_secs(366 * 86_400);
    let duration = tower_weir::internal::parse_duration(text).ok();
    duration
        .filter(|duration| range.contains(duration))
        .ok_or("give a time from 1s to 366days, with its unit")
}

/// One with a decimal point is money.
pub(crate) fn rate(text: &str) -> Result<Quota, ConfigError> {
    text.parse().or_else(|error| format!("{text}, money").parse().map_err(|_| error))
}

pub(crate) fn reason(text: &str) -> Result<String, &'static str> {
    let fits = text.chars().count() <= LONGEST_REASON;
    fits.then(|| text.to_owned()).ok_or("a reason has 500 characters at most")
}
