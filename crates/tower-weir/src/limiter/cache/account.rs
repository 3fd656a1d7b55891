//! One bucket as this instance knows it: what it has seen, and its allowance.

use super::view::View;
use crate::{
    bucket::{Action, Level, Op, Quota, Skew, Stored, Timestamp},
    store::{Record, Sighting},
};

/// Tokens that the fallback admitted and Redis has been told of. A refund of such
/// a decision can take back no more than these: the rest never reached Redis.
#[derive(Debug, Default)]
struct Paid {
    tokens: u64,
    /// When the last of their refunds lapses.
    until: Timestamp,
}

/// Levels are on Redis's clock, as far as it is known. `now` is on the process's.
#[derive(Debug)]
pub(super) struct Account {
    pub(super) view: View,
    /// `None` while Redis decides.
    allowance: Option<Box<Stored>>,
    paid: Option<Box<Paid>>,
    /// It has denied a request since it was last full.
    has_denied: bool,
}

impl Account {
    pub(super) fn new(skew: Skew) -> Self {
        Self { view: View::new(skew), allowance: None, paid: None, has_denied: false }
    }

    pub(super) fn has_allowance(&self) -> bool {
        self.allowance.is_some()
    }

    /// The level that the fallback would find.
    pub(super) fn allowance_level(&self, quota: &Quota, now: Timestamp) -> Level {
        let (from, now) = (self.levels().last(), self.view.skew().to_theirs(now));
        from.map_or(Level::full(now), |from| from.level_at(quota, from.caught_up(now)))
    }

    /// The best guess at what `op` would find, however old the last answer is.
    pub(super) fn estimate(&self, op: &Op, now: Timestamp) -> Level {
        match self.allowance {
            Some(_) => self.allowance_level(&op.quota, now),
            None => self.view.estimate(op, now),
        }
    }

    /// Takes in an answer. It ends the allowance, unless tokens of that are `unheard` of by Redis.
    #[inline]
    pub(super) fn see(&mut self, op: &Op, sighting: Sighting, unheard: bool) {
        let Sighting { left, denied, heard_at, .. } = sighting;
        if unheard && op.action != Action::Reset {
            let here = Level { at: left.at, ..self.allowance_level(&op.quota, heard_at) };
            let emptier = if here.is_emptier_than(&left) { here } else { left };
            self.allowance = Some(Box::new(Stored::new(emptier, op.quota)));
        } else {
            self.allowance = None;
        }
        self.has_denied = denied || (self.has_denied && left.used > op.cost);
        self.view.see(op, sighting);
    }

    pub(super) fn add_paid(&mut self, op: &Op, now: Timestamp) {
        let paid = self.paid.get_or_insert_default();
        paid.tokens = if paid.until > now { paid.tokens.saturating_add(op.cost) } else { op.cost };
        paid.until = now + op.quota.refill_time();
    }

    /// Takes back up to `tokens` of what was paid, and says how many.
    pub(super) fn take_paid(&mut self, tokens: u64, now: Timestamp) -> u64 {
        let Some(paid) = self.paid.as_mut().filter(|paid| paid.until > now) else { return 0 };
        let taken = tokens.min(paid.tokens);
        paid.tokens -= taken;
        taken
    }

    /// Runs `op` on the allowance, which was `found` so under the bucket's own `quota`.
    pub(super) fn spend(&mut self, op: &Op, quota: Quota, found: &Level, admitted: bool) {
        self.has_denied = found.used > 0 && (self.has_denied || !admitted);
        if admitted {
            let left = Stored::new(op.applied(*found, 1), quota);
            **self.allowance.get_or_insert_with(|| Box::new(left)) = left;
        }
    }

    /// Seen, and then the allowance.
    fn levels(&self) -> impl Iterator<Item = &Stored> {
        self.view.stored().into_iter().chain(self.allowance.as_deref())
    }
}

impl Record for Account {
    const IS_BUCKET: bool = true;

    #[inline]
    fn expires(&self) -> Timestamp {
        let in_use = self.levels().filter(|stored| !stored.level.is_full());
        let full = in_use.map(|stored| self.view.skew().to_ours(stored.expires));
        let refundable = self.paid.as_ref().map(|paid| paid.until);
        full.chain(refundable).fold(self.view.in_flight_lapses(), Timestamp::max)
    }

