//! The requests of this process that hold places, or are asking for one. No I/O.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

use super::others::Others;
use crate::{
    bucket::{Action, Micros, Move, Op, Quota, Timestamp, Turn},
    store::{BucketId, Digest, Group, Name},
};

/// However long the lease, holders that Redis has lost are back within this.
const LONGEST_RENEWAL: Micros = Micros::SECOND.times(5);

/// One holder's place in Redis.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    pub(super) bucket: BucketId,
    pub(super) holder: u64,
    pub(super) digest: Digest,
    pub(super) name: Name,
    pub(super) quota: Quota,
    pub(super) turn: Option<Turn>,
    /// When its request ended, if it has.
    pub(super) left_at: Timestamp,
}

impl Lease {
    pub(super) fn group(&self, step: Move) -> Group {
        let op =
            Op::new(self.quota, Action::Place { holder: self.holder, step, turn: self.turn }, 1);
        Group::of_one(self.digest, None, self.name.clone(), op)
    }

    /// Whether Redis may still have it, though its request has ended.
    fn may_linger(&self, now: Timestamp) -> bool {
        now < self.left_at + self.quota.period
    }

    fn next_renewal(&self, now: Timestamp) -> Timestamp {
        now + (self.quota.period / 3).min(LONGEST_RENEWAL)
    }
}

struct Holder {
    /// `None` without Redis.
    lease: Option<Lease>,
    stage: Stage,
    rank: Rank,
    /// Redis may have a lease for it.
    may_be_stored: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Asking,
    Holding { renew_at: Timestamp },
}

/// One bucket's holders. It lasts as long as they do.
#[derive(Default)]
struct Room {
    holders: BTreeMap<u64, Holder>,
    holding: u64,
    by_rank: BTreeMap<Rank, Tally>,
}

/// A client and a tier. Without shares and priorities all holders have the same.
pub(super) type Rank = (u32, u8);

#[derive(Default)]
struct Tally {
    /// Those that are asking too.
    holders: u64,
    holding: u64,
}

/// The places that a request which is decided here finds taken.
pub(super) struct Taken {
    pub(super) here: u64,
    /// Those of them that its own client has.
    pub(super) by_its_client: u64,
    pub(super) elsewhere: u64,
}

impl Room {
    fn admit(&mut self, number: u64, renew_at: impl FnOnce(&Holder) -> Timestamp) {
        let Some(holder) = self.holders.get_mut(&number) else { return };
        holder.stage = Stage::Holding { renew_at: renew_at(holder) };
        self.holding += 1;
        self.by_rank.entry(holder.rank).or_default().holding += 1;
    }
}

/// Each holder belongs to a request in flight, which bounds their number.
pub(crate) struct Holders {
    state: Mutex<State>,
    others: Others,
    most_departures: usize,
}

struct State {
    rooms: BTreeMap<BucketId, Room>,
    last_holder: u64,
    /// Holders that have left, and that Redis has yet to be sent.
    departures: VecDeque<Lease>,
    /// Those that are on their way, by holder. The task that waits for them may be dropped.
    departing: BTreeMap<u64, Lease>,
    /// Those that it has been sent. An older state of Redis would have their leases.
    departed: VecDeque<Lease>,
}

impl Holders {
    /// Holders are numbered on from `first`. `capacity` bounds what outlives them.
    pub(crate) fn new(first: u64, capacity: usize) -> Self {
        let state = State {
            rooms: BTreeMap::new(),
            last_holder: first,
            departures: VecDeque::new(),
            departing: BTreeMap::new(),
            departed: VecDeque::new(),
        };
        let others = Others::new(capacity);
        Self { state: Mutex::new(state), others, most_departures: capacity }
    }

    /// The places of `bucket` that this process holds.
    pub(crate) fn holding(&self, bucket: BucketId) -> u64 {
        self.state.lock().rooms.get(&bucket).map_or(0, |room| room.holding)
    }

    /// Whether `places` look taken, by the others and by those here that hold or are asking.
    pub(crate) fn looks_full(&self, bucket: BucketId, places: u64, now: Timestamp) -> bool {
        let own = self.state.lock().rooms.get(&bucket).map_or(0, |room| room.holders.len());
        own as u64 + self.others.holding(bucket, now) >= places
    }

