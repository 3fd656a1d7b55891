//! One bucket as this instance knows it.

use super::{
    last_seen::LastSeen,
    remembered::{Remembered, Reset},
};
use crate::{
    bucket::{Count, Level, Op, Quota, Skew, Timestamp},
    store::{Answer, BucketId, BucketKey, Digest, Name, Received, Record, Snapshot},
};

/// Levels are on Redis's clock, as far as it is known. `now` is on the process's.
#[derive(Debug)]
pub(super) struct CachedBucket {
    pub(super) seen: LastSeen,
    remembered: Option<Box<Remembered>>,
}

/// What an answer brings to light.
#[derive(Default)]
pub(crate) struct Findings {
    /// What is to be sent back, since Redis may have lost it.
    pub(crate) snapshots: Vec<Snapshot>,
    /// Redis has lost it for certain.
    pub(crate) is_lost: bool,
    /// The operation was a take that fitted only for that reason.
    pub(crate) is_wrongly_admitted: bool,
}

impl CachedBucket {
    pub(super) fn new(skew: Skew) -> Self {
        Self { seen: LastSeen::nothing(skew), remembered: None }
    }

    #[inline]
    fn count(&self, quota: &Quota) -> Option<&Count> {
        self.counts().find(|count| count.quota().shares_count_with(quota))
    }

    #[inline]
    fn counts(&self) -> impl Iterator<Item = &Count> {
        self.seen.count().into_iter().chain(self.remembered.iter().flat_map(|it| it.other_counts()))
    }

    /// The last level that was seen, refilled until now.
    pub(super) fn level(&self, quota: &Quota, now: Timestamp) -> Level {
        self.seen.level_of(self.count(quota), quota, self.seen.skew().to_theirs(now))
    }

    pub(super) fn reset(&self) -> Reset {
        self.remembered.as_ref().map_or(Reset::NONE, |remembered| remembered.reset())
    }

    pub(super) fn note_spared(&mut self, from: Timestamp) {
        self.remembered.iter_mut().for_each(|remembered| remembered.note_spared(from));
    }

    /// The last level behind the takes in flight.
    #[inline]
    pub(super) fn estimate(&self, op: &Op, now: Timestamp) -> Level {
        self.seen.behind_in_flight(self.count(&op.quota), op, now)
    }

    #[inline]
    pub(super) fn is_in_doubt(&self, era_of: impl FnOnce(&Digest) -> Option<u32>) -> bool {
        self.remembered.as_ref().is_some_and(|it| it.is_in_doubt(era_of).is_some())
    }

    /// What is to be sent back, once in each era.
    #[inline]
    pub(super) fn take_doubts(
        &mut self,
        id: BucketId,
        era_of: impl FnOnce(&Digest) -> Option<u32>,
    ) -> Option<(BucketKey, Vec<Snapshot>)> {
        let remembered = self.remembered.as_mut()?;
        let era = remembered.is_in_doubt(era_of)?;
        Some((remembered.key(id), remembered.snapshots(self.seen.count()?, era)))
    }

    /// Takes in the answer to `op` on the bucket with this digest and name.
    #[inline]
    pub(super) fn note_answer(
        &mut self,
        (digest, name, op): (&Digest, &Name, &Op),
        answer: &Answer,
        received: &Received,
        era: u32,
    ) -> Findings {
        let (latest, mut findings) = (self.seen.count().copied(), Findings::default());
        let (mut expected, mut earlier) = (None, None);
        if let Some((remembered, latest)) = self.remembered.as_mut().zip(latest.as_ref()) {
            earlier = remembered.continued_by(latest, op, answer);
            expected = remembered.lost(latest, op, answer).map(|lost| with_lost(answer, lost, op));
            if expected.is_some() || remembered.is_in_doubt(|_| Some(era)).is_some() {
                findings.snapshots = remembered.snapshots(latest, era);
            }
        }
        if let Some(Answer { level, .. }) = &expected {
            let is_taken = op.action.is_take() && answer.admitted > 0;
            findings.is_lost = true;
            findings.is_wrongly_admitted = is_taken
                && !op.fits(&Level { used: level.used.saturating_sub(op.cost), kept: 0, ..*level });
        }
        let answer = expected.as_ref().unwrap_or(answer);
        let count = Count::new(&answer.level, &op.quota, earlier.as_ref());
        if self.remembered.is_some() || Remembered::is_wanted(&count, answer) {
            let new = || Box::new(Remembered::new(*digest, name.clone(), era));
            self.remembered.get_or_insert_with(new).note_answer(latest.as_ref(), &count, answer);
        }
        self.seen.note_answer(op, answer, count, received);
        findings
    }
}

/// What `answer` will be once the `lost` level has been put back.
#[cold]
fn with_lost(answer: &Answer, lost: Level, op: &Op) -> Answer {
    let level = answer.level.plus(lost.used, lost.credit, &op.quota);
    let level =
        Level { paused: level.paused.max(lost.paused), rate: level.rate.max(lost.rate), ..level };
    Answer { level, ..answer.clone() }
}

impl Record for CachedBucket {
    const IS_BUCKET: bool = true;

    #[inline]
    fn expires(&self) -> Timestamp {
        let in_use = self.seen.count().filter(|count| count.ends() > count.at().ceil_millis());
        let kept = self.remembered.as_ref().map(|remembered| remembered.ends());
        let ends =
            in_use.map(Count::ends).max(kept).unwrap_or_default().max(self.seen.paused_until());
        let ends = if ends > Timestamp(0) { self.seen.skew().to_ours(ends) } else { ends };
        ends.max(self.seen.in_flight_lapses())
    }

    /// One that is denying counts double, since its client is still sending.
    fn worth(&self, now: Timestamp) -> f32 {
        let now = self.seen.skew().to_theirs(now);
        let paused = if self.seen.paused_until() > now { 1.0 } else { 0.0 };
        let drained = self.counts().map(|count| count.drained(now)).fold(paused, f32::max);
        if self.seen.is_denying() { 2.0 * drained } else { drained }
    }
}
