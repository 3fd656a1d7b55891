//! One client connection, from accept to close.

use std::{future::ready, io, net::SocketAddr, sync::Arc, time::Duration};

use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::TcpStream,
    sync::{OwnedSemaphorePermit, watch},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::server::TlsStream;

use super::{
    activity::Activity, exchange::ConnectionService, handler::Handler, linger::linger,
    socket::WatchedSocket, tls::Tls, watchdog::Watchdog,
};
use crate::{
    access_log::AccessLog,
    config::{ServerConfig, envoy::grpc::MaxAge},
    logging::Sampler,
};

const KEEPALIVE: Duration = Duration::from_secs(60);
const STREAMS: u32 = 200;
/// How far an HTTP/2 upload may get ahead of the upstream. The connection's window has room
/// for every stream's, so that uploads which are not being read hold up no others.
const STREAM_WINDOW: u32 = 64 << 10;

/// What all of a listener's connections have in common.
pub(super) struct Listening {
    pub(super) settings: ServerConfig,
    pub(super) tls: Option<Tls>,
    pub(super) max_age: Option<MaxAge>,
    http1: http1::Builder,
    http2: http2::Builder<TokioExecutor>,
    refusals: Arc<Sampler>,
    access_log: AccessLog,
}

impl Listening {
    pub(super) fn new(
        settings: ServerConfig,
        preserve_header_case: bool,
        access_log: AccessLog,
    ) -> Self {
        let mut http1 = http1::Builder::new();
        http1
            .header_read_timeout(None)
            .max_header_size(settings.max_header_bytes as usize)
            .preserve_header_case(preserve_header_case);
        let mut http2 = http2::Builder::new(TokioExecutor::new());
        http2
            .timer(TokioTimer::new())
            .keep_alive_interval(settings.idle_timeout.get())
            .max_header_list_size(settings.max_header_bytes)
            .max_concurrent_streams(STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAMS * STREAM_WINDOW);
        Self {
            settings,
            tls: None,
            max_age: None,
            http1,
            http2,
            refusals: Arc::default(),
            access_log,
        }
    }
}

/// A connection that has a place and has not been read from yet.
pub(super) struct NewConnection {
    pub(super) tcp: TcpStream,
    pub(super) peer: SocketAddr,
    pub(super) place: OwnedSemaphorePermit,
    pub(super) draining: watch::Receiver<bool>,
}

impl NewConnection {
    pub(super) async fn serve(self, handler: impl Handler, shared: Arc<Listening>) {
        let settings = shared.settings;
        let Self { tcp, peer, place, mut draining } = self;
        let _ = tcp.set_nodelay(true);
        let accepted = Instant::now();
        // Finds a client that has vanished from a quiet stream or WebSocket.
        let _ = SockRef::from(&tcp).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE));
        let is_http2 = tokio::select! {
            biased;
            () = ready(()), if shared.tls.is_some() => Some(true),
            sniffed = timeout(settings.header_timeout.get(), is_http2(&tcp)) => sniffed.ok().flatten(),
            _ = draining.changed() => None,
        };
        let Some(is_http2) = is_http2 else { return };
        let activity = Arc::new(Activity::new(is_http2));
        let (socket, hang_up) = WatchedSocket::new(tcp, activity.clone(), place);
        let mut watchdog =
            Watchdog::new(activity.clone(), settings, draining, accepted, shared.max_age);
        let linger_timeout = settings.linger_timeout.get();
        let requests = ConnectionService {
            handler: handler.into(),
            peer,
            activity: activity.clone(),
            linger_timeout,
            refusals: shared.refusals.clone(),
            access_log: shared.access_log.clone(),
        };
        let service = service_fn(move |request| requests.answer(request));
        if let Some(tls) = &shared.tls {
            // Boxed, so that plain connections carry none of its state.
            return Box::pin(async {
                let socket = tokio::select! {
                    socket = shake_hands(tls, socket, &shared) => socket,
                    _ = watchdog.draining.changed() => None,
                };
                let Some(socket) = socket else { return };
                let mut connection = shared.http2.serve_connection(TokioIo::new(socket), service);
                watchdog.watch(&mut connection, |connection| connection.graceful_shutdown()).await;
            })
            .await;
        }
        let socket = TokioIo::new(socket);
        if is_http2 {
            let mut connection = Box::new(shared.http2.serve_connection(socket, service));
            watchdog.watch(&mut *connection, |connection| connection.graceful_shutdown()).await;
            return;
        }
        let mut connection =
            Box::new(shared.http1.serve_connection(socket, service).with_upgrades());
        let ending = watchdog.watch(&mut *connection, |connection| connection.graceful_shutdown());
        let ending = tokio::select! {
            biased;
            ending = ending => ending,
            () = hang_up.behind_a_body(&activity) => None,
        };
        let Some(ending) = ending else { return };
        // hyper has answered such a request itself, with no word of why.
        let malformed = ending.err().filter(hyper::Error::is_parse);
        if let Some(cause) = &malformed
            && let Some(skipped) = shared.refusals.sample()
        {
            tracing::info!(%cause, skipped, "refused a malformed request");
        }
        let Some(socket) = connection.into_parts().map(|parts| parts.io) else { return };
        if malformed.is_some() || activity.has_unread_request() {
            linger(&mut socket.into_inner(), linger_timeout).await;
        }
    }
}

async fn shake_hands(
    tls: &Tls,
    socket: WatchedSocket,
    shared: &Listening,
) -> Option<TlsStream<WatchedSocket>> {
    let error =
        match timeout(shared.settings.header_timeout.get(), tls.accept(socket)).await.ok()? {
            Ok(stream) => return Some(stream),
            Err(error) => error,
        };
    // A probe that only connects is no failure.
    let has_left = error
        .downcast_ref::<io::Error>()
        .is_some_and(|it| it.kind() == io::ErrorKind::UnexpectedEof);
    if !has_left && let Some(skipped) = shared.refusals.sample() {
        tracing::warn!(cause = %error, skipped, "a TLS handshake failed");
    }
    None
}

/// Whether the client opens with HTTP/2's preface. `None` if it closes first.
async fn is_http2(tcp: &TcpStream) -> Option<bool> {
    const PREFACE: &[u8] = b"PRI *";
    let mut first = [0; PREFACE.len()];
    loop {
        let length = tcp.peek(&mut first).await.ok().filter(|length| *length > 0)?;
        if length == PREFACE.len() || !PREFACE.starts_with(&first[..length]) {
            return Some(first == PREFACE);
        }
        // Peeking again would return the same bytes at once.
        sleep(Duration::from_millis(50)).await;
    }
}
