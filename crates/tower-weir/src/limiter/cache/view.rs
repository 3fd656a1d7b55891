//! What Redis last said of one bucket, and what it will say to the next check.

use super::in_flight::InFlight;
use crate::{
    bucket::{Action, Level, Micros, Op, Quota, Skew, Stored, Timestamp},
    store::Sighting,
};

/// How long an answer is trusted, which bounds how late a reset or a refund on
/// another instance shows here.
pub(super) const TRUSTED: Micros = Micros::SECOND;
/// From this age one request asks again while the rest are still denied here,
/// so a steady flood never finds the trust lapsed.
pub(super) const RENEWED: Micros = Micros::MILLISECOND.times(750);

/// What Redis would say to a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Forecast {
    MayFit,
    /// Too short by the last answer and the calls in flight. But Redis has not denied
    /// it lately, and there may have been a reset or a refund.
    Doubtful,
    Short(Level),
}

#[derive(Clone, Copy, Debug)]
struct Seen {
    stored: Stored,
    round_trip: Micros,
    /// Redis denied a check, and has not had room for one since.
    denying: bool,
}

/// It is copied out of its table, so that a flood holds the lock for no arithmetic.
///
/// Levels are on Redis's clock, as far as it is known. `now` is on the process's.
#[derive(Clone, Copy, Debug)]
pub(super) struct View {
    /// Redis's clock when it answered, against the process's when the answer came.
    skew: Skew,
    seen: Option<Seen>,
    in_flight: InFlight,
}

impl View {
    pub(super) fn new(skew: Skew) -> Self {
        Self { skew, seen: None, in_flight: InFlight::default() }
    }

    pub(super) fn skew(&self) -> Skew {
        self.skew
    }

    /// The skew, unless it is only what was assumed when the account was opened.
    pub(super) fn measured_skew(&self) -> Option<Skew> {
        self.seen.map(|_| self.skew)
    }

    #[inline]
    pub(super) fn stored(&self) -> Option<&Stored> {
        self.seen.as_ref().map(|seen| &seen.stored)
    }

    #[inline]
    pub(super) fn in_flight_lapses(&self) -> Timestamp {
        self.in_flight.lapses()
    }

    pub(super) fn seen_level(&self, quota: &Quota, now: Timestamp) -> Level {
        let now = self.skew.to_theirs(now);
        self.seen.map_or(Level::full(now), |seen| seen.stored.level_at(quota, now))
    }

    /// The best guess at what `op` would find, however old the last answer is.
    pub(super) fn estimate(&self, op: &Op, now: Timestamp) -> Level {
        self.behind_in_flight(self.seen.as_ref(), op, now)
    }

    pub(super) fn is_fresh(&self, now: Timestamp) -> bool {
        let Some(seen) = &self.seen else { return false };
        let heard_at = self.skew.to_ours(seen.stored.level.at);
        let is_being_renewed = self.in_flight.last_sent >= heard_at + RENEWED;
        now < heard_at + if is_being_renewed { TRUSTED } else { RENEWED }
    }

    #[inline]
    pub(super) fn forecast(&self, op: &Op, now: Timestamp) -> Forecast {
        // A changed quota must reach Redis, which may have to lengthen the key's life.
        let seen = self.seen.as_ref().filter(|seen| seen.stored.quota == op.quota);
        let is_denying = seen.is_some_and(|seen| seen.denying) && self.is_fresh(now);
        match self.shortage(seen, op, now) {
            None => Forecast::MayFit,
            Some(level) if is_denying => Forecast::Short(level),
            Some(_) => Forecast::Doubtful,
        }
    }

    /// Whether a forecast can be `Short`, which is cheaper to tell.
    #[inline]
    pub(super) fn is_denying(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.denying)
    }

    /// The level, if it is too short for `op` even by the time that `op` reaches Redis.
    fn shortage(&self, seen: Option<&Seen>, op: &Op, now: Timestamp) -> Option<Level> {
        let level = self.behind_in_flight(seen, op, now);
        let arrives = self.skew.to_theirs(now) + seen.map_or(Micros::ZERO, |seen| seen.round_trip);
        (!op.fits(&level.refilled(&op.quota, arrives))).then_some(level)
    }

    fn behind_in_flight(&self, seen: Option<&Seen>, op: &Op, now: Timestamp) -> Level {
        let level_at = |at: Timestamp| match seen {
            Some(seen) => seen.stored.level_at(&op.quota, at.max(seen.stored.level.at)),
            None => Level::full(at),
        };
        let their_now = self.skew.to_theirs(now);
        if self.in_flight.lapses() <= now {
            return level_at(their_now);
        }
        // Taken as early as they can be, the calls leave the most time to refill.
        let round_trip = seen.map_or(Micros::ZERO, |seen| seen.round_trip);
        let first_arrives = self.skew.to_theirs(self.in_flight.since) + round_trip;
        self.in_flight.added_to(level_at(first_arrives), op).refilled(&op.quota, their_now)
    }

    /// Notes that `op` is leaving for Redis. Says how many tokens are now being taken.
    #[inline]
    pub(super) fn send(&mut self, op: &Op, now: Timestamp) -> u64 {
        let only_renews = self.seen.is_some()
            && !self.is_fresh(now)
            && self.shortage(self.seen.as_ref(), op, now).is_some();
        let cost = if only_renews { 0 } else { op.cost };
        self.in_flight.add(&Op { cost, ..*op }, now);
        self.in_flight.taking
    }

    /// Notes that `op` has no answer in time.
    pub(super) fn miss(&mut self, op: &Op) {
        self.in_flight.remove(op, 1);
    }

    #[inline]
    pub(super) fn see(&mut self, op: &Op, sighting: Sighting) {
        let Sighting { left, denied, callers, heard_at, round_trip } = sighting;
        // A charge fits any level, and so says nothing of room.
        let has_room = op.fits(&left) && !op.is_owed_in_full() && op.action != Action::Charge;
        let denying = denied || (self.is_denying() && !has_room);
        self.seen = Some(Seen { stored: Stored::new(left, op.quota), round_trip, denying });
        self.skew = Skew::between(left.at, heard_at);
        self.in_flight.remove(op, callers);
    }
}
