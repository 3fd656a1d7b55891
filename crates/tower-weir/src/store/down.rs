//! A shared store that is always down, for users' tests.

use std::time::Duration;

use futures_util::future::BoxFuture;

use super::{Board, Delivery, Digest, Group, Reply, Script, ScriptReply, SharedStore, Ticket};
use crate::{StoreError, error::Fault};

const ADDRESS: &str = "redis-down";

pub(crate) struct DownStore(StoreError);

impl DownStore {
    pub(crate) fn new(board: &Board) -> Self {
        let error = StoreError::new(Fault::Connection, "the limiter was built with `redis_down`");
        board.track([ADDRESS.to_owned()]);
        board.report(ADDRESS, Err(error.clone()));
        Self(error)
    }
}

impl SharedStore for DownStore {
    fn start(&self) -> Result<(), StoreError> {
        Err(self.0.clone())
    }

    fn stop(&self) {}

    fn spawn(&self, _: BoxFuture<'static, ()>) {}

    fn is_down(&self, _: &Digest) -> bool {
        true
    }

    fn submit(&self, _: Group, _: Duration) -> Ticket<Reply> {
        let (stub, ticket) = Ticket::new();
        stub.deliver(Delivery::NotRun(self.0.clone()));
        ticket
    }

    fn submit_together(&self, groups: Vec<Group>, deadline: Duration) -> Vec<Ticket<Reply>> {
        groups.into_iter().map(|group| self.submit(group, deadline)).collect()
    }

    fn run_script(&self, _: Script, _: Duration) -> ScriptReply {
        Box::pin(std::future::ready(Err(self.0.clone())))
    }

    fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>> {
        None
    }
}
