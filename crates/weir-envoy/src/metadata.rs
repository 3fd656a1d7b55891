//! The dynamic metadata of an answer: the call itself, and the `metadata` of its rules.

use std::collections::{BTreeMap, btree_map::Entry};

use prost_types::{Struct, Value, value::Kind};

use crate::{
    call::Outcome,
    proto::{Call, Descriptor},
};

type Fields = BTreeMap<String, Value>;

pub(crate) fn of(call: &Call, outcomes: &[Outcome<'_>]) -> Struct {
    let descriptors: Vec<Value> =
        call.descriptors.iter().map(|capped| descriptor(capped)).collect();
    let mut fields = Fields::from([
        ("domain".to_owned(), String::from_utf8_lossy(&call.domain).into_owned().into()),
        ("descriptors".to_owned(), descriptors.into()),
    ]);
    if call.hits_addend != 0 {
        fields.insert("hitsAddend".to_owned(), call.hits_addend.into());
    }

    let mut of_rules = Fields::new();
    for outcome in outcomes {
        if let Outcome::Counted(counted) = outcome
            && let Some(more) = counted.rule.metadata.as_ref().filter(|_| !counted.is_over)
        {
            merge(&mut of_rules, &more.fields);
        }
    }
    if !of_rules.is_empty() {
        fields.insert("metadata".to_owned(), of_rules.into());
    }
    Struct { fields }
}

fn descriptor(descriptor: &Descriptor) -> Value {
    let text = String::from_utf8_lossy;
    let entries = descriptor
        .entries
        .iter()
        .map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)).into());
    let mut fields = Fields::from([("entries".to_owned(), entries.collect::<Vec<Value>>().into())]);
    if let Some(limit) = descriptor.limit {
        let limit =
            format!("requests_per_unit:{} unit:{}", limit.requests_per_unit, limit.unit().name());
        fields.insert("limit".to_owned(), limit.into());
    }
    if let Some(hits) = descriptor.hits_addend {
        fields.insert("hitsAddend".to_owned(), (hits as f64).into());
    }
    fields.into()
}

/// Maps are merged. Of other values, the first holds.
fn merge(into: &mut Fields, more: &Fields) {
    for (key, value) in more {
        match into.entry(key.clone()) {
            Entry::Vacant(place) => _ = place.insert(value.clone()),
            Entry::Occupied(earlier) => {
                if let (Some(Kind::StructValue(earlier)), Some(Kind::StructValue(later))) =
                    (&mut earlier.into_mut().kind, &value.kind)
                {
                    merge(&mut earlier.fields, &later.fields);
                }
            }
        }
    }
}
