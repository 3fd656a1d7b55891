//! Tokens that were spent without Redis, less what would have refilled since.
//!
//! A tab follows the bucket twice: as Redis has it, and as it would be had Redis
//! been told. The difference is what is owed. So nothing is forgiven while the
//! refill is busy with earlier use, and all is once a window ends.
//!
//! Under `split` each instance has a share of the refill too. As in the allowance,
//! that is the whole refill against `share` times the price.

use crate::bucket::{Action, Level, MAX_DEBT, Micros, Op, Quota, Skew, Timestamp};

/// Why tokens are owed, in the order that they are paid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Debt {
    /// They were in a call that may have run. They raise the bucket only to where
    /// this instance expects it, so if the call did run they add nothing.
    Unsure,
    /// The fallback admitted them. They drain the bucket to empty at most.
    Admitted,
    /// They were charged, and are owed in full.
    Charged,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Spending {
    pub(crate) debt: Debt,
    pub(crate) quota: Quota,
    pub(crate) share: u32,
    pub(crate) tokens: u64,
    pub(crate) at: Timestamp,
}

/// Its levels are on Redis's clock, as `skew` has it. `now` is on the process's.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tab {
    pub(super) debt: Debt,
    quota: Quota,
    share: u64,
    /// Some of it was charged, and so may put the bucket into debt.
    has_charges: bool,
    skew: Skew,
    untold: Level,
    told: Level,
}

impl Tab {
    /// `seen` is the level in Redis when the tokens were spent.
    pub(super) fn open(spending: &Spending, seen: Level, skew: Skew) -> Self {
        let Spending { debt, quota, share, tokens, at } = *spending;
        let (share, has_charges) = (share.into(), debt == Debt::Charged);
        let mut tab = Self { debt, quota, share, has_charges, skew, untold: seen, told: seen };
        tab.add(tokens, at);
        tab
    }

    pub(super) fn has_terms_of(&self, spending: &Spending) -> bool {
        (self.debt, self.quota, self.share)
            == (spending.debt, spending.quota, spending.share.into())
    }

    pub(super) fn add(&mut self, tokens: u64, now: Timestamp) {
        *self = self.at(now);
        let most = match self.has_charges {
            false => self.quota.burst.saturating_mul(self.share).min(MAX_DEBT),
            true => self.quota.ceiling(),
        };
        let raised = self.told.used.saturating_add(tokens.saturating_mul(self.share));
        self.told.used = raised.min(most).max(self.told.used);
    }

    /// Takes over what another tab owes.
    pub(super) fn absorb(&mut self, other: &Self, now: Timestamp) {
        self.has_charges |= other.has_charges;
        self.add(other.owed(now).0, now);
    }

    /// DenialCounts off up to `tokens`, of those that are owed whole, and says how many.
    pub(super) fn withdraw(&mut self, tokens: u64, now: Timestamp) -> u64 {
        *self = self.at(now);
        let (owed, credit) = self.owed(now);
        let struck = tokens.min(owed - u64::from(credit > 0));
        self.told = self.told.with_used(self.told.used.saturating_sub(struck * self.share));
        struck
    }

    pub(super) fn withdraw_fraction(&mut self, now: Timestamp) {
        if self.owed(now).0 == 1 {
            self.told = self.untold;
        }
    }

    /// The same tokens, once a call that may have run has carried them.
    pub(super) fn into_unsure(self, now: Timestamp) -> Self {
        let tab = self.at(now);
        let told = tab.report(now, tab.skew).map_or(tab.untold, |op| op.applied(tab.untold, 1));
        Self { debt: Debt::Unsure, share: 1, told, ..tab }
    }

    /// The operation that pays it, for a Redis whose clock is now known to be at `skew`.
    pub(super) fn report(&self, now: Timestamp, skew: Skew) -> Option<Op> {
        let (tokens, credit) = self.owed(now);
        let up_to = match self.debt {
            Debt::Unsure => self.at(now).told.used,
            Debt::Admitted => self.quota.burst,
            Debt::Charged => self.quota.ceiling(),
        };
        // A window ends when it does on any clock.
        let skew = if self.quota.is_windowed() { self.skew } else { skew };
        let until = (skew.to_theirs(self.lapses()) - Micros(1)).min(Timestamp::NEVER);
        (tokens > 0).then(|| Op::new(self.quota, Action::Report { credit, up_to, until }, tokens))
    }

    /// From when nothing is owed.
    pub(super) fn lapses(&self) -> Timestamp {
        if self.told == self.untold {
            return Timestamp(0);
        }
        self.skew.to_ours(self.told.full_at(&self.quota))
    }

