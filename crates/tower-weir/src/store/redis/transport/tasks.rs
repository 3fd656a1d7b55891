//! The way in: starting the tasks when they are needed, and handing calls to them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::{ArcSwapOption, Guard};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    task::AbortHandle,
    time::{Instant, timeout},
};

use super::{
    Call, Job, Protocol, Settings, connection::silent, router::Router, supervisor::Supervisor,
    worker::Worker,
};
use crate::{
    StoreError,
    error::Fault,
    store::Reach,
    store::{Slot, Ticket},
    telemetry,
};

/// For this many timeouts after the start, calls wait for the first routes.
const START_GRACE: u32 = 4;

type Answer<P> = <<P as Protocol>::Call as Call>::Answer;

/// Carries the calls of one protocol.
pub(crate) struct Transport<P: Protocol> {
    settings: Arc<Settings>,
    protocol: Arc<P>,
    running: ArcSwapOption<Tasks<P::Call>>,
    /// Spares a check the look at the routes, which is a seventh of one that does not wait for Redis.
    is_all_up: Arc<AtomicBool>,
    /// Held to start the tasks, or to stop them for good.
    life: Mutex<Life>,
}

enum Life {
    /// With how often the tasks have started.
    Usable(u32),
    Ended(StoreError),
}

/// One run of the tasks, on one runtime.
struct Tasks<C: Call> {
    number: u32,
    router: Arc<Router<C>>,
    runtime: Handle,
    background: AbortHandle,
}

impl<P: Protocol> Transport<P> {
    pub(crate) fn new(settings: Settings, protocol: P) -> Self {
        settings.board.track([settings.connector.target.first().to_string()]);
        Self {
            settings: Arc::new(settings),
            protocol: Arc::new(protocol),
            running: ArcSwapOption::empty(),
            is_all_up: Arc::default(),
            life: Mutex::new(Life::Usable(0)),
        }
    }

    #[inline]
    pub(crate) fn start(&self) -> Result<u32, StoreError> {
        self.with_tasks(|tasks| tasks.map(|tasks| tasks.number))
    }

    pub(crate) fn stop(&self, cause: StoreError) {
        *self.life.lock() = Life::Ended(cause);
        if let Some(tasks) = &*self.running.load() {
            tasks.stop();
        }
    }

    pub(crate) fn is_stopped(&self) -> bool {
        matches!(*self.life.lock(), Life::Ended(_))
    }

    pub(crate) fn give_up(&self) {
        self.running.load().iter().for_each(|tasks| tasks.give_up());
    }

    pub(crate) fn spawn(&self, work: BoxFuture<'static, ()>) -> Option<AbortHandle> {
        self.with_tasks(|tasks| Some(tasks.ok()?.runtime.spawn(work).abort_handle()))
    }

    #[inline]
    pub(crate) fn reach(&self, slot: impl FnOnce() -> Slot) -> Reach {
        if self.is_all_up.load(Relaxed) { Reach::Up } else { self.reach_by_routes(slot) }
    }

    #[cold]
    fn reach_by_routes(&self, slot: impl FnOnce() -> Slot) -> Reach {
        let running = self.running.load();
        let Some(tasks) = live(&running) else {
            return if self.is_stopped() { Reach::Down } else { Reach::Up };
        };
        let router = &tasks.router;
        let is_starting =
            || !router.has_looked() && router.liveness.age() < self.settings.timeout * START_GRACE;
        let unrouted = || if is_starting() { Reach::Up } else { Reach::Down };
        let reach = router.routes().node_for(slot).map_or_else(unrouted, |node| node.reach());
        if reach != Reach::Up && router.liveness.has_no_pulse() {
            tasks.give_up();
        }
        reach
    }

    /// `None` while the slot's primary is down or not known.
    #[inline]
    pub(crate) fn connection(&self, slot: impl FnOnce() -> Slot) -> Option<u32> {
        let running = self.running.load();
        let routes = live(&running)?.router.routes();
        routes
            .node_for(slot)
            .filter(|node| node.reach() != Reach::Down)
            .map(|node| node.connection())
    }

    /// Queues calls so that those for one primary leave in one pipeline.
    pub(crate) fn submit_together(
        &self,
        calls: Vec<P::Call>,
        deadline: Duration,
    ) -> Vec<Ticket<Answer<P>>> {
        let (jobs, tickets) = calls.into_iter().map(|call| self.job(call, deadline)).unzip();
        self.with_tasks(|tasks| match tasks {
            Ok(tasks) if tasks.router.is_ready() => tasks.router.submit_together(jobs),
            other => hold(other, jobs),
        });
        tickets
    }

