//! The seam between the limiter and a store that instances share.
//!
//! Redis stands behind it, and in the fleet simulation a model of Redis does.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{ClientId, Closer, Digest, Group, Name, Reply, Script, Ticket};
use crate::{
    StoreError,
    bucket::{Level, Micros, Op, Skew, Timestamp},
};

pub(crate) trait SharedStore: Send + Sync {
    /// Starts its tasks on the current runtime, unless they are running.
    fn start(&self) -> Result<(), StoreError>;

    /// Ends its tasks for good, once what is queued has been sent.
    fn stop(&self);

    /// Runs `work` beside its tasks. If they cannot run, neither does it.
    fn spawn(&self, work: BoxFuture<'static, ()>);

    /// Whether it is known, without waiting, that a call for `digest` would not be run.
    fn is_down(&self, digest: &Digest) -> bool;

    /// Queues a group, and starts the tasks if need be. The ticket is ready once
    /// the store has taken `deadline`. One identity's groups run in order.
    fn submit(&self, group: Group, deadline: Duration) -> Ticket<Reply>;

    /// The same for groups that are to leave at the same moment.
    fn submit_together(&self, groups: Vec<Group>, deadline: Duration) -> Vec<Ticket<Reply>>;

    /// Queues a plain take that is to be run once for each caller that comes through its door in
    /// time. The reply is that of the first. A store may shut the door at once.
    fn submit_open(&self, group: Group, closer: Closer, deadline: Duration) -> Ticket<Reply> {
        drop(closer);
        self.submit(group, deadline)
    }

    /// A number that has changed once anything but a take has been queued. A caller that entered
    /// an older call would get ahead of that.
    fn amendments(&self) -> u64 {
        0
    }

    /// Queues a script behind the groups that have been submitted.
    fn run_script(&self, script: Script, deadline: Duration) -> ScriptReply;

    /// Ends if the tasks that keep the deadlines turn out not to be running.
    /// `None` if they run whenever the caller does.
    fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>>;
}

pub(crate) type ScriptReply = BoxFuture<'static, Result<Vec<String>, StoreError>>;

/// Makes work that is to run for as long as a store's own tasks do, and that
/// starts again with them on a new runtime.
pub(crate) type Companion = Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>;

/// Is told of each answer that comes in time: in the order of the answers, and
/// before the callers are.
pub(crate) trait Observer: Send + Sync {
    fn observe(&self, client: ClientId, name: &Name, op: &Op, sighting: Sighting);

    /// The store's clock against the process's, from a call that is no client's.
    fn observe_clock(&self, skew: Skew);
}

/// One bucket, as a shared store reported it after an operation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sighting {
    pub(crate) left: Level,
    /// This bucket was too short for some caller.
    pub(crate) denied: bool,
    /// How many calls get this answer in time. Identical ones go as one.
    pub(crate) callers: u64,
    /// When the answer came, on the process's clock.
    pub(crate) heard_at: Timestamp,
    pub(crate) round_trip: Micros,
}
