//! The order in which the requests that wait for one bucket ask for it. No I/O and no clock.
//!
//! A higher priority goes first. Within a priority each client has a lane, in its order of arrival,
//! and the lanes take turns by their weights. So a client's flood holds up only that client.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    bucket::Timestamp,
    store::{BucketId, ClientId, Name, Prehashed},
};

const HINTS: usize = 256;
/// How far a lane of weight 1 moves back with each turn.
const ROUND: u64 = 1 << 20;
/// Of more lanes in one tier, this many stand for all when a wait is worked out.
const SAMPLE: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Standing {
    pub(super) tier: u8,
    pub(super) client: ClientId,
    pub(super) weight: u16,
    /// The store itself puts light clients before heavy ones.
    pub(super) is_fair: bool,
    /// Once it has waited, its place in the order of arrival.
    pub(super) number: Option<u64>,
    /// It is this queue that has called it.
    pub(super) has_its_turn: bool,
}

/// Each waiter has a pass of the room, which bounds all of this.
pub(crate) struct Queues {
    /// How many queues there are for each part of the buckets, so that most checks need no lock.
    hints: [AtomicU32; HINTS],
    /// The same of the waiters for each part of the limits, so that one limit's waiters slow no other.
    waiters: [AtomicU32; HINTS],
    all: Mutex<HashMap<BucketId, Queue, Prehashed>>,
}

#[derive(Default)]
pub(super) struct Queue {
    tiers: BTreeMap<u8, Tier>,
    /// The tokens of those that have left their lanes to ask.
    pub(super) asking: u64,
    /// The places that are thought to be free.
    pub(super) free: u64,
    /// Nobody asks before this, but for a place that is thought to be free.
    pub(super) next_try: Timestamp,
    pub(super) last_served: Timestamp,
}

#[derive(Default)]
struct Tier {
    lanes: HashMap<ClientId, Lane, Prehashed>,
    order: BTreeSet<(Position, ClientId)>,
}

/// A round, and a place in the order of arrival.
type Position = (u64, u64);

#[derive(Default)]
struct Lane {
    position: Position,
    tokens: u64,
    /// By their order of arrival.
    waiters: BTreeMap<u64, Entry>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) cost: u64,
    pub(super) weight: u16,
    /// Its client is light, and it has asked a store that keeps no claims.
    pub(super) claims_here: bool,
    pub(super) wake: Arc<Notify>,
}

impl Queues {
    pub(crate) fn new() -> Self {
        Self {
            hints: [const { AtomicU32::new(0) }; HINTS],
            waiters: [const { AtomicU32::new(0) }; HINTS],
            all: Mutex::default(),
        }
    }

    #[inline]
    pub(crate) fn may_have(&self, limit: &Name, id: BucketId) -> bool {
        self.waiters_of(limit).load(Relaxed) > 0 && self.hint(id).load(Relaxed) > 0
    }

    #[inline]
    pub(super) fn waiters_of(&self, limit: &Name) -> &AtomicU32 {
        &self.waiters[limit.stored_hash() as usize % HINTS]
    }

    /// The tokens that a check must leave for those that are waiting.
    pub(crate) fn must_leave(&self, id: BucketId, standing: &Standing) -> u64 {
        let all = self.all.lock();
        let Some(queue) = all.get(&id) else { return 0 };
        let has_a_lane = |tier: &Tier| tier.lanes.contains_key(&standing.client);
        let Some((tier, first, entry)) = queue.first() else {
            return if standing.number.is_some() || standing.is_fair { 0 } else { queue.asking };
        };
        let goes_before = match standing.number {
            Some(_) if standing.is_fair => false,
            Some(_) if standing.has_its_turn => tier < standing.tier,
            // It comes from another queue, or its time is up.
            Some(number) => (tier, first) < (standing.tier, number),
            None if standing.is_fair
                && !queue.tiers.get(&standing.tier).is_some_and(has_a_lane) =>
            {
                entry.claims_here && tier <= standing.tier
            }
            None => return queue.ahead_of(standing),
        };
        if goes_before { entry.cost } else { 0 }
    }

    /// The tokens that would be served before a request that joins the queue now.
    pub(super) fn ahead_of(&self, id: BucketId, standing: &Standing) -> u64 {
        self.all.lock().get(&id).map_or(0, |queue| queue.ahead_of(standing))
    }

    pub(crate) fn note_free_place(&self, id: BucketId) {
        if self.hint(id).load(Relaxed) > 0 {
            self.change(id, |queue| queue.free += 1);
        }
    }

    /// Gives a check that does not wait one of the free places, if the waiters leave any.
    pub(crate) fn take_spare_place(&self, id: BucketId) -> bool {
        let mut all = self.all.lock();
        let Some(queue) = all.get_mut(&id) else { return true };
        let waiting: u64 = queue.tiers.values().map(|tier| tier.estimate(|lane| lane.tokens)).sum();
        let is_spare = queue.free > waiting;
        queue.free -= u64::from(is_spare);
        is_spare
    }

    pub(super) fn read<T>(&self, id: BucketId, read: impl FnOnce(&Queue) -> T) -> Option<T> {
        self.all.lock().get(&id).map(read)
    }

