//! The call that tests a node, which also shows whether the node has lost its data.
//!
//! It adds one to a count that lasts until midnight. If that count has been made anew since this
//! process last saw it, or has not grown, the node has been emptied or has gone back in time.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::{
    bucket::{Action, Op, Quota, Timestamp},
    store::{Answer, Digest, Group, Name},
};

const QUOTA: Quota = Quota::per_day(1_000_000_000_000).windowed();
/// A node has one count, and another after its slots have moved.
const MOST_COUNTS: usize = 16_384;

pub(super) struct Probe {
    name: Name,
    last_seen: Mutex<HashMap<Digest, Seen>>,
}

#[derive(Clone, Copy)]
struct Seen {
    at: Timestamp,
    made: Timestamp,
    used: u64,
}

impl Probe {
    pub(super) fn new() -> Self {
        Self { name: Name::unchecked("~probe"), last_seen: Mutex::default() }
    }

    /// Numbers spread over the slots.
    pub(super) fn group(&self, number: u32) -> Group {
        let digest = Digest::of_bits(&u128::from(number).to_le_bytes());
        Group::of_one(digest, None, self.name.clone(), Op::new(QUOTA, Action::Charge, 1))
    }

    /// Whether `group` is a probe, and its `answer` shows that data was lost.
    pub(super) fn shows_a_loss(&self, group: &Group, answer: &Answer) -> bool {
        let (name, op) = &group.entries[0];
        if *name != self.name || op.action != Action::Charge {
            return false;
        }
        let mut last_seen = self.last_seen.lock();
        if last_seen.len() >= MOST_COUNTS {
            last_seen.clear();
        }
        let now = Seen { at: answer.level.at, made: answer.made, used: answer.level.used };
        last_seen.insert(group.digest, now).is_some_and(|last| {
            let is_the_same_day = last.at < now.at && QUOTA.turns(last.at, now.at) == 0;
            is_the_same_day && (now.made > last.made || now.used <= last.used)
        })
    }
}
