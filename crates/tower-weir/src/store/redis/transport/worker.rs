//! One primary's task: it owns the connection, sends what has queued, and
//! keeps every job's deadline.
//!
//! Deadlines are kept here, and not by the requests, so that they count Redis's
//! delay and not the process's. While jobs wait, the task looks at the socket
//! every tick and charges them the time since its last look, but never more
//! than a step. So a process that was too busy to look finds the reply before
//! it finds the deadline.

mod bouncing;

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use redis::Value;
use tokio::time::{Instant, Sleep};

use super::{
    Arrival, Dialect, Job, Protocol,
    breaker::Breaker,
    connection::{Connection, MAX_IN_FLIGHT, lost, silent},
    flight::Flight,
    node::{FULL_BATCH, Node, unavailable},
    probes::Probes,
    router::Router,
};
use crate::{StoreError, error::Fault, store::Reach, telemetry};

const TICK: Duration = Duration::from_millis(2);
const JOBS_A_PIPELINE: usize = 512;

enum Link {
    Down,
    Opening(BoxFuture<'static, Result<Connection, StoreError>>),
    Up(Connection),
}

pub(super) struct Worker<P: Protocol> {
    protocol: Arc<P>,
    router: Arc<Router<P::Call>>,
    node: Arc<Node<P::Call>>,
    link: Link,
    dialect: Dialect,
    breaker: Breaker,
    /// The breaker was last opened for want of an answer, and not by an error.
    is_only_late: bool,
    /// The limiter has been told that the node can be reached, and there has been no break since.
    is_announced: bool,
    /// Collected and not yet sent.
    staged: Vec<Job<P::Call>>,
    /// Sent, oldest first, which is the order of the replies.
    flights: VecDeque<Flight<P>>,
    /// The last look, if jobs were waiting on Redis then.
    waiting_since: Option<Instant>,
    timer: Pin<Box<Sleep>>,
    probes: Probes,
}

impl<P: Protocol> Worker<P> {
    pub(super) fn new(
        protocol: Arc<P>,
        router: Arc<Router<P::Call>>,
        node: Arc<Node<P::Call>>,
    ) -> Self {
        let now = Instant::now();
        Self {
            dialect: Dialect::UNKNOWN,
            protocol,
            router,
            node,
            link: Link::Down,
            breaker: Breaker::new(now),
            is_only_late: false,
            is_announced: false,
            staged: Vec::new(),
            flights: VecDeque::new(),
            waiting_since: None,
            timer: Box::pin(tokio::time::sleep_until(now)),
            probes: Probes::default(),
        }
    }

    pub(super) async fn run(mut self) {
        // Unconstrained, or tokio could hide a reply to make the task yield.
        tokio::task::unconstrained(std::future::poll_fn(|cx| self.look(cx))).await;
    }

