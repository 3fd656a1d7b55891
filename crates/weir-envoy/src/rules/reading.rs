//! From one file's descriptors to branches and rules.

use std::sync::Arc;

use prost_types::{ListValue, Struct, value::Kind};
use tower_weir::{Bucket, Fallback, Identity, Quota};

use super::{
    error::Mistake,
    fields::{Fields, OF_A_DESCRIPTOR, OF_A_RATE_LIMIT, OF_A_REPLACEMENT},
    rule::{Allowance, PATH_LENGTH, Rule, counter, limit_name},
    tree::{Branch, label},
    yaml::{Meaning, Node, Value},
};
use crate::{Options, proto::Unit};

pub(super) struct Reading<'a> {
    pub(super) file: &'a str,
    pub(super) options: &'a Options,
    /// Each that has a limit is added.
    pub(super) rules: &'a mut Vec<Arc<Rule>>,
}

/// The way from a domain to a descriptor.
pub(super) struct Trail {
    keys: String,
    /// With the values too.
    labels: String,
    has_values: bool,
    path: Vec<String>,
}

impl Trail {
    pub(super) fn of(domain: &str) -> Self {
        Self {
            keys: domain.to_owned(),
            labels: String::new(),
            has_values: false,
            path: vec![domain.to_owned()],
        }
    }

    fn on_to(&self, key: &str, value: &str) -> Self {
        let step = if value == key { label(key, value) } else { key.to_owned() };
        Self {
            keys: format!("{}.{key}", self.keys),
            labels: format!("{}\0{}", self.labels, label(key, value)),
            has_values: self.has_values || !value.is_empty(),
            path: self.path.iter().cloned().chain([step]).take(PATH_LENGTH).collect(),
        }
    }

    fn limit_name(&self) -> String {
        limit_name(&self.keys, self.has_values.then_some(&self.labels))
    }
}

impl Reading<'_> {
    /// Adds the `descriptors` of `parent` to `branch`.
    pub(super) fn descriptors(
        &mut self,
        parent: &Fields<'_>,
        trail: &Trail,
        branch: &mut Branch,
    ) -> Result<(), Mistake> {
        for node in parent.list("descriptors")? {
            let descriptor = Fields::of(node, OF_A_DESCRIPTOR, self.file)?;
            let (key, value) = (descriptor.text("key")?, descriptor.text("value")?);
            let label = label(key, value);
            if key.is_empty() {
                return Err(descriptor.mistake("key", "the descriptor has an empty key"));
            }
            if branch.has(&label) {
                return Err(descriptor.mistake("key", format!("duplicate descriptor: an earlier one has the key {key:?} and the same value")));
            }
            let is_shared = descriptor.flag("share_threshold")?;
            if is_shared && !label.contains('*') {
                return Err(descriptor.mistake(
                    "share_threshold",
                    "share_threshold needs a value with a wildcard, *",
                ));
            }
            // They would put values into metrics.
            if descriptor.flag("detailed_metric")? | descriptor.flag("value_to_metric")? {
                tracing::info!(
                    file = self.file,
                    line = node.line,
                    "detailed_metric and value_to_metric have no effect; see `top`"
                );
            }

            let (trail, mut child) = (trail.on_to(key, value), Branch::default());
            child.shared_as = is_shared.then(|| value.to_owned());
            child.rule = self.rule(&descriptor, &trail)?.map(Arc::new);
            self.rules
                .extend(child.rule.clone().filter(|rule| rule.allowance != Allowance::Unlimited));
            self.descriptors(&descriptor, &trail, &mut child)?;
            branch.add(label, child);
        }
        Ok(())
    }

    fn rule(&self, descriptor: &Fields<'_>, trail: &Trail) -> Result<Option<Rule>, Mistake> {
        let (is_shadow, is_quota) =
            (descriptor.flag("shadow_mode")?, descriptor.flag("quota_mode")?);
        let metadata = descriptor.get("metadata").map(metadata).transpose()?;
        let keys = LimitKeys {
            descriptor: *descriptor,
            rate_limit: descriptor
                .get("rate_limit")
                .map(|node| Fields::of(node, OF_A_RATE_LIMIT, self.file))
                .transpose()?,
        };
        let Some(allowance) = keys.allowance(self.options)? else { return Ok(None) };
        let name = keys.rate_limit.map_or(Ok(""), |limit| limit.text("name"))?;
        Ok(Some(Rule {
            limit: if name.is_empty() { trail.limit_name() } else { limit_name(name, None) },
            allowance,
            fallback: keys.fallback(self.options)?,
            path: trail.path.clone(),
            name: name.to_owned(),
            replaces: keys
                .rate_limit
                .map_or(Ok(Vec::new()), |limit| self.replaces(&limit, name))?,
            is_shadow,
            is_overruled: self.options.shadow_mode,
            is_quota,
            metadata,
            origin: format!("{}:{}", self.file, descriptor.line),
            is_checked_with_no_hits: false.into(),
            count: Default::default(),
            hits_asked_for: Default::default(),
        }))
    }

    fn replaces(&self, limit: &Fields<'_>, own_name: &str) -> Result<Vec<String>, Mistake> {
        let name_in =
            |node: &Node| match Fields::of(node, OF_A_REPLACEMENT, self.file)?.text("name")? {
                "" => Err(Mistake::at(node.line, "an entry of replaces has no name")),
                name if name == own_name => Err(Mistake::at(node.line, "a rule replaces itself")),
                name => Ok(name.to_owned()),
            };
        limit.list("replaces")?.iter().map(name_in).collect()
    }
}

