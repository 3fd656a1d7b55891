//! What goes into a store, and what comes out.

use smallvec::SmallVec;

use super::{BucketId, ClientId, Digest, Name};
use crate::bucket::{Count, Level, Marks, Op, Timestamp};

/// The script recurses over a group, and Lua's stack is small.
pub(crate) const MAX_GROUP: usize = 256;

/// A bucket, by all that it takes to address it.
#[derive(Clone, Debug)]
pub(crate) struct BucketKey {
    pub(crate) id: BucketId,
    pub(crate) digest: Digest,
    pub(crate) name: Name,
}

/// Operations on one identity's buckets, which run in one step.
///
/// They are takes from different buckets, admitted all or not at all. Or they are a write from
/// the outbox: changes to one bucket, which run in order.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    pub(crate) digest: Digest,
    /// `None` if the answer is not to be observed, as for the limiter's own keys.
    pub(crate) client: Option<ClientId>,
    pub(crate) entries: SmallVec<[(Name, Op); 1]>,
    /// For a write, one for each entry.
    pub(crate) numbers: Option<Box<[Numbered]>>,
}

impl Group {
    pub(crate) fn of_one(digest: Digest, client: Option<ClientId>, name: Name, op: Op) -> Self {
        Self { digest, client, entries: smallvec::smallvec![(name, op)], numbers: None }
    }
}

/// What makes it safe to send a change again.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Numbered {
    /// The script applies it only if this writer's last number on the bucket was lower.
    pub(crate) number: u64,
    /// The script keeps that receipt until this time, and refuses the change afterwards.
    pub(crate) deadline: Timestamp,
    /// If the change is to put this back. Its operation is then only a look.
    pub(crate) restores: Option<Box<Snapshot>>,
}

/// One count of a bucket and the bucket's marks, as an instance last saw them.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Snapshot {
    pub(crate) count: Count,
    /// See [`Answer::excess`](super::Answer).
    pub(crate) excess: u64,
    /// When Redis had last changed or reset the count.
    pub(crate) written: Timestamp,
    pub(crate) marks: Marks,
}

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    /// How many of its callers were. Only a shared call has more than one.
    pub(crate) admitted: u16,
    /// Each entry's level after the operation.
    pub(crate) levels: SmallVec<[Level; 1]>,
    /// Of places that adapt, in thousandths. 0 if there is none.
    pub(crate) ceiling: u32,
}

impl Reply {
    /// The reply to takes that find these levels.
    pub(crate) fn judge<'a>(takes: impl Iterator<Item = (&'a Op, Level)>) -> Self {
        let takes: SmallVec<[_; 4]> = takes.map(|(op, found)| (op, op.facing(found))).collect();
        let admitted = takes.iter().all(|(op, found)| op.fits(found));
        let levels = takes.iter().map(|(op, found)| op.applied(*found, admitted.into()));
        Self { admitted: admitted.into(), levels: levels.collect(), ceiling: 0 }
    }

    #[inline]
    pub(crate) fn is_admitted(&self) -> bool {
        self.admitted > 0
    }
}