    fn worth(&self, now: Timestamp) -> f32 {
        let now = self.view.skew().to_theirs(now);
        self.levels().map(|stored| stored.worth(self.has_denied, now)).fold(0.0, f32::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bucket::Micros,
        limiter::cache::view::{Forecast, RENEWED, TRUSTED},
    };

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000);
    /// Redis's clock, an hour from the process's.
    const REDIS_NOW: Timestamp = Timestamp(NOW.0 + Micros::HOUR.0);

    fn take(quota: Quota, cost: u64) -> Op {
        Op::new(quota, Action::Take { max_wait: Micros::ZERO }, cost)
    }

    fn sighting(used: u64, denied: bool) -> Sighting {
        let left = Level { used, ..Level::full(REDIS_NOW) };
        Sighting { left, denied, callers: 1, heard_at: NOW, round_trip: Micros(500) }
    }

    fn denied_by_redis(op: &Op) -> Account {
        let mut account = Account::new(Skew(0));
        account.see(op, sighting(op.quota.burst, true), false);
        account
    }

    fn may_fit(account: &Account, op: Op, after: Micros) -> bool {
        account.view.forecast(&op, NOW + after) == Forecast::MayFit
    }

    #[test]
    fn a_denial_is_repeated_only_until_the_cost_could_fit() {
        let quota = Quota::per_second(10);
        let account = denied_by_redis(&take(quota, 2));
        let known = |op, after| !may_fit(&account, op, Micros(after));
        assert!(known(take(quota, 2), 199_000));
        assert!(!known(take(quota, 2), 199_500), "Redis may be a round trip ahead");
        assert!(!known(take(quota, 1), 100_000));
        assert!(!known(take(Quota::per_day(10), 2), 0), "a changed quota must reach Redis");
    }

    #[test]
    fn one_call_at_a_time_renews_a_long_denial() {
        let op = take(Quota::per_day(1), 1);
        let mut account = denied_by_redis(&op);
        let forecast = |account: &Account, age| account.view.forecast(&op, NOW + age);
        assert!(matches!(forecast(&account, RENEWED - Micros(1)), Forecast::Short(_)));
        assert_eq!(forecast(&account, RENEWED), Forecast::Doubtful);
        account.view.send(&op, NOW + RENEWED);
        let renewing = forecast(&account, TRUSTED - Micros(1));
        assert!(matches!(renewing, Forecast::Short(Level { used: 1, .. })), "{renewing:?}");
        assert_eq!(forecast(&account, TRUSTED), Forecast::Doubtful);
    }

    #[test]
    fn calls_in_flight_count_once_and_only_until_they_end() {
        let (op, mut account) = (take(Quota::per_day(2), 1), Account::new(Skew(0)));
        let short = |account: &Account| !may_fit(account, op, Micros::ZERO);
        account.view.send(&op, NOW);
        account.see(&op, sighting(1, false), false);
        assert!(!short(&account));
        account.view.send(&op, NOW);
        assert_eq!(account.view.forecast(&op, NOW), Forecast::Doubtful, "Redis has denied none");
        account.view.miss(&op);
        assert!(!short(&account));
    }

    #[test]
    fn a_large_call_in_flight_does_not_deny_a_small_one() {
        let (quota, mut account) = (Quota::per_day(10), Account::new(Skew(0)));
        account.view.send(&take(quota, 10), NOW);
        assert!(may_fit(&account, take(quota, 1), Micros::ZERO));
        assert!(!may_fit(&account, take(quota, 10), Micros::ZERO));
    }

    #[test]
    fn a_refund_on_its_way_makes_room() {
        let op = take(Quota::per_day(1), 1);
        let mut account = denied_by_redis(&op);
        let refund = Action::Refund { until: Timestamp::NEVER, due: None };
        account.view.send(&Op { action: refund, ..op }, NOW);
        assert!(may_fit(&account, op, Micros::ZERO));
    }

    #[test]
    fn the_allowance_starts_from_seen_and_lasts_until_redis_has_heard_of_it() {
        let (op, mut account) = (take(Quota::per_day(10), 3), Account::new(Skew(0)));
        let used = |account: &Account| account.allowance_level(&op.quota, NOW).used;
        account.see(&op, sighting(4, false), false);
        account.spend(&op, op.quota, &account.allowance_level(&op.quota, NOW), true);
        assert_eq!((used(&account), account.view.seen_level(&op.quota, NOW).used), (7, 4));
        account.see(&op, sighting(5, false), true);
        assert_eq!(used(&account), 7);
        account.see(&op, sighting(6, false), false);
        assert_eq!(used(&account), 6);
    }
}
