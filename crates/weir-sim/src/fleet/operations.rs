//! Calls that are no requests: an operator's, a handler's, and the reading of the final counts.

use std::rc::Rc;

use tower_weir::{Bucket, Limiter, StoreError};

use super::{Fleet, PATIENCE, buckets::configured};
use crate::{
    history::{Answer, End, Operation, Reading, Request},
    scenario::{Action, Key, Order, Terms},
    time::{Span, duration},
};

impl Fleet {
    pub(super) async fn carry_out(self: Rc<Self>, order: Order, seed: u64) {
        let Order { at, key, action, .. } = order;
        let process = &self.scenario.processes[order.process];
        self.watch.until(at).await;
        let limiter = match process.instance {
            Some(_) => self.limiter(process.number).expect("it is serving"),
            None => Rc::new(self.build(process, seed)),
        };
        if process.instance.is_none() {
            // If it fails, so does the operation, which is then recorded.
            let _ = limiter.ready(duration(PATIENCE)).await;
        }
        let began = self.watch.now();
        let own_terms = configured(self.scenario.limit(key.0), process, began);
        let bucket = self.buckets.get(key, own_terms);
        let known_terms = || self.overriding(&limiter, key, bucket).unwrap_or(own_terms);
        let terms_before = known_terms();
        let result = match action {
            Action::Override(terms, length) => {
                limiter.set_override(self.buckets.get(key, terms), duration(length)).await.map(drop)
            }
            Action::Block(length) => limiter.block(bucket, duration(length)).await.map(drop),
            Action::Clear => limiter.clear(bucket).await.map(drop),
            Action::Reset => limiter.reset(bucket).await,
            Action::Pause(length) => {
                limiter.pause(bucket, duration(length)).await;
                Ok(())
            }
            Action::Charge(tokens) => {
                limiter.charge(bucket, tokens).await;
                Ok(())
            }
        };
        let (during, terms) = (Span::new(began, self.watch.now()), [terms_before, known_terms()]);
        let error = result.err().map(|error| error.to_string());
        let operation = Operation { during, process: process.number, key, terms, action, error };
        self.history.borrow_mut().operations.push(operation);
    }

    fn overriding(&self, limiter: &Limiter, key: Key, bucket: &Bucket) -> Option<Terms> {
        let (rules, digest) = (limiter.rules(), limiter.digest(&bucket.identity()));
        let rule = rules.iter().find(|rule| rule.limit() == key.0 && rule.digest() == digest)?;
        Some(self.buckets.terms(key, rule.quota()?))
    }

    /// Through a new process, which knows only what Redis tells it.
    pub(super) async fn read_buckets(&self, seed: u64) -> Result<(), StoreError> {
        let limiter = self.build(self.scenario.reader(), seed);
        limiter.ready(duration(PATIENCE)).await?;
        for key in self.scenario.keys() {
            let bucket = self.buckets.get(key, self.scenario.limit(key.0).terms);
            let sent = self.watch.now();
            let line = self.buckets.line(key, &limiter.inspect(bucket).await?);
            let request = Request {
                during: Span::new(sent, self.watch.now()),
                process: self.scenario.reader().number,
                client: key.1.unwrap_or(0),
                end: if line.answer == Answer::Fits { End::Admitted } else { End::Denied },
                lines: vec![line],
                finished: sent,
                correction: None,
                counted: (1, 1),
                was_unhealthy: false,
            };
            // An override would hide the counts of other schedules.
            if self.overriding(&limiter, key, bucket).is_some() {
                limiter.clear(bucket).await?;
            }
            let mut counts = Vec::new();
            for terms in self.scenario.schedules_of(key) {
                if terms.schedule.is_long() || terms.schedule.is_places() {
                    counts
                        .push((terms, limiter.inspect(self.buckets.get(key, terms)).await?.used()));
                }
            }
            self.history.borrow_mut().readings.push(Reading { key, request, counts });
        }
        Ok(())
    }
}
