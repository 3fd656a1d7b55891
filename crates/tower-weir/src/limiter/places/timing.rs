//! Timing the backend, for a request under a limit that adapts.

use parking_lot::Mutex;

use super::ceiling::{Ending, Sample, Target};
use crate::{
    bucket::{Micros, Quota, Timestamp},
    store::{Clock, Digest, Name},
};

pub(crate) struct Timing {
    pub(super) target: Target,
    pub(super) name: Name,
    pub(super) quota: Quota,
    /// `None` without Redis.
    pub(super) digest: Option<Digest>,
    in_flight: u64,
    clock: Clock,
    /// `None` once it has been read.
    watch: Mutex<Option<Watch>>,
}

struct Watch {
    /// Until it was last paused.
    spent: Micros,
    running_since: Option<Timestamp>,
}

impl Timing {
    pub(super) fn start(
        target: Target,
        bucket: (Name, Quota, Option<Digest>),
        in_flight: u64,
        clock: Clock,
    ) -> Self {
        let (name, quota, digest) = bucket;
        let watch =
            Mutex::new(Some(Watch { spent: Micros::ZERO, running_since: Some(clock.now()) }));
        Self { target, name, quota, digest, in_flight, clock, watch }
    }

    pub(crate) fn set_running(&self, is_running: bool) {
        let mut watch = self.watch.lock();
        if let Some(watch) = watch.as_mut().filter(|it| it.running_since.is_some() != is_running) {
            let now = self.clock.now();
            *watch = Watch { spent: watch.read(now), running_since: is_running.then_some(now) };
        }
    }

    /// Gives a sample the first time.
    pub(super) fn stop(&self, ending: Ending) -> Option<Sample> {
        let watch = self.watch.lock().take()?;
        // A request that ends while it waits for its own client says nothing of an overload.
        let ending = if watch.running_since.is_some() { ending } else { Ending::Unclear };
        Some(Sample { latency: watch.read(self.clock.now()), ending, in_flight: self.in_flight })
    }
}

impl Watch {
    fn read(&self, now: Timestamp) -> Micros {
        self.spent + self.running_since.map_or(Micros::ZERO, |since| now.since(since))
    }
}
