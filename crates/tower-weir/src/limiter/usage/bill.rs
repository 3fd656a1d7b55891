//! One admitted request's cost, and adding that to its client's usage.
//!
//! A request's decision and its reservations share one bill. It is recorded when a reservation
//! settles, at a `flush`, and when the last of them is dropped, each time by the difference.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::{
    alert::{self, AlertHook},
    settlement::{Cost, Settlement, SettlementHook},
};
use crate::{
    bucket::{Amount, Timestamp},
    limiter::{bucket::Bucket, redis_backend::RedisBackend},
    store::{
        ClientIds, Clock, Digest,
        usage::{Addition, MemoryUsage, Sum, Window},
    },
    telemetry,
};

/// Where usage is kept.
pub(crate) enum UsageStore {
    Memory(MemoryUsage),
    Redis(Arc<RedisBackend>),
}

/// What a limiter's bills are recorded with.
pub(crate) struct Recorder {
    pub(crate) store: UsageStore,
    pub(crate) ids: ClientIds,
    pub(crate) clock: Clock,
    pub(crate) on_settlement: Option<SettlementHook>,
    pub(crate) on_alert: Option<AlertHook>,
    pub(crate) open: Arc<OpenBills>,
}

/// The bills that are alive, by their addresses.
#[derive(Default)]
pub(crate) struct OpenBills(Mutex<HashMap<usize, Weak<Bill>>>);

impl OpenBills {
    /// Records each as it stands. They stay open.
    pub(crate) fn record_all(&self) {
        let open: Vec<_> = self.0.lock().values().filter_map(Weak::upgrade).collect();
        open.iter().for_each(|bill| bill.record());
    }
}

impl Recorder {
    /// On the store's clock.
    pub(crate) fn time(&self) -> Timestamp {
        match &self.store {
            UsageStore::Memory(_) => self.clock.now(),
            UsageStore::Redis(redis) => redis.redis_time(),
        }
    }

    /// For a request that was admitted `at` that time on the store's clock, and found the level `before`.
    pub(crate) fn open(
        self: &Arc<Self>,
        request: Settlement,
        at: Timestamp,
        before: u64,
    ) -> Arc<Bill> {
        // Or a later request that ends sooner would take this one's estimate for the window's base.
        self.add_to_window(&request, (request.cost.requests, 0), (at, before), false);
        let state = Mutex::new(State {
            recorded: None,
            admitted: request.cost.requests,
            request,
            is_cancelled: false,
        });
        let bill = Arc::new(Bill { recorder: self.clone(), at, before, state });
        self.open.0.lock().insert(Arc::as_ptr(&bill).addr(), Arc::downgrade(&bill));
        bill
    }

    /// If the limit has alerts. A smooth quota has no windows, so its periods from the epoch stand in.
    pub(crate) fn add_to_window(
        &self,
        request: &Settlement,
        (requests, count): (i64, i64),
        (at, before): (Timestamp, u64),
        restarts: bool,
    ) {
        let (bucket, quota) = (&request.bucket, request.bucket.quota);
        let Some(tracking) =
            bucket.tracking.as_ref().filter(|it| !it.alert_at.is_empty() && bucket.has_tokens())
        else {
            return;
        };
        let (ends, percents) =
            (at + quota.windowed().time_to_turn(at, 1), tracking.alert_at.clone());
        let before = if quota.is_windowed() { before } else { 0 };
        let used = Amount {
            trillionths: i128::from(count) * quota.amount(1).trillionths,
            ..quota.amount(0)
        };
        let to = Sum::Window(Window { ends, quota, percents, before, restarts });
        self.add(
            bucket,
            Addition { client: request.digest, name: request.name().cloned(), requests, used, to },
        );
    }

    fn add(&self, bucket: &Bucket, addition: Addition) {
        match &self.store {
            UsageStore::Memory(usage) => {
                let crossings = usage.add(&bucket.name, &addition, self.clock.now());
                alert::fire(self.on_alert.as_ref(), &bucket.name, &[addition], &crossings);
            }
            UsageStore::Redis(redis) => {
                let page = self.ids.of(Digest::of_page(addition.client.page()).as_bytes());
                redis.outbox().add_usage(
                    page.bucket(&bucket.name),
                    &bucket.name,
                    addition,
                    self.on_alert.as_ref(),
                    redis.now(),
                );
                // If the tasks cannot start, the next call says why.
                let _ = redis.start();
            }
        }
    }
}

pub(crate) struct Bill {
    recorder: Arc<Recorder>,
    at: Timestamp,
    before: u64,
    state: Mutex<State>,
}

struct State {
    request: Settlement,
    recorded: Option<Cost>,
    /// The requests that its window was told of when it was opened.
    admitted: i64,
    /// A refund is final.
    is_cancelled: bool,
}

impl Bill {
    pub(crate) fn set(&self, cost: Cost) {
        let state = &mut *self.state.lock();
        if !state.is_cancelled {
            state.request.cost = cost;
        }
    }

    pub(crate) fn cancel(&self) {
        let state = &mut *self.state.lock();
        state.request.cost = Cost { used: state.request.bucket.quota.amount(0), ..Cost::default() };
        state.is_cancelled = true;
    }

    /// Adds to the usage what has not been added yet. No lock is held meanwhile, since a hook may run.
    pub(crate) fn record(&self) {
        let (request, before, admitted) = {
            let state = &mut *self.state.lock();
            let sums = |cost: &Cost| (cost.used.trillionths, cost.requests);
            if state.recorded.is_some_and(|recorded| sums(&recorded) == sums(&state.request.cost)) {
                return;
            }
            (state.request.clone(), state.recorded.replace(state.request.cost), state.admitted)
        };
        let (Settlement { bucket, cost, .. }, recorded) = (&request, before.unwrap_or_default());
        let in_window = (
            cost.requests - before.map_or(admitted, |it| it.requests),
            cost.used.count() as i64 - recorded.used.count() as i64,
        );
        self.recorder.add_to_window(&request, in_window, (self.at, self.before), false);

        let requests = cost.requests - recorded.requests;
        let used =
            Amount { trillionths: cost.used.trillionths - recorded.used.trillionths, ..cost.used };
        let Some(tracking) =
            bucket.tracking.as_ref().filter(|_| (requests, used.trillionths) != (0, 0))
        else {
            return;
        };
        let Some(kept_days) = tracking.usage_days else { return };
        let to = Sum::Day {
            day: tracking.zone.day_at(self.at),
            kept_days,
            model: request.model.clone().unwrap_or_default(),
        };
        self.recorder.add(
            bucket,
            Addition {
                client: request.digest,
                name: request.public_key.clone(),
                requests,
                used,
                to,
            },
        );
    }
}

impl Drop for Bill {
    fn drop(&mut self) {
        self.recorder.open.0.lock().remove(&(self as *const Self).addr());
        self.record();
        let request = &self.state.get_mut().request;
        telemetry::spent(request.bucket.name(), request.cost.used);
        self.recorder.on_settlement.iter().for_each(|hook| hook(request));
    }
}