    /// Changes a queue, and then wakes whoever is first in it. An empty one is forgotten.
    pub(super) fn change<T>(&self, id: BucketId, change: impl FnOnce(&mut Queue) -> T) -> T {
        let mut all = self.all.lock();
        let queue = all.entry(id).or_insert_with(|| {
            self.hint(id).fetch_add(1, Relaxed);
            Queue::default()
        });
        let result = change(queue);
        if let Some((.., first)) = queue.first() {
            first.wake.notify_one();
        } else if queue.asking == 0 {
            all.remove(&id);
            self.hint(id).fetch_sub(1, Relaxed);
        }
        result
    }

    #[inline]
    fn hint(&self, id: BucketId) -> &AtomicU32 {
        &self.hints[id.bits() % HINTS]
    }
}

impl Queue {
    /// The tier, the number and the entry of the next to ask.
    pub(super) fn first(&self) -> Option<(u8, u64, &Entry)> {
        let (number_of_tier, tier) = self.tiers.first_key_value()?;
        let (number, entry) = tier.lanes.get(&tier.order.first()?.1)?.waiters.first_key_value()?;
        Some((*number_of_tier, *number, entry))
    }

    /// Adds a waiter. If it `is_next`, its lane goes to the front: back to the round in which it was
    /// `called`, if it was. A new lane otherwise goes in the next round.
    pub(super) fn push(
        &mut self,
        standing: &Standing,
        number: u64,
        entry: Entry,
        (is_next, called): (bool, Option<u64>),
    ) {
        let tier = self.tiers.entry(standing.tier).or_default();
        let first = tier.order.first().map(|((round, _), _)| *round);
        let round = first.into_iter().chain(called.filter(|_| is_next)).min().unwrap_or(0);
        let lane = tier.lanes.entry(standing.client).or_default();
        if is_next || lane.waiters.is_empty() {
            tier.order.remove(&(lane.position, standing.client));
            lane.position = (if is_next { round } else { round + entry.step() }, number);
            tier.order.insert((lane.position, standing.client));
        }
        lane.tokens = lane.tokens.saturating_add(entry.cost);
        lane.waiters.insert(number, entry);
    }

    pub(super) fn round_of(&self, standing: &Standing) -> Option<u64> {
        Some(self.tiers.get(&standing.tier)?.lanes.get(&standing.client)?.position.0)
    }

    /// Takes a waiter out. If it `has_its_turn`, its lane moves back.
    pub(super) fn remove(&mut self, standing: &Standing, number: u64, has_its_turn: bool) {
        let Some(tier) = self.tiers.get_mut(&standing.tier) else { return };
        let Some(lane) = tier.lanes.get_mut(&standing.client) else { return };
        let Some(entry) = lane.waiters.remove(&number) else { return };
        lane.tokens = lane.tokens.saturating_sub(entry.cost);
        tier.order.remove(&(lane.position, standing.client));
        if let Some((next, next_entry)) = lane.waiters.first_key_value() {
            let step = if has_its_turn { next_entry.step() } else { 0 };
            lane.position = (lane.position.0 + step, *next);
            tier.order.insert((lane.position, standing.client));
        } else if tier.lanes.len() > 1 {
            tier.lanes.remove(&standing.client);
        } else {
            self.tiers.remove(&standing.tier);
        }
    }

    fn ahead_of(&self, standing: &Standing) -> u64 {
        let of_tier = |(number, tier): (&u8, &Tier)| match *number < standing.tier {
            true => tier.estimate(|lane| lane.tokens),
            false => tier.ahead_of(standing),
        };
        self.tiers.range(..=standing.tier).map(of_tier).fold(self.asking, u64::saturating_add)
    }
}

impl Tier {
    /// A newcomer waits for its own lane, and for as many turns of each other one.
    fn ahead_of(&self, standing: &Standing) -> u64 {
        let own = self.lanes.get(&standing.client);
        let turns = own.map_or(0, |lane| lane.waiters.len()) + 1;
        let rounds = turns as f64 / f64::from(standing.weight);
        let served_meanwhile = |lane: &Lane| {
            if own.is_some_and(|own| std::ptr::eq(own, lane)) {
                return 0;
            }
            let weight = lane.waiters.first_key_value().map_or(1, |(_, entry)| entry.weight);
            let part = (rounds * f64::from(weight)).floor() / lane.waiters.len() as f64;
            (lane.tokens as f64 * part.min(1.0)).round() as u64
        };
        self.estimate(served_meanwhile).saturating_add(own.map_or(0, |lane| lane.tokens))
    }

    /// A sum over all lanes.
    fn estimate(&self, tokens: impl Fn(&Lane) -> u64) -> u64 {
        let lanes = self.order.iter().take(SAMPLE).filter_map(|(_, client)| self.lanes.get(client));
        let sum = lanes.map(tokens).fold(0, u64::saturating_add);
        sum.saturating_mul(self.lanes.len() as u64) / self.lanes.len().clamp(1, SAMPLE) as u64
    }
}

impl Entry {
    fn step(&self) -> u64 {
        ROUND / u64::from(self.weight)
    }
}
