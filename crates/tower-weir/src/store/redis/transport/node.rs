//! A primary as requests see it: a bounded queue, and how it can be reached.

use std::{
    sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::Relaxed},
    task::Waker,
};

use parking_lot::Mutex;

use super::{Call, Job, address::Address};
use crate::{StoreError, error::Fault, store::Reach, telemetry};

const MAX_QUEUED: usize = 65_536;
/// This many jobs are worth a call even while others are in flight, so that
/// Redis works on one batch while the process prepares the next.
pub(super) const FULL_BATCH: usize = 64;

static CONNECTIONS: AtomicU32 = AtomicU32::new(0);

struct Inbox<C: Call> {
    jobs: Vec<Job<C>>,
    /// Jobs that the worker has collected and not yet sent.
    backlog: usize,
    /// The worker is ticking, and will come by without being woken.
    busy: bool,
    closed: bool,
    waker: Option<Waker>,
}

pub(super) struct Node<C: Call> {
    pub(super) address: Address,
    reach: AtomicU8,
    /// Changes at each break, and no other node has had it.
    connection: AtomicU32,
    /// An `ASK` has pointed here since the last refresh of the routes.
    pub(super) asked: AtomicBool,
    inbox: Mutex<Inbox<C>>,
}

impl<C: Call> Node<C> {
    pub(super) fn new(address: Address) -> Self {
        let inbox = Inbox { jobs: Vec::new(), backlog: 0, busy: false, closed: false, waker: None };
        let (reach, connection) =
            ((Reach::Up as u8).into(), CONNECTIONS.fetch_add(1, Relaxed).into());
        Self { address, reach, connection, asked: false.into(), inbox: Mutex::new(inbox) }
    }

    #[inline]
    pub(super) fn reach(&self) -> Reach {
        [Reach::Up, Reach::Slow, Reach::Down][usize::from(self.reach.load(Relaxed))]
    }

    /// Only for the router, which sums up all nodes.
    pub(super) fn set_reach(&self, reach: Reach) {
        self.reach.store(reach as u8, Relaxed);
    }

    /// Whether its breaker is open.
    pub(super) fn is_down(&self) -> bool {
        self.reach() != Reach::Up
    }

    pub(super) fn connection(&self) -> u32 {
        self.connection.load(Relaxed)
    }

    pub(super) fn note_break(&self) {
        self.connection.store(CONNECTIONS.fetch_add(1, Relaxed), Relaxed);
    }

    /// Queues jobs that are all patient or all not, or refuses them all.
    #[inline]
    pub(super) fn submit(&self, jobs: impl IntoIterator<Item = Job<C>>) {
        let mut jobs = jobs.into_iter().peekable();
        let mut inbox = self.inbox.lock();
        let is_welcome = match self.reach() {
            Reach::Slow => jobs.peek().is_some_and(|job| job.is_patient),
            reach => reach == Reach::Up,
        };
        let queued = inbox.jobs.len() + inbox.backlog;
        if inbox.closed || !is_welcome || queued >= MAX_QUEUED {
            drop(inbox);
            let error = if queued >= MAX_QUEUED { overloaded() } else { unavailable() };
            if !self.is_down() {
                telemetry::redis_error(error.fault);
            }
            return jobs.for_each(|mut job| job.refuse(error.clone()));
        }
        inbox.jobs.extend(jobs);
        let filled = queued < FULL_BATCH && inbox.jobs.len() + inbox.backlog >= FULL_BATCH;
        let needed = !inbox.busy || filled;
        let waker = inbox.waker.take_if(|_| needed);
        drop(inbox);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// Moves the queued jobs to the end of `into`.
    pub(super) fn collect(&self, into: &mut Vec<Job<C>>) {
        let mut inbox = self.inbox.lock();
        inbox.backlog += inbox.jobs.len();
        into.append(&mut inbox.jobs);
    }

    /// Arranges for the worker to be woken when it is needed. Says whether the queue is open.
    pub(super) fn park(&self, waker: &Waker, busy: bool, backlog: usize) -> bool {
        let mut inbox = self.inbox.lock();
        inbox.busy = busy;
        inbox.backlog = backlog;
        let arrived = inbox.jobs.len();
        if arrived > 0 && (!busy || arrived + backlog >= FULL_BATCH) {
            waker.wake_by_ref();
        } else if !inbox.waker.as_ref().is_some_and(|known| known.will_wake(waker)) {
            inbox.waker = Some(waker.clone());
        }
        !inbox.closed || arrived > 0
    }

    /// Refuses new jobs. The worker finishes the ones it has, and ends.
    pub(super) fn close(&self) {
        let mut inbox = self.inbox.lock();
        inbox.closed = true;
        let waker = inbox.waker.take();
        drop(inbox);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.inbox.lock().closed
    }
}

pub(super) fn unavailable() -> StoreError {
    StoreError::new(Fault::Connection, "the Redis node is not available")
}

fn overloaded() -> StoreError {
    StoreError::new(Fault::Overloaded, format!("{MAX_QUEUED} calls are queued for one Redis node"))
}
