//! What Redis last said of one bucket, and what it will say to the next check.

use super::in_flight::InFlight;
use crate::{
    bucket::{Action, Count, Level, Micros, Op, Quota, Skew, Timestamp},
    store::{Answer, Received},
};

/// How long an answer is trusted, which bounds how late a reset or a refund on
/// another instance shows here.
const TRUSTED: Micros = Micros::SECOND;
/// From this age one request asks again while the rest are still denied here,
/// so a steady flood never finds the trust lapsed.
const RENEWED: Micros = Micros::MILLISECOND.times(750);

/// What Redis would say to a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Forecast {
    MayFit,
    /// Too short by the last answer and the takes in flight. But Redis has not denied
    /// it lately, and there may have been a reset or a refund.
    Doubtful,
    Short(Level),
}

/// It is copied out of its table, so that a flood holds the lock for no arithmetic.
///
/// Levels are on Redis's clock, as far as it is known. `now` is on the process's.
#[derive(Clone, Copy, Debug)]
pub(super) struct LastSeen {
    /// Redis's clock when it answered, against the process's when the answer came.
    skew: Skew,
    /// That of the schedule that was last asked about, as of the answer.
    count: Option<Count>,
    paused_until: Timestamp,
    round_trip_micros: u32,
    /// Redis denied a check, and has not had room for one since.
    is_denying: bool,
    /// Some of its tokens were kept for a waiter, or for others who go first.
    is_contested: bool,
    in_flight: InFlight,
}

impl LastSeen {
    pub(super) fn nothing(skew: Skew) -> Self {
        let (count, paused_until, round_trip_micros, is_denying, is_contested, in_flight) =
            Default::default();
        Self { skew, count, paused_until, round_trip_micros, is_denying, is_contested, in_flight }
    }

    #[inline]
    pub(super) fn skew(&self) -> Skew {
        self.skew
    }

    #[inline]
    pub(super) fn count(&self) -> Option<&Count> {
        self.count.as_ref()
    }

    pub(super) fn paused_until(&self) -> Timestamp {
        self.paused_until
    }

    #[inline]
    pub(super) fn in_flight_lapses(&self) -> Timestamp {
        self.in_flight.lapses()
    }

    /// Whether a forecast can be `Short`, which is cheaper to tell.
    #[inline]
    pub(super) fn is_denying(&self) -> bool {
        self.is_denying
    }

    #[inline]
    pub(super) fn is_contested(&self) -> bool {
        self.is_contested
    }

    /// From then on the answer is not [fresh](Self::is_fresh), even while it is being renewed.
    pub(super) fn trusted_until(&self) -> Timestamp {
        self.count.map_or(Timestamp(0), |count| self.skew.to_ours(count.at()) + TRUSTED)
    }

    pub(super) fn is_fresh(&self, now: Timestamp) -> bool {
        let Some(count) = &self.count else { return false };
        let received_at = self.skew.to_ours(count.at());
        let is_being_renewed = self.in_flight.last_sent >= received_at + RENEWED;
        now < received_at + if is_being_renewed { TRUSTED } else { RENEWED }
    }

    #[inline]
    pub(super) fn forecast(&self, op: &Op, now: Timestamp) -> Forecast {
        match self.shortage(op, now) {
            None => Forecast::MayFit,
            Some(level) if self.is_denying && self.is_fresh(now) => Forecast::Short(level),
            Some(_) => Forecast::Doubtful,
        }
    }

    /// The level, if it is too short for `op` even by the time that `op` reaches Redis.
    fn shortage(&self, op: &Op, now: Timestamp) -> Option<Level> {
        let count = self.count.as_ref().filter(|count| count.quota().shares_count_with(&op.quota));
        let level = self.behind_in_flight(count, op, now);
        let arrives = self.skew.to_theirs(now) + self.round_trip();
        (!op.fits(&level.refilled(&op.quota, arrives))).then_some(level)
    }

    /// The level of `count` under this bucket's pause, at a time on Redis's clock.
    #[inline]
    pub(super) fn level_of(&self, count: Option<&Count>, quota: &Quota, at: Timestamp) -> Level {
        let level = count.map_or(Level::full(at), |count| count.level_at(quota, at));
        level.paused_until(self.paused_until)
    }

    /// What `op` would find of `count`, behind the takes in flight.
    #[inline]
    pub(super) fn behind_in_flight(&self, count: Option<&Count>, op: &Op, now: Timestamp) -> Level {
        let their_now = self.skew.to_theirs(now);
        // Where there are floors, the takes in flight may be denied and leave room for this one.
        let has_floors = matches!(op.action, Action::TakeInTurn(turn) if turn.has_floors());
        if self.in_flight.lapses() <= now || has_floors {
            return self.level_of(count, &op.quota, their_now);
        }
        // Taken as early as they can be, they leave the most time to refill.
        let first_arrives = self.skew.to_theirs(self.in_flight.since) + self.round_trip();
        let found = self.level_of(count, &op.quota, first_arrives);
        self.in_flight.added_to(found, op).refilled(&op.quota, their_now)
    }

    pub(super) fn round_trip(&self) -> Micros {
        Micros(self.round_trip_micros.into())
    }

