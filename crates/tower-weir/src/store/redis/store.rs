//! Redis behind the store seam.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;

use super::{
    parcel::Parcel,
    protocol::BucketProtocol,
    transport::{Settings, Slot, Transport},
};
use crate::{
    StoreError,
    store::{
        Clock, Companion, Digest, Group, Keys, Observer, Reply, Script, ScriptReply, SharedStore,
        Ticket,
    },
};

pub(crate) struct RedisStore(Transport<BucketProtocol>);

impl RedisStore {
    pub(crate) fn new(
        settings: Settings,
        keys: Keys,
        clock: Clock,
        observer: Arc<dyn Observer>,
        companion: Companion,
    ) -> Self {
        Self(Transport::new(settings, BucketProtocol::new(keys, clock, observer), companion))
    }
}

impl SharedStore for RedisStore {
    fn start(&self) -> Result<(), StoreError> {
        self.0.start()
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) {
        self.0.spawn(work);
    }

    fn is_down(&self, digest: &Digest) -> bool {
        self.0.is_down(|| Slot::of(digest.as_bytes()))
    }

    fn submit(&self, group: Group, deadline: Duration) -> Ticket<Reply> {
        self.0.submit(group.into(), deadline)
    }

    fn submit_together(&self, groups: Vec<Group>, deadline: Duration) -> Vec<Ticket<Reply>> {
        self.0.submit_together(groups.into_iter().map(Parcel::from).collect(), deadline)
    }

    fn run_script(&self, script: Script, deadline: Duration) -> ScriptReply {
        let (parcel, mut texts) = Parcel::of_script(script);
        let ticket = self.0.submit(parcel, deadline);
        Box::pin(async move {
            ticket.await.in_time()?;
            Ok(texts.try_recv().unwrap_or_default())
        })
    }

    fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>> {
        self.0.watchdog()
    }
}
