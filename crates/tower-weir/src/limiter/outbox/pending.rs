//! One bucket's changes, from when they are made until Redis acknowledges them.

use std::sync::Once;

use smallvec::SmallVec;
use tokio::sync::watch;

use super::{
    change::{Change, Kind},
    entry::Entry,
    refund::Refund,
    spent::{Cause, Spent},
};
use crate::{
    bucket::{Level, Micros, Quota, Skew, Time, Timestamp},
    error::Fault,
    limiter::cache::remembered::Reset,
    store::{Answer, BucketId, Digest, Group, Name, Numbered, Record},
    telemetry,
};

/// From this many on, changes are merged wherever that keeps the sum. Until then they keep their
/// order and their own times.
const MERGED_FROM: usize = 8;
/// Only refunds that lapse far apart, and changes under ever new schedules, cannot be
/// merged. Refunds get half of the room, so that they crowd out nothing that limits a client.
const MOST_CHANGES: usize = 256;
/// A link that keeps failing is sent no more at once.
const MOST_A_WRITE: usize = 32;
/// Before Redis has told its clock, no tokens have reached it. So any early time will do.
const UNDATED: Timestamp = Timestamp(0);

/// Times are on the process's clock, but for deadlines.
#[derive(Debug)]
pub(super) struct Pending {
    digest: Digest,
    name: Name,
    pub(super) entries: SmallVec<[Entry; 1]>,
    writes_in_flight: u8,
    /// All tokens that were spent before this time have been in a write. It is `UNDATED` until the
    /// first write, if Redis had not told its clock.
    unsent_since: Timestamp,
    /// The fallback has denied a request for it.
    has_denied: bool,
    /// When the queue has it due. `NEVER` if it is not queued.
    pub(super) due: Timestamp,
    /// Redis's clock, when the entries last changed.
    skew: Skew,
}

/// Making changes.
impl Pending {
    pub(super) fn name(&self) -> &Name {
        &self.name
    }

    pub(super) fn new(digest: Digest, name: Name, now: Timestamp, knows_clock: bool) -> Self {
        let (entries, writes_in_flight, has_denied) = Default::default();
        let unsent_since = if knows_clock { now } else { UNDATED };
        let (due, skew) = (Timestamp::NEVER, Skew(0));
        Self { digest, name, entries, writes_in_flight, unsent_since, has_denied, due, skew }
    }

    pub(super) fn digest(&self) -> &Digest {
        &self.digest
    }

    #[inline]
    pub(super) fn changes(&self) -> impl Iterator<Item = &Change> {
        self.entries.iter().map(|entry| &entry.change)
    }

    /// The level that was `seen`, after all these changes. See [`Change::applied`].
    #[inline]
    pub(super) fn level(&self, seen: Level, quota: &Quota, is_priced: bool, time: Time) -> Level {
        self.changes().fold(seen, |level, change| change.applied(level, quota, is_priced, time))
    }

    pub(super) fn note_denial(&mut self) {
        self.has_denied = true;
    }

    /// Adds a change that is not of spent tokens.
    pub(super) fn push(&mut self, mut change: Change, time: Time) {
        self.forget_lapsed(time);
        let mut absorbed = None;
        if self.entries.len() >= MERGED_FROM {
            // Moved to the end, it still follows the tokens that it gives back.
            let is_absorbed = |entry: &Entry| entry.is_unsent() && change.absorb(&entry.change);
            let index = self.entries.iter().rposition(is_absorbed);
            absorbed = index.map(|index| self.entries.remove(index));
        }
        let index = match change.kind {
            _ if !change.goes_first() => self.entries.len(),
            // A restore writes the count, so it follows a look at when that was last done.
            Kind::Restore(_) => self.changes().take_while(|change| change.goes_first()).count(),
            _ => 0,
        };
        let entry = match absorbed {
            Some(absorbed) => absorbed.replaced_by(change),
            None => Entry::new(change),
        };
        self.insert(index, entry);
    }

    /// Adds a vendor's `total`, if it is above what Redis is sure to have: `least`, and these changes.
    pub(super) fn raise_to(&mut self, total: Change, least: Level, time: Time) {
        if self.level(least, &total.quota, false, time).used < total.op(time).cost {
            self.push(total, time);
        }
    }

