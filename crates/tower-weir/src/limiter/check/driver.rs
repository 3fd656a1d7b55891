//! Taking an admission to its end, or putting the counts right if it is dropped first.

use std::{borrow::Borrow, mem, pin::pin, sync::Arc};

use futures_util::FutureExt;
use smallvec::smallvec;

use super::{
    attempt::Attempt,
    decision::DecisionList,
    finish,
    input::{Check, Checks},
    shortcut::{self, Way},
    steps::{Step, Work},
};
use crate::{
    Source,
    limiter::{core::Core, rules::refresh},
};

/// One request's way to its decisions. It is large, so it is begun in place.
pub(crate) struct Admission<C: Borrow<Arc<Core>>> {
    core: C,
    work: Work,
    step: Step,
}

impl<'a> Admission<&'a Arc<Core>> {
    #[inline]
    pub(crate) fn new(core: &'a Arc<Core>) -> Self {
        Self { core, work: Work::default(), step: Step::Finish }
    }

    /// Goes as far as it can without waiting. Says whether that filled in `decisions`.
    /// If not, [`finish`](Self::finish) will.
    #[inline]
    pub(crate) fn begin(&mut self, checks: &mut Checks, decisions: &mut DecisionList) -> bool {
        if let [only] = &checks[..] {
            let way = shortcut::way_of(self.core, only);
            return self.take_up(checks.swap_remove(0), way, decisions);
        }
        self.screen(checks);
        self.conclude_at_once(decisions)
    }

    /// The same for a lone check, from where the shortcut left it.
    #[inline(always)]
    pub(super) fn take_up(&mut self, check: Check, way: Way, decisions: &mut DecisionList) -> bool {
        match way {
            Way::Decided(client, outcome, now) => {
                decisions.push(shortcut::decision(self.core, client, check, outcome, || now));
                return true;
            }
            Way::Screen => self.screen(&mut smallvec![check]),
            Way::Joined(client, caller) => {
                self.work.attempts.push(Attempt::new(check, client));
                self.work.round.join(caller);
                self.step = Step::Ask;
            }
            Way::Ask(client, now) => {
                self.work.attempts.push(Attempt::new(check, client));
                self.work.round.allow_sharing();
                self.step = self.work.next(self.core, || now);
            }
        }
        self.conclude_at_once(decisions)
    }

    #[inline]
    fn conclude_at_once(&mut self, decisions: &mut DecisionList) -> bool {
        let is_decided = matches!(self.step, Step::Finish) && self.work.unconfirmed.is_none();
        if is_decided {
            self.conclude(decisions);
        }
        is_decided
    }

    pub(crate) fn screen(&mut self, checks: &mut Checks) {
        let now = self.core.clock.now();
        for check in checks.iter() {
            self.core.records.instances.note_use(check.bucket.fallback, now);
        }
        if !checks.is_empty()
            && refresh::tend(&self.core.records.rulebook, self.core.backend.redis(), now)
        {
            self.work.unconfirmed = Some(Box::new((checks.clone(), now)));
        }
        self.work.screen(self.core, checks, now);
        self.step = self.work.next(self.core, || now);
        // An overdraft is a choice not to wait for Redis, and that goes for the rules too.
        let is_advanced = |attempt: &Attempt| {
            attempt.outcome().is_some_and(|outcome| outcome.source == Source::Overdraft)
        };
        if self.work.attempts.iter().all(is_advanced) {
            self.work.unconfirmed = None;
        }
    }

    /// The rest of it, in a form that borrows nothing.
    #[inline]
    pub(crate) fn detach(&mut self) -> Admission<Arc<Core>> {
        Admission { core: self.core.clone(), work: mem::take(&mut self.work), step: self.step }
    }
}

impl<C: Borrow<Arc<Core>>> Admission<C> {
    #[inline]
    pub(crate) async fn finish(&mut self, decisions: &mut DecisionList) {
        self.run().await;
        self.conclude(decisions);
    }

    /// After [`run`](Self::run): counts the outcome, and gives the decisions.
    #[inline]
    pub(crate) fn conclude(&mut self, decisions: &mut DecisionList) {
        finish::decisions(self.core.borrow(), &mut self.work.attempts, decisions);
    }

    /// After [`run`](Self::run): ends it as if it had never been.
    pub(crate) fn undo(mut self) {
        finish::release_all(self.core.borrow(), &mut self.work.attempts);
        self.work.attempts.clear();
    }

    pub(crate) fn attempts(&mut self) -> &mut [Attempt] {
        &mut self.work.attempts
    }

    /// Goes on until the request is admitted or denied.
    pub(crate) async fn run(&mut self) {
        let (core, work): (&Arc<Core>, _) = (self.core.borrow(), &mut self.work);
        loop {
            match (self.step, core.backend.redis()) {
                (Step::Ask, Some(redis)) => {
                    work.round.send(redis, &mut work.attempts);
                    let received = {
                        let receiving = pin!(work.round.receive(redis, &mut work.attempts));
                        redis.wait("check", receiving).await
                    };
                    if let Err(error) = received {
                        work.round.give_up(redis, &mut work.attempts, &error);
                    }
                    work.round.fall_back(core, &mut work.attempts);
                }
                _ if work.unconfirmed.is_some() => Box::pin(work.confirm(core)).await,
                _ => return,
            }
            self.step = work.next(core, || core.clock.now());
        }
    }

    #[cold]
    fn abandon(&mut self) {
        let (core, work): (&Arc<Core>, _) = (self.core.borrow(), mem::take(&mut self.work));
        let owned = core.clone();
        let abandon = async move { work.abandon(&owned).await };
        match core.backend.redis() {
            Some(redis) => redis.in_background(abandon),
            // In memory there is nothing to wait for.
            None => _ = abandon.now_or_never(),
        }
    }
}

impl<C: Borrow<Arc<Core>>> Drop for Admission<C> {
    #[inline]
    fn drop(&mut self) {
        if !self.work.attempts.is_empty() {
            self.abandon();
        }
    }
}
