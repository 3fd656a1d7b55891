//! One server or a Cluster, for a test that runs on both.

use std::slice;

use crate::{Cluster, Links, Server, Snapshot};

/// A Redis of either shape.
#[derive(Debug)]
pub enum Deployment {
    /// One server.
    Server(Server),
    /// A Cluster with no replicas.
    Cluster(Cluster),
}

impl Deployment {
    /// Starts one server.
    pub fn server() -> Self {
        Self::Server(Server::start())
    }

    /// Starts three primaries.
    pub fn cluster() -> Self {
        Self::Cluster(Cluster::start())
    }

    /// Its servers.
    pub fn nodes(&self) -> &[Server] {
        match self {
            Self::Server(server) => slice::from_ref(server),
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    /// The first server's URL.
    pub fn url(&self) -> String {
        self.nodes()[0].url()
    }

    /// A way to it for one client, with faults of its own.
    pub fn links(&self) -> Links {
        Links::to_nodes(self.nodes())
    }

    /// The server that holds `key`, unless its slot was moved.
    pub fn node_of(&self, key: &str) -> &Server {
        match self {
            Self::Server(server) => server,
            Self::Cluster(cluster) => &cluster.nodes[cluster.shard_of(key)],
        }
    }

    /// Runs the command that `line` spells on every server.
    #[track_caller]
    pub fn run(&self, line: &str) {
        for node in self.nodes() {
            node.run(line);
        }
    }

    /// Each server's data as it is now.
    pub fn snapshot(&self) -> Vec<Snapshot> {
        self.nodes().iter().map(Server::snapshot).collect()
    }

    /// Kills every server, and blocks until all serve again with no data.
    pub fn restart(&mut self) {
        self.restart_each(|_, node| node.restart());
    }

    /// Kills every server, and blocks until all serve again with the data of `snapshot`.
    pub fn restart_from(&mut self, snapshot: &[Snapshot]) {
        self.restart_each(|index, node| node.restart_from(&snapshot[index]));
    }

    fn restart_each(&mut self, restart: impl Fn(usize, &mut Server)) {
        match self {
            Self::Server(server) => restart(0, server),
            Self::Cluster(cluster) => {
                cluster.nodes.iter_mut().for_each(Server::kill);
                for (index, node) in cluster.nodes.iter_mut().enumerate() {
                    restart(index, node);
                }
                cluster.wait_until_ok();
            }
        }
    }
}

/// Makes tests of async functions that take a [`Deployment`]: `NAME::on_one_server` and
/// `NAME::on_a_cluster`.
///
/// Each function runs on the test's own thread and may block it, as a restart does. The tasks
/// that it spawns go on meanwhile.
#[macro_export]
macro_rules! on_each_deployment {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn on_one_server() {
                $crate::avoid_midnight();
                super::$test($crate::Deployment::server()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
            async fn on_a_cluster() {
                $crate::avoid_midnight();
                super::$test($crate::Deployment::cluster()).await;
            }
        }
    )+};
}
