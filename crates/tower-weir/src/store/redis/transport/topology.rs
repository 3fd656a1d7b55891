//! How a deployment is laid out.

use std::{collections::HashMap, sync::Arc};

use redis::Value;

use super::{
    Sharing,
    address::{Address, is_no_host},
};
use crate::{StoreError, error::Fault, store::SLOTS};

const NO_ENDPOINT: &str = "Cluster nodes announce no endpoint (\"?\" or none), and share a port, so \
    they cannot be told apart; set cluster-announce-hostname on each, or \
    cluster-preferred-endpoint-type to ip";

pub(super) struct Topology {
    pub(super) layout: Layout,
    /// What is wrong with it, though it may work in part.
    pub(super) caveat: Option<Arc<str>>,
    /// The server hung up on the question, so it may be in a Cluster after all.
    pub(super) is_guess: bool,
}

pub(super) enum Layout {
    Single(Address, Sharing),
    Cluster(Vec<SlotRange>),
}

pub(super) struct SlotRange {
    pub(super) first: usize,
    pub(super) last: usize,
    pub(super) primary: Address,
    pub(super) replicas: Vec<Address>,
}

/// A node as `CLUSTER SLOTS` gives it.
struct Announced<'a> {
    address: Address,
    /// It gave no host, so the announcer's was taken.
    is_guessed: bool,
    id: Option<&'a Value>,
}

impl From<Layout> for Topology {
    fn from(layout: Layout) -> Self {
        Self { layout, caveat: None, is_guess: false }
    }
}

impl Topology {
    /// From the reply to `CLUSTER SLOTS`.
    pub(super) fn of_cluster(reply: &[Value], from: &Address) -> Result<Self, StoreError> {
        let announced: Vec<_> = reply.iter().filter_map(|range| slot_range(range, from)).collect();
        let mut ids: HashMap<Address, Vec<Option<&Value>>> = HashMap::new();
        for (_, primary) in &announced {
            ids.entry(primary.address.clone()).or_default().push(primary.id);
        }
        // A node that is asked in place of another would redirect to itself for ever.
        let is_ambiguous = |node: &Announced<'_>| {
            node.is_guessed && ids[&node.address].iter().any(|id| *id != node.id)
        };
        let (ambiguous, sound): (Vec<_>, Vec<_>) =
            announced.into_iter().partition(|(_, primary)| is_ambiguous(primary));
        let caveat = (!ambiguous.is_empty()).then(|| Arc::from(NO_ENDPOINT));
        if sound.is_empty() {
            let no_slots = || format!("the Cluster node at {from} knows of no slots").into();
            return Err(StoreError::new(Fault::ClusterDown, caveat.unwrap_or_else(no_slots)));
        }
        let ranges = sound.into_iter().map(|(range, _)| range).collect();
        Ok(Self { caveat, ..Layout::Cluster(ranges).into() })
    }
}

fn slot_range<'a>(range: &'a Value, from: &Address) -> Option<(SlotRange, Announced<'a>)> {
    let [Value::Int(first), Value::Int(last), primary, replicas @ ..] = range.as_sequence()? else {
        return None;
    };
    let (first, last) = (usize::try_from(*first).ok()?, usize::try_from(*last).ok()?);
    let primary = node(primary, from)?;
    let replicas = replicas.iter().filter_map(|replica| Some(node(replica, from)?.address));
    let range =
        SlotRange { first, last, primary: primary.address.clone(), replicas: replicas.collect() };
    (first <= last && last < SLOTS).then_some((range, primary))
}

fn node<'a>(node: &'a Value, from: &Address) -> Option<Announced<'a>> {
    let [host, Value::Int(port), rest @ ..] = node.as_sequence()? else { return None };
    let host = redis::from_redis_value_ref::<Option<String>>(host).ok()?.unwrap_or_default();
    let address = Address::announced(&host, u16::try_from(*port).ok()?, from)?;
    Some(Announced { address, is_guessed: is_no_host(&host), id: rest.first() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_endpoint_is_read_and_nonsense_is_skipped() {
        let from = Address::Tcp { host: "seed".into(), port: 1 };
        let range = |first, last, host| {
            let node = Value::Array(vec![host, Value::Int(7000)]);
            Value::Array(vec![Value::Int(first), Value::Int(last), node])
        };
        let text = |host: &str| Value::BulkString(host.into());
        let answer = [
            range(0, 0, text("redis-0.redis")),
            range(1, 1, text("2001:db8::1")),
            range(2, 2, text("")),
            range(3, 3, Value::Nil),
            range(4, 99_999, text("a")),
            range(-1, 4, text("a")),
            range(4, 4, text("a\"\nb")),
            Value::Nil,
        ];
        let layout = Topology::of_cluster(&answer, &from).unwrap().layout;
        let Layout::Cluster(ranges) = layout else { panic!() };
        let primaries: Vec<_> = ranges.iter().map(|range| range.primary.to_string()).collect();
        assert_eq!(
            primaries,
            ["redis-0.redis:7000", "[2001:db8::1]:7000", "seed:7000", "seed:7000"]
        );
    }
}
