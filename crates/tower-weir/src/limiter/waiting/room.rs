//! The bound on requests that wait for tokens, shared fairly.
//!
//! While there is room anyone may have it. Once it is full, a newcomer takes the
//! seat of the newest request of the client that has the most, unless that would
//! only make the newcomer's client the one with the most.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::store::{ClientId, Prehashed};

pub(crate) struct WaitingRoom {
    capacity: usize,
    /// Changed under the lock, and read without it.
    taken: AtomicUsize,
    seats: Mutex<Seats>,
}

#[derive(Default)]
struct Seats {
    /// By order of arrival. Dropping a sender turns its request out.
    by_client: HashMap<ClientId, BTreeMap<u64, oneshot::Sender<()>>, Prehashed>,
    /// Each client with its number of seats.
    ranking: BTreeSet<(usize, ClientId)>,
    arrivals: u64,
}

struct Seat<'a> {
    room: &'a WaitingRoom,
    client: ClientId,
    number: u64,
    turned_out: oneshot::Receiver<()>,
}

impl WaitingRoom {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, taken: AtomicUsize::new(0), seats: Mutex::default() }
    }

    pub(crate) fn has_seat_for(&self, client: impl FnOnce() -> ClientId) -> bool {
        !self.is_full() || self.seats.lock().displaced_by(client()).is_some()
    }

    /// Waits for `time`. Says whether it could: there was a seat, and it was not taken away.
    pub(crate) async fn wait(&self, client: ClientId, time: Duration) -> bool {
        let Some(mut seat) = self.enter(client) else { return false };
        tokio::select! {
            biased;
            () = tokio::time::sleep(time) => true,
            _ = &mut seat.turned_out => false,
        }
    }

    fn is_full(&self) -> bool {
        self.taken.load(Relaxed) >= self.capacity
    }

    fn enter(&self, client: ClientId) -> Option<Seat<'_>> {
        let mut seats = self.seats.lock();
        if self.is_full() {
            let heaviest = seats.displaced_by(client)?;
            seats.change(heaviest, BTreeMap::pop_last);
        } else {
            self.taken.fetch_add(1, Relaxed);
        }
        seats.arrivals += 1;
        let number = seats.arrivals;
        let (sender, turned_out) = oneshot::channel();
        seats.change(client, |own| own.insert(number, sender));
        Some(Seat { room: self, client, number, turned_out })
    }
}

impl Seats {
    /// The client that is to give up a seat to `newcomer`.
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

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut seats = self.room.seats.lock();
        let was_seated = seats.change(self.client, |own| own.remove(&self.number)).is_some();
        if was_seated {
            self.room.taken.fetch_sub(1, Relaxed);
        }
    }
}
