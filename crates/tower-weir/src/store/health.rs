//! The state of each primary, for programs, logs and metrics alike.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use crate::{StoreError, error::Fault, telemetry};

/// For how long after a failed call the health shows it.
const FAILURE_SHOWN: Duration = Duration::from_secs(2);

/// A limiter's view of Redis at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    nodes: Vec<NodeHealth>,
    /// Why calls have lately failed on nodes that are up.
    failure: Option<StoreError>,
    /// How many readings of the rules are under way that requests cannot yet go by.
    rule_loaders: u32,
    /// Why Redis does not take back the rules that it has lost.
    unrestored_rules: Option<StoreError>,
    /// On which setting another instance disagrees with this one.
    mismatch: Option<StoreError>,
    instances: u32,
    pub(crate) version: u64,
}

impl Health {
    /// Whether Redis is deciding: every primary is up, no call has fallen back in the last
    /// 2 s, this process and Redis have the same overrides and blocks, and no other instance has
    /// another secret or number of gathered slots. Always true without Redis.
    ///
    /// Until the limiter has connected it is false, with no [error](Self::error).
    /// Connecting starts with the first check, or with [`ready`](crate::Limiter::ready).
    pub fn is_healthy(&self) -> bool {
        self.all_up() && self.error().is_none() && !self.is_loading_rules()
    }

    /// Why decisions go to the fallback, if some do: the first node's
    /// [error](NodeHealth::error), or that of calls too few to open a breaker.
    /// Otherwise, why overrides and blocks that Redis has lost cannot be put back, or on which
    /// setting another instance disagrees.
    pub fn error(&self) -> Option<&StoreError> {
        self.nodes
            .iter()
            .find_map(NodeHealth::error)
            .or(self.failure.as_ref())
            .or(self.unrestored_rules.as_ref())
            .or(self.mismatch.as_ref())
    }

    /// Whether this process is still reading a long list of overrides and blocks, and so does
    /// not apply them all yet.
    pub fn is_loading_rules(&self) -> bool {
        self.rule_loaders > 0
    }

    pub(crate) fn all_up(&self) -> bool {
        self.nodes.iter().all(NodeHealth::is_up)
    }

    /// The first node's error, with its address.
    pub(crate) fn node_error(&self) -> Option<StoreError> {
        let (node, error) = self.nodes.iter().find_map(|node| Some((node, node.error()?)))?;
        Some(StoreError::new(error.fault, format!("{}: {error}", node.address)))
    }

    /// The primaries, or the first URL's address until they are known.
    pub fn nodes(&self) -> &[NodeHealth] {
        &self.nodes
    }

    /// The number that [`Fallback::Split`](crate::Fallback::Split) divides by. Without
    /// such a limit, instances count each other only while their requests come steadily.
    pub fn instances(&self) -> u32 {
        self.instances
    }
}

/// One Redis primary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeHealth {
    address: String,
    /// `None` until the first attempt to reach it has ended.
    state: Option<Result<(), StoreError>>,
}

impl NodeHealth {
    /// Host and port, or a socket's path. It is the `node` label of `weir_breaker_open`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Whether it is deciding. While first connecting it is not up and has no error.
    pub fn is_up(&self) -> bool {
        self.state == Some(Ok(()))
    }

    /// Why its breaker is open, if it is.
    pub fn error(&self) -> Option<&StoreError> {
        self.state.as_ref()?.as_ref().err()
    }
}

#[derive(Debug)]
pub(crate) struct HealthBoard {
    health: watch::Sender<Health>,
    /// Changes each time that a node can be reached again.
    connections: watch::Sender<()>,
    instances_are_fixed: bool,
    is_in_use: AtomicBool,
    last_failure: Mutex<Option<Instant>>,
}

