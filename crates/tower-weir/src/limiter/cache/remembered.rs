//! What it takes to put a bucket back after Redis has lost it.
//!
//! An instance cannot tell a restart from a broken connection. So what it has seen is *in doubt*
//! once the connection that it came on has ended, and is then sent back. The script ignores it
//! unless it was really lost. A loss with no break, as by an eviction, shows in the next answer.

use crate::{
    bucket::{Count, Level, MOST_COUNTS, Marks, Micros, Op, Quota, Timestamp},
    store::{Answer, BucketId, BucketKey, Digest, Name, Snapshot},
};

/// Shorter counts have refilled by the time that anyone would miss them.
const LONG_LIVED: Micros = Micros::HOUR;
/// Under any quota, this much refill is over before a Redis that restarts could be told of it.
const FLEETING: Micros = Micros::SECOND.times(10);

/// Where in a count's history an answer was. Both times are Redis's.
#[derive(Clone, Copy, Debug, Default)]
struct Version {
    written: Timestamp,
    /// `None` while it is being sent back, and may well be missing.
    made: Option<Timestamp>,
    /// The count's at that point.
    excess: u64,
}

/// A bucket's last reset, as far as it is known. Both times are Redis's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reset {
    pub(crate) at: Timestamp,
    /// What this instance has admitted by itself from this time on reached Redis after the reset.
    pub(crate) spares_from: Timestamp,
}

impl Reset {
    pub(super) const NONE: Self = Self { at: Timestamp(0), spares_from: Timestamp::NEVER };

    /// The same, if tokens that were spent here `from` that time on have come after it.
    pub(crate) fn sparing(self, from: Timestamp) -> Self {
        Self { spares_from: self.spares_from.min(from), ..self }
    }
}

#[derive(Debug)]
pub(super) struct Remembered {
    digest: Digest,
    name: Name,
    /// What `Cache::era` gave when the bucket was last seen or sent back.
    era: u32,
    marks: Marks,
    /// See [`Reset`].
    spares_from: Timestamp,
    /// Of the count that was last seen, if that is long-lived.
    latest: Option<Version>,
    /// The long-lived counts of other schedules.
    others: Box<[(Count, Version)]>,
}

impl Remembered {
    pub(super) fn new(digest: Digest, name: Name, era: u32) -> Self {
        let (marks, others) = Default::default();
        Self { digest, name, era, marks, spares_from: Timestamp::NEVER, latest: None, others }
    }

    #[inline]
    pub(super) fn is_wanted(count: &Count, answer: &Answer) -> bool {
        answer.marks.is_some() || is_long_lived(count, answer)
    }

    pub(super) fn key(&self, id: BucketId) -> BucketKey {
        BucketKey { id, digest: self.digest, name: self.name.clone() }
    }

    #[inline]
    pub(super) fn is_in_doubt(&self, era_of: impl FnOnce(&Digest) -> Option<u32>) -> Option<u32> {
        era_of(&self.digest).filter(|era| *era != self.era)
    }

    /// On Redis's clock. From then on there is nothing to put back, but for the latest count.
    pub(super) fn ends(&self) -> Timestamp {
        self.others
            .iter()
            .map(|(count, _)| count.ends())
            .fold(self.marks.kept_until, Timestamp::max)
    }

    pub(super) fn reset(&self) -> Reset {
        Reset { at: self.marks.reset_at, spares_from: self.spares_from }
    }

    pub(super) fn note_spared(&mut self, from: Timestamp) {
        self.spares_from = self.spares_from.min(from);
    }

    pub(super) fn other_counts(&self) -> impl Iterator<Item = &Count> {
        self.others.iter().map(|(count, _)| count)
    }

    /// The remembered count of this schedule. `latest` is the one that was last seen.
    #[inline]
    fn of_schedule(&self, latest: &Count, quota: &Quota) -> Option<(Count, Version)> {
        let latest = self.latest.map(|version| (*latest, version));
        latest
            .iter()
            .chain(&self.others)
            .find(|(count, _)| count.quota().shares_count_with(quota))
            .copied()
    }

    /// The count that `answer` continues, and so must be kept as long as.
    #[inline]
    pub(super) fn continued_by(&self, latest: &Count, op: &Op, answer: &Answer) -> Option<Count> {
        let (count, version) = self.of_schedule(latest, &op.quota)?;
        version.made.is_none_or(|made| made == answer.made).then_some(count)
    }

    /// What was seen of the bucket, if `answer` shows that Redis has lost it since.
    #[inline]
    pub(super) fn lost(&self, latest: &Count, op: &Op, answer: &Answer) -> Option<Level> {
        let (now, marks) = (answer.level.at, answer.marks.as_deref().copied().unwrap_or_default());
        let is_lost = |(count, version): &(Count, Version)| {
            let is_another = version.made.is_some_and(|made| made != answer.made);
            is_another && count.ends() > now && marks.reset_at < version.written
        };
        let count = self.of_schedule(latest, &op.quota).filter(is_lost);
        let pause_is_lost = self.marks.paused_until > now.max(marks.paused_until)
            && marks.cleared_at < self.marks.paused_at;
        let level = count.map_or(Level::full(now), |(count, _)| count.level_at(&op.quota, now));
        let paused_until = if pause_is_lost { self.marks.paused_until } else { Timestamp(0) };
        (count.is_some() || pause_is_lost).then(|| level.paused_until(paused_until))
    }

    /// All that is remembered, to be sent back in this `era`.
    pub(super) fn snapshots(&mut self, latest: &Count, era: u32) -> Vec<Snapshot> {
        self.era = era;
        let (marks, mut no_version) = (self.marks, Version::default());
        let others = self.others.iter_mut().map(|(count, version)| (&*count, version));
        let latest = (latest, self.latest.as_mut().unwrap_or(&mut no_version));
        let snapshot = |(count, version): (&Count, &mut Version)| {
            version.made = None;
            Snapshot { count: *count, excess: version.excess, written: version.written, marks }
        };
        others.chain([latest]).map(snapshot).collect()
    }

    /// Takes in an answer, whose `count` takes the place of the `latest`.
    #[inline]
    pub(super) fn note_answer(&mut self, latest: Option<&Count>, count: &Count, answer: &Answer) {
        let marks = answer.marks.as_deref().copied().unwrap_or_default();
        if marks.reset_at != self.marks.reset_at {
            self.spares_from = Timestamp::NEVER;
        }
        self.marks = marks;
        let is_needed = |(other, version): &(Count, Version)| {
            !other.quota().shares_count_with(count.quota())
                && other.ends() > count.at()
                && version.written > self.marks.reset_at
        };
        let replaced = latest.copied().zip(self.latest).filter(is_needed);
        if replaced.is_some() || !self.others.is_empty() {
            let others = replaced.iter().chain(&self.others).copied().filter(is_needed);
            self.others = others.take(MOST_COUNTS - 1).collect();
        }
        // A reset leaves no count, and is a state to put back all the same.
        let is_kept = is_long_lived(count, answer) || answer.written == self.marks.reset_at;
        let Answer { written, made, excess, .. } = *answer;
        self.latest = is_kept.then_some(Version { written, made: Some(made), excess });
    }
}

#[inline]
fn is_long_lived(count: &Count, answer: &Answer) -> bool {
    let (lasts, quota) = (count.ends().since(count.at()), count.quota());
    let is_of_a_long_quota =
        || (lasts > FLEETING || quota.is_windowed()) && quota.refill_time() > LONG_LIVED;
    answer.written > Timestamp(0) && (lasts > LONG_LIVED || is_of_a_long_quota())
}
