//! A TCP proxy that spoils replies.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until},
};

use crate::Port;

/// What a [`Proxy`] does to replies. Requests always get through.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Nothing.
    None,
    /// Each arrives this much later.
    Delay(Duration),
    /// Half of each arrives, and then the connection closes.
    Cut,
}

/// Forwards a loopback port to a server, on a thread of its own.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    state: Arc<Mutex<(SocketAddr, Fault)>>,
    _stop: oneshot::Sender<()>,
}

impl Proxy {
    /// Starts forwarding to `target`.
    pub fn start(target: SocketAddr) -> Self {
        let (port, state) = (Port::reserve(), Arc::new(Mutex::new((target, Fault::None))));
        let listener = std::net::TcpListener::bind(port.address()).expect("the reserved port");
        let (stop, stopped) = oneshot::channel();
        let shared = state.clone();
        std::thread::spawn(move || {
            listener.set_nonblocking(true)?;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! {
                    result = accept(TcpListener::from_std(listener)?, shared) => result,
                    _ = stopped => Ok(()),
                }
            })
        });
        Self { port, state, _stop: stop }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// Its `redis://` URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Applies to every reply from now on.
    pub fn set(&self, fault: Fault) {
        self.state.lock().expect("no panic").1 = fault;
    }

    /// Sends new connections elsewhere, as a changed DNS name would.
    pub fn point_at(&self, target: SocketAddr) {
        self.state.lock().expect("no panic").0 = target;
    }
}

async fn accept(listener: TcpListener, state: Arc<Mutex<(SocketAddr, Fault)>>) -> io::Result<()> {
    loop {
        let (client, _) = listener.accept().await?;
        tokio::spawn(relay(client, state.clone()));
    }
}

async fn relay(mut client: TcpStream, state: Arc<Mutex<(SocketAddr, Fault)>>) -> io::Result<()> {
    let current = || *state.lock().expect("no panic");
    let mut server = TcpStream::connect(current().0).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let (queue, mut queued) = mpsc::channel::<(Instant, Vec<u8>)>(4_096);
    let read = async move {
        let mut buffer = vec![0; 65_536];
        while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
            let (delay, sent) = match current().1 {
                Fault::None => (Duration::ZERO, length),
                Fault::Delay(delay) => (delay, length),
                Fault::Cut => (Duration::ZERO, length / 2),
            };
            if queue.send((Instant::now() + delay, buffer[..sent].to_vec())).await.is_err()
                || sent < length
            {
                break;
            }
        }
    };
    let write = async {
        while let Some((due, bytes)) = queued.recv().await {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            to_client.write_all(&bytes).await?;
        }
        Ok(())
    };
    tokio::select! {
        ((), written) = async { tokio::join!(read, write) } => written,
        copied = tokio::io::copy(&mut from_client, &mut to_server) => copied.map(drop),
    }
}
