//! An xDS resource as the tree that a rule file would give, so that both are read and checked alike.
//!
//! A node's line is the number of its descriptor, counted from 1 through all levels.

use prost::Message;
use prost_types::{Any, Struct, value::Kind};

use super::yaml::{Meaning, Node, Value};
use crate::proto::Unit;

pub(crate) const RESOURCE_TYPE: &str =
    "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// `ratelimit.config.ratelimit.v3.RateLimitConfig`.
#[derive(Message)]
pub(super) struct Resource {
    #[prost(string, tag = "1")]
    pub(super) name: String,
    #[prost(string, tag = "2")]
    domain: String,
    #[prost(message, repeated, tag = "3")]
    descriptors: Vec<Descriptor>,
}

#[derive(Message)]
struct Descriptor {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
    #[prost(message, optional, tag = "3")]
    rate_limit: Option<RateLimit>,
    #[prost(message, repeated, tag = "4")]
    descriptors: Vec<Descriptor>,
    #[prost(bool, tag = "5")]
    shadow_mode: bool,
    #[prost(bool, tag = "7")]
    quota_mode: bool,
    #[prost(message, optional, tag = "8")]
    metadata: Option<Struct>,
}

#[derive(Message)]
struct RateLimit {
    #[prost(enumeration = "Unit", tag = "1")]
    unit: i32,
    #[prost(uint32, tag = "2")]
    requests_per_unit: u32,
    #[prost(bool, tag = "3")]
    unlimited: bool,
    #[prost(string, tag = "4")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    replaces: Vec<Replaced>,
}

#[derive(Message)]
struct Replaced {
    #[prost(string, tag = "1")]
    name: String,
}

impl Resource {
    /// An error is the cause. prost refuses what is nested over 100 deep, which bounds the recursion here.
    pub(super) fn of(any: &Any) -> Result<Self, String> {
        if any.type_url != RESOURCE_TYPE {
            return Err("it is not a RateLimitConfig".to_owned());
        }
        Self::decode(any.value.as_slice()).map_err(|error| error.to_string())
    }

    pub(super) fn to_tree(&self) -> Node {
        let descriptors = descriptors(&self.descriptors, &mut 0);
        Node {
            line: 0,
            value: map(0, [("domain", text(&self.domain)), ("descriptors", descriptors)]),
        }
    }
}

/// `counted` is how many descriptors came before these.
fn descriptors(all: &[Descriptor], counted: &mut usize) -> Value {
    let node = |descriptor: &Descriptor| {
        *counted += 1;
        let line = *counted;
        let fields = [
            ("key", text(&descriptor.key)),
            ("value", text(&descriptor.value)),
            ("rate_limit", descriptor.rate_limit.as_ref().map_or_else(null, |it| limit(line, it))),
            ("shadow_mode", flag(descriptor.shadow_mode)),
            ("quota_mode", flag(descriptor.quota_mode)),
            ("metadata", descriptor.metadata.as_ref().map_or_else(null, |it| metadata(line, it))),
            ("descriptors", descriptors(&descriptor.descriptors, counted)),
        ];
        Node { line, value: map(line, fields) }
    };
    Value::List(all.iter().map(node).collect())
}

fn limit(line: usize, limit: &RateLimit) -> Value {
    let replaces = limit.replaces.iter().map(|rule| map(line, [("name", text(&rule.name))]));
    let fields = [
        ("unit", text(limit.unit().name())),
        ("requests_per_unit", scalar(Meaning::Integer(limit.requests_per_unit.into()))),
        ("unlimited", flag(limit.unlimited)),
        ("name", text(&limit.name)),
        ("replaces", list(line, replaces)),
    ];
    map(line, fields)
}

fn metadata(line: usize, metadata: &Struct) -> Value {
    map(line, metadata.fields.iter().map(|(key, value)| (key.as_str(), any_value(line, value))))
}

fn any_value(line: usize, value: &prost_types::Value) -> Value {
    match &value.kind {
        None | Some(Kind::NullValue(_)) => null(),
        Some(Kind::BoolValue(is_set)) => flag(*is_set),
        Some(Kind::NumberValue(number)) => scalar(Meaning::Fraction(*number)),
        Some(Kind::StringValue(string)) => text(string),
        Some(Kind::ListValue(items)) => {
            list(line, items.values.iter().map(|it| any_value(line, it)))
        }
        Some(Kind::StructValue(fields)) => metadata(line, fields),
    }
}

fn map<'a>(line: usize, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let pair = |(key, value)| (Node { line, value: text(key) }, Node { line, value });
    Value::Map(fields.into_iter().map(pair).collect())
}

fn list(line: usize, items: impl Iterator<Item = Value>) -> Value {
    Value::List(items.map(|value| Node { line, value }).collect())
}

fn text(text: &str) -> Value {
    Value::Scalar(text.into(), Meaning::Text)
}

fn flag(is_set: bool) -> Value {
    scalar(Meaning::Bool(is_set))
}

fn null() -> Value {
    scalar(Meaning::Null)
}

fn scalar(meaning: Meaning) -> Value {
    Value::Scalar("".into(), meaning)
}
