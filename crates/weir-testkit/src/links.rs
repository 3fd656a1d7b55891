//! One client's own way to a whole Cluster.

use crate::{Cluster, Fault, Proxy, Server};

/// A [`Proxy`] in front of each node of a Cluster.
///
/// Replies name the proxies in place of the nodes, so a client that starts at
/// [`url`](Self::url) never finds a way round them. The nodes know nothing of
/// it, and so clients with other links, or with none, feel none of its faults.
#[derive(Debug)]
pub struct Links {
    proxies: Vec<Proxy>,
}

impl Links {
    /// Links with no fault yet.
    pub fn to(cluster: &Cluster) -> Self {
        Self::to_nodes(&cluster.nodes)
    }

    pub(crate) fn to_nodes(nodes: &[Server]) -> Self {
        let proxies: Vec<_> = nodes.iter().map(|node| Proxy::start(node.address())).collect();
        for proxy in &proxies {
            for (node, front) in nodes.iter().zip(&proxies) {
                proxy.disguise(node.address().port(), front.address().port());
            }
        }
        Self { proxies }
    }

    /// The URL of the first node's proxy.
    pub fn url(&self) -> String {
        self.proxies[0].url()
    }

    /// Applies to every link from now on.
    pub fn set(&self, fault: Fault) {
        self.proxies.iter().for_each(|proxy| proxy.set(fault));
    }
}