    /// Adds spent `tokens`, at their price, to a bucket that was last `seen` at this level.
    /// Gives how many of that cause are now unsent.
    pub(super) fn spend(
        &mut self,
        (cause, share, quota): (Cause, u32, &Quota),
        tokens: u64,
        seen: Level,
        time: Time,
    ) -> u64 {
        self.forget_lapsed(time);
        let is_long = self.entries.len() >= MERGED_FROM;
        let keeps_the_order = |entry: &&Entry| is_long || entry.change.spent().is_some();
        let is_alike = |entry: &Entry| {
            entry.is_unsent()
                && entry.change.spent().is_some_and(|it| (it.cause, it.share) == (cause, share))
                && (entry.change.quota == *quota
                    || (is_long && entry.change.quota.shares_count_with(quota)))
        };
        let from_the_end = self.entries.iter().rev().take_while(keeps_the_order).position(is_alike);
        let Some(index) = from_the_end.map(|behind| self.entries.len() - 1 - behind) else {
            let first_at = if self.unsent_since == UNDATED { UNDATED } else { time.theirs() };
            let level = |is_priced| self.level(seen, quota, is_priced, time);
            let mut spent = Spent::new(
                (cause, share, quota),
                &level(cause != Cause::Overdraft),
                first_at,
                time.ours,
            );
            if share > 1 {
                spent = spent.really_behind(level(false).used);
            }
            spent.add(tokens, quota, time);
            let change = Change { quota: *quota, kind: Kind::Spent(spent) };
            self.insert(self.entries.len(), Entry::new(change));
            return tokens;
        };
        self.change_spent(index, |spent, quota| {
            spent.add(tokens, quota, time);
            tokens as i64
        });
        self.entries[index].change.spent().map_or(0, Spent::tokens)
    }

    /// The same for an overdraft, whose tokens mostly join the last change.
    #[inline]
    pub(super) fn overdraw(&mut self, quota: &Quota, tokens: u64, seen: Level, time: Time) -> u64 {
        if let Some(Entry { change, .. }) = self.entries.last_mut().filter(|it| it.is_unsent())
            && let Kind::Spent(spent) = &mut change.kind
            && (spent.cause, change.quota) == (Cause::Overdraft, *quota)
        {
            spent.add(tokens, quota, time);
            return spent.tokens();
        }
        self.spend((Cause::Overdraft, 1, quota), tokens, seen, time)
    }

    /// Whether the tokens that `refund` gives back may not have been sent. If they were, a reset may
    /// have erased them, and to strike off later ones would return them twice.
    pub(super) fn may_hold_unsent(&self, refund: &Refund, time: Time) -> bool {
        refund.taken_at() >= time.skew.to_theirs(self.unsent_since)
    }

    /// When the first of its spent tokens was, on Redis's clock. Only `wanted` entries count.
    pub(super) fn first_spent(&self, wanted: impl Fn(&Entry) -> bool) -> Timestamp {
        let spent = self.entries.iter().filter(|it| wanted(it)).filter_map(|it| it.change.spent());
        spent.map(Spent::first_at).fold(Timestamp::NEVER, Timestamp::min)
    }

    /// Strikes off up to `tokens`, at their price, that have not been sent. Gives how many are left.
    pub(super) fn unspend(
        &mut self,
        (cause, share, quota): (Cause, u32, &Quota),
        mut tokens: u64,
        time: Time,
    ) -> u64 {
        for index in (0..self.entries.len()).rev() {
            let Entry { change, .. } = &self.entries[index];
            let is_alike =
                change.spent().is_some_and(|spent| (spent.cause, spent.share) == (cause, share));
            if is_alike && self.entries[index].is_unsent() && change.quota.shares_count_with(quota)
            {
                self.change_spent(index, |spent, quota| {
                    let removed = spent.remove(tokens, quota, time);
                    tokens -= removed;
                    -(removed as i64)
                });
            }
        }
        self.forget_lapsed(time);
        tokens
    }

    /// `change` gives by how much it has changed the tokens, which those behind them wait for too.
    #[inline]
    fn change_spent(&mut self, index: usize, change: impl FnOnce(&mut Spent, &Quota) -> i64) {
        let Some((entry, behind)) = self.entries[index..].split_first_mut() else { return };
        let Change { quota, kind: Kind::Spent(spent) } = &mut entry.change else { return };
        let difference = change(spent, quota);
        for later in behind.iter_mut().filter(|later| later.change.quota.shares_count_with(quota)) {
            if let Kind::Spent(later) = &mut later.change.kind {
                later.move_back(difference);
            }
        }
    }

    fn insert(&mut self, index: usize, entry: Entry) {
        let is_refund = matches!(entry.change.kind, Kind::Refund(_));
        match self.entries.len() < if is_refund { MOST_CHANGES / 2 } else { MOST_CHANGES } {
            true => self.entries.insert(index, entry),
            false => telemetry::redis_error(Fault::Overloaded),
        }
    }

    #[inline]
    fn forget_lapsed(&mut self, time: Time) {
        self.skew = time.skew;
        let is_in_flight = self.writes_in_flight > 0;
        self.entries.retain(|entry| entry.lapses(is_in_flight, time.skew) > time.ours);
    }

