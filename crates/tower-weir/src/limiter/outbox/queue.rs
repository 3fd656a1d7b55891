//! Which buckets of the outbox are due to be sent.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    bucket::{Micros, Timestamp},
    store::BucketId,
};

/// How long changes gather, unless there is a reason to hurry.
const GATHERED_FOR: Micros = Micros::MILLISECOND.times(750);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Urgency {
    Now,
    /// Within a second.
    Soon,
}

impl Urgency {
    pub(super) fn due(self, now: Timestamp) -> Timestamp {
        if self == Self::Now { Timestamp(0) } else { now + GATHERED_FOR }
    }
}

/// A bucket may be in it twice, or no longer need to be. Its own record says when it is due.
pub(super) struct Queue {
    /// For each urgency, buckets and when they are due, in that order.
    lanes: Mutex<[VecDeque<(BucketId, Timestamp)>; 2]>,
    capacity: usize,
    wake: Arc<Notify>,
}

impl Queue {
    /// `wake` is told when a lane is no longer empty.
    pub(super) fn new(capacity: usize, wake: Arc<Notify>) -> Self {
        Self { lanes: Mutex::default(), capacity, wake }
    }

    /// Says whether there was room.
    pub(super) fn push(&self, id: BucketId, urgency: Urgency, now: Timestamp) -> bool {
        let lane = &mut self.lanes.lock()[urgency as usize];
        if lane.len() >= self.capacity {
            return false;
        }
        lane.push_back((id, urgency.due(now)));
        if lane.len() == 1 {
            self.wake.notify_one();
        }
        true
    }

    pub(super) fn next_due(&self) -> Timestamp {
        let lanes = self.lanes.lock();
        lanes.iter().filter_map(|lane| Some(lane.front()?.1)).fold(Timestamp::NEVER, Timestamp::min)
    }

    /// The next `most` buckets that are due. Each lane gets half of that if it needs it, so
    /// that neither starves the other.
    pub(super) fn take_due(&self, most: usize, now: Timestamp) -> Vec<BucketId> {
        let [urgent, gathered] = &mut *self.lanes.lock();
        let room = most - urgent.len().min(most / 2);
        let overdue = gathered.iter().take(room).take_while(|(_, due)| *due <= now).count();
        let urgent = urgent.drain(..urgent.len().min(most - overdue));
        urgent.chain(gathered.drain(..overdue)).map(|(id, _)| id).collect()
    }
}
