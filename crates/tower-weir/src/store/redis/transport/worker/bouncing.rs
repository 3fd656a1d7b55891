//! What becomes of a job that Redis did not run: it is sent again, sent elsewhere, or fails.

use tokio::time::Instant;

use super::Worker;
use crate::{
    StoreError,
    error::Fault,
    store::redis::transport::{Job, Protocol, Refusal, connection::silent},
};

const MAX_BOUNCES: u8 = 6;

impl<P: Protocol> Worker<P> {
    /// Sends a job that did not run to where it will. Gives the error if there is no such place.
    pub(super) fn bounce(
        &mut self,
        mut job: Job<P::Call>,
        refusal: Refusal,
        now: Instant,
    ) -> Option<StoreError> {
        job.bounces += 1;
        match refusal {
            Refusal::Failed(error) => return Self::fail(job, error),
            _ if !job.is_awaited() => {
                job.refuse(silent(job.deadline));
                return None;
            }
            Refusal::TryAgain if !job.alone => job.alone = true,
            _ if job.bounces > MAX_BOUNCES => return Self::fail(job, migrating()),
            Refusal::TryAgain => return Self::fail(job, migrating()),
            Refusal::NoScript => self.dialect.scripts_sent = 0,
            Refusal::CrossSlot => self.router.suspect_proxy(),
            Refusal::Moved(_) | Refusal::Ask(_) if !self.router.accept_cluster() => {
                let hint = "the server is in a Cluster, but did not answer CLUSTER SLOTS";
                return Self::fail(job, StoreError::new(Fault::NoPerm, hint));
            }
            Refusal::Moved(_) | Refusal::Ask(_) if job.is_probe() => {
                // The node is well. It is the routes that are not.
                self.router.request_refresh();
                self.breaker.answered();
                self.recover(now);
                return None;
            }
            Refusal::Moved(ref to) | Refusal::Ask(ref to) => {
                job.asking = matches!(refusal, Refusal::Ask(_));
                self.router.redirect(job, to);
                return None;
            }
        }
        self.staged.push(job);
        None
    }

    fn fail(mut job: Job<P::Call>, error: StoreError) -> Option<StoreError> {
        match error.fault {
            // An error that we do not know may have stopped a script halfway.
            Fault::Other => job.lose(error.clone()),
            _ => job.refuse(error.clone()),
        }
        Some(error)
    }
}

fn migrating() -> StoreError {
    StoreError::new(Fault::TryAgain, "the slot is migrating")
}
