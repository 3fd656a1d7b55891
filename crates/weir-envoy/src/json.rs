//! Calls and answers in protobuf's JSON mapping, for `POST /json`.
//!
//! A field may have either of its names, a number may be a string, and null is the default.
//! An answer leaves defaults out.

use prost_types::{Struct, value::Kind};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Number, Value, json};

use crate::{
    capped::{Capped, CappedList},
    proto::{
        Answer, Call, Code, Descriptor, DescriptorStatus, Entry, Header, MAX_DESCRIPTORS,
        MAX_ENTRIES, OwnLimit, Unit,
    },
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JsonCall {
    domain: Option<String>,
    descriptors: Option<CappedList<JsonDescriptor, MAX_DESCRIPTORS>>,
    #[serde(alias = "hitsAddend", deserialize_with = "number")]
    hits_addend: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JsonDescriptor {
    entries: Option<CappedList<JsonEntry, MAX_ENTRIES>>,
    limit: Option<JsonLimit>,
    #[serde(alias = "hitsAddend", deserialize_with = "number")]
    hits_addend: Option<u64>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEntry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JsonLimit {
    #[serde(alias = "requestsPerUnit", deserialize_with = "number")]
    requests_per_unit: Option<u32>,
    /// Its name or its number.
    unit: Value,
    #[serde(alias = "unitMultiplier", deserialize_with = "number")]
    unit_multiplier: Option<u32>,
}

fn number<'de, D: Deserializer<'de>, T: TryFrom<u64>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let number = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(None),
        Value::String(text) => text.parse().ok(),
        Value::Number(number) => Some(number),
        _ => None,
    };
    // `1.0` and `1e1` are whole too.
    let whole = |number: Number| {
        let is_whole = |float: &f64| float.fract() == 0.0 && (0.0..u64::MAX as f64).contains(float);
        number.as_u64().or_else(|| number.as_f64().filter(is_whole).map(|float| float as u64))
    };
    number
        .and_then(whole)
        .and_then(|number| number.try_into().ok())
        .map(Some)
        .ok_or_else(|| D::Error::custom("expected a whole number in range"))
}

pub(crate) fn call(json: &[u8]) -> Result<Call, serde_json::Error> {
    let call: JsonCall = serde_json::from_slice(json)?;
    Ok(Call {
        domain: call.domain.unwrap_or_default().into(),
        descriptors: call
            .descriptors
            .into_iter()
            .flat_map(|list| list.0)
            .map(descriptor)
            .map(Capped)
            .collect(),
        hits_addend: call.hits_addend.unwrap_or_default(),
    })
}

fn descriptor(descriptor: JsonDescriptor) -> Descriptor {
    let entry = |entry: JsonEntry| Entry {
        key: entry.key.unwrap_or_default().into(),
        value: entry.value.unwrap_or_default().into(),
    };
    let limit = |limit: JsonLimit| {
        let by_number = || limit.unit.as_i64()?.try_into().ok();
        let unit = limit.unit.as_str().and_then(Unit::named).map(i32::from).or_else(by_number);
        OwnLimit {
            requests_per_unit: limit.requests_per_unit.unwrap_or_default(),
            unit: unit.unwrap_or_default(),
            unit_multiplier: limit.unit_multiplier,
        }
    };
    Descriptor {
        entries: descriptor.entries.into_iter().flat_map(|list| list.0).map(entry).collect(),
        limit: descriptor.limit.map(limit),
        hits_addend: descriptor.hits_addend,
        is_negative_hits: descriptor.is_negative_hits.unwrap_or_default(),
    }
}

pub(crate) fn answer(answer: &Answer) -> String {
    let headers = |headers: &[Header]| {
        headers.iter().map(|header| json!({ "key": header.key, "value": header.value })).collect()
    };
    let answer = message([
        ("overallCode", code(answer.overall_code())),
        ("statuses", answer.statuses.iter().map(status).collect()),
        ("responseHeadersToAdd", headers(&answer.response_headers_to_add)),
        ("requestHeadersToAdd", headers(&answer.request_headers_to_add)),
        ("dynamicMetadata", answer.dynamic_metadata.as_ref().map(structure).into()),
    ]);
    answer.to_string()
}

fn status(status: &DescriptorStatus) -> Value {
    let limit = status.current_limit.as_ref().map(|limit| {
        message([
            ("name", limit.name.as_str().into()),
            ("requestsPerUnit", limit.requests_per_unit.into()),
            (
                "unit",
                Some(limit.unit()).filter(|unit| *unit != Unit::Unknown).map(Unit::name).into(),
            ),
            ("unitMultiplier", limit.unit_multiplier.into()),
        ])
    });
    message([
        ("code", code(status.code())),
        ("currentLimit", limit.into()),
        ("limitRemaining", status.limit_remaining.into()),
        (
            "durationUntilReset",
            status.duration_until_reset.map(|reset| format!("{}s", reset.seconds)).into(),
        ),
    ])
}

fn code(code: Code) -> Value {
    if code == Code::OverLimit { "OVER_LIMIT" } else { "OK" }.into()
}

fn message<const N: usize>(fields: [(&str, Value); N]) -> Value {
    let is_default = |value: &Value| {
        value.is_null() || value == 0 || value == "" || value.as_array().is_some_and(Vec::is_empty)
    };
    fields.into_iter().filter(|(_, value)| !is_default(value)).collect()
}

fn structure(structure: &Struct) -> Value {
    structure.fields.iter().map(|(key, field)| (key, value(field))).collect()
}

fn value(field: &prost_types::Value) -> Value {
    match &field.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::NumberValue(number)) if *number == (*number as i64) as f64 => {
            (*number as i64).into()
        }
        Some(Kind::NumberValue(number)) => (*number).into(),
        Some(Kind::StringValue(text)) => text.as_str().into(),
        Some(Kind::BoolValue(flag)) => (*flag).into(),
        Some(Kind::StructValue(inner)) => structure(inner),
        Some(Kind::ListValue(list)) => list.values.iter().map(value).collect(),
    }
}
