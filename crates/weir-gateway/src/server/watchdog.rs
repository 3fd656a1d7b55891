//! Closing a connection that is too slow, idle for too long, too old, or to be drained.

use std::{pin::Pin, sync::Arc};

use futures_util::FutureExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::activity::{Activity, Phase};
use crate::config::{ServerConfig, envoy::grpc::MaxAge};

pub(super) struct Watchdog {
    activity: Arc<Activity>,
    settings: ServerConfig,
    pub(super) draining: watch::Receiver<bool>,
    /// When the connection was first seen in its current phase.
    since: Instant,
    /// When it is asked to close for its age, and when it is cut.
    close_at: Option<Instant>,
    cut_at: Option<Instant>,
}

impl Watchdog {
    pub(super) fn new(
        activity: Arc<Activity>,
        settings: ServerConfig,
        draining: watch::Receiver<bool>,
        accepted: Instant,
        max_age: Option<MaxAge>,
    ) -> Self {
        // Up to a tenth early, so that connections that began together do not all end together.
        let close_at = max_age.and_then(|MaxAge { age, .. }| {
            accepted.checked_add(age - age / 1_000 * fastrand::u32(..100))
        });
        let cut_at = close_at.zip(max_age).and_then(|(at, max_age)| at.checked_add(max_age.grace));
        Self { activity, settings, draining, since: accepted, close_at, cut_at }
    }

    /// Runs a connection until it ends, or gives `None` once it overstays. `close` lets its
    /// requests finish first.
    pub(super) async fn watch<C: Future + Unpin>(
        mut self,
        connection: &mut C,
        close: impl Fn(Pin<&mut C>),
    ) -> Option<C::Output> {
        let mut connection = Pin::new(connection);
        let header_timeout = self.settings.header_timeout.get();
        let idle_timeout = self.settings.idle_timeout.get();
        let tick = header_timeout.min(idle_timeout) / 10;
        let mut phase = self.activity.phase();
        let mut drained =
            std::pin::pin!(self.draining.wait_for(|draining| *draining).map(drop).fuse());
        loop {
            tokio::select! {
                biased;
                ending = &mut connection => return Some(ending),
                () = &mut drained => close(connection.as_mut()),
                () = sleep(tick) => {}
            }
            let now = Instant::now();
            if self.cut_at.is_some_and(|at| at <= now) && self.close_at.is_none() {
                return None;
            }
            if self.close_at.take_if(|at| *at <= now).is_some() {
                close(connection.as_mut());
            }
            let current = self.activity.phase();
            if current != phase {
                phase = current;
                self.since = Instant::now();
            }
            match (phase, self.since.elapsed()) {
                (Phase::Headers(_), spent) if spent >= header_timeout => {
                    self.activity.time_out();
                    return None;
                }
                (Phase::Unread(_), spent) if spent >= idle_timeout => return None,
                // It was asked to close, and does not read what is left for it.
                (Phase::Idle(_), spent) if spent >= idle_timeout + header_timeout => return None,
                (Phase::Idle(_), spent) if spent >= idle_timeout => close(connection.as_mut()),
                _ => {}
            }
        }
    }
}