    /// Adds a holder that is asking, unless `most` of its `rank` are holding or asking already.
    pub(super) fn ask(
        &self,
        bucket: BucketId,
        rank: Rank,
        most: u64,
        lease: impl FnOnce(u64) -> Option<Lease>,
    ) -> Option<u64> {
        let mut state = self.state.lock();
        let alike = state.rooms.get(&bucket).and_then(|room| room.by_rank.get(&rank));
        if alike.map_or(0, |tally| tally.holders) >= most {
            return None;
        }
        let number = state.last_holder.wrapping_add(1);
        state.last_holder = number;
        let holder =
            Holder { lease: lease(number), stage: Stage::Asking, rank, may_be_stored: false };
        let room = state.rooms.entry(bucket).or_default();
        room.holders.insert(number, holder);
        room.by_rank.entry(rank).or_default().holders += 1;
        Some(number)
    }

    /// The holder's lease, for a call that may store it.
    pub(super) fn send(&self, bucket: BucketId, number: u64) -> Option<Lease> {
        let mut state = self.state.lock();
        let holder = state.rooms.get_mut(&bucket)?.holders.get_mut(&number)?;
        holder.may_be_stored = true;
        holder.lease.clone()
    }

    /// Takes in Redis's answer to an asking holder, which left `used` places taken.
    pub(super) fn note_answer(
        &self,
        bucket: BucketId,
        number: u64,
        used: u64,
        admitted: bool,
        now: Timestamp,
    ) {
        let mut state = self.state.lock();
        let Some(room) = state.rooms.get_mut(&bucket) else { return };
        self.others.note(bucket, used.saturating_sub(room.holding + u64::from(admitted)), now);
        let Some(holder) = room.holders.get_mut(&number) else { return };
        holder.may_be_stored = admitted;
        if admitted {
            room.admit(number, |it| it.lease.as_ref().map_or(now, |lease| lease.next_renewal(now)));
        }
    }

    /// Admits an asking holder without Redis, if `admits` does.
    pub(super) fn decide(
        &self,
        bucket: BucketId,
        number: u64,
        now: Timestamp,
        admits: impl FnOnce(Taken) -> bool,
    ) {
        let mut state = self.state.lock();
        let Some(room) = state.rooms.get_mut(&bucket) else { return };
        let Some(&Holder { rank: (client, _), .. }) = room.holders.get(&number) else { return };
        let own = room.by_rank.range((client, 0)..=(client, u8::MAX)).map(|(_, it)| it.holding);
        let (by_its_client, elsewhere) = (own.sum(), self.others.holding(bucket, now));
        if admits(Taken { here: room.holding, by_its_client, elsewhere }) {
            room.admit(number, |_| now);
        }
    }

    /// Forgets a holder. Says whether it had a place, and gives its lease if Redis must be told.
    pub(super) fn remove(&self, bucket: BucketId, number: u64) -> Option<(bool, Option<Lease>)> {
        let mut state = self.state.lock();
        let room = state.rooms.get_mut(&bucket)?;
        let holder = room.holders.remove(&number)?;
        let (held, tally) =
            (u64::from(holder.stage != Stage::Asking), room.by_rank.get_mut(&holder.rank)?);
        room.holding -= held;
        (tally.holders, tally.holding) = (tally.holders - 1, tally.holding - held);
        if tally.holders == 0 {
            room.by_rank.remove(&holder.rank);
        }
        if room.holders.is_empty() {
            state.rooms.remove(&bucket);
        }
        Some((held > 0, holder.lease.filter(|_| holder.may_be_stored)))
    }

    pub(super) fn has(&self, lease: &Lease) -> bool {
        self.state
            .lock()
            .rooms
            .get(&lease.bucket)
            .is_some_and(|room| room.holders.contains_key(&lease.holder))
    }
}

/// Renewals and departures.
impl Holders {
    pub(super) fn is_idle(&self, now: Timestamp) -> bool {
        let mut state = self.state.lock();
        let run_out = state.departed.iter().take_while(|lease| !lease.may_linger(now)).count();
        state.departed.drain(..run_out);
        state.rooms.is_empty() && state.departures.is_empty()
    }

    pub(crate) fn has_departures(&self) -> bool {
        let state = self.state.lock();
        !state.departures.is_empty() || !state.departing.is_empty()
    }

    /// Up to `most` leases that are due, the longest overdue first. They are then taken as renewed.
    pub(super) fn take_due(
        &self,
        now: Timestamp,
        most: usize,
        is_reachable: impl Fn(&Digest) -> bool,
    ) -> Vec<Lease> {
        let mut state = self.state.lock();
        let holders = state.rooms.values_mut().flat_map(|room| room.holders.values_mut());
        let is_ready = |holder: &&mut Holder| {
            holder.renew_at() <= now
                && holder.lease.as_ref().is_some_and(|lease| is_reachable(&lease.digest))
        };
        let mut due: Vec<_> = holders.filter(is_ready).collect();
        if due.len() > most {
            due.select_nth_unstable_by_key(most, |holder| holder.renew_at());
            due.truncate(most);
        }
        due.into_iter().filter_map(|holder| holder.renew(now)).collect()
    }