    /// Notes that a take is leaving for Redis. Says how many tokens are now being taken.
    #[inline]
    pub(super) fn note_sent(&mut self, op: &Op, now: Timestamp) -> u64 {
        let only_renews =
            self.count.is_some() && !self.is_fresh(now) && self.shortage(op, now).is_some();
        self.in_flight.add(if only_renews { 0 } else { op.cost }, now);
        self.in_flight.tokens
    }

    pub(super) fn note_unanswered(&mut self, op: &Op) {
        self.in_flight.remove(op.cost);
    }

    /// Leaves the next check to Redis, since a refund is on its way there.
    pub(super) fn stop_denying(&mut self) {
        self.is_denying = false;
    }

    /// Takes in the `count` of an answer to `op`.
    #[inline]
    pub(super) fn note_answer(
        &mut self,
        op: &Op,
        answer: &Answer,
        count: Count,
        received: &Received,
    ) {
        let (level, is_take) = (&answer.level, op.action.is_take());
        let is_short = is_take && !op.fits(level);
        let is_denial = is_short && answer.admitted < received.asked;
        if is_take {
            self.is_denying = is_short && (is_denial || self.is_denying);
            self.in_flight.remove(op.cost.saturating_mul(received.in_time));
        }
        if op.cost > 0 && (is_take || op.action == Action::Charge) {
            self.is_contested = level.kept > 0;
        }
        self.skew = received.skew(level.at, self.skew);
        self.count = Some(count);
        self.paused_until = if level.is_paused() { level.at + level.paused } else { Timestamp(0) };
        self.round_trip_micros = received.round_trip.0.try_into().unwrap_or(u32::MAX);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

    /// After an answer that came at `now`, from a Redis whose clock is that of `level`.
    pub(crate) fn seeing(
        seen: &mut LastSeen,
        op: &Op,
        level: Level,
        admitted: u16,
        now: Timestamp,
    ) {
        let (answer, received) = answered(level, admitted, now);
        seen.note_answer(op, &answer, Count::new(&level, &op.quota, None), &received);
    }

    pub(crate) fn answered(level: Level, admitted: u16, now: Timestamp) -> (Answer, Received) {
        let (written, made) = (level.at, level.at);
        let answer = Answer {
            level,
            ceiling: 0,
            excess: 0,
            unrefunded: 0,
            admitted,
            written,
            made,
            marks: None,
            is_past_deadline: false,
        };
        let received =
            Received { at: now, round_trip: Micros(500), asked: 1, in_time: 1, connection: 0 };
        (answer, received)
    }

    fn denied_by_redis(op: &Op) -> LastSeen {
        let mut seen = LastSeen::nothing(Skew(0));
        seeing(&mut seen, op, Level::empty(&op.quota, NOW + Micros::HOUR), 0, NOW);
        seen
    }

    fn may_fit(seen: &LastSeen, op: Op, after: Micros) -> bool {
        seen.forecast(&op, NOW + after) == Forecast::MayFit
    }

    #[test]
    fn a_denial_is_repeated_only_until_the_cost_could_fit() {
        let quota = Quota::per_second(10);
        let seen = denied_by_redis(&Op::take(quota, 2));
        let known = |op, after| !may_fit(&seen, op, Micros(after));
        assert!(known(Op::take(quota, 2), 199_000));
        assert!(!known(Op::take(quota, 2), 199_500), "Redis may be a round trip ahead");
        assert!(!known(Op::take(quota, 1), 100_000));
        assert!(!known(Op::take(Quota::per_day(10), 2), 0), "another schedule has its own count");
    }

    #[test]
    fn one_call_at_a_time_renews_a_long_denial() {
        let op = Op::take(Quota::per_day(1), 1);
        let mut seen = denied_by_redis(&op);
        let forecast = |seen: &LastSeen, age| seen.forecast(&op, NOW + age);
        assert!(matches!(forecast(&seen, RENEWED - Micros(1)), Forecast::Short(_)));
        assert_eq!(forecast(&seen, RENEWED), Forecast::Doubtful);
        seen.note_sent(&op, NOW + RENEWED);
        let renewing = forecast(&seen, TRUSTED - Micros(1));
        assert!(matches!(renewing, Forecast::Short(Level { used: 1, .. })), "{renewing:?}");
        assert_eq!(forecast(&seen, TRUSTED), Forecast::Doubtful);
    }

    #[test]
    fn takes_in_flight_count_once_and_only_until_they_end() {
        let (op, mut seen) = (Op::take(Quota::per_day(2), 1), LastSeen::nothing(Skew(0)));
        seen.note_sent(&op, NOW);
        seeing(&mut seen, &op, Level::full(NOW).with_used(1), 1, NOW);
        assert!(may_fit(&seen, op, Micros::ZERO));
        seen.note_sent(&op, NOW);
        assert_eq!(seen.forecast(&op, NOW), Forecast::Doubtful, "Redis has denied none");
        seen.note_unanswered(&op);
        assert!(may_fit(&seen, op, Micros::ZERO));
    }

    #[test]
    fn a_large_take_in_flight_does_not_deny_a_small_one() {
        let (quota, mut seen) = (Quota::per_day(10), LastSeen::nothing(Skew(0)));
        seen.note_sent(&Op::take(quota, 10), NOW);
        assert!(may_fit(&seen, Op::take(quota, 1), Micros::ZERO));
        assert!(!may_fit(&seen, Op::take(quota, 10), Micros::ZERO));
    }
}
