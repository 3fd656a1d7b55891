//! Sending each job to its primary, and changing the routes under way.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    time::Duration,
};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    Call, Connector, Job, Sharing,
    address::Address,
    liveness::Liveness,
    node::{Node, unavailable},
    routes::Routes,
    topology::{Layout, Topology},
};
use crate::{
    StoreError,
    error::Fault,
    store::{Clock, HealthBoard, Reach, SLOTS},
    telemetry,
};

/// What stands in the health for the slots that have no primary.
const NO_PRIMARY: &str = "no-primary";

/// What stays the same for as long as the limiter lives.
pub(crate) struct Settings {
    pub(crate) connector: Connector,
    pub(crate) timeout: Duration,
    pub(crate) board: Arc<HealthBoard>,
    pub(crate) clock: Clock,
}

type StartWorker<C> = Box<dyn Fn(Arc<Router<C>>, Arc<Node<C>>) + Send + Sync>;

/// What one run's tasks share.
pub(super) struct Router<C: Call> {
    pub(super) settings: Arc<Settings>,
    pub(super) liveness: Liveness,
    start_worker: StartWorker<C>,
    routes: ArcSwap<Routes<C>>,
    /// Held to replace the routes.
    rerouting: Mutex<()>,
    refresh: Notify,
    /// The first attempt to find the routes has ended.
    looked: watch::Sender<bool>,
    stopped: AtomicBool,
    /// Every slot has a primary, and each is up. It outlives the run, and is written under `rerouting`.
    is_all_up: Arc<AtomicBool>,
}

impl<C: Call> Router<C> {
    pub(super) fn new(
        settings: Arc<Settings>,
        is_all_up: Arc<AtomicBool>,
        start_worker: impl Fn(Arc<Self>, Arc<Node<C>>) + Send + Sync + 'static,
    ) -> Self {
        Self {
            settings,
            liveness: Liveness::new(),
            start_worker: Box::new(start_worker),
            routes: ArcSwap::from_pointee(Routes::single()),
            rerouting: Mutex::new(()),
            refresh: Notify::new(),
            looked: watch::Sender::new(false),
            stopped: AtomicBool::new(false),
            is_all_up,
        }
    }

    /// Ends the workers. They first send what is queued, such as last refunds.
    pub(super) fn stop(&self) {
        let rerouting = self.rerouting.lock();
        self.note_routes(&Routes::single());
        self.stopped.store(true, Release);
        drop(rerouting);
        let old = self.routes.swap(Arc::new(Routes::single()));
        old.nodes.iter().for_each(|node| node.close());
        self.mark_looked();
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stopped.load(Acquire)
    }

    pub(super) fn routes(&self) -> Guard<Arc<Routes<C>>> {
        self.routes.load()
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.routes().is_cluster()
    }

    /// Whether a job would gain nothing by waiting for the first routes.
    pub(super) fn is_ready(&self) -> bool {
        !self.routes().nodes.is_empty() || self.has_looked()
    }

    pub(super) fn mark_looked(&self) {
        self.looked.send_replace(true);
    }

    pub(super) fn has_looked(&self) -> bool {
        *self.looked.borrow()
    }

    pub(super) async fn first_look(&self) {
        let _ = self.looked.subscribe().wait_for(|looked| *looked).await;
    }

    #[inline]
    pub(super) fn submit(&self, mut job: Job<C>) {
        match self.routes().node_for(|| job.call.slot()) {
            Some(node) => node.submit([job]),
            None => job.refuse(unavailable()),
        }
    }

    /// Each node's jobs enter its queue in one step, so that its worker finds them all.
    pub(super) fn submit_together(&self, mut jobs: Vec<Job<C>>) {
        let routes = self.routes();
        let node_of = |job: &Job<C>| routes.node_for(|| job.call.slot());
        while let Some(first) = jobs.first() {
            let node = node_of(first);
            let same = |job: &mut Job<C>| node_of(job).map(Arc::as_ptr) == node.map(Arc::as_ptr);
            let together = jobs.extract_if(.., same);
            match node {
                Some(node) => node.submit(together),
                None => together.for_each(|mut job| job.refuse(unavailable())),
            }
        }
    }

    pub(super) fn request_refresh(&self) {
        self.refresh.notify_one();
    }

    pub(super) async fn refresh_requested(&self) {
        self.refresh.notified().await;
    }

    pub(super) fn set_reach(&self, node: &Node<C>, reach: Reach) {
        let _alone = self.rerouting.lock();
        node.set_reach(reach);
        self.note_routes(&self.routes());
    }

    /// Once this run has stopped, the flag is the next one's.
    fn note_routes(&self, routes: &Routes<C>) {
        if !self.is_stopped() {
            self.is_all_up.store(routes.is_whole(), Relaxed);
        }
    }

