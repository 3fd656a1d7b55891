//! A Redis Cluster of three shards.

use std::time::Duration;

use crate::{Server, wait_until};

const SHARDS: usize = 3;
const SLOTS: usize = 16_384;

/// Three primaries, then their replicas in the same order if there are any.
#[derive(Debug)]
pub struct Cluster {
    /// The servers.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Three primaries.
    pub fn start() -> Self {
        Self::start_with(false, |_| String::new())
    }

    /// Three primaries with a replica each, quick to fail over.
    pub fn with_replicas() -> Self {
        Self::start_with(true, |_| "cluster-node-timeout 1500".to_owned())
    }

    /// With more lines of configuration for each node.
    pub fn start_with(replicas: bool, config: impl Fn(usize) -> String) -> Self {
        let base = "cluster-enabled yes\ncluster-require-full-coverage no\n\
                    cluster-replica-validity-factor 0\ncluster-migration-barrier 99\n\
                    repl-ping-replica-period 1";
        let count = if replicas { 2 * SHARDS } else { SHARDS };
        let nodes = (0..count).map(|node| Server::start_with(&format!("{base}\n{}", config(node))));
        let cluster = Self { nodes: nodes.collect() };
        for (shard, primary) in cluster.nodes[..SHARDS].iter().enumerate() {
            let slots = (0..SLOTS).filter(|slot| Self::first_owner(*slot) == shard);
            let slots: Vec<String> = slots.map(|slot| slot.to_string()).collect();
            primary.run(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
        }
        for (epoch, node) in (1..).zip(&cluster.nodes) {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"));
        }
        cluster.meet();
        for (shard, replica) in cluster.nodes[SHARDS..].iter().enumerate() {
            let primary = cluster.id(shard);
            wait_until("the replica knows its primary", || {
                replica.try_query::<()>(&["CLUSTER", "REPLICATE", &primary]).is_ok()
            });
        }
        cluster.nodes[SHARDS..].iter().for_each(Server::wait_until_synced);
        wait_until("every node knows every role", || {
            cluster.nodes.iter().all(|node| {
                let nodes: String = node.query(&["CLUSTER", "NODES"]);
                (nodes.matches("master").count(), nodes.matches("slave").count())
                    == (SHARDS, count - SHARDS)
            })
        });
        cluster.wait_until_ok();
        cluster
    }

    fn first_owner(slot: usize) -> usize {
        slot * SHARDS / SLOTS
    }

    /// Introduces every node to every other.
    pub fn meet(&self) {
        for (index, node) in self.nodes.iter().enumerate() {
            for other in &self.nodes[..index] {
                let port = other.address().port();
                let bus = other.query::<Vec<String>>(&["CONFIG", "GET", "tls-cluster"]);
                let port = match bus.get(1).map(String::as_str) {
                    Some("yes") => other.query::<(String, u16)>(&["CONFIG", "GET", "tls-port"]).1,
                    _ => port,
                };
                node.run(&format!("CLUSTER MEET 127.0.0.1 {port}"));
            }
        }
    }

    /// Blocks until every node serves and knows all slots.
    pub fn wait_until_ok(&self) {
        wait_until("the Cluster is up", || {
            self.nodes.iter().all(|node| {
                let info: String = node.query(&["CLUSTER", "INFO"]);
                info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
            })
        });
    }

    fn id(&self, node: usize) -> String {
        self.nodes[node].query(&["CLUSTER", "MYID"])
    }

    /// The first node's URL.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// The slot of the keys with this hash tag.
    pub fn slot_of(&self, tag: &str) -> usize {
        self.nodes[0].query(&["CLUSTER", "KEYSLOT", tag])
    }

    /// The shard that the keys with this hash tag started on.
    pub fn shard_of(&self, tag: &str) -> usize {
        Self::first_owner(self.slot_of(tag))
    }

    /// Moves a slot and its keys to another primary, with a pause after each step.
    pub fn migrate(&self, slot: usize, to: usize, pause: Duration) {
        self.begin_migration(slot, to);
        self.finish_migration(slot, to, pause);
    }

    /// Marks a slot as on its way to another primary, and moves none of its keys.
    pub fn begin_migration(&self, slot: usize, to: usize) {
        let from = Self::first_owner(slot);
        self.nodes[to].run(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        self.nodes[from].run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.id(to)));
    }

    /// Moves one key of a slot whose migration has begun.
    pub fn move_key(&self, key: &str, to: usize) {
        let port = self.nodes[to].address().port();
        self.nodes[self.shard_of(key)].run(&format!("MIGRATE 127.0.0.1 {port} {key} 0 5000"));
    }

    /// Moves the keys that are left, with a pause before each, and hands the slot over.
    pub fn finish_migration(&self, slot: usize, to: usize, pause: Duration) {
        let (source, target) = (&self.nodes[Self::first_owner(slot)], &self.nodes[to]);
        loop {
            std::thread::sleep(pause);
            let keys: Vec<String> =
                source.query(&["CLUSTER", "GETKEYSINSLOT", &slot.to_string(), "1"]);
            let Some(key) = keys.first() else { break };
            self.move_key(key, to);
        }
        for node in [target, source] {
            node.run(&format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }
}
