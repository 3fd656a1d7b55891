//! The links of one process, behind the store seam.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::{sync::Notify, task::AbortHandle, time::timeout_at};

use super::link::{Link, error};
use crate::{
    StoreError,
    error::Fault,
    store::{Companion, Delivery, Digest, Group, Reply, Script, ScriptReply, SharedStore, Ticket},
};

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Running,
    /// What has been sent is still seen through.
    Stopped,
}

pub(super) struct Links {
    links: Vec<(Mutex<Link>, Notify)>,
    life: Mutex<Life>,
    companion: Companion,
    background: OnceLock<AbortHandle>,
}

pub(super) struct SimulatedStore(pub(super) Arc<Links>);

impl Links {
    pub(super) fn new(links: impl Iterator<Item = Link>, companion: Companion) -> Arc<Self> {
        let links = links.map(|link| (Mutex::new(link), Notify::new())).collect();
        let (life, background) = (Mutex::new(Life::Running), OnceLock::new());
        Arc::new(Self { links, life, companion, background })
    }

    /// Ends the process, with no last word to Redis.
    pub(super) fn crash(&self) {
        self.stop();
        self.links.iter().for_each(|(link, _)| link.lock().drop_connection());
    }

    fn stop(&self) {
        *self.life.lock() = Life::Stopped;
        self.background.get().iter().for_each(|task| task.abort());
    }

    fn is_running(&self) -> bool {
        *self.life.lock() == Life::Running
    }

    fn to(&self, digest: &Digest) -> &(Mutex<Link>, Notify) {
        &self.links[usize::from(digest.as_bytes()[0]) % self.links.len()]
    }

    async fn drive(self: Arc<Self>, shard: usize) {
        let (link, submitted) = &self.links[shard];
        while self.is_running() || !link.lock().is_idle() {
            let next = link.lock().advance(self.is_running());
            let _ = timeout_at(next, submitted.notified()).await;
        }
    }
}

impl SharedStore for SimulatedStore {
    fn start(&self) -> Result<(), StoreError> {
        self.0.background.get_or_init(|| {
            for shard in 0..self.0.links.len() {
                tokio::spawn(self.0.clone().drive(shard));
            }
            tokio::spawn((self.0.companion)()).abort_handle()
        });
        Ok(())
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) {
        tokio::spawn(work);
    }

    fn is_down(&self, digest: &Digest) -> bool {
        self.0.to(digest).0.lock().is_down()
    }

    fn submit(&self, group: Group, deadline: Duration) -> Ticket<Reply> {
        let (stub, ticket) = Ticket::new();
        if self.0.is_running() {
            let (link, submitted) = self.0.to(&group.digest);
            link.lock().submit(group, deadline, stub);
            submitted.notify_one();
        } else {
            stub.deliver(Delivery::NotRun(error(Fault::Other)));
        }
        ticket
    }

    fn submit_together(&self, groups: Vec<Group>, deadline: Duration) -> Vec<Ticket<Reply>> {
        groups.into_iter().map(|group| self.submit(group, deadline)).collect()
    }

    /// The model has only buckets.
    fn run_script(&self, _: Script, _: Duration) -> ScriptReply {
        Box::pin(std::future::ready(Err(error(Fault::NoPerm))))
    }

    fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>> {
        None
    }
}
