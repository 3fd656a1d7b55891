//! What stands for the Redis store without the `redis` feature.
//!
//! None of these types can have a value. So the limiter needs no `cfg`, and the compiler drops its paths to Redis.

use std::{convert::Infallible, future::Pending, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::{sync::oneshot::Receiver, task::AbortHandle};

use super::{
    Clock, Closer, Digest, Group, HealthBoard, Keys, Observer, Reach, Reply, Script, Ticket,
};
use crate::StoreError;

pub(crate) struct Settings {
    pub(crate) connector: Connector,
    pub(crate) timeout: Duration,
    pub(crate) board: Arc<HealthBoard>,
    pub(crate) clock: Clock,
}

pub(crate) struct Connector {
    never: Infallible,
    pub(crate) timeout: Duration,
}

impl Connector {
    pub(crate) fn is_simulated(&self) -> bool {
        match self.never {}
    }
}

pub(crate) struct RedisStore(Infallible);

macro_rules! never_called {
    ($($method:ident($($argument:ty),*) -> $result:ty;)*) => {$(
        pub(crate) fn $method(&self, $(_: $argument),*) -> $result {
            match self.0 {}
        }
    )*};
}

impl RedisStore {
    pub(crate) fn new(settings: Settings, _: Keys, _: u64, _: Arc<dyn Observer>) -> Self {
        Self(settings.connector.never)
    }

    never_called! {
        start() -> Result<u32, StoreError>;
        stop(StoreError) -> ();
        is_stopped() -> bool;
        give_up() -> ();
        spawn(BoxFuture<'static, ()>) -> Option<AbortHandle>;
        reach(&Digest) -> Reach;
        connection(&Digest) -> Option<u32>;
        submit(Group, Duration) -> Ticket<Reply>;
        submit_together(Vec<Group>, Duration) -> Vec<Ticket<Reply>>;
        submit_shared(Group, Closer, Duration) -> Ticket<Reply>;
        run_script(Script, Duration) -> Pending<Result<Vec<String>, StoreError>>;
        submit_script(Script, Duration) -> (Ticket<Reply>, Receiver<Vec<String>>);
        watchdog() -> Option<BoxFuture<'static, StoreError>>;
    }
}
