//! Reading the keys of a rule file's maps, as strictly as envoyproxy/ratelimit does.

use super::{
    error::Mistake,
    yaml::{Meaning, Node, Value},
};

pub(super) const OF_A_FILE: &[&str] = &["domain", "descriptors"];
pub(super) const OF_A_DESCRIPTOR: &[&str] = &[
    "key",
    "value",
    "rate_limit",
    "descriptors",
    "shadow_mode",
    "quota_mode",
    "share_threshold",
    "detailed_metric",
    "value_to_metric",
    "metadata",
    "rate",
    "burst",
    "fallback",
];
pub(super) const OF_A_RATE_LIMIT: &[&str] =
    &["unit", "requests_per_unit", "unlimited", "name", "replaces", "rate", "burst", "fallback"];
pub(super) const OF_A_REPLACEMENT: &[&str] = &["name"];
/// The keys that decide who is limited, and how much.
const DECIDING: &[&str] = &[
    "key",
    "value",
    "descriptors",
    "rate_limit",
    "unit",
    "requests_per_unit",
    "unlimited",
    "replaces",
    "rate",
    "burst",
    "fallback",
    "shadow_mode",
    "quota_mode",
    "share_threshold",
];

/// Refuses a key that belongs nowhere, a list of anything but maps, and a fraction.
pub(super) fn check_keys(node: &Node) -> Result<(), Mistake> {
    let Value::Map(pairs) = &node.value else {
        return Err(Mistake::at(
            node.line,
            "expected a map of keys, such as `key: remote_address`",
        ));
    };
    for (key, value) in pairs.iter() {
        let is_known = |name: &&str| {
            [OF_A_FILE, OF_A_DESCRIPTOR, OF_A_RATE_LIMIT].iter().any(|keys| keys.contains(name))
        };
        let name = key.text().filter(is_known).ok_or_else(|| match key.text() {
            Some(name) if key.meaning() == Some(Meaning::Text) => {
                Mistake::at(key.line, format!("unknown key {name:?}"))
            }
            _ => Mistake::at(key.line, "a key is not a string"),
        })?;
        match &value.value {
            _ if name == "metadata" => {}
            Value::Map(_) => check_keys(value)?,
            Value::List(items) => items.iter().try_for_each(check_keys)?,
            Value::Scalar(_, Meaning::Fraction(_)) => {
                return Err(Mistake::at(
                    value.line,
                    format!(
                        "{name} is a fraction, or too large a number; write a count in plain digits, and put text in quotes"
                    ),
                ));
            }
            Value::Scalar(..) => {}
        }
    }
    Ok(())
}

/// A map. A key that is missing and one that is null are the same.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    pub(super) line: usize,
    pairs: &'a [(Node, Node)],
}

impl<'a> Fields<'a> {
    /// A known key in the wrong place does nothing. That is an error if it would have changed who
    /// is limited. Others, such as the `name` that Envoy Gateway writes at the top, get a warning.
    pub(super) fn of(node: &'a Node, expected: &[&str], file: &str) -> Result<Self, Mistake> {
        let Value::Map(pairs) = &node.value else {
            return Err(Mistake::at(
                node.line,
                format!("expected a map, with keys such as {}", expected[0]),
            ));
        };
        for (key, _) in pairs.iter() {
            if let Some(name) = key.text().filter(|name| !expected.contains(name)) {
                if DECIDING.contains(&name) {
                    let cause = format!("{name} has no effect here; check its indentation");
                    return Err(Mistake::at(key.line, cause));
                }
                tracing::warn!(
                    file,
                    line = key.line,
                    key = name,
                    "this key has no effect here; check its indentation"
                );
            }
        }
        Ok(Self { line: node.line, pairs })
    }

    pub(super) fn get(&self, name: &str) -> Option<&'a Node> {
        let (_, value) = self.pairs.iter().rfind(|(key, _)| key.text() == Some(name))?;
        (value.meaning() != Some(Meaning::Null)).then_some(value)
    }

    /// A mistake on the line of `name`, or else on the map's first.
    pub(super) fn mistake(&self, name: &str, cause: impl Into<String>) -> Mistake {
        Mistake::at(self.get(name).map_or(self.line, |value| value.line), cause)
    }

    /// Empty if it is missing.
    pub(super) fn text(&self, name: &str) -> Result<&'a str, Mistake> {
        self.get(name)
            .map_or(Some(""), Node::text)
            .ok_or_else(|| self.mistake(name, format!("{name} must be text")))
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, Mistake> {
        match self.get(name).map(Node::meaning) {
            None => Ok(false),
            Some(Some(Meaning::Bool(flag))) => Ok(flag),
            Some(_) => {
                Err(self.mistake(name, format!("{name} must be true or false, without quotes")))
            }
        }
    }

    pub(super) fn count(&self, name: &str) -> Result<Option<u32>, Mistake> {
        let Some(node) = self.get(name) else { return Ok(None) };
        if let Some(Meaning::Integer(count)) = node.meaning()
            && let Ok(count) = count.try_into()
        {
            return Ok(Some(count));
        }
        Err(self.mistake(
            name,
            format!("{name} must be a whole number from 0 to {}, without quotes", u32::MAX),
        ))
    }

    pub(super) fn list(&self, name: &str) -> Result<&'a [Node], Mistake> {
        match self.get(name).map(|node| &node.value) {
            None => Ok(&[]),
            Some(Value::List(items)) => Ok(items),
            Some(_) => {
                Err(self
                    .mistake(name, format!("{name} must be a list; start each item with a dash")))
            }
        }
    }
}
