//! A pending change, and whether it may have run.

use tokio::sync::watch;

use super::{change::Change, spent::Cause};
use crate::bucket::{Micros, Skew, Time, Timestamp};

/// A change is sent for as long as its bucket takes to refill, within these bounds.
const SHORTEST_DEADLINE: Micros = Micros::SECOND.times(10);
const LONGEST_DEADLINE: Micros = Micros::HOUR;
/// What the fallback admitted has refilled by then, and a write of it that hung must not count it
/// anew. So it gets only the time to reach a Redis that is far away.
const SHORTEST_FOR_THE_FALLBACK: Micros = Micros::SECOND;
/// Before Redis has told the time, a shorter deadline might have passed already.
const BLIND_DEADLINE: Micros = Micros::DAY;

#[derive(Debug)]
pub(super) struct Entry {
    pub(super) change: Change,
    pub(super) state: State,
    /// Whoever waits for this entry to go.
    pub(super) watchers: Option<watch::Sender<()>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum State {
    /// It has certainly not run, so it may still grow, shrink or lapse.
    Unsent,
    /// `tries` counts the writes that have carried it, less those that are known not to have run.
    Sent { number: u64, deadline: Timestamp, tries: u32 },
}

impl Entry {
    /// For a change that is sent for the first time, on Redis's clock.
    pub(super) fn deadline(change: &Change, time: Time, knows_clock: bool) -> Timestamp {
        let shortest = match change.spent().map(|spent| spent.cause) {
            Some(Cause::Fallback | Cause::Unlimited) => SHORTEST_FOR_THE_FALLBACK,
            _ => SHORTEST_DEADLINE,
        };
        let life = change.quota.refill_time().clamp(shortest, LONGEST_DEADLINE);
        time.theirs() + if knows_clock { life } else { BLIND_DEADLINE }
    }

    #[inline]
    pub(super) fn is_unsent(&self) -> bool {
        matches!(self.state, State::Unsent)
    }

    /// One that is on its way is kept until that write has ended.
    #[inline]
    pub(super) fn lapses(&self, is_in_flight: bool, skew: Skew) -> Timestamp {
        if is_in_flight && !self.is_unsent() { Timestamp::NEVER } else { self.change.lapses(skew) }
    }

    /// Notes that one write which carried it has not run it.
    pub(super) fn take_back_a_try(&mut self) {
        self.state = match self.state {
            State::Sent { number, deadline, tries: tries @ 2.. } => {
                State::Sent { number, deadline, tries: tries - 1 }
            }
            _ => State::Unsent,
        };
    }
}
