//! Which attempts are taken in one atomic step.

use smallvec::{SmallVec, smallvec};

use super::attempt::{Attempt, Grouping, State};
use crate::store::MAX_GROUP;

/// Places among the attempts: different buckets of one identity.
pub(super) type Members = SmallVec<[usize; 2]>;
pub(super) type Groups = SmallVec<[Members; 2]>;

/// The groups to take next: a client's own buckets before shared ones, and shadows last.
#[inline]
pub(super) fn next(attempts: &[Attempt]) -> Groups {
    if let [only] = attempts {
        return if only.is_open() { smallvec![smallvec![0]] } else { Groups::new() };
    }
    let mut groups = Groups::new();
    for (index, attempt) in attempts.iter().enumerate().filter(|(_, attempt)| attempt.is_open()) {
        match groups.iter_mut().find(|group| may_join(attempt, group, attempts)) {
            Some(group) => group.push(index),
            None => groups.push(smallvec![index]),
        }
    }
    let goes_first = |group: &Members| {
        group.iter().any(|member| matches!(attempts[*member].state, State::Open(Grouping::First)))
    };
    if groups.iter().any(goes_first) {
        groups.retain(|group| goes_first(group));
    }
    groups.sort_by_key(|group| (attempts[group[0]].check.shadow, attempts[group[0]].check.shared));
    groups
}

fn may_join(attempt: &Attempt, group: &Members, attempts: &[Attempt]) -> bool {
    let leader = &attempts[group[0]];
    leader.client == attempt.client
        && !goes_alone(leader)
        && !goes_alone(attempt)
        && group.len() < MAX_GROUP
        && group.iter().all(|member| attempts[*member].id() != attempt.id())
}

/// A shadow must deny no other.
/// A place needs commands that Redis may refuse, and that must fail no other limit.
fn goes_alone(attempt: &Attempt) -> bool {
    attempt.check.shadow
        || attempt.is_for_a_place()
        || matches!(attempt.state, State::Open(Grouping::Apart))
}

/// Whether one attempt can be denied while another holds its tokens.
#[inline]
pub(super) fn are_several(attempts: &[Attempt]) -> bool {
    let mut enforced = attempts.iter().filter(|attempt| !attempt.check.shadow);
    let Some(first) = enforced.next() else { return false };
    enforced.any(|other| other.client != first.client || goes_alone(first) || goes_alone(other))
}
