//! The bound on requests that wait, shared fairly.
//!
//! While there is room anyone may have it. Once it is full, a newcomer takes the
//! room of the newest request of the client that has the most, unless that would
//! only make the newcomer's client the one with the most.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::store::{ClientId, Prehashed};

pub(crate) struct WaitingRoom {
    capacity: usize,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    /// By order of arrival. Dropping a sender turns its request out.
    by_client: HashMap<ClientId, BTreeMap<u64, oneshot::Sender<()>>, Prehashed>,
    /// Each client with its number of waiters.
    ranking: BTreeSet<(usize, ClientId)>,
    arrivals: u64,
    taken: usize,
    is_closed: bool,
}

/// One waiter's part of the room.
pub(super) struct Pass<'a> {
    room: &'a WaitingRoom,
    client: ClientId,
    number: u64,
    turned_out: oneshot::Receiver<()>,
}

impl WaitingRoom {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, waiters: Mutex::default() }
    }

    /// Turns every waiter out, and lets in no more.
    pub(crate) fn close(&self) {
        *self.waiters.lock() = Waiters { is_closed: true, ..Waiters::default() };
    }

    pub(super) fn is_closed(&self) -> bool {
        self.waiters.lock().is_closed
    }

    pub(super) fn enter(&self, client: ClientId) -> Option<Pass<'_>> {
        let mut waiters = Some(self.waiters.lock()).filter(|waiters| !waiters.is_closed)?;
        if waiters.taken >= self.capacity {
            let heaviest = waiters.displaced_by(client)?;
            waiters.change(heaviest, BTreeMap::pop_last);
        } else {
            waiters.taken += 1;
        }
        waiters.arrivals += 1;
        let number = waiters.arrivals;
        let (sender, turned_out) = oneshot::channel();
        waiters.change(client, |own| own.insert(number, sender));
        Some(Pass { room: self, client, number, turned_out })
    }
}

impl Pass<'_> {
    /// Its place in the order of arrival.
    pub(super) fn number(&self) -> u64 {
        self.number
    }

    /// Ends if it has to make room for another client, or the room closes.
    pub(super) async fn turned_out(&mut self) {
        let _ = (&mut self.turned_out).await;
    }
}

impl Waiters {
    /// The client that is to make room for `newcomer`.
    fn displaced_by(&self, newcomer: ClientId) -> Option<ClientId> {
        let own = self.by_client.get(&newcomer).map_or(0, BTreeMap::len);
        let (most, heaviest) = self.ranking.last()?;
        (*most > own + 1).then_some(*heaviest)
    }

    fn change<T>(
        &mut self,
        client: ClientId,
        change: impl FnOnce(&mut BTreeMap<u64, oneshot::Sender<()>>) -> T,
    ) -> T {
        let own = self.by_client.entry(client).or_default();
        self.ranking.remove(&(own.len(), client));
        let result = change(own);
        if own.is_empty() {
            self.by_client.remove(&client);
        } else {
            self.ranking.insert((own.len(), client));
        }
        result
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let mut waiters = self.room.waiters.lock();
        let was_waiting = waiters.change(self.client, |own| own.remove(&self.number)).is_some();
        waiters.taken -= usize::from(was_waiting);
    }
}
