//! A limiter's side of the store seam.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use pin_project_lite::pin_project;
use tokio::sync::Notify;
use tracing::{Instrument, instrument::Instrumented};

use super::{
    bucket::{Bucket, Fallback},
    cache::{dues::Payee, tables::Ledger},
    permits::holders::Holders,
};
use crate::{
    StoreError,
    bucket::{Action, Micros, Op, Quota, Timestamp},
    store::{
        Board, ClientId, Clock, Digest, Group, Keys, Name, Reply, Script, ScriptReply, SharedStore,
    },
    telemetry,
};

pub(crate) struct RedisBackend {
    pub(crate) store: Box<dyn SharedStore>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) holders: Arc<Holders>,
    pub(crate) board: Arc<Board>,
    pub(crate) keys: Keys,
    pub(crate) clock: Clock,
    /// What other processes know this one by.
    pub(crate) instance: u64,
    pub(crate) timeout: Duration,
    /// The deadline of a call that no request waits for.
    pub(crate) patience: Duration,
    /// Tells the payer that there is something to pay.
    pub(crate) dues_added: Notify,
    /// Held from taking payments out of the ledger until they are in the store's queue.
    pub(crate) paying: Mutex<()>,
    /// Each errand holds a clone.
    pub(crate) errands: Mutex<Arc<()>>,
}

impl RedisBackend {
    #[inline]
    pub(crate) fn digest(&self, bucket: &Bucket) -> Digest {
        bucket.identity.digest(&self.keys)
    }

    pub(crate) fn payee(&self, client: ClientId, bucket: &Bucket) -> Payee {
        Payee { client, digest: self.digest(bucket), name: bucket.name.clone() }
    }

    /// Into how many parts the fallback divides the bucket's quota.
    pub(crate) fn share(&self, bucket: &Bucket) -> u32 {
        if bucket.fallback == Fallback::Split { self.board.instances() } else { 1 }
    }

    /// Runs a group for a task that itself runs beside the store's.
    pub(crate) async fn run(&self, group: Group, deadline: Duration) -> Result<Reply, StoreError> {
        self.store.submit(group, deadline).await.in_time()
    }

    /// The same for a script that no request waits for.
    pub(crate) fn run_script(&self, script: Script) -> ScriptReply {
        self.store.run_script(script, 2 * self.patience)
    }

    /// Runs a script for a caller that may be on any runtime.
    pub(crate) async fn await_script(&self, script: Script) -> Result<Vec<String>, StoreError> {
        self.wait("script", self.run_script(script)).await?
    }

    /// The best guess at what Redis's clock says.
    pub(crate) fn redis_time(&self) -> Timestamp {
        self.ledger.skew().to_theirs(self.clock.now())
    }

    /// Makes that guess a good one, in a process that may not have asked Redis anything yet.
    pub(crate) async fn learn_the_time(&self) -> Result<(), StoreError> {
        let look = Op::new(Quota::per_second(1), Action::Take { max_wait: Micros::ZERO }, 0);
        let group = Group::of_one(Digest::FLEET, None, Name::unchecked("~probe"), look);
        self.wait("time", self.run(group, 2 * self.patience)).await?.map(drop)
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

    /// Shows in the health that a call fell back, unless an open breaker does.
    pub(crate) fn note_failure(&self, digest: &Digest, error: &StoreError) {
        if !self.store.is_down(digest) {
            self.board.note_failure(error);
        }
    }

    /// Does work that no request waits for, and that `flush` does: as much as
    /// can be done now, and the rest in the background.
    pub(crate) fn errand(&self, work: impl Future<Output = ()> + Send + 'static) {
        let _counted_meanwhile = self.errands.lock().clone();
        let mut work = Box::pin(work);
        let is_done = (&mut work).now_or_never().is_some();
        if !is_done {
            // Counted anew, since the work may have started the tasks.
            let counted = self.errands.lock().clone();
            self.store.spawn(work.map(|()| drop(counted)).boxed());
        }
    }

    pub(crate) fn has_errands(&self) -> bool {
        Arc::strong_count(&self.errands.lock()) > 1
    }

    /// For when the tasks start again: errands on the runtime that they left may never end.
    pub(crate) fn forget_errands(&self) {
        *self.errands.lock() = Arc::default();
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