impl HealthBoard {
    pub(crate) fn new(instances: Option<u32>) -> Self {
        let count = instances.unwrap_or(1);
        let health = Health {
            nodes: Vec::new(),
            failure: None,
            rule_loaders: 0,
            unrestored_rules: None,
            mismatch: None,
            instances: count,
            version: 0,
        };
        Self {
            health: watch::Sender::new(health),
            connections: watch::Sender::new(()),
            instances_are_fixed: instances.is_some(),
            is_in_use: AtomicBool::new(false),
            last_failure: Mutex::new(None),
        }
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Health> {
        self.health.subscribe()
    }

    pub(crate) fn connections(&self) -> watch::Receiver<()> {
        self.connections.subscribe()
    }

    pub(crate) fn note_connected(&self) {
        self.connections.send_replace(());
    }

    pub(crate) fn count_rule_loaders(&self, change: i32) {
        self.update(|health| {
            health.rule_loaders = health.rule_loaders.saturating_add_signed(change);
            true
        });
    }

    /// Says whether that has changed the health.
    pub(crate) fn set_unrestored_rules(&self, error: Option<StoreError>) -> bool {
        let is_new = self.health.borrow().unrestored_rules.is_some() != error.is_some();
        if is_new {
            self.update(|health| {
                health.unrestored_rules = error;
                true
            });
        }
        is_new
    }

    pub(crate) fn set_mismatch(&self, error: Option<StoreError>) {
        error.iter().for_each(|error| telemetry::redis_error(error.fault));
        if self.health.borrow().mismatch == error {
            return;
        }
        match &error {
            Some(error) => tracing::warn!(kind = error.kind(), "{error}"),
            None => tracing::info!("no other secret or gather_slots is in use any more"),
        }
        self.update(|health| {
            health.mismatch = error;
            true
        });
    }

    pub(crate) fn node_error(&self) -> Option<StoreError> {
        self.health.borrow().node_error()
    }

    pub(crate) fn is_all_down(&self) -> bool {
        let is_down = |node: &NodeHealth| node.error().is_some_and(|it| it.fault != Fault::Timeout);
        self.health.borrow().nodes.iter().all(is_down)
    }

    pub(crate) fn instances(&self) -> u32 {
        self.health.borrow().instances
    }

    pub(crate) fn instances_are_fixed(&self) -> bool {
        self.instances_are_fixed
    }

    /// Whether the instance is worth commands that no request asked for.
    pub(crate) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    pub(crate) fn set_in_use(&self, is_in_use: bool) {
        self.is_in_use.store(is_in_use, Relaxed);
    }

    fn update(&self, change: impl FnOnce(&mut Health) -> bool) {
        self.health.send_if_modified(|health| {
            let changed = change(health);
            health.version += u64::from(changed);
            changed
        });
    }

    pub(crate) fn count_instances(&self, count: u32) {
        if !self.instances_are_fixed {
            self.update(|health| {
                let changed = health.instances != count;
                health.instances = count;
                changed
            });
        }
    }

    /// Records that a call fell back though its node's breaker is closed.
    pub(crate) fn note_failure(&self, error: &StoreError) {
        let mut last_failure = self.last_failure.lock();
        *last_failure = Some(Instant::now());
        if self.health.borrow().failure.is_some() {
            return;
        }
        self.set_failure(Some(error.clone()));
        tracing::warn!(
            kind = error.kind(),
            cause = %error,
            "calls to Redis fail; a failed check is decided by the fallback, and a failed write is sent again"
        );
    }

    /// Takes the failure out of the health once it has stopped.
    pub(crate) fn forget_old_failure(&self) {
        let last_failure = self.last_failure.lock();
        let has_stopped = last_failure.is_some_and(|last| last.elapsed() >= FAILURE_SHOWN);
        if has_stopped && self.health.borrow().failure.is_some() {
            self.set_failure(None);
            tracing::info!("calls to Redis no longer fail");
        }
    }

    fn set_failure(&self, failure: Option<StoreError>) {
        self.update(|health| {
            health.failure = failure;
            true
        });
    }

    /// Sets which nodes there are. Those that stay keep their state.
    pub(crate) fn track(&self, addresses: impl IntoIterator<Item = String>) {
        let mut addresses: Vec<String> = addresses.into_iter().collect();
        addresses.sort();
        let mut gone = Vec::new();
        self.update(|health| {
            if health.nodes.iter().map(|node| &node.address).eq(&addresses) {
                return false;
            }
            gone = std::mem::take(&mut health.nodes);
            for address in addresses {
                let known = gone.iter().position(|node| node.address == address);
                let state = known.and_then(|index| gone.swap_remove(index).state);
                health.nodes.push(NodeHealth { address, state });
            }
            true
        });
        for node in gone.iter().filter(|node| node.error().is_some()) {
            tracing::info!(
                node = node.address,
                "Redis node is replaced; other nodes have its keys"
            );
            telemetry::breaker(&node.address, false);
        }
    }

    /// Records a node's state, and logs it if that is a transition.
    pub(crate) fn report(&self, address: &str, state: Result<(), StoreError>) {
        let kind = |state: &Result<(), StoreError>| state.as_ref().err().map(|error| error.fault);
        let mut before = None;
        self.update(|health| {
            let Some(node) = health.nodes.iter_mut().find(|node| node.address == address) else {
                return false;
            };
            let changed = node.state.as_ref().map(kind) != Some(kind(&state));
            before = Some((node.error().is_some(), changed));
            if changed {
                node.state = Some(state.clone());
                // The node's state now tells the story.
                health.failure = None;
            }
            changed
        });
        let Some((was_down, changed)) = before else { return };
        telemetry::breaker(address, state.is_err());
        match state {
            Err(error) if !was_down => tracing::warn!(
                node = address,
                kind = error.kind(),
                cause = %error,
                "Redis node is down; its keys are decided by the fallback"
            ),
            Err(error) if changed => tracing::debug!(
                node = address,
                kind = error.kind(),
                cause = %error,
                "Redis node is still down"
            ),
            Ok(()) if was_down => tracing::info!(node = address, "Redis node has recovered"),
            _ => {}
        }
    }
}
