//! Who gets a place when they are short, in this process.
//! `store/redis/lua/place_shares.lua` is the same for the fleet.
//!
//! A place cannot be taken back, so fairness is a matter of who gets the next free one. A client's
//! usage is the places that it would hold, divided by its weight.
//!
//! - A client alone may have every place.
//! - Once a lighter client is refused, the places are *contested*. Those who hold some must then leave
//!   a little headroom, so that a light client finds a place when it comes.
//!   In Redis so must a client that holds none, if it *insists* after being refused.
//! - A client leaves one more for the lightest that has just been refused, which evens out the floods.
//! - Each lower priority leaves that headroom for the higher ones. Their refusals build up *pressure*,
//!   which adds to it.
//!
//! The contest is within the lowest priority that is still being admitted, since those above it have
//! room. A request that can wait needs no headroom, so only its last refusal counts.

use crate::{
    bucket::{Micros, Timestamp, Turn},
    store::{BucketId, Record, Table},
};

const CONTESTED: Micros = Micros::SECOND.times(10);
/// The top stays with its priority for this long after an admission.
const TOP_TRUSTED: Micros = Micros::SECOND;
/// A flood's first moments refuse many, and must not leave places idle for long.
const BETWEEN_PRESSURES: Micros = Micros::SECOND;
const LEAST_TRUSTED: Micros = Micros::MILLISECOND.times(250);
/// A client is lighter than the top if it is below this part of it.
const LIGHTER: f64 = 0.75;
/// The top falls to this part with each admission of a lighter client.
const TOP_FADES: f64 = 0.98;

#[derive(Clone, Copy, Default)]
struct Contest {
    /// The usage of the heaviest client that is still being admitted.
    top: f64,
    top_tier: u8,
    top_until: Timestamp,
    contested_until: Timestamp,
    /// In places, at `pressed_at`. It fades by e in the time for which places are contested.
    pressure: f64,
    pressed_at: Timestamp,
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

    /// A light client is refused if it finds all of this taken by others like it, so it takes three
    /// places to make that rare.
    fn headroom(&self) -> u64 {
        (self.places / 25).max((self.places / 8).clamp(1, 3))
    }
}

impl Contest {
    fn pressure(&self, now: Timestamp) -> f64 {
        self.pressure * (-(now.since(self.pressed_at).0 as f64) / CONTESTED.0 as f64).exp()
    }

    fn kept(&self, bid: &Bid, now: Timestamp) -> u64 {
        let (turn, usage) = (&bid.turn, bid.usage());
        let headroom = if now < self.contested_until { bid.headroom() } else { 0 };
        let step = if turn.may_wait { 0 } else { bid.headroom() };
        let pressure = self.pressure(now) * f64::from(turn.tier) / f64::from(turn.last_tier.max(1));
        // Many priorities must not keep most of the places from the lowest.
        let most = bid.places / 2 * u64::from(turn.tier) / u64::from(turn.last_tier.max(1));
        let mut kept = (u64::from(turn.tier) * step).min(most) + pressure.round() as u64;
        if turn.is_fair() && turn.tier > self.top_tier && now < self.top_until {
            kept += headroom + 1;
        } else if bid.held > 0 && turn.tier == self.top_tier {
            let is_another = self.least.0 != turn.client && now < self.least_until;
            kept += (headroom as f64 * (usage / self.top).min(1.0)).round() as u64;
            kept += u64::from(is_another && usage > self.least.1);
        }
        kept.min(bid.places.saturating_sub(1))
    }

    fn note(&mut self, bid: &Bid, is_admitted: bool, now: Timestamp) {
        let (turn, usage) = (&bid.turn, bid.usage());
        let is_refused = !is_admitted && !turn.may_wait;
        self.expires = now + Micros::MINUTE;
        if is_refused && turn.tier < turn.last_tier && now >= self.pressed_at + BETWEEN_PRESSURES {
            let pressure = self.pressure(now) + (bid.places as f64 / 50.0).max(2.0);
            (self.pressure, self.pressed_at) = (pressure.min(bid.places as f64 / 2.0), now);
        }
        let is_another_tier = turn.tier != self.top_tier;
        if is_admitted && is_another_tier && (turn.tier > self.top_tier || now >= self.top_until) {
            (self.top, self.top_tier) = (0.0, turn.tier);
        }
        if !turn.is_fair() || turn.tier != self.top_tier {
            return;
        }
        let is_tight = is_admitted && bid.free <= bid.headroom() && now < self.contested_until;
        if (is_refused || (is_tight && !turn.may_wait))
            && (bid.held == 0 || usage < LIGHTER * self.top)
        {
            self.contested_until = now + CONTESTED;
        }
        if is_admitted {
            (self.top, self.top_until) = (usage.max(self.top * TOP_FADES), now + TOP_TRUSTED);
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
