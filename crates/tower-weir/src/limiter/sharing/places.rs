//! Who gets a place when they are short, in this process.
//! `store/redis/lua/place_shares.lua` is the same for the fleet.
//!
//! A place cannot be taken back, so fairness is a matter of who gets the next free one. A client's
//! usage is the places that it would hold, divided by its weight.
//!
//! - A client alone may have every place.
//! - Once a lighter client is refused, the places are *contested*. Those who hold some must then leave
//!   a little headroom, so that a light client finds a place when it comes.
//! - A client leaves one more for the lightest that has just been refused, which evens out the floods.
//! - Each lower priority leaves a few for the higher ones, and more while those are *pressed*.

use crate::{
    bucket::{Micros, Timestamp, Turn},
    store::{BucketId, Record, Table},
};

const CONTESTED: Micros = Micros::SECOND.times(10);
const LEAST_TRUSTED: Micros = Micros::MILLISECOND.times(250);
/// A client is lighter than the top if it is below this part of it.
const LIGHTER: f64 = 0.75;
/// The top falls to this part with each admission of a lighter client.
const TOP_FADES: f64 = 0.98;

#[derive(Clone, Copy, Default)]
struct Contest {
    /// The usage of the heaviest client that is still being admitted.
    top: f64,
    contested_until: Timestamp,
    pressed_until: Timestamp,
    /// The lightest client that has been refused, and its usage.
    least: (u32, f64),
    least_until: Timestamp,
    expires: Timestamp,
}

/// A request for a place.
pub(crate) struct Bid {
    pub(crate) turn: Turn,
    /// The places that its client holds.
    pub(crate) held: u64,
    pub(crate) places: u64,
    pub(crate) free: u64,
}

pub(crate) struct PlaceShares(Table<Contest>);

impl PlaceShares {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Table::new(capacity))
    }

    /// The places that a `bid` must leave free. It is taken to get one if there is one beyond those.
    pub(crate) fn judge(&self, bucket: BucketId, bid: &Bid, now: Timestamp) -> u64 {
        let judge = |contest: &mut Contest| {
            let kept = contest.kept(bid, now);
            contest.note(bid, kept < bid.free, now);
            kept
        };
        self.0.with(bucket, now, |shard| shard.edit(bucket, Contest::default, judge))
    }
}

impl Bid {
    fn usage(&self) -> f64 {
        (self.held + 1) as f64 / f64::from(self.turn.weight.max(1))
    }

    fn headroom(&self) -> u64 {
        (self.places / 25).max(1)
    }
}

impl Contest {
    fn kept(&self, bid: &Bid, now: Timestamp) -> u64 {
        let (mut kept, turn, is_contested) = (0, &bid.turn, now < self.contested_until);
        if bid.held > 0 && is_contested {
            kept = (bid.headroom() as f64 * (bid.usage() / self.top).min(1.0)).round() as u64;
        }
        let is_another = self.least.0 != turn.client && now < self.least_until;
        kept += u64::from(bid.held > 0 && is_another && bid.usage() > self.least.1);
        if turn.tier > 0 {
            let step = (bid.places / 20 / u64::from(turn.last_tier)).max(1);
            let step = if now < self.pressed_until { 2 * step + 1 } else { step };
            kept +=
                u64::from(turn.tier) * if is_contested { step + bid.headroom() + 1 } else { step };
        }
        kept.min(bid.places.saturating_sub(1))
    }

    fn note(&mut self, bid: &Bid, is_admitted: bool, now: Timestamp) {
        let (turn, usage) = (&bid.turn, bid.usage());
        self.expires = now + Micros::MINUTE;
        if !is_admitted && turn.tier < turn.last_tier {
            self.pressed_until = now + CONTESTED;
        }
        if !turn.is_fair() {
            return;
        }
        let needs_headroom =
            !is_admitted || (bid.free <= bid.headroom() && now < self.contested_until);
        if needs_headroom && usage < LIGHTER * self.top {
            self.contested_until = now + CONTESTED;
        }
        if is_admitted {
            self.top = usage.max(self.top * TOP_FADES);
        } else if usage <= self.least.1 || turn.client == self.least.0 || now >= self.least_until {
            (self.least, self.least_until) = ((turn.client, usage), now + LEAST_TRUSTED);
        }
    }
}

impl Record for Contest {
    const IS_BUCKET: bool = false;

    fn expires(&self) -> Timestamp {
        self.expires
    }

    fn worth(&self, _: Timestamp) -> f32 {
        self.top as f32
    }
}
