//! A limiter's side of Redis: the store, the cache and the outbox, and the tasks that serve them.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::{Mutex, MutexGuard};
use pin_project_lite::pin_project;
use tokio::{sync::oneshot::Receiver, task::AbortHandle};
use tracing::{Instrument, instrument::Instrumented};

use super::{
    bucket::{Bucket, Fallback},
    cache::table::Cache,
    outbox::table::Outbox,
};
use crate::{
    StoreError,
    bucket::{Op, Quota, Timestamp},
    error::Fault,
    store::{
        BucketKey, ClientId, Clock, Digest, Group, HealthBoard, Keys, Name, Reach, RedisStore,
        Reply, Script, Settings, Ticket,
    },
    telemetry,
};

/// Makes the loops that are to run for as long as the store's own tasks do.
pub(crate) type Loops = Box<dyn Fn(Arc<RedisBackend>) -> BoxFuture<'static, ()> + Send + Sync>;

pub(crate) struct RedisBackend {
    store: RedisStore,
    cache: Arc<Cache>,
    outbox: Arc<Outbox>,
    board: Arc<HealthBoard>,
    keys: Keys,
    clock: Clock,
    /// What other processes, and Redis, know this one by.
    instance: u64,
    timeout: Duration,
    /// The deadline of a call that no request waits for.
    patience: Duration,
    loops: Loops,
    /// Which start of the store's tasks the loops run beside.
    started: AtomicU32,
    running: Mutex<Option<AbortHandle>>,
    sending: Mutex<()>,
    exiting: Mutex<()>,
    /// The simulation has one thread, and its processes crash by being dropped.
    is_simulated: bool,
    /// Each piece of work in the background holds a clone.
    background: Mutex<Arc<()>>,
}

impl RedisBackend {
    pub(crate) fn new(
        settings: Settings,
        keys: Keys,
        instance: u64,
        (cache, outbox): (Arc<Cache>, Arc<Outbox>),
        loops: Loops,
    ) -> Self {
        Self {
            board: settings.board.clone(),
            clock: settings.clock,
            timeout: settings.timeout,
            patience: settings.connector.timeout,
            is_simulated: settings.connector.is_simulated(),
            store: RedisStore::new(settings, keys.clone(), instance, outbox.clone()),
            cache,
            outbox,
            keys,
            instance,
            loops,
            started: 0.into(),
            running: None.into(),
            sending: Mutex::default(),
            exiting: Mutex::default(),
            background: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn cache(&self) -> &Cache {
        &self.cache
    }

    #[inline]
    pub(crate) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(crate) fn board(&self) -> &HealthBoard {
        &self.board
    }

    pub(crate) fn keys(&self) -> &Keys {
        &self.keys
    }

    pub(crate) fn instance(&self) -> u64 {
        self.instance
    }

    /// How long a request waits.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// The best guess at what Redis's clock says.
    pub(crate) fn redis_time(&self) -> Timestamp {
        self.cache.skew().to_theirs(self.now())
    }

    #[inline]
    pub(crate) fn digest(&self, bucket: &Bucket) -> Digest {
        bucket.identity.digest(&self.keys)
    }

    pub(crate) fn key(&self, client: ClientId, bucket: &Bucket) -> BucketKey {
        BucketKey {
            id: client.bucket(&bucket.name),
            digest: self.digest(bucket),
            name: bucket.name.clone(),
        }
    }

    /// Into how many parts the fallback divides the bucket's quota.
    pub(crate) fn share(&self, bucket: &Bucket) -> u32 {
        if bucket.fallback == Fallback::Split { self.board.instances() } else { 1 }
    }

    /// Whether requests may ask the primary of `digest`.
    #[inline]
    pub(crate) fn is_up(&self, digest: &Digest) -> bool {
        self.store.reach(digest) == Reach::Up
    }

    /// Whether it answers at all, if later than the timeout.
    pub(crate) fn is_reachable(&self, digest: &Digest) -> bool {
        self.store.reach(digest) != Reach::Down
    }

    /// See [`RedisStore::connection`].
    #[inline]
    pub(crate) fn connection(&self, digest: &Digest) -> Option<u32> {
        self.store.connection(digest)
    }

    /// Shows in the health that a call has failed, unless an open breaker does.
    pub(crate) fn note_failure(&self, digest: &Digest, error: &StoreError) {
        if self.is_up(digest) {
            self.board.note_failure(error);
        }
    }

    /// To be held from taking writes out of the outbox until they are in the store's queue.
    pub(crate) fn lock_sending(&self) -> MutexGuard<'_, ()> {
        self.sending.lock()
    }
}

/// Calls.
impl RedisBackend {
    /// The store, with its tasks and the loops running if they can be. A request's call gets
    /// [`timeout`](Self::timeout) as its deadline.
    #[inline]
    pub(crate) fn store(self: &Arc<Self>) -> &RedisStore {
        let _ = self.start();
        &self.store
    }

