//! Tokens that were spent without Redis, less what would have refilled since.
//!
//! They queue for the refill behind what was used `ahead` of them. So nothing is forgiven while
//! the refill is busy with earlier use, and all is once a window ends.
//!
//! Under `split` an instance has a share of the refill. That is the whole refill against `share`
//! times the price, so the tokens here are at that price. What that price carries into a later window
//! holds up only this instance. Redis is told what is left of the real tokens.

use crate::bucket::{Action, Level, MAX_DEBT, Micros, Op, Quota, Skew, Spending, Time, Timestamp};

/// While Redis is up, a charge that is sent within this time is sent in full, whatever the bucket
/// was thought to hold. In an outage it refills from the start, as what the fallback admits does.
const GRACE: Micros = Micros::MILLISECOND.times(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// They are never forgiven: the fleet's bound rests on that.
    Overdraft,
    Charge {
        is_redis_up: bool,
    },
    /// A counter that was over its limit already denied them, while Redis was up.
    Denied,
    /// A local bucket admitted them. They make no debt in Redis.
    Fallback,
    /// `Fallback::Allow` did. They make none here either.
    Unlimited,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Spent {
    pub(super) cause: Cause,
    pub(super) share: u32,
    tokens: u64,
    /// More of them, which `Unlimited` let in beyond the burst. They are not in the level, but their
    /// refunds must not come off others. Redis keeps them as a count's excess.
    excess: u64,
    ahead: u64,
    /// `tokens` and `ahead` at no share's price, if they are [overpriced](Self::is_overpriced).
    real_tokens: u64,
    really_ahead: u64,
    /// Of whichever token comes back next.
    credit: u64,
    /// On the process's clock.
    at: Timestamp,
    /// When the first of them was spent, on Redis's clock.
    first_at: Timestamp,
}

impl Spent {
    /// None yet, from a bucket that is at `level`.
    pub(super) fn new(
        (cause, share, quota): (Cause, u32, &Quota),
        level: &Level,
        first_at: Timestamp,
        now: Timestamp,
    ) -> Self {
        let has_grace = cause == Cause::Charge { is_redis_up: true } && !quota.is_windowed();
        let (ahead, credit, at) =
            (level.used, level.credit, if has_grace { now + GRACE } else { now });
        Self {
            cause,
            share,
            tokens: 0,
            excess: 0,
            ahead,
            real_tokens: 0,
            really_ahead: ahead,
            credit,
            at,
            first_at,
        }
    }

    /// Whether their price may outlast a window that the real ones do not.
    fn is_overpriced(&self, quota: &Quota) -> bool {
        self.share > 1 && quota.is_windowed()
    }

    /// For new ones, from a bucket of which so much is `used` at no share's price.
    pub(super) fn really_behind(self, used: u64) -> Self {
        Self { really_ahead: used, ..self }
    }

    pub(super) fn first_at(&self) -> Timestamp {
        self.first_at
    }

    pub(super) fn tokens(&self) -> u64 {
        self.tokens
    }

    #[inline]
    pub(super) fn add(&mut self, tokens: u64, quota: &Quota, time: Time) {
        match self.cause {
            Cause::Overdraft => self.at = time.ours,
            _ => *self = self.refilled(quota, time),
        }
        self.tokens = self.tokens.saturating_add(tokens).min(MAX_DEBT);
        if self.is_overpriced(quota) {
            let real = self.real_tokens.saturating_add(tokens.div_ceil(self.share.into()));
            self.real_tokens = real.min(self.tokens);
        }
    }

    /// Strikes off up to `tokens`, and says how many.
    pub(super) fn remove(&mut self, tokens: u64, quota: &Quota, time: Time) -> u64 {
        self.add(0, quota, time);
        let of_the_excess = tokens.min(self.excess);
        let mut of_the_level = (tokens - of_the_excess).min(self.tokens);
        if self.is_overpriced(quota) {
            let real = (of_the_level / u64::from(self.share)).min(self.real_tokens);
            self.real_tokens -= real;
            of_the_level = real * u64::from(self.share);
        }
        self.excess -= of_the_excess;
        self.tokens -= of_the_level;
        of_the_excess + of_the_level
    }

    /// Notes that an earlier change of the bucket has grown or shrunk.
    pub(super) fn move_back(&mut self, tokens: i64) {
        self.ahead = self.ahead.saturating_add_signed(tokens);
        self.really_ahead = self.really_ahead.saturating_add_signed(tokens / i64::from(self.share));
    }

    /// What is left of them at their price: whole tokens, and how much of the last one is back.
    pub(super) fn left(&self, quota: &Quota, time: Time) -> (u64, u64) {
        let now = self.refilled(quota, time);
        (now.tokens, if now.ahead == 0 && now.tokens > 0 { now.credit } else { 0 })
    }

    /// The tokens that Redis is to be told of.
    #[inline]
    pub(super) fn owed(&self, quota: &Quota, time: Time) -> u64 {
        if self.cause == Cause::Overdraft { self.tokens } else { self.op(quota, time).cost }
    }

    /// What tells Redis of them.
    pub(super) fn op(&self, quota: &Quota, time: Time) -> Op {
        if self.cause == Cause::Overdraft {
            return Op::new(*quota, Action::Charge, self.tokens);
        }
        let real = if self.is_overpriced(quota) { self.unpriced() } else { *self };
        let ((tokens, credit), period) = (real.left(quota, time), u128::from(quota.period.0));
        let owed = (u128::from(tokens) * period - u128::from(credit)) / u128::from(real.share);
        let tokens = owed.div_ceil(period);
        let (credit, until) = match quota.is_windowed() {
            true => (0, time.skew.to_theirs(real.lapses(quota, time.skew)) - Micros(1)),
            false => ((tokens * period - owed) as u64, Timestamp::NEVER),
        };
        let kind = match self.cause {
            Cause::Fallback | Cause::Unlimited => Spending::Capped,
            Cause::Denied => Spending::Denied,
            Cause::Overdraft | Cause::Charge { .. } => Spending::InFull,
        };
        let excess = self.refilled(quota, time).excess;
        Op::new(*quota, Action::Report { credit, until, excess, kind }, tokens as u64)
    }

    /// The real tokens. Those of the fallback make no debt.
    fn unpriced(&self) -> Self {
        let cause = if self.cause == Cause::Fallback { Cause::Unlimited } else { self.cause };
        Self { cause, share: 1, tokens: self.real_tokens, ahead: self.really_ahead, ..*self }
    }

    /// From when nothing is left, on the process's clock.
    pub(super) fn lapses(&self, quota: &Quota, skew: Skew) -> Timestamp {
        match self.cause {
            _ if self.tokens == 0 && self.excess == 0 => Timestamp(0),
            Cause::Overdraft => Timestamp::NEVER,
            _ => skew.to_ours(self.total(quota, skew).full_at(quota)).min(Timestamp::NEVER),
        }
    }

    /// The bucket with them in it, as far as that has to refill.
    fn total(&self, quota: &Quota, skew: Skew) -> Level {
        let most = if self.cause == Cause::Unlimited { quota.burst } else { u64::MAX };
        let used = self.ahead.saturating_add(self.tokens).min(most);
        Level { credit: self.credit, ..Level::full(skew.to_theirs(self.at)) }.with_used(used)
    }

    fn refilled(&self, quota: &Quota, time: Time) -> Self {
        let before = self.total(quota, time.skew);
        let after = before.refilled(quota, time.theirs());
        let (at, credit) = (self.at.max(time.ours), after.credit);
        if after.used == before.used {
            return Self { at, credit, ..*self };
        }
        let refill = before.used - after.used;
        let ahead = self.ahead.saturating_sub(refill).min(after.used);
        let cut_off = self.tokens.saturating_sub(before.used.saturating_sub(self.ahead));
        // No refund outlasts its window.
        let excess = if quota.is_windowed() { 0 } else { (self.excess + cut_off).min(MAX_DEBT) };
        let real = self.is_overpriced(quota).then(|| self.unpriced().refilled(quota, time));
        let (real_tokens, really_ahead) = real.map_or((0, 0), |real| (real.tokens, real.ahead));
        Self {
            tokens: after.used - ahead,
            excess: excess.saturating_sub(refill),
            ahead,
            real_tokens,
            really_ahead,
            credit,
            at,
            ..*self
        }
    }
}