    #[inline]
    pub(crate) fn submit(&self, call: P::Call, deadline: Duration) -> Ticket<Answer<P>> {
        let (job, ticket) = self.job(call, deadline);
        self.with_tasks(|tasks| match tasks {
            Ok(tasks) if tasks.router.is_ready() => tasks.router.submit(job),
            other => hold(other, vec![job]),
        });
        ticket
    }

    /// The workers keep the deadlines. This guards against workers that never run.
    pub(crate) fn watchdog(&self) -> Option<BoxFuture<'static, StoreError>> {
        let running = self.running.load();
        let tasks = running.as_ref()?;
        if Handle::try_current().ok()?.id() == tasks.runtime.id() {
            return None;
        }
        let tasks = tasks.clone();
        let watch = async move {
            tasks.router.liveness.until_stalled(tasks.router.settings.timeout).await;
            tasks.give_up();
            telemetry::redis_error(Fault::Other);
            StoreError::new(Fault::Other, "the runtime of the Redis tasks is not being driven")
        };
        Some(watch.boxed())
    }

    #[inline]
    fn job(&self, call: P::Call, deadline: Duration) -> (Job<P::Call>, Ticket<Answer<P>>) {
        let (responder, ticket) = Ticket::new();
        (Job::new(call, deadline, deadline > self.settings.timeout, responder), ticket)
    }

    /// Calls `work` with running tasks, which are started on the current runtime if need be.
    #[inline]
    fn with_tasks<T>(&self, work: impl FnOnce(Result<&Tasks<P::Call>, StoreError>) -> T) -> T {
        if let Some(tasks) = live(&self.running.load()) {
            return work(Ok(tasks));
        }
        match self.restart() {
            Ok(tasks) => work(Ok(&tasks)),
            Err(error) => work(Err(error)),
        }
    }

    #[cold]
    fn restart(&self) -> Result<Arc<Tasks<P::Call>>, StoreError> {
        let mut life = self.life.lock();
        let starts = match &mut *life {
            Life::Usable(starts) => starts,
            Life::Ended(cause) => return Err(cause.clone()),
        };
        if let Some(tasks) = live(&self.running.load()) {
            return Ok(tasks.clone());
        }
        let runtime = Handle::try_current()
            .map_err(|_| StoreError::new(Fault::Other, "Redis needs a tokio runtime"))?;
        *starts += 1;
        let (protocol, spawner) = (self.protocol.clone(), runtime.clone());
        let router = Arc::new(Router::new(
            self.settings.clone(),
            self.is_all_up.clone(),
            move |router, node| {
                spawner.spawn(Worker::new(protocol.clone(), router, node).run());
            },
        ));
        let supervisor = Supervisor::new(router.clone());
        let beating = router.clone();
        let background = runtime.spawn(async move {
            tokio::join!(biased; supervisor.run(), beating.liveness.beat());
        });
        let tasks = Arc::new(Tasks {
            number: *starts,
            router,
            runtime,
            background: background.abort_handle(),
        });
        self.running.store(Some(tasks.clone()));
        Ok(tasks)
    }
}

impl<C: Call> Tasks<C> {
    fn stop(&self) {
        self.router.stop();
        self.background.abort();
    }

    /// So that the next call starts new ones.
    fn give_up(&self) {
        self.router.liveness.give_up();
        self.stop();
    }
}

fn live<C: Call>(running: &Guard<Option<Arc<Tasks<C>>>>) -> Option<&Arc<Tasks<C>>> {
    running.as_ref().filter(|tasks| !tasks.router.is_stopped())
}

/// Keeps jobs until the first routes are known, or their deadline has passed.
#[cold]
fn hold<C: Call>(tasks: Result<&Tasks<C>, StoreError>, mut jobs: Vec<Job<C>>) {
    let refuse = |jobs: &mut [Job<C>], error: StoreError| {
        telemetry::redis_error(error.fault);
        jobs.iter_mut().for_each(|job| job.refuse(error.clone()));
    };
    let tasks = match tasks {
        Ok(tasks) => tasks,
        Err(error) => return refuse(&mut jobs, error),
    };
    let Some(deadline) = jobs.first().map(|job| job.deadline) else { return };
    let router = tasks.router.clone();
    tasks.runtime.spawn(async move {
        let began = Instant::now();
        if timeout(deadline, router.first_look()).await.is_err() {
            return refuse(&mut jobs, silent(deadline));
        }
        jobs.iter_mut().for_each(|job| job.waited = began.elapsed());
        router.submit_together(jobs);
    });
}
