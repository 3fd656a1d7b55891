//! The slot map: which primary holds which keys.

use std::sync::Arc;

use super::{Call, Sharing, address::Address, node::Node};

use crate::{
    StoreError,
    store::{SLOTS, Slot},
};

const UNSERVED: u16 = u16::MAX;
/// More than a Cluster is built for, and a bound on what redirects can make us open.
const MAX_NODES: usize = 2_048;

pub(super) struct Routes<C: Call> {
    pub(super) nodes: Vec<Arc<Node<C>>>,
    /// An index into `nodes` for each slot. Empty unless this is a Cluster.
    slots: Vec<u16>,
    pub(super) sharing: Sharing,
    /// What the survey found that may explain a failure.
    pub(super) caveat: Option<Arc<str>>,
    /// The one node may be in a Cluster after all.
    pub(super) is_guess: bool,
}

impl<C: Call> Routes<C> {
    /// With no node yet. The first that is added gets every key.
    pub(super) fn single() -> Self {
        let (nodes, slots, caveat, is_guess) = Default::default();
        Self { nodes, slots, sharing: Sharing::Tag, caveat, is_guess }
    }

    pub(super) fn cluster() -> Self {
        Self { slots: vec![UNSERVED; SLOTS], sharing: Sharing::Slot, ..Self::single() }
    }

    pub(super) fn is_cluster(&self) -> bool {
        !self.slots.is_empty()
    }

    /// The slot is worked out only on a Cluster.
    pub(super) fn node_for(&self, slot: impl FnOnce() -> Slot) -> Option<&Arc<Node<C>>> {
        let index = if self.is_cluster() { self.slots[slot().number()] } else { 0 };
        self.nodes.get(usize::from(index))
    }

    pub(super) fn find(&self, address: &Address) -> Option<&Arc<Node<C>>> {
        self.nodes.iter().find(|node| node.address == *address)
    }

    /// The index of the node at `address`, which `make` gives if it is not here yet.
    pub(super) fn add(
        &mut self,
        address: &Address,
        make: impl FnOnce() -> Arc<Node<C>>,
    ) -> Option<usize> {
        self.nodes.iter().position(|node| node.address == *address).or_else(|| {
            (self.nodes.len() < MAX_NODES).then(|| {
                self.nodes.push(make());
                self.nodes.len() - 1
            })
        })
    }

    pub(super) fn assign(&mut self, first: usize, last: usize, node: usize) {
        if let Some(slots) = self.slots.get_mut(first..=last) {
            slots.fill(node as u16);
        }
    }

    pub(super) fn has_slots(&self, node: &Arc<Node<C>>) -> bool {
        let index = self.nodes.iter().position(|known| Arc::ptr_eq(known, node));
        index.is_some_and(|index| self.slots.contains(&(index as u16)))
    }

    /// How many slots have no primary.
    pub(super) fn unserved(&self) -> usize {
        self.slots.iter().filter(|node| **node == UNSERVED).count()
    }

    /// `error`, with the caveat if there is one.
    pub(super) fn explain(&self, error: StoreError) -> StoreError {
        match &self.caveat {
            Some(caveat) => StoreError::new(error.fault, format!("{error}: {caveat}")),
            None => error,
        }
    }

    /// Whether every key has a node, and every node is being asked.
    pub(super) fn is_whole(&self) -> bool {
        !self.nodes.is_empty()
            && self.unserved() == 0
            && !self.nodes.iter().any(|node| node.is_down())
    }
}

impl<C: Call> Clone for Routes<C> {
    fn clone(&self) -> Self {
        let (nodes, slots) = (self.nodes.clone(), self.slots.clone());
        Self { nodes, slots, caveat: self.caveat.clone(), ..*self }
    }
}
