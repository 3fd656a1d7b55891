//! How the limiter learns what Redis says, also where no caller waits for it any more.

use super::Group;
use crate::bucket::{Level, Marks, Micros, Skew, Timestamp};

/// Is told of each answer: in the order of the answers, and before the callers are.
pub(crate) trait Observer: Send + Sync {
    /// Gives whether the group's takes were admitted only because Redis has lost something.
    fn observe(&self, group: &Group, answers: &[Answer], received: &Received) -> bool;

    /// Redis's clock against the process's, from a call that is no client's.
    fn observe_clock(&self, time: Timestamp, received: &Received);

    /// A node has lost its data.
    fn observe_loss(&self, received: &Received);
}

/// What Redis says of one entry's bucket.
#[derive(Clone, Debug)]
pub(crate) struct Answer {
    /// As the operation left it.
    pub(crate) level: Level,
    /// Of places that adapt, in thousandths. 0 if there is none.
    pub(crate) ceiling: u32,
    /// What fallbacks admitted beyond the burst. It is not in the level, and denies nobody.
    pub(crate) excess: u64,
    /// The part of a refund that the count was too low for.
    pub(crate) unrefunded: u64,
    /// How often the operation ran. Identical takes go as one entry.
    pub(crate) admitted: u16,
    /// When the count was last changed or reset, and when it was made. 0 if there is none.
    pub(crate) written: Timestamp,
    pub(crate) made: Timestamp,
    pub(crate) marks: Option<Box<Marks>>,
    /// It is a numbered change that came after its deadline, and so did not run.
    pub(crate) is_past_deadline: bool,
}

/// How a group's answers came.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Received {
    /// On the process's clock.
    pub(crate) at: Timestamp,
    pub(crate) round_trip: Micros,
    /// How often the group was to be run.
    pub(crate) asked: u16,
    /// How many calls get the answer in time.
    pub(crate) in_time: u64,
    /// A number that changes whenever the server may have lost data.
    pub(crate) connection: u32,
}

impl Received {
    /// Redis's clock against the process's, from an answer that it gave at `time`. A late answer
    /// makes that clock look behind, so a `guess` that it allows is kept.
    #[inline]
    pub(crate) fn skew(&self, time: Timestamp, guess: Skew) -> Skew {
        const PROMPT: Micros = Micros::MILLISECOND.times(25);
        let least = Skew::between(time, self.at);
        let most = Skew::between(time + self.round_trip, self.at).max(least);
        if self.in_time == 0 || self.round_trip > PROMPT { guess.clamp(least, most) } else { least }
    }
}