    /// Has a lease renewed by `then` at the latest.
    pub(super) fn renew_by(&self, lease: &Lease, then: Timestamp) {
        let mut state = self.state.lock();
        let room = state.rooms.get_mut(&lease.bucket);
        if let Some(holder) = room.and_then(|room| room.holders.get_mut(&lease.holder)) {
            holder.renew_by(then);
        }
    }

    /// Has every lease renewed, and every departure sent again.
    pub(super) fn repeat_all(&self, now: Timestamp) {
        let State { rooms, departures, departing, departed, .. } = &mut *self.state.lock();
        let holders = rooms.values_mut().flat_map(|room| room.holders.values_mut());
        holders.for_each(|holder| holder.renew_by(now));
        let sent = departed.drain(..).chain(std::mem::take(departing).into_values());
        sent.for_each(|lease| self.push_bounded(departures, lease));
    }

    pub(super) fn note_departing(&self, leases: &[Lease]) {
        self.state.lock().departing.extend(leases.iter().map(|it| (it.holder, it.clone())));
    }

    /// Ends [that](Self::note_departing), whatever the answer was.
    pub(super) fn note_word_of_departure(&self, holder: u64) {
        self.state.lock().departing.remove(&holder);
    }

    pub(super) fn queue_departure(&self, lease: Lease) {
        self.push_bounded(&mut self.state.lock().departures, lease);
    }

    pub(super) fn note_departed(&self, lease: Lease) {
        self.push_bounded(&mut self.state.lock().departed, lease);
    }

    /// Beyond the bound the oldest is forgotten, whose lease is the first to run out.
    fn push_bounded(&self, leases: &mut VecDeque<Lease>, lease: Lease) {
        if leases.len() >= self.most_departures {
            leases.pop_front();
        }
        leases.push_back(lease);
    }

    /// Takes out up to `most` departures that can be sent. Those that have run out are forgotten.
    pub(super) fn take_departures(
        &self,
        now: Timestamp,
        most: usize,
        is_reachable: impl Fn(&Digest) -> bool,
    ) -> Vec<Lease> {
        let mut taken = Vec::new();
        self.state.lock().departures.retain(|lease| {
            let is_taken =
                lease.may_linger(now) && taken.len() < most && is_reachable(&lease.digest);
            if is_taken {
                taken.push(lease.clone());
            }
            lease.may_linger(now) && !is_taken
        });
        taken
    }
}

impl Holder {
    fn renew_at(&self) -> Timestamp {
        match self.stage {
            Stage::Asking => Timestamp::NEVER,
            Stage::Holding { renew_at } => renew_at,
        }
    }

    fn renew(&mut self, now: Timestamp) -> Option<Lease> {
        let lease = self.lease.clone()?;
        self.stage = Stage::Holding { renew_at: lease.next_renewal(now) };
        self.may_be_stored = true;
        Some(lease)
    }

    fn renew_by(&mut self, then: Timestamp) {
        if let Stage::Holding { renew_at } = &mut self.stage {
            *renew_at = then.min(*renew_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::store::ClientIds;

    #[test]
    fn when_more_are_due_than_can_be_renewed_they_take_turns() {
        let (holders, name) = (Holders::new(0, 10), Name::unchecked("streams"));
        let bucket = ClientIds::keyed(1, 2).of(b"ada").bucket(&name);
        let (digest, quota) = (Digest::of_bits(&[0; 16]), Quota::concurrent(6));
        for _ in 0..6 {
            let lease = |holder| {
                Some(Lease {
                    bucket,
                    holder,
                    digest,
                    name: name.clone(),
                    quota,
                    left_at: Timestamp(0),
                    turn: None,
                })
            };
            let number = holders.ask(bucket, (0, 0), 6, lease).unwrap();
            holders.decide(bucket, number, Timestamp(0), |_| true);
        }
        let rounds = (1..=3).map(|round| Timestamp(0) + LONGEST_RENEWAL * round);
        let renewed = rounds.flat_map(|now| holders.take_due(now, 2, |_| true));
        assert_eq!(renewed.map(|lease| lease.holder).collect::<HashSet<_>>().len(), 6);
    }
}
