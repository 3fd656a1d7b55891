//! What goes into a store, and what comes out.

use smallvec::SmallVec;

use super::{ClientId, Digest, Name};
use crate::bucket::{Action, Level, Op};

/// The script recurses over a group, and Lua's stack is small.
pub(crate) const MAX_GROUP: usize = 256;

/// Operations on different buckets of one identity, admitted all or not at all.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Group {
    pub(crate) digest: Digest,
    /// `None` if the answer is not to be observed, as for the limiter's own keys.
    pub(crate) client: Option<ClientId>,
    pub(crate) entries: SmallVec<[(Name, Op); 1]>,
}

impl Group {
    pub(crate) fn of_one(digest: Digest, client: Option<ClientId>, name: Name, op: Op) -> Self {
        Self { digest, client, entries: smallvec::smallvec![(name, op)] }
    }

    #[inline]
    pub(crate) fn only_takes(&self) -> bool {
        self.entries.iter().all(|(_, op)| matches!(op.action, Action::Take { .. }))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Reply {
    pub(crate) admitted: bool,
    /// Each entry's level before the operation.
    pub(crate) found: SmallVec<[Level; 2]>,
}

impl Reply {
    /// The reply to a group whose operations find these levels.
    pub(crate) fn judge<'a>(entries: impl Iterator<Item = (&'a Op, Level)>) -> Self {
        let mut reply = Self { admitted: true, found: SmallVec::new() };
        for (op, found) in entries {
            reply.admitted &= op.fits(&found);
            reply.found.push(found);
        }
        reply
    }
}
