//! Each thread's copy of the view that it last denied by.
//!
//! In a flood all cores read one account and none changes it. Passing its lock between
//! them would take half the time, so each keeps a copy until the table is edited.
//! The denial is kept with it for a moment, since working it out again takes an eighth.

use std::{
    cell::RefCell,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{
    account::Account,
    view::{Forecast, View},
};
use crate::{
    bucket::{Level, Micros, Op, Timestamp},
    store::{BucketId, Table},
};

/// What a copy is of: a ledger, a bucket, and an edition of the ledger's table.
type Original = (u64, BucketId, u64);

/// How far ahead a denial is worked out.
const AHEAD: Micros = Micros::MILLISECOND;

thread_local!(static LAST: RefCell<Option<Copied>> = const { RefCell::new(None) });

struct Copied {
    of: Original,
    view: View,
    standing: Option<Standing>,
}

/// For this time `op` is sure to be denied, and the level does nothing but refill.
struct Standing {
    op: Op,
    level: Level,
    time: Range<Timestamp>,
}

impl Copied {
    /// The same as the view's.
    #[inline]
    fn forecast(&mut self, op: &Op, now: Timestamp) -> Forecast {
        match &self.standing {
            Some(it) if it.time.contains(&now) && it.op == *op => {
                Forecast::Short(it.level.refilled(&op.quota, self.view.skew().to_theirs(now)))
            }
            _ => self.work_out(op, now),
        }
    }

    #[cold]
    fn work_out(&mut self, op: &Op, now: Timestamp) -> Forecast {
        let forecast = self.view.forecast(op, now);
        // Levels only rise and trust only ends, so what is short at both ends is so between them.
        if let Forecast::Short(level) = forecast
            && self.view.in_flight_lapses() <= now
            && matches!(self.view.forecast(op, now + AHEAD), Forecast::Short(_))
        {
            self.standing = Some(Standing { op: *op, level, time: now..now + AHEAD });
        }
        forecast
    }
}

/// One ledger's way to the copies.
pub(super) struct Denials {
    ledger: u64,
}

impl Denials {
    pub(super) fn new() -> Self {
        static LEDGERS: AtomicU64 = AtomicU64::new(0);
        Self { ledger: LEDGERS.fetch_add(1, Relaxed) }
    }

    /// The forecast for a bucket that Redis is denying. For any other, `MayFit`.
    #[inline]
    pub(super) fn forecast(
        &self,
        accounts: &Table<Account>,
        id: BucketId,
        op: &Op,
        now: Timestamp,
    ) -> Forecast {
        // Read first, so that an edit in between makes the copy look too old, never too new.
        let original = (self.ledger, id, accounts.edition(id));
        LAST.with_borrow_mut(|last| {
            if let Some(copy) = last.as_mut().filter(|copy| copy.of == original) {
                return copy.forecast(op, now);
            }
            let denying = |account: &Account| account.view.is_denying().then_some(account.view);
            let Some(view) = accounts.read(id, denying).flatten() else { return Forecast::MayFit };
            *last = Some(Copied { of: original, view, standing: None });
            view.forecast(op, now)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bucket::{Action, Quota, Skew},
        store::{ClientIds, Name, Sighting},
    };

    #[test]
    fn a_copy_forecasts_what_its_view_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let id = ClientIds::keyed(1, 2).of(b"client").bucket(&Name::unchecked("api"));
        let mut spared = 0;
        for _ in 0..300 {
            let smooth = Quota::every(rng.u64(1..20), Micros::MILLISECOND * rng.u64(1..3_000));
            let quota = if rng.bool() { smooth } else { smooth.windowed() };
            let take = |cost| Op::new(quota, Action::Take { max_wait: Micros::ZERO }, cost);
            let mut now = Timestamp(rng.u64(1 << 40..1 << 41));
            let paused = Micros::MILLISECOND * if rng.u8(..4) == 0 { rng.u64(..500) } else { 0 };
            let at = Timestamp(rng.u64(1 << 40..1 << 41));
            let left = Level { used: quota.burst + rng.u64(..3), credit: 0, at, paused };
            let round_trip = Micros(rng.u64(..2_000));
            let mut view = View::new(Skew::between(at, now));
            view.see(
                &take(1),
                Sighting { left, denied: true, callers: 1, heard_at: now, round_trip },
            );
            if rng.u8(..4) == 0 {
                view.send(&take(1), now);
            }

            let mut copy = Copied { of: (0, id, 0), view, standing: None };
            for _ in 0..3_000 {
                now = now + Micros(rng.u64(..800));
                let op = take(if rng.u8(..10) == 0 { 2 } else { 1 });
                spared +=
                    u32::from(copy.standing.as_ref().is_some_and(|it| it.time.contains(&now)));
                assert_eq!(copy.forecast(&op, now), view.forecast(&op, now), "{view:?} at {now:?}");
            }
        }
        assert!(spared > 10_000, "{spared}");
    }
}
