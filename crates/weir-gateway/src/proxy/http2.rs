//! HTTP/2 connections to the upstream, as many as the open streams need.
//!
//! A client that stops reading leaves its stream's window full. A connection's window has
//! room for all its streams' together, so that never holds up another client. A connection
//! with as many streams as it may have gets no more; another is opened.

use std::{
    future::poll_fn,
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::FutureExt;
use http::{Request, Response, Uri};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use super::{
    connector::{Connector, Stream},
    error::ForwardError,
    stream_place::{StreamPlace, Streams},
    upload::Upload,
};
use crate::config::ProxyConfig;

/// On one connection, if the upstream allows more.
const MOST_STREAMS: u32 = 100;
/// How far a response may get ahead of its client.
const STREAM_WINDOW: u32 = 256 << 10;
const MOST_HEADER_BYTES: u32 = 400 << 10;
const PING: Duration = Duration::from_secs(300);
/// hyper does not say when the upstream's settings have come, so they are looked for.
const SETTINGS_POLL: Duration = Duration::from_millis(1);

type Driver = http2::Connection<Stream, Upload, TokioExecutor>;

struct Connection {
    sender: http2::SendRequest<Upload>,
    /// Its task polls it, and it knows how many streams the upstream allows.
    driver: Arc<Mutex<Driver>>,
    streams: Streams,
    last_used: Instant,
}

impl Connection {
    fn has_room(&self) -> bool {
        let allowed = || self.driver.lock().current_max_send_streams();
        !self.sender.is_closed() && self.streams.count() < allowed().min(MOST_STREAMS as usize)
    }

    fn take_place(&mut self) -> Place {
        self.last_used = Instant::now();
        (self.sender.clone(), self.streams.open())
    }
}

type Place = (http2::SendRequest<Upload>, StreamPlace);
type Connections = Mutex<Vec<Connection>>;

pub(super) struct Http2Pool {
    connector: Connector,
    builder: http2::Builder<TokioExecutor>,
    connect_timeout: Duration,
    idle_timeout: Duration,
    /// Oldest first, which is the order that they are filled in.
    connections: Arc<Connections>,
    /// Held while one is opened, since it may have room for all who wait.
    opening: tokio::sync::Mutex<()>,
}

impl Http2Pool {
    pub(super) fn new(connector: Connector, settings: &ProxyConfig) -> Self {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(PING)
            .initial_max_send_streams(0)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(MOST_STREAMS * STREAM_WINDOW)
            .max_send_buf_size(STREAM_WINDOW as usize)
            .max_header_list_size(MOST_HEADER_BYTES);
        Self {
            connector,
            builder,
            connect_timeout: settings.connect_timeout.get(),
            idle_timeout: settings.idle_timeout.get(),
            connections: Arc::default(),
            opening: tokio::sync::Mutex::default(),
        }
    }

    /// The place must be kept until the response's body is dropped.
    pub(super) async fn send(
        &self,
        mut request: Request<Upload>,
    ) -> Result<(Response<Incoming>, StreamPlace), ForwardError> {
        // Every connection may turn out to be closing, but a new one must not as well.
        let mut tries_left = self.connections.lock().len() + 1;
        loop {
            let (mut sender, place) = self.place(request.uri()).await?;
            request.body_mut().hold(place.clone());
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => return Ok((response, place)),
                Err(error) => error,
            };
            tries_left -= 1;
            match error.take_message().filter(|_| tries_left > 0) {
                Some(unsent) => request = unsent,
                None => return Err(ForwardError::sending(&error.into_error())),
            }
        }
    }

    fn free_place(&self) -> Option<Place> {
        self.connections
            .lock()
            .iter_mut()
            .find(|connection| connection.has_room())
            .map(Connection::take_place)
    }

    async fn place(&self, uri: &Uri) -> Result<Place, ForwardError> {
        if let Some(place) = self.free_place() {
            return Ok(place);
        }
        let opened = timeout(self.connect_timeout, async {
            let _alone = self.opening.lock().await;
            match self.free_place() {
                Some(place) => Ok(place),
                None => self.open(uri).await.map_err(|error| ForwardError::connecting(&*error)),
            }
        });
        let late = || format!("no HTTP/2 connection in {:?}", self.connect_timeout);
        Box::pin(opened)
            .await
            .unwrap_or_else(|_| Err(ForwardError::Unreached { cause: late(), is_slow: true }))
    }

    async fn open(&self, uri: &Uri) -> Result<Place, tower::BoxError> {
        let stream = self.connector.clone().oneshot(uri.clone()).await?;
        let (sender, driver) = self.builder.handshake(stream).await?;
        let driver = Arc::new(Mutex::new(driver));
        tokio::spawn(drive(driver.clone(), Arc::downgrade(&self.connections), self.idle_timeout));
        let mut connection =
            Connection { sender, driver, streams: Streams::default(), last_used: Instant::now() };
        while !connection.has_room() {
            if connection.sender.is_closed() {
                return Err(
                    io::Error::other("it closed the connection; does it speak HTTP/2?").into()
                );
            }
            sleep(SETTINGS_POLL).await;
        }
        let place = connection.take_place();
        self.connections.lock().push(connection);
        Ok(place)
    }
}

/// Runs a connection until it closes, which it does once it is out of the pool and has no stream.
async fn drive(driver: Arc<Mutex<Driver>>, pool: Weak<Connections>, idle_timeout: Duration) {
    let remove = |is_due: &dyn Fn(&Connection) -> bool| {
        let Some(pool) = pool.upgrade() else { return };
        pool.lock()
            .retain(|connection| !(Arc::ptr_eq(&connection.driver, &driver) && is_due(connection)));
    };
    let mut closed = poll_fn(|cx| driver.lock().poll_unpin(cx));
    while timeout(idle_timeout / 2, &mut closed).await.is_err() {
        remove(&|it| it.streams.count() == 0 && it.last_used.elapsed() >= idle_timeout / 2);
    }
    remove(&|_| true);
}
