//! Accepting HTTP/1.1 and HTTP/2 connections within stated limits, and draining them.

mod activity;
mod connection;
mod exchange;
mod handler;
mod held_body;
mod linger;
mod request_body;
mod socket;
mod tls;
mod watchdog;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpSocket, TcpStream},
    sync::{Semaphore, watch},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    access_log::AccessLog,
    config::{ServerConfig, envoy::grpc::MaxAge},
    logging::Sampler,
};
use connection::{Listening, NewConnection};
use handler::Handler;
pub(crate) use held_body::HeldBody;
pub(crate) use request_body::RequestBody;
pub(crate) use tls::Tls;

const BACKLOG: u32 = 4_096;
/// Connections over the limit that are being told so. Beyond it they are just closed.
const REFUSALS: usize = 256;
/// HTTP/2 streams are tasks of their own, which end once they find their connection gone.
const STREAMS_END: Duration = Duration::from_millis(100);
const TOO_MANY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\nretry-after: 1\r\n\
    content-type: text/plain\r\ncontent-length: 21\r\n\r\ntoo many connections\n";

pub(crate) struct Server {
    listener: TcpListener,
    address: SocketAddr,
    shared: Listening,
}

impl Server {
    pub(crate) fn bind(
        address: SocketAddr,
        settings: ServerConfig,
        preserve_header_case: bool,
        access_log: AccessLog,
    ) -> Result<Self> {
        let shared = Listening::new(settings, preserve_header_case, access_log);
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: listener.local_addr()?, listener, shared })
        };
        bind().with_context(|| format!("cannot bind {address}"))
    }

    /// With `tls` it serves only HTTP/2.
    pub(crate) fn for_grpc(mut self, tls: Option<Tls>, max_age: MaxAge) -> Self {
        (self.shared.tls, self.shared.max_age) = (tls, Some(max_age));
        self
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop`, then lets requests finish for up to the drain timeout.
    pub(crate) async fn serve(self, handler: impl Handler, stop: impl Future<Output = ()>) {
        let shared = Arc::new(self.shared);
        let max_connections = shared.settings.max_connections.get();
        let places = Arc::new(Semaphore::new(max_connections as usize));
        let refusals = Arc::new(Semaphore::new(REFUSALS));
        let sampler = Sampler::default();
        let draining = watch::Sender::new(false);
        let mut connections = JoinSet::new();
        let mut stop = std::pin::pin!(stop);
        loop {
            let accepted = tokio::select! {
                accepted = self.listener.accept() => accepted,
                () = &mut stop => break,
            };
            let trouble = match (accepted, places.clone().try_acquire_owned()) {
                (Ok((tcp, peer)), Ok(place)) => {
                    let connection =
                        NewConnection { tcp, peer, place, draining: draining.subscribe() };
                    while connections.try_join_next().is_some() {}
                    connections.spawn(connection.serve(handler.clone(), shared.clone()));
                    continue;
                }
                (Ok((tcp, _)), Err(_)) => {
                    if let Ok(place) = refusals.clone().try_acquire_owned() {
                        tokio::spawn(async move {
                            refuse(tcp).await;
                            drop(place);
                        });
                    }
                    format!("max_connections ({max_connections}) are open")
                }
                // Such as too many open files, which trying again at once would not cure.
                (Err(error), _) => {
                    sleep(Duration::from_millis(20)).await;
                    error.to_string()
                }
            };
            if let Some(skipped) = sampler.sample() {
                tracing::warn!(cause = trouble, skipped, "cannot take a connection");
            }
        }
        drop(self.listener);
        draining.send_replace(true);
        let all_closed = places.acquire_many(max_connections);
        if timeout(shared.settings.drain_timeout.get(), all_closed).await.is_err() {
            let left = max_connections as usize - places.available_permits();
            tracing::warn!(
                connections = left,
                "the drain timeout has passed; closing what is left"
            );
            // So that their requests settle and free their places before the last flush.
            connections.shutdown().await;
            sleep(STREAMS_END).await;
        }
    }
}

async fn refuse(mut tcp: TcpStream) {
    if tcp.write_all(TOO_MANY).await.is_ok() {
        linger::linger(&mut tcp, Duration::from_secs(1)).await;
    }
}
