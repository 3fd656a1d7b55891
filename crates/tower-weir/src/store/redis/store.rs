//! Redis behind the store seam.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;

use super::{
    protocol::BucketProtocol,
    request::Request,
    transport::{Settings, Transport},
};
use crate::{
    StoreError,
    store::{
        Clock, Closer, Companion, Digest, Group, Keys, Observer, Reply, Script, ScriptReply,
        SharedStore, Ticket,
    },
};

pub(crate) struct RedisStore {
    transport: Transport<BucketProtocol>,
    keys: Keys,
    amendments: AtomicU64,
}

impl RedisStore {
    pub(crate) fn new(
        settings: Settings,
        keys: Keys,
        clock: Clock,
        observer: Arc<dyn Observer>,
        companion: Companion,
    ) -> Self {
        let protocol = BucketProtocol::new(keys.clone(), clock, observer);
        Self {
            transport: Transport::new(settings, protocol, companion),
            keys,
            amendments: 0.into(),
        }
    }

    /// It follows the queueing, so that every call which is ahead has an older number.
    fn note_amendment(&self) {
        self.amendments.fetch_add(1, Relaxed);
    }
}

impl SharedStore for RedisStore {
    fn start(&self) -> Result<(), StoreError> {
        self.transport.start()
    }

    fn stop(&self) {
        self.transport.stop();
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) {
        self.transport.spawn(work);
    }

    fn is_down(&self, digest: &Digest) -> bool {
        self.transport.is_down(|| self.keys.slot(digest))
    }

    fn submit(&self, group: Group, deadline: Duration) -> Ticket<Reply> {
        let only_takes = group.only_takes();
        let ticket = self.transport.submit(Request::new(group, &self.keys), deadline);
        if !only_takes {
            self.note_amendment();
        }
        ticket
    }

    fn submit_open(&self, group: Group, closer: Closer, deadline: Duration) -> Ticket<Reply> {
        let request = Request { closer: Some(closer), ..Request::new(group, &self.keys) };
        self.transport.submit(request, deadline)
    }

    fn amendments(&self) -> u64 {
        self.amendments.load(Relaxed)
    }

    fn submit_together(&self, groups: Vec<Group>, deadline: Duration) -> Vec<Ticket<Reply>> {
        let only_takes = groups.iter().all(Group::only_takes);
        let requests = groups.into_iter().map(|group| Request::new(group, &self.keys));
        let tickets = self.transport.submit_together(requests.collect(), deadline);
        if !only_takes {
            self.note_amendment();
        }
        tickets
    }

    fn run_script(&self, script: Script, deadline: Duration) -> ScriptReply {
        let (request, mut texts) = Request::of_script(script, &self.keys);
        let ticket = self.transport.submit(request, deadline);
        self.note_amendment();
        Box::pin(async move {
            ticket.await.in_time()?;
            Ok(texts.try_recv().unwrap_or_default())
        })
    }

    fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>> {
        self.transport.watchdog()
    }
}