/// The keys that make a limit. `rate`, `burst` and `fallback` may be in either place.
struct LimitKeys<'a> {
    descriptor: Fields<'a>,
    rate_limit: Option<Fields<'a>>,
}

impl<'a> LimitKeys<'a> {
    /// The map that has `key`.
    fn holding(&self, key: &str) -> Option<Fields<'a>> {
        self.rate_limit
            .into_iter()
            .chain([self.descriptor])
            .find(|fields| fields.get(key).is_some())
    }

    fn allowance(&self, options: &Options) -> Result<Option<Allowance>, Mistake> {
        if let Some(holder) = self.holding("rate") {
            return self.token_bucket(&holder).map(|quota| Some(Allowance::Fixed(quota)));
        }
        if let Some(holder) = self.holding("burst") {
            return Err(holder.mistake("burst", "burst goes with rate, such as `rate: 10/s`, in place of unit and requests_per_unit"));
        }
        let Some(limit) = self.rate_limit else {
            return match self.holding("fallback") {
                Some(holder) => {
                    Err(holder
                        .mistake("fallback", "fallback needs a rate or a rate_limit beside it"))
                }
                None => Ok(None),
            };
        };
        let (unit, requests) = (limit.text("unit")?, limit.count("requests_per_unit")?);
        let quota =
            Unit::named(unit).and_then(|unit| counter(requests.unwrap_or(0), unit, 1, options));
        match (quota, limit.flag("unlimited")?) {
            (Some(quota), false) => Ok(Some(Allowance::Fixed(quota))),
            (None, true) => Ok(Some(Allowance::Unlimited)),
            (Some(_), true) => Err(limit.mistake("unit", "an unlimited rule takes no unit")),
            (None, false) => {
                let units = "second, minute, hour, day, week, month or year";
                Err(limit.mistake("unit", format!("invalid rate limit unit {unit:?}; use {units}")))
            }
        }
    }

    fn token_bucket(&self, holder: &Fields<'_>) -> Result<Quota, Mistake> {
        if let Some(limit) = self.rate_limit
            && (limit.get("unit").is_some()
                || limit.get("requests_per_unit").is_some()
                || limit.flag("unlimited")?)
        {
            return Err(holder
                .mistake("rate", "rate stands in place of unit, requests_per_unit and unlimited"));
        }
        let mut quota: Quota = holder
            .text("rate")?
            .parse()
            .map_err(|error| holder.mistake("rate", format!("{error}")))?;
        if quota.is_concurrent() {
            return Err(holder.mistake(
                "rate",
                "requests in flight cannot be counted: Envoy does not say when one ends",
            ));
        }
        let holder = self.holding("burst").unwrap_or(*holder);
        if let Some(burst) = holder.count("burst")? {
            quota = quota.burst(burst.into());
        }
        let checked = Bucket::new("rule", Identity::global(), quota);
        checked.map(|_| quota).map_err(|error| holder.mistake("burst", error.to_string()))
    }

    fn fallback(&self, options: &Options) -> Result<Fallback, Mistake> {
        let Some(holder) = self.holding("fallback") else {
            return Ok(options.fallback.unwrap_or(Fallback::Local));
        };
        holder
            .text("fallback")?
            .parse()
            .map_err(|error| holder.mistake("fallback", format!("{error}")))
    }
}

fn metadata(node: &Node) -> Result<Struct, Mistake> {
    match to_protobuf(node).kind {
        Some(Kind::StructValue(fields)) => Ok(fields),
        _ => Err(Mistake::at(node.line, "metadata must be a map")),
    }
}

fn to_protobuf(node: &Node) -> prost_types::Value {
    let kind = match &node.value {
        Value::Scalar(_, Meaning::Null) => Kind::NullValue(0),
        Value::Scalar(_, Meaning::Bool(flag)) => Kind::BoolValue(*flag),
        Value::Scalar(_, Meaning::Integer(integer)) => Kind::NumberValue(*integer as f64),
        Value::Scalar(_, Meaning::Fraction(fraction)) => Kind::NumberValue(*fraction),
        Value::Scalar(text, Meaning::Text) => Kind::StringValue(text.to_string()),
        Value::List(items) => {
            Kind::ListValue(ListValue { values: items.iter().map(to_protobuf).collect() })
        }
        Value::Map(pairs) => {
            let field = |(key, value): &(Node, Node)| {
                (key.text().unwrap_or_default().to_owned(), to_protobuf(value))
            };
            Kind::StructValue(Struct { fields: pairs.iter().map(field).collect() })
        }
    };
    kind.into()
}