    /// Queues groups that no request waits for.
    pub(crate) fn submit_patiently(&self, groups: Vec<Group>) -> Vec<Ticket<Reply>> {
        self.store.submit_together(groups, self.patience)
    }

    /// Runs one such group, for a caller that has started the tasks.
    pub(crate) async fn run(&self, group: Group) -> Result<Reply, StoreError> {
        self.store.submit(group, self.patience).await.in_time()
    }

    /// The same for a script.
    pub(crate) fn run_script(
        &self,
        script: Script,
    ) -> impl Future<Output = Result<Vec<String>, StoreError>> + use<> {
        self.store.run_script(script, 2 * self.patience)
    }

    /// See [`RedisStore::submit_script`].
    pub(crate) fn submit_script(&self, script: Script) -> (Ticket<Reply>, Receiver<Vec<String>>) {
        self.store.submit_script(script, self.patience)
    }

    /// Runs `work` for a caller that may be on any runtime, and says what was wrong with the node
    /// if that is why it has failed.
    pub(crate) async fn command<T>(
        self: &Arc<Self>,
        purpose: &'static str,
        work: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        self.start()?;
        self.wait(purpose, work).await.and_then(|done| done).map_err(|error| match error.fault {
            Fault::Connection | Fault::Timeout => self.board.node_error().unwrap_or(error),
            _ => error,
        })
    }

    /// Makes [`redis_time`](Self::redis_time) a good guess, in a process that may not have
    /// asked Redis anything yet.
    pub(crate) async fn learn_the_time(&self) -> Result<(), StoreError> {
        let look = Op::take(Quota::per_second(1), 0);
        let group = Group::of_one(Digest::FLEET, None, Name::unchecked("~probe"), look);
        self.store.submit(group, 2 * self.patience).await.in_time().map(drop)
    }

    /// Awaits what depends on the store's tasks, unless they turn out not to be running.
    #[inline]
    pub(crate) fn wait<F: Future>(
        &self,
        purpose: &'static str,
        work: F,
    ) -> Instrumented<Watched<F>> {
        Watched { work, watchdog: self.store.watchdog() }.instrument(telemetry::redis_span(purpose))
    }
}

/// Tasks.
impl RedisBackend {
    /// Starts the store's tasks and the loops on the current runtime, unless they are running.
    #[inline]
    pub(crate) fn start(self: &Arc<Self>) -> Result<(), StoreError> {
        let start = self.store.start()?;
        if start > self.started.load(Relaxed) {
            self.start_loops(start);
        }
        Ok(())
    }

    #[cold]
    fn start_loops(self: &Arc<Self>, start: u32) {
        let mut running = self.running.lock();
        if start > self.started.load(Relaxed) {
            // What is on the runtime that the tasks have left may never end.
            *self.background.lock() = Arc::default();
            self.outbox.forget_writes(self.now());
            self.started.store(start, Relaxed);
            running.take().inspect(|loops| loops.abort());
            *running = self.store.spawn((self.loops)(self.clone()));
        }
    }

    /// A number that changes each time that the loops start.
    pub(crate) fn starts(&self) -> u32 {
        self.started.load(Relaxed)
    }

    /// Gives up the tasks, and starts them on the current runtime.
    pub(crate) fn move_here(self: &Arc<Self>) {
        self.store.give_up();
        let _ = self.start();
    }

    /// To be held for a last flush. `None` if one is under way, or none is wanted.
    pub(crate) fn lock_exit(&self) -> Option<MutexGuard<'_, ()>> {
        self.exiting.try_lock().filter(|_| !self.is_simulated && !self.store.is_stopped())
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.is_simulated
    }

    /// Ends the tasks for good, once what is queued has been sent. Later calls fail with `cause`.
    pub(crate) fn stop(&self, cause: StoreError) {
        self.store.stop(cause);
        self.running.lock().take().inspect(|loops| loops.abort());
    }

    /// Does work that no request waits for, and that `flush` does: as much as
    /// can be done now, and the rest in a task.
    pub(crate) fn in_background(self: &Arc<Self>, work: impl Future<Output = ()> + Send + 'static) {
        let store = self.store();
        let counted = self.background.lock().clone();
        let mut work = Box::pin(work.map(|()| drop(counted)));
        if (&mut work).now_or_never().is_none() {
            store.spawn(work);
        }
    }

    pub(crate) fn has_background_work(&self) -> bool {
        Arc::strong_count(&self.background.lock()) > 1
    }
}

pin_project! {
    /// It is no `async` block, which would hold and copy the work twice.
    pub(crate) struct Watched<F> {
        #[pin]
        work: F,
        watchdog: Option<BoxFuture<'static, StoreError>>,
    }
}

impl<F: Future> Future for Watched<F> {
    type Output = Result<F::Output, StoreError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match (this.work.poll(cx), this.watchdog) {
            (Poll::Pending, Some(watchdog)) => watchdog.poll_unpin(cx).map(Err),
            (polled, _) => polled.map(Ok),
        }
    }
}
