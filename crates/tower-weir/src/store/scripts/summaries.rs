//! Where instances leave their summaries of who was denied.
//!
//! `~top:MINUTE` lists the instances that have one for that minute since the epoch, each as
//! 16 hex digits and a space. `~top:MINUTE:INSTANCE` is the summary, as text.

use super::millis;
use crate::{
    bucket::Micros,
    store::{Digest, Script, script::Code},
};

static PUBLISH: Code = Code::new(include_str!("publish.lua"));
static FETCH: Code = Code::new(include_str!("fetch.lua"));

const MAX_INSTANCES: usize = 1_024;
const LISTED_BYTES: usize = 17;

pub(crate) fn publish(minute: u64, instance: u64, text: String, kept: Micros) -> Script {
    let names = vec![index(minute), summary(minute, instance)];
    let most_bytes = MAX_INSTANCES * LISTED_BYTES;
    let args = vec![format!("{instance:016x}"), text, millis(kept), most_bytes.to_string()];
    Script { code: &PUBLISH, digest: Digest::FLEET, names, args }
}

/// The reply has a list for each minute, which `instances` reads.
pub(crate) fn fetch_lists(minutes: impl Iterator<Item = u64>) -> Script {
    fetch(minutes.map(index).collect())
}

pub(crate) fn instances(list: &str) -> impl Iterator<Item = u64> {
    list.split(' ').filter_map(|hex| u64::from_str_radix(hex, 16).ok()).take(MAX_INSTANCES)
}

/// The reply has the text for each minute and instance.
pub(crate) fn fetch_summaries(wanted: &[(u64, u64)]) -> Script {
    fetch(wanted.iter().map(|(minute, instance)| summary(*minute, *instance)).collect())
}

fn fetch(names: Vec<String>) -> Script {
    Script { code: &FETCH, digest: Digest::FLEET, names, args: Vec::new() }
}

fn index(minute: u64) -> String {
    format!("~top:{minute}")
}

fn summary(minute: u64, instance: u64) -> String {
    format!("~top:{minute}:{instance:016x}")
}
