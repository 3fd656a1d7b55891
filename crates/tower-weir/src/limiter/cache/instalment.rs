//! One payment of overdrawn tokens.
//!
//! One that may not have run is sent again, or the fleet's bound would not hold. From then on it
//! goes in a group with a take from a *receipt*, a bucket of one token that nothing else uses. So
//! however many more replies are lost, it counts twice at most, and the usual payment needs no second key.

use super::dues::Payee;
use crate::{
    bucket::{Action, Micros, Op, Quota},
    store::{Group, Name},
};

/// A payment that is still being tried after this long may count once more.
const RECEIPT: Quota = Quota::per_hour(1);

/// Tokens that Redis has not confirmed, and that no call is carrying.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Unsent {
    pub(super) owed: u32,
    /// Redis has them, but its answer came too late to be seen.
    pub(super) unseen: u32,
}

/// What has been taken out to be sent. It must be confirmed or restored.
#[derive(Clone, Debug)]
pub(crate) struct Instalment {
    pub(crate) payee: Payee,
    pub(super) quota: Quota,
    pub(super) tokens: Unsent,
    /// The run of the tasks that it was taken out in.
    pub(super) run: u32,
    pub(super) receipt: Option<Name>,
}

impl Instalment {
    pub(crate) fn group(&self) -> Group {
        let mut group =
            self.payee.group(Op::new(self.quota, Action::Charge, self.tokens.owed.into()));
        if let Some(receipt) = &self.receipt {
            let take = Op::new(RECEIPT, Action::Take { max_wait: Micros::ZERO }, 1);
            group.entries.push((receipt.clone(), take));
        }
        group
    }

    /// Notes that Redis has run it, so that only a look at the bucket is left to do.
    pub(crate) fn note_run(&mut self) {
        self.tokens = Unsent { owed: 0, unseen: self.tokens.owed + self.tokens.unseen };
        self.receipt = None;
    }

    /// Notes that Redis may have run it. `unique` gives a text that no other call does, in any process.
    pub(crate) fn note_lost(&mut self, unique: impl FnOnce() -> String) {
        if self.tokens.owed > 0 && self.receipt.is_none() {
            self.receipt = Some(Name::passing(&format!("~paid:{}", unique())));
        }
    }
}