    pub(super) fn report(&self, node: &Node<C>, state: Result<(), StoreError>) {
        if !node.is_closed() {
            let explained = |error: StoreError| match error.fault {
                Fault::Other => self.routes().explain(error),
                _ => error,
            };
            self.settings.board.report(&node.address.to_string(), state.map_err(explained));
        }
    }

    /// Follows `MOVED` (the slot is rerouted) or `ASK` (only this job is).
    pub(super) fn redirect(self: &Arc<Self>, mut job: Job<C>, to: &Address) {
        let slot = job.call.slot();
        let settled = |routes: &Routes<C>| match job.asking {
            true => routes.find(to).cloned(),
            false => routes.node_for(|| slot).filter(|node| node.address == *to).cloned(),
        };
        if settled(&self.routes()).is_none() {
            self.reroute(|old, make| {
                let mut routes = old.clone();
                if let Some(node) = routes.add(to, || make(to)).filter(|_| !job.asking) {
                    routes.assign(slot.number(), slot.number(), node);
                }
                routes
            });
        }
        if !job.asking {
            self.request_refresh();
        }
        let Some(node) = settled(&self.routes()) else {
            telemetry::redis_error(Fault::Connection);
            return job.refuse(unavailable());
        };
        node.asked.fetch_or(job.asking, Relaxed);
        node.submit([job]);
    }

    /// A server that was taken for a plain one has refused keys of several slots.
    pub(super) fn suspect_proxy(self: &Arc<Self>) {
        if self.routes().sharing == Sharing::All {
            self.reroute(|old, _| {
                let mut routes = old.clone();
                routes.sharing = Sharing::Tag;
                routes
            });
        }
    }

    /// A server has sent a redirect. Says whether that can be followed. If the server had been
    /// taken for a proxy, it has every slot until the next refresh.
    pub(super) fn accept_cluster(self: &Arc<Self>) -> bool {
        if self.routes().is_guess {
            self.reroute(|old, _| {
                let mut routes = Routes::cluster();
                routes.nodes = old.nodes.clone();
                routes.assign(0, SLOTS - 1, 0);
                routes
            });
            self.request_refresh();
        }
        self.is_cluster()
    }

    pub(super) fn install(self: &Arc<Self>, topology: &Topology) {
        self.reroute(|old, make| {
            let ranges = match &topology.layout {
                Layout::Cluster(ranges) => ranges,
                Layout::Single(address, sharing) => {
                    let mut routes = Routes::single();
                    (routes.sharing, routes.is_guess) = (*sharing, topology.is_guess);
                    routes.caveat = topology.caveat.clone();
                    routes.add(address, || make(address));
                    return routes;
                }
            };
            let mut routes = Routes::cluster();
            routes.caveat = topology.caveat.clone();
            for range in ranges {
                if let Some(node) = routes.add(&range.primary, || make(&range.primary)) {
                    routes.assign(range.first, range.last, node);
                }
            }
            // A node that is importing its first slot is in no slot map yet.
            for node in old.nodes.iter().filter(|node| node.asked.swap(false, Relaxed)) {
                routes.add(&node.address, || make(&node.address));
            }
            routes
        });
    }

    /// Replaces the routes, starts workers for new nodes and retires those that left.
    fn reroute(
        self: &Arc<Self>,
        change: impl FnOnce(&Routes<C>, &dyn Fn(&Address) -> Arc<Node<C>>) -> Routes<C>,
    ) {
        let _alone = self.rerouting.lock();
        if self.is_stopped() {
            return;
        }
        let old = self.routes.load_full();
        let new = Arc::new(change(&old, &|address| {
            let running = old.find(address).filter(|node| !node.is_closed());
            running.cloned().unwrap_or_else(|| Arc::new(Node::new(address.clone())))
        }));
        self.routes.store(new.clone());
        self.note_routes(&new);
        self.publish(&new);
        let has =
            |routes: &Routes<C>, node| routes.nodes.iter().any(|known| Arc::ptr_eq(known, node));
        old.nodes.iter().filter(|node| !has(&new, node)).for_each(|node| node.close());
        for node in new.nodes.iter().filter(|node| !has(&old, node)) {
            (self.start_worker)(self.clone(), node.clone());
        }
    }

    /// Tells the health which primaries there are, and of slots that have none.
    fn publish(&self, routes: &Routes<C>) {
        let (board, unserved) = (&self.settings.board, routes.unserved());
        let primaries = routes.nodes.iter().map(|node| node.address.to_string());
        board.track(primaries.chain((unserved > 0).then(|| NO_PRIMARY.to_owned())));
        if unserved > 0 {
            let cause = format!("{unserved} of the Cluster's {SLOTS} slots have no primary");
            telemetry::redis_error(Fault::ClusterDown);
            board.report(
                NO_PRIMARY,
                Err(routes.explain(StoreError::new(Fault::ClusterDown, cause))),
            );
        }
    }
}