    /// Is closed once all the changes so far are acknowledged, or have lapsed.
    pub(super) fn watch(&mut self) -> Option<watch::Receiver<()>> {
        self.entries.last_mut().map(Entry::watch)
    }
}

/// Sending them.
impl Pending {
    pub(super) fn writes_in_flight(&self) -> u8 {
        self.writes_in_flight
    }

    pub(super) fn is_restoring(&self) -> bool {
        self.changes().any(|change| matches!(change.kind, Kind::Restore(_)))
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.entries.iter().any(Entry::is_unsent)
    }

    /// A write of all that is not acknowledged. `next_number` counts up.
    pub(super) fn write(
        &mut self,
        id: BucketId,
        (time, knows_clock): (Time, bool),
        mut next_number: impl FnMut() -> u64,
    ) -> Option<Group> {
        self.forget_lapsed(time);
        let is_usage = self.changes().next().is_some_and(|change| change.usage().is_some());
        let mut room = if is_usage { 1 } else { MOST_A_WRITE }
            .saturating_sub(self.entries.iter().filter(|entry| !entry.is_unsent()).count());
        let (mut entries, mut numbers) = (SmallVec::new(), Vec::with_capacity(self.entries.len()));
        for entry in &mut self.entries {
            if entry.is_unsent() {
                let Some(less) = room.checked_sub(1) else { continue };
                room = less;
            }
            let (number, deadline) = entry.add_a_try(time, knows_clock, &mut next_number);
            let change = &entry.change;
            let restores = if let Kind::Restore(snapshot) = &change.kind {
                Some(snapshot.clone())
            } else {
                None
            };
            entries.push((self.name.clone(), change.op(time)));
            numbers.push(Numbered { number, deadline, restores });
        }
        if entries.is_empty() {
            return None;
        }
        self.writes_in_flight = self.writes_in_flight.saturating_add(1);
        self.unsent_since = time.ours + Micros(1);
        let client = Some(id.client(&self.name));
        Some(Group { digest: self.digest, client, entries, numbers: Some(numbers.into()) })
    }

    /// Takes in the answers to a write. Says how many changes were given up: they came after their
    /// deadline, and an earlier write may or may not have run them.
    pub(super) fn acknowledge(
        &mut self,
        numbers: &[Numbered],
        answers: &[Answer],
        reset: Option<Reset>,
        now: Timestamp,
    ) -> usize {
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        let (is_last, mut given_up, mut follow_ups) = (self.writes_in_flight == 0, 0, Vec::new());
        self.entries.retain_mut(|entry| {
            let Some(answer) = entry.answer(numbers, answers) else { return true };
            if !answer.is_past_deadline {
                follow_ups.extend(entry.change.follow_up(answer, reset, now));
                return false;
            }
            entry.take_back_a_try();
            let is_given_up = is_last && !entry.is_unsent();
            given_up += usize::from(is_given_up);
            !is_given_up
        });
        follow_ups
            .into_iter()
            .for_each(|change| self.push(change, Time { ours: now, skew: self.skew }));
        given_up
    }

    /// Notes that a write, whose numbers went up to `highest`, has ended with no answer.
    pub(super) fn note_failure(&mut self, highest: u64, may_have_run: bool) {
        self.writes_in_flight = self.writes_in_flight.saturating_sub(1);
        let was_carried = |entry: &&mut Entry| entry.number().is_some_and(|it| it <= highest);
        if !may_have_run {
            self.entries.iter_mut().filter(was_carried).for_each(Entry::take_back_a_try);
        }
    }

    /// For when the tasks start again: writes on the runtime that they left may never end.
    pub(super) fn forget_writes(&mut self) {
        self.writes_in_flight = 0;
    }
}

impl Record for Pending {
    const IS_BUCKET: bool = false;

    #[inline]
    fn expires(&self) -> Timestamp {
        let lapses = |entry: &Entry| entry.lapses(self.writes_in_flight > 0, self.skew);
        self.entries.iter().map(lapses).max().unwrap_or_default()
    }

    fn note_eviction() {
        static WARNING: Once = Once::new();
        telemetry::redis_error(Fault::Overloaded);
        WARNING.call_once(|| {
            tracing::warn!(
                "more buckets have unsent writes than local_capacity allows; the smallest are dropped"
            );
        });
    }

    /// One that has denied a request counts double, since its client is still sending.
    fn worth(&self, now: Timestamp) -> f32 {
        let time = Time { ours: now, skew: self.skew };
        let worth =
            self.changes().map(|change| change.worth(time)).fold(0.0, |sum, part| sum + part);
        if self.has_denied { 2.0 * worth } else { worth }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bucket::{Action, Op},
        store::ClientIds,
    };

    const MIDNIGHT: Timestamp = Timestamp(Micros::DAY.times(20_000).0);
    const SLOW: Quota = Quota::per_second(1).burst(10);