    /// What is owed, in bursts.
    pub(super) fn weight(&self, now: Timestamp) -> f32 {
        self.owed(now).0 as f32 / self.quota.burst.max(1) as f32
    }

    /// Whole tokens, and how much of the last one is back.
    pub(super) fn owed(&self, now: Timestamp) -> (u64, u64) {
        let (tab, period) = (self.at(now), u128::from(self.quota.period.0));
        let missing = |level: Level| u128::from(level.used) * period - u128::from(level.credit);
        let owed = missing(tab.told).saturating_sub(missing(tab.untold)) / u128::from(self.share);
        let tokens = owed.div_ceil(period);
        let credit = if self.quota.is_windowed() { 0 } else { tokens * period - owed };
        (tokens as u64, credit as u64)
    }

    fn at(&self, now: Timestamp) -> Self {
        let refilled = |level: Level| level.refilled(&self.quota, self.skew.to_theirs(now));
        Self { untold: refilled(self.untold), told: refilled(self.told), ..*self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIDNIGHT: Timestamp = Timestamp(Micros::DAY.times(20_000).0);
    const SECOND: Micros = Micros::SECOND;
    const SLOW: Quota = Quota::per_second(1).burst(10);

    fn tab(debt: Debt, quota: Quota, share: u32, seen: u64, tokens: u64) -> Tab {
        let seen = Level { used: seen, ..Level::full(MIDNIGHT) };
        Tab::open(&Spending { debt, quota, share, tokens, at: MIDNIGHT }, seen, Skew(0))
    }

    /// The used count after paying `tab` into a bucket that has `used`.
    fn paid(tab: &Tab, used: u64, after: Micros) -> u64 {
        let level = Level { used, ..Level::full(MIDNIGHT + after) };
        tab.report(level.at, Skew(0)).map_or(level, |op| op.applied(level, 1)).used
    }

    #[test]
    fn what_would_have_refilled_is_not_owed_but_earlier_use_refills_first() {
        let tab = tab(Debt::Admitted, SLOW, 1, 4, 3);
        let owed = [0, 4_000, 5_250, 7_000].map(|ms| tab.owed(MIDNIGHT + Micros(ms * 1_000)));
        assert_eq!(owed, [(3, 0), (3, 0), (2, 250_000), (0, 0)]);
        assert_eq!(tab.lapses(), MIDNIGHT + SECOND * 7);
    }

    #[test]
    fn nothing_of_an_ended_window_is_owed_even_by_a_payment_on_its_way() {
        let tab = tab(Debt::Admitted, Quota::per_day(10).windowed(), 1, 4, 3);
        assert_eq!([Micros::DAY - Micros(1), Micros::DAY].map(|at| paid(&tab, 0, at)), [3, 0]);
        let sent_before = tab.report(MIDNIGHT, Skew(0)).unwrap();
        assert_eq!(sent_before.applied(Level::full(MIDNIGHT + Micros::DAY), 1).used, 0);
    }

    #[test]
    fn only_a_charge_makes_debt() {
        assert_eq!(paid(&tab(Debt::Admitted, SLOW, 1, 0, 8), 7, Micros::ZERO), 10);
        assert_eq!(paid(&tab(Debt::Charged, SLOW, 1, 0, 80), 7, Micros::ZERO), 87);
    }

    #[test]
    fn a_share_owes_its_real_tokens_and_refills_at_its_share() {
        let tab = tab(Debt::Admitted, SLOW, 5, 0, 2);
        assert_eq!([0, 5, 10].map(|seconds| paid(&tab, 0, SECOND * seconds)), [2, 1, 0]);
    }

    #[test]
    fn a_lost_call_counts_once_whether_it_ran_or_not() {
        let tab = tab(Debt::Charged, SLOW, 1, 4, 20).into_unsure(MIDNIGHT);
        assert_eq!([4, 24, 0].map(|used| paid(&tab, used, Micros::ZERO)), [24, 24, 20]);
    }

    #[test]
    fn no_more_is_withdrawn_than_is_owed() {
        let mut tab = tab(Debt::Admitted, SLOW, 2, 1, 3);
        assert_eq!(tab.withdraw(1, MIDNIGHT), 1);
        assert_eq!(paid(&tab, 1, Micros::ZERO), 3);
        assert_eq!(tab.withdraw(5, MIDNIGHT), 2);
        assert_eq!(tab.report(MIDNIGHT, Skew(0)), None);
    }
}
