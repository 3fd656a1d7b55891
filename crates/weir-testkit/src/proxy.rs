//! A TCP proxy that spoils requests and replies.

use std::{io, net::SocketAddr, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use crate::Port;

/// What a [`Proxy`] does to replies. Requests get through unless they are dropped or it is severed.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// Nothing.
    None,
    /// Each arrives this much later.
    Delay(Duration),
    /// Half of each arrives, and then the connection closes.
    Cut,
    /// Requests never reach the server. A connection that has lost one stays silent until the
    /// fault changes, and then closes.
    DropRequests,
    /// Nothing passes either way: open connections close, and new ones at once.
    Severed,
}

#[derive(Debug)]
struct State {
    target: SocketAddr,
    fault: Fault,
    /// Text in replies, and what it is replaced with.
    disguises: Vec<(String, String)>,
}

/// Forwards a loopback port to a server, on a thread of its own.
#[derive(Debug)]
pub struct Proxy {
    port: Port,
    state: watch::Sender<State>,
    _stop: oneshot::Sender<()>,
}

impl Proxy {
    /// Starts forwarding to `target`.
    pub fn start(target: SocketAddr) -> Self {
        let port = Port::reserve();
        let (state, shared) =
            watch::channel(State { target, fault: Fault::None, disguises: Vec::new() });
        let listener = port.listen();
        let (stop, stopped) = oneshot::channel();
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
        self.state.send_modify(|state| state.fault = fault);
    }

    /// Sends new connections elsewhere, as a changed DNS name would.
    pub fn point_at(&self, target: SocketAddr) {
        self.state.send_modify(|state| state.target = target);
    }

    /// Makes slot maps and redirects name the port `shown` in place of `real`.
    ///
    /// In both a port is a colon, digits and a line's end. Every [`Port`] has
    /// five digits, so a reply keeps its length and needs no parsing.
    pub(crate) fn disguise(&self, real: u16, shown: u16) {
        let disguise = (format!(":{real}\r\n"), format!(":{shown}\r\n"));
        self.state.send_modify(|state| state.disguises.push(disguise));
    }
}

impl State {
    fn disguise(&self, reply: &mut [u8]) {
        for (real, shown) in &self.disguises {
            while let Some(at) = reply.windows(real.len()).position(|text| text == real.as_bytes())
            {
                reply[at..at + real.len()].copy_from_slice(shown.as_bytes());
            }
        }
    }
}

async fn accept(listener: TcpListener, state: watch::Receiver<State>) -> io::Result<()> {
    loop {
        let (client, _) = listener.accept().await?;
        let mut state = state.clone();
        tokio::spawn(async move {
            let relay = relay(client, state.clone());
            tokio::select! {
                biased;
                _ = state.wait_for(|state| matches!(state.fault, Fault::Severed)) => {}
                _ = relay => {}
            }
        });
    }
}

async fn relay(mut client: TcpStream, state: watch::Receiver<State>) -> io::Result<()> {
    let target = state.borrow().target;
    let mut server = TcpStream::connect(target).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, mut to_client), (mut from_server, to_server)) =
        (client.split(), server.split());
    let (queue, mut queued) = mpsc::channel::<(Instant, Vec<u8>)>(4_096);
    let forward = forward_requests(from_client, to_server, state.clone());
    let read = async move {
        let mut buffer = vec![0; 65_536];
        while let Ok(length @ 1..) = from_server.read(&mut buffer).await {
            state.borrow().disguise(&mut buffer[..length]);
            let (delay, sent) = match state.borrow().fault {
                Fault::None | Fault::DropRequests => (Duration::ZERO, length),
                Fault::Delay(delay) => (delay, length),
                Fault::Cut => (Duration::ZERO, length / 2),
                Fault::Severed => break,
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
        forwarded = forward => forwarded,
    }
}

async fn forward_requests(
    mut from_client: ReadHalf<'_>,
    mut to_server: WriteHalf<'_>,
    mut state: watch::Receiver<State>,
) -> io::Result<()> {
    let drops = |state: &State| matches!(state.fault, Fault::DropRequests);
    let mut buffer = vec![0; 8_192];
    while let length @ 1.. = from_client.read(&mut buffer).await? {
        if drops(&state.borrow()) {
            // No later request may pass: its reply would be taken for the lost one's.
            let _ = state.wait_for(|state| !drops(state)).await;
            break;
        }
        to_server.write_all(&buffer[..length]).await?;
    }
    Ok(())
}