    fn at(millis: u64) -> Time {
        Time { ours: MIDNIGHT + Micros::MILLISECOND * millis, skew: Skew(0) }
    }

    fn having_spent(cause: Cause, share: u32, quota: Quota, seen: u64, tokens: u64) -> Pending {
        let mut pending = Pending::new(Digest::FLEET, Name::unchecked("api"), MIDNIGHT, true);
        pending.spend((cause, share, &quota), tokens, Level::full(MIDNIGHT).with_used(seen), at(0));
        pending
    }

    /// Each change's number and operation.
    fn write(pending: &mut Pending, millis: u64, first: u64) -> Vec<(u64, Op)> {
        let (id, mut numbers) = (ClientIds::keyed(1, 2).of(b"a").bucket(&pending.name), first..);
        let Some(group) = pending.write(id, (at(millis), true), || numbers.next().unwrap()) else {
            return Vec::new();
        };
        group
            .numbers
            .unwrap()
            .iter()
            .zip(group.entries)
            .map(|(sent, (_, op))| (sent.number, op))
            .collect()
    }

    fn costs(write: Vec<(u64, Op)>) -> Vec<(u64, u64)> {
        write.into_iter().map(|(number, op)| (number, op.cost)).collect()
    }

    #[test]
    fn what_would_have_refilled_is_not_sent_but_earlier_use_refills_first() {
        let sent = [0, 4_000, 5_250, 7_000].map(|millis| {
            let write = write(&mut having_spent(Cause::Fallback, 1, SLOW, 4, 3), millis, 1);
            write.first().map(|(_, op)| op.applied(Level::full(MIDNIGHT), 1).time_until(&SLOW, 0).0)
        });
        assert_eq!(sent, [Some(3_000_000), Some(3_000_000), Some(1_750_000), None]);
    }

    #[test]
    fn nothing_of_an_ended_window_counts_even_if_it_was_on_its_way() {
        let daily = Quota::per_day(10).windowed();
        let (_, op) = write(&mut having_spent(Cause::Fallback, 1, daily, 4, 3), 0, 1)[0];
        let used = |after| op.applied(Level::full(MIDNIGHT + after), 1).used;
        assert_eq!([Micros::DAY - Micros(1), Micros::DAY].map(used), [3, 0]);
    }

    #[test]
    fn a_share_sends_its_real_tokens_and_refills_at_its_share() {
        let sent =
            |millis| costs(write(&mut having_spent(Cause::Fallback, 5, SLOW, 0, 10), millis, 1));
        assert_eq!([0, 5_000, 10_000].map(sent), [vec![(1, 2)], vec![(1, 1)], vec![]]);
    }

    #[test]
    fn a_change_that_may_have_run_keeps_its_number_and_one_that_has_not_is_made_anew() {
        for (may_have_run, expected) in [(true, vec![(1, 5), (7, 2)]), (false, vec![(7, 7)])] {
            let mut pending = having_spent(Cause::Overdraft, 1, SLOW, 0, 5);
            assert_eq!(costs(write(&mut pending, 0, 1)), [(1, 5)]);
            pending.note_failure(1, may_have_run);
            pending.spend((Cause::Overdraft, 1, &SLOW), 2, Level::full(MIDNIGHT), at(1));
            assert_eq!(costs(write(&mut pending, 60_000, 7)), expected);
        }
    }

    #[test]
    fn any_number_of_settlements_is_a_few_changes_with_the_same_sum() {
        let (quota, charge) = (Quota::per_month(1_000_000), Cause::Charge { is_redis_up: true });
        let mut pending = having_spent(charge, 1, SLOW, 0, 0);
        let action = Action::Refund { taken_at: MIDNIGHT, until: MIDNIGHT + Micros::DAY };
        for millis in 0..1_000 {
            pending.spend((charge, 1, &quota), 7, Level::full(MIDNIGHT), at(millis));
            pending.push(Change::refund(Refund::of_take(Op::new(quota, action, 3))), at(millis));
        }
        let write = write(&mut pending, 1_000, 1);
        assert!(write.len() <= MERGED_FROM + 1);
        assert_eq!(
            write.iter().fold(Level::full(MIDNIGHT), |level, (_, op)| op.applied(level, 1)).used,
            4_000
        );
    }

    #[test]
    fn a_lower_total_takes_the_place_of_no_higher_one() {
        let (quota, least) = (Quota::per_month(1_000), Level::full(MIDNIGHT));
        let mut pending = having_spent(Cause::Overdraft, 1, quota, 0, 1);
        for used in (600..620).chain([900, 700]) {
            pending.raise_to(Change::total(quota, used, MIDNIGHT), least, at(0));
        }
        assert_eq!(pending.level(least, &quota, false, at(0)).used, 900);
    }
}
