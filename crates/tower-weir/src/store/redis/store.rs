//! The limiter's way to Redis.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{sync::oneshot::Receiver, task::AbortHandle};

use super::{
    protocol::BucketProtocol,
    request::Request,
    transport::{Settings, Transport},
};
use crate::{
    StoreError,
    store::{Closer, Digest, Group, Keys, Observer, Reach, Reply, Script, Ticket},
};

pub(crate) struct RedisStore {
    transport: Transport<BucketProtocol>,
    keys: Keys,
}

impl RedisStore {
    /// `writer` is what Redis knows this process's numbered changes by.
    pub(crate) fn new(
        settings: Settings,
        keys: Keys,
        writer: u64,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let protocol = BucketProtocol::new(keys.clone(), settings.clock, writer, observer);
        Self { transport: Transport::new(settings, protocol), keys }
    }

    /// Starts its tasks on the current runtime, unless they are running. Gives a number that
    /// changes each time that they start.
    #[inline]
    pub(crate) fn start(&self) -> Result<u32, StoreError> {
        self.transport.start()
    }

    /// Ends its tasks for good, once what is queued has been sent. Later calls fail with `cause`.
    pub(crate) fn stop(&self, cause: StoreError) {
        self.transport.stop(cause);
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.transport.is_stopped()
    }

    /// Ends its tasks, so that the next call starts new ones.
    pub(crate) fn give_up(&self) {
        self.transport.give_up();
    }

    /// Runs `work` on the runtime of its tasks. If they cannot run, neither does it.
    pub(crate) fn spawn(&self, work: BoxFuture<'static, ()>) -> Option<AbortHandle> {
        self.transport.spawn(work)
    }

    /// Which calls for `digest` would be sent, as far as is known without waiting.
    #[inline]
    pub(crate) fn reach(&self, digest: &Digest) -> Reach {
        self.transport.reach(|| self.keys.slot(digest))
    }

    /// What [`Received::connection`](crate::store::Received) would be for a call that is made now.
    #[inline]
    pub(crate) fn connection(&self, digest: &Digest) -> Option<u32> {
        self.transport.connection(|| self.keys.slot(digest))
    }

    /// Queues a group. The ticket is ready once Redis has taken `deadline`. One identity's
    /// groups run in order.
    #[inline]
    pub(crate) fn submit(&self, group: Group, deadline: Duration) -> Ticket<Reply> {
        self.transport.submit(Request::new(group, &self.keys), deadline)
    }

    /// The same for groups that are to leave at the same moment.
    pub(crate) fn submit_together(
        &self,
        groups: Vec<Group>,
        deadline: Duration,
    ) -> Vec<Ticket<Reply>> {
        let requests = groups.into_iter().map(|group| Request::new(group, &self.keys));
        self.transport.submit_together(requests.collect(), deadline)
    }

    /// Queues a plain take that is to be run once for each caller who joins it before it
    /// leaves. The reply is that of the first.
    pub(crate) fn submit_shared(
        &self,
        group: Group,
        closer: Closer,
        deadline: Duration,
    ) -> Ticket<Reply> {
        let request = Request { closer: Some(closer), ..Request::new(group, &self.keys) };
        self.transport.submit(request, deadline)
    }

    /// Queues a script behind the groups that have been submitted.
    pub(crate) fn run_script(
        &self,
        script: Script,
        deadline: Duration,
    ) -> impl Future<Output = Result<Vec<String>, StoreError>> + use<> {
        let (ticket, mut texts) = self.submit_script(script, deadline);
        async move {
            ticket.await.in_time()?;
            Ok(texts.try_recv().unwrap_or_default())
        }
    }

    /// The same for a caller that must know how the call ends. The receiver has the reply once the ticket is answered.
    pub(crate) fn submit_script(
        &self,
        script: Script,
        deadline: Duration,
    ) -> (Ticket<Reply>, Receiver<Vec<String>>) {
        let (request, texts) = Request::of_script(script, &self.keys);
        (self.transport.submit(request, deadline), texts)
    }

    /// Ends if the tasks that keep the deadlines turn out not to be running.
    /// `None` if they run whenever the caller does.
    #[inline]
    pub(crate) fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>> {
        self.transport.watchdog()
    }
}