    fn look(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.router.liveness.note_look();
        if self.router.liveness.is_given_up() {
            return Poll::Ready(());
        }
        let now = Instant::now();
        let step = (self.router.settings.timeout / 10).max(2 * TICK);
        let waited = self.waiting_since.map_or(Duration::ZERO, |since| (now - since).min(step));
        self.receive(cx, now, waited);
        self.expire(now, waited);
        self.node.collect(&mut self.staged);
        self.tend_link(cx, now);
        while self.send(now) {
            self.receive(cx, now, Duration::ZERO);
        }

        let busy = !self.staged.is_empty() || self.flights.iter().any(Flight::is_awaited);
        self.waiting_since = busy.then_some(now);
        if !self.node.park(cx.waker(), busy, self.staged.len()) && !busy {
            return Poll::Ready(());
        }
        let wake_at = match (&self.link, self.flights.front()) {
            _ if busy => now + TICK,
            (_, Some(oldest)) => oldest.sent_at + self.router.settings.connector.timeout,
            (Link::Opening(_), _) => return Poll::Pending,
            _ => self.breaker.next_probe(),
        };
        // Waking early is harmless, and cheaper than moving the timer for every call.
        if self.timer.is_elapsed() || wake_at < self.timer.deadline() {
            self.timer.as_mut().reset(wake_at);
        }
        if self.timer.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn receive(&mut self, cx: &mut Context<'_>, now: Instant, waited: Duration) {
        let Link::Up(connection) = &mut self.link else { return };
        let closed = connection.poll_io(cx).is_ready();
        while let Some(reply) = self.flights.front_mut().and_then(|oldest| oldest.replies.take()) {
            let values = match reply {
                Ok(values) => values,
                Err(error) => return self.disconnect(lost(&error), now),
            };
            if let Some(mut flight) = self.flights.pop_front() {
                flight.jobs.iter_mut().for_each(|job| job.waited += waited);
                self.land(flight, values, now);
            }
        }
        if closed {
            self.disconnect(lost(&"closed by the server"), now);
        }
    }

    fn land(&mut self, flight: Flight<P>, values: Vec<Value>, now: Instant) {
        let Flight { mut jobs, packing, sent_at, .. } = flight;
        let (from, connection) = (&self.node.address, self.node.connection());
        let arrival = Arrival { values, from, round_trip: sent_at.elapsed(), connection };
        telemetry::redis_call(arrival.round_trip);
        let mut refusals = self.protocol.unpack(packing, &mut jobs, arrival, &mut self.dialect);
        if jobs.iter().any(|job| job.was_answered_within(self.router.settings.timeout)) {
            self.breaker.answered();
        }
        if jobs.iter().any(Job::is_passed_probe) {
            self.recover(now);
        }
        if refusals.is_empty() {
            return self.note_answer();
        }
        let mut failure = None;
        refusals.sort_by_key(|(index, _)| *index);
        // What is sent again goes ahead of what has queued since.
        let newer = std::mem::take(&mut self.staged);
        let mut refusals = refusals.into_iter().peekable();
        for (index, job) in jobs.into_iter().enumerate() {
            if let Some((_, refusal)) = refusals.next_if(|(refused, _)| *refused == index) {
                failure = self.bounce(job, refusal, now).or(failure);
            }
        }
        self.staged.extend(newer);
        if let Some(error) = failure {
            self.refused(error, now);
        }
    }

    fn note_answer(&mut self) {
        if self.breaker.is_open() && self.is_only_late {
            self.router.set_reach(&self.node, Reach::Slow);
        }
        if !self.is_announced && self.node.reach() != Reach::Down {
            self.is_announced = true;
            self.router.settings.board.note_connected();
        }
    }

    fn refused(&mut self, error: StoreError, now: Instant) {
        telemetry::redis_error(error.fault);
        match error.fault {
            Fault::TryAgain => {}
            // Only a new connection brings new credentials, or the name's new address.
            Fault::Auth | Fault::NoPerm | Fault::ReadOnly => {
                self.trip(error.clone(), now);
                self.drop_link(&error);
            }
            _ => self.trip(error, now),
        }
    }

    fn expire(&mut self, now: Instant, waited: Duration) {
        let timeout = self.router.settings.timeout;
        let mut strikes = 0;
        for job in &mut self.staged {
            if job.wait(waited) {
                job.refuse(silent(timeout));
                strikes = 1;
            }
        }
        self.staged.retain(Job::is_awaited);
        for flight in &mut self.flights {
            for job in &mut flight.jobs {
                if job.wait(waited) {
                    job.stop_waiting(silent(timeout));
                    strikes += usize::from(!flight.late);
                    flight.late = true;
                }
            }
        }
        for _ in 0..strikes {
            self.strike(silent(timeout), now);
        }
        let patience = self.router.settings.connector.timeout;
        let is_hopeless = |flight: &Flight<P>| {
            now - flight.sent_at >= patience && (self.breaker.is_open() || !flight.is_awaited())
        };
        if self.flights.front().is_some_and(is_hopeless) {
            self.trip(silent(patience), now);
            self.drop_link(&silent(patience));
        }
    }

    fn tend_link(&mut self, cx: &mut Context<'_>, now: Instant) {
        if now >= self.breaker.next_probe() && !self.router.settings.board.is_in_use() {
            self.breaker.rest(now);
        }
        let due = now >= self.breaker.next_probe();
        if matches!(self.link, Link::Down) && (due || !self.breaker.is_open()) {
            let (router, node) = (self.router.clone(), self.node.clone());
            let opening =
                async move { router.settings.connector.connect_for_long(&node.address).await };
            self.link = Link::Opening(opening.boxed());
        }
        if let Link::Opening(opening) = &mut self.link {
            match opening.poll_unpin(cx) {
                Poll::Pending => return,
                Poll::Ready(Ok(connection)) => {
                    self.link = Link::Up(connection);
                    self.breaker.probe_now(now);
                }
                Poll::Ready(Err(error)) => {
                    self.link = Link::Down;
                    telemetry::redis_error(error.fault);
                    self.trip(error, now);
                    return self.breaker.probing(now, self.router.settings.clock.since_epoch());
                }
            }
        }
        if matches!(self.link, Link::Up(_))
            && (self.flights.is_empty() || self.node.reach() == Reach::Slow)
            && now >= self.breaker.next_probe()
        {
            self.breaker.probing(now, self.router.settings.clock.since_epoch());
            let probe = self.probes.next(&*self.protocol, &self.router.routes(), &self.node);
            self.staged.push(Job::probe(probe, self.router.settings.timeout));
        }
    }

    /// Queues the staged jobs on the connection, if it is time to. Says whether it did.
    fn send(&mut self, now: Instant) -> bool {
        let Link::Up(connection) = &self.link else { return false };
        // A call that outlasts a tick is not waited for: on a slow link, the
        // queue and the call would not both fit the timeout.
        let overdue = self.flights.back().is_none_or(|last| now - last.sent_at >= TICK);
        let due = if overdue { !self.staged.is_empty() } else { self.staged.len() >= FULL_BATCH };
        if !due || self.flights.len() >= MAX_IN_FLIGHT {
            return false;
        }
        let jobs: Vec<_> = self.staged.drain(..self.staged.len().min(JOBS_A_PIPELINE)).collect();
        self.dialect.sharing = self.router.routes().sharing;
        let (pipeline, packing) = self.protocol.pack(&jobs, &mut self.dialect);
        let replies = connection.send(pipeline);
        self.flights.push_back(Flight { jobs, packing, replies, sent_at: now, late: false });
        true
    }

    /// Calls in flight may have run, so they are lost, and not sent again from here.
    fn drop_link(&mut self, error: &StoreError) {
        for mut job in self.flights.drain(..).flat_map(|flight| flight.jobs) {
            job.lose(error.clone());
        }
        self.link = Link::Down;
        if self.breaker.is_open() {
            self.router.set_reach(&self.node, Reach::Down);
            self.refuse_unsent(error, |_| true);
        }
        self.note_break();
    }

    /// The server may restart or be replaced before it answers again.
    fn note_break(&mut self) {
        self.node.note_break();
        self.dialect = self.dialect.after_break();
        self.is_announced = false;
    }

    /// A server closes idle connections too, so a loss is only a strike, and only if it cost a call.
    fn disconnect(&mut self, error: StoreError, now: Instant) {
        if !self.flights.is_empty() {
            self.strike(error.clone(), now);
        }
        self.drop_link(&error);
    }

    fn strike(&mut self, error: StoreError, now: Instant) {
        telemetry::redis_error(error.fault);
        if self.breaker.strike() {
            self.trip(error, now);
        }
    }

    fn trip(&mut self, error: StoreError, now: Instant) {
        let was_open = self.breaker.is_open();
        self.breaker.trip(now);
        self.is_only_late = error.fault == Fault::Timeout && matches!(self.link, Link::Up(_));
        let is_slow = self.is_only_late && self.node.reach() == Reach::Slow;
        if !is_slow {
            self.router.set_reach(&self.node, Reach::Down);
            self.is_announced = false;
        }
        if !self.is_only_late && !was_open {
            // Behind a proxy, an error is all that shows of a failover.
            self.note_break();
        }
        self.router.report(&self.node, Err(error.clone()));
        self.refuse_unsent(&error, |job| !(is_slow && job.is_patient));
        let sent = self.flights.iter_mut().flat_map(|flight| &mut flight.jobs);
        sent.filter(|job| !job.is_patient).for_each(|job| job.stop_waiting(error.clone()));
        if !was_open {
            self.router.request_refresh();
        }
    }

    fn refuse_unsent(&mut self, error: &StoreError, is_refused: impl Fn(&Job<P::Call>) -> bool) {
        self.node.collect(&mut self.staged);
        self.staged
            .extract_if(.., |job| is_refused(job))
            .for_each(|mut job| job.refuse(error.clone()));
    }

    fn recover(&mut self, now: Instant) {
        self.breaker.probe_passed(now);
        self.router.set_reach(&self.node, Reach::Up);
        self.router.report(&self.node, Ok(()));
    }
}

impl<P: Protocol> Drop for Worker<P> {
    fn drop(&mut self) {
        self.node.close();
        if std::thread::panicking() {
            // The refresh gives the node a new worker.
            self.router.request_refresh();
        }
        self.refuse_unsent(&unavailable(), |_| true);
    }
}
