//! HTTP/1.1 connections to the upstream, one request at a time on each.

use std::{
    sync::{Arc, Once, Weak},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{Request, Response, StatusCode, Uri};
use hyper::{body::Incoming, client::conn::http1};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tower::ServiceExt;

use super::{
    connector::Connector, error::ForwardError, http1_connection::Http1Connection, stacks::Stacks,
    upload::Upload,
};
use crate::config::ProxyConfig;

const MOST_RESPONSE_HEADERS: usize = 1_000;
/// Unused connections are looked at at least this often, in case the upstream has closed them.
const SWEEP: Duration = Duration::from_secs(1);

pub(super) struct Http1Pool {
    connector: Connector,
    origin: Uri,
    builder: http1::Builder,
    unused: Arc<Unused>,
}

/// Connections between requests. There are about as many as were in use at once.
struct Unused {
    /// Each with when its time is up.
    connections: Stacks<(Http1Connection, Instant)>,
    added: Notify,
    idle_timeout: Duration,
    start_sweeping: Once,
}

impl Unused {
    /// The latest, so that those beyond the need run out their time.
    fn take(&self) -> Option<Http1Connection> {
        loop {
            let (connection, until) = self.connections.pop()?;
            if Instant::now() < until {
                return Some(connection);
            }
            connection.close();
        }
    }

    async fn next(&self) -> Http1Connection {
        loop {
            self.added.notified().await;
            if let Some(connection) = self.take() {
                return connection;
            }
        }
    }

    fn put(self: &Arc<Self>, connection: Http1Connection) {
        self.start_sweeping.call_once(|| {
            tokio::spawn(sweep(Arc::downgrade(self), self.idle_timeout.min(SWEEP)));
        });
        let until = Instant::now() + self.idle_timeout;
        self.connections.push((connection, until));
        self.added.notify_one();
    }
}

async fn sweep(unused: Weak<Unused>, interval: Duration) {
    loop {
        sleep(interval).await;
        let (Some(unused), now) = (unused.upgrade(), Instant::now()) else { return };
        let is_over = |(connection, until): &mut (Http1Connection, Instant)| {
            *until <= now || !connection.is_still_open()
        };
        unused
            .connections
            .take_where(is_over)
            .into_iter()
            .for_each(|(connection, _)| connection.close());
    }
}

impl Http1Pool {
    pub(super) fn new(connector: Connector, origin: Uri, settings: &ProxyConfig) -> Self {
        let mut builder = http1::Builder::new();
        builder
            .max_headers(MOST_RESPONSE_HEADERS)
            .preserve_header_case(settings.preserve_header_case);
        let unused = Unused {
            connections: Stacks::new(),
            added: Notify::new(),
            idle_timeout: settings.idle_timeout.get(),
            start_sweeping: Once::new(),
        };
        Self { connector, origin, builder, unused: Arc::new(unused) }
    }

    /// A second try gets a new connection: if the upstream has closed one, it may have closed all.
    pub(super) async fn send(
        &self,
        mut request: Request<Upload>,
        is_second_try: bool,
    ) -> Result<Response<Incoming>, ForwardError> {
        loop {
            let (mut connection, is_reused) = if is_second_try {
                (self.open().await?, false)
            } else if let Some(connection) = self.unused.take() {
                (connection, true)
            } else {
                Box::pin(self.open_or_reuse()).await?
            };
            if !is_reused {
                // The hook takes two allocations, and is only for a hint in the log.
                hyper::ext::on_informational(&mut request, |interim| {
                    note_dropped(interim.status())
                });
            }
            let mut error = match connection.exchange(request).await {
                Ok(response) => {
                    self.release(connection);
                    return Ok(response);
                }
                Err(error) => error,
            };
            match error.take_message().filter(|_| is_reused) {
                Some(unsent) => request = unsent,
                None => return Err(ForwardError::sending(&error.into_error())),
            }
        }
    }

    fn open(&self) -> BoxFuture<'static, Result<Http1Connection, ForwardError>> {
        let connecting = self.connector.clone().oneshot(self.origin.clone());
        let builder = self.builder.clone();
        Box::pin(async move {
            let stream = connecting.await.map_err(|error| ForwardError::connecting(&*error))?;
            Http1Connection::over(stream, &builder)
                .await
                .map_err(|error| ForwardError::connecting(&error))
        })
    }

    /// A new connection, or one that comes free sooner, and whether it was that. The new one is then
    /// kept for a later request.
    async fn open_or_reuse(&self) -> Result<(Http1Connection, bool), ForwardError> {
        let mut opening = self.open();
        let freed = tokio::select! {
            biased;
            opened = &mut opening => return Ok((opened?, false)),
            freed = self.unused.next() => freed,
        };
        let unused = self.unused.clone();
        tokio::spawn(async move {
            if let Ok(connection) = opening.await {
                unused.put(connection);
            }
        });
        Ok((freed, true))
    }

    /// A short body has come with its head. The rest of a longer one gets a task, as does an
    /// upload that is still under way.
    fn release(&self, connection: Http1Connection) {
        if connection.is_free() {
            return self.unused.put(connection);
        }
        let unused = self.unused.clone();
        tokio::spawn(async move {
            if let Some(connection) = connection.finish().await {
                unused.put(connection);
            }
        });
    }
}

/// hyper's server has no way to send one. It answers `Expect: 100-continue` itself.
fn note_dropped(status: StatusCode) {
    static NOTED: Once = Once::new();
    if status != StatusCode::CONTINUE {
        NOTED.call_once(|| {
            tracing::info!(
                status = status.as_u16(),
                "the upstream's interim responses are not passed on"
            );
        });
    }
}
