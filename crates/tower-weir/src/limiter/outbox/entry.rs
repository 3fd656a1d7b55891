//! A pending change, and whether it may have run.

use tokio::sync::watch;

use super::{change::Change, spent::Cause};
use crate::{
    bucket::{Micros, Skew, Time, Timestamp},
    store::{Answer, Numbered},
};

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
    /// Boxed, since few of a large outbox's changes are on their way, or waited for, at once.
    progress: Option<Box<Progress>>,
}

#[derive(Debug, Default)]
struct Progress {
    /// `None` if it has certainly not run, so that it may still grow, shrink or lapse.
    sent: Option<Sent>,
    /// Whoever waits for this entry to go.
    watchers: Option<watch::Sender<()>>,
}

#[derive(Debug)]
struct Sent {
    number: u64,
    /// When its first try left, and its deadline. Both are on Redis's clock.
    left: Timestamp,
    deadline: Timestamp,
    /// The writes that have carried it, less those that are known not to have run.
    tries: u32,
}

impl Entry {
    pub(super) fn new(change: Change) -> Self {
        Self { change, progress: None }
    }

    /// Another change in place of this unsent one, for whoever waits for it.
    pub(super) fn replaced_by(self, change: Change) -> Self {
        Self { change, ..self }
    }

    /// Is closed once the entry has gone.
    pub(super) fn watch(&mut self) -> watch::Receiver<()> {
        self.progress.get_or_insert_default().watchers.get_or_insert_default().subscribe()
    }

    #[inline]
    fn sent(&self) -> Option<&Sent> {
        self.progress.as_ref()?.sent.as_ref()
    }

    fn sent_mut(&mut self) -> Option<&mut Sent> {
        self.progress.as_mut()?.sent.as_mut()
    }

    /// Notes that a write carries it. Gives the number and the deadline, which it gets on its first try.
    pub(super) fn add_a_try(
        &mut self,
        time: Time,
        knows_clock: bool,
        next_number: impl FnOnce() -> u64,
    ) -> (u64, Timestamp) {
        if let Some(sent) = self.sent_mut() {
            sent.tries = sent.tries.saturating_add(1);
            return (sent.number, sent.deadline);
        }
        let (number, deadline) = (next_number(), self.new_deadline(time, knows_clock));
        let left = if knows_clock { time.theirs() } else { Timestamp(0) };
        self.progress.get_or_insert_default().sent =
            Some(Sent { number, left, deadline, tries: 1 });
        (number, deadline)
    }

    /// On Redis's clock.
    fn new_deadline(&self, time: Time, knows_clock: bool) -> Timestamp {
        let shortest = match self.change.spent().map(|spent| spent.cause) {
            Some(Cause::Fallback | Cause::Unlimited) => SHORTEST_FOR_THE_FALLBACK,
            _ => SHORTEST_DEADLINE,
        };
        let life = self.change.quota.refill_time().clamp(shortest, LONGEST_DEADLINE);
        time.theirs() + if knows_clock { life } else { BLIND_DEADLINE }
    }

    /// `None` while it is unsent.
    pub(super) fn number(&self) -> Option<u64> {
        self.sent().map(|sent| sent.number)
    }

    /// Its own among the answers to a write, if that carried it.
    pub(super) fn answer<'a>(
        &self,
        numbers: &[Numbered],
        answers: &'a [Answer],
    ) -> Option<&'a Answer> {
        let number = self.number()?;
        answers.get(numbers.iter().position(|sent| sent.number == number)?)
    }

    /// Whether this `answer` shows that it ran after the bucket's last reset: just now, or by an
    /// earlier try that left after the reset.
    pub(super) fn has_followed_the_reset(&self, answer: &Answer) -> bool {
        let (Some(sent), Some(marks)) = (self.sent(), &answer.marks) else { return false };
        answer.admitted > 0 || (!answer.is_past_deadline && sent.left >= marks.reset_at)
    }

    #[inline]
    pub(super) fn is_unsent(&self) -> bool {
        self.sent().is_none()
    }

    /// One that is on its way is kept until that write has ended.
    #[inline]
    pub(super) fn lapses(&self, is_in_flight: bool, skew: Skew) -> Timestamp {
        if is_in_flight && !self.is_unsent() { Timestamp::NEVER } else { self.change.lapses(skew) }
    }

    /// Notes that one write which carried it has not run it.
    pub(super) fn take_back_a_try(&mut self) {
        let Some(progress) = &mut self.progress else { return };
        match &mut progress.sent {
            Some(sent) if sent.tries > 1 => sent.tries -= 1,
            _ if progress.watchers.is_some() => progress.sent = None,
            _ => self.progress = None,
        }
    }
}
