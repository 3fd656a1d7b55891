//! hyper's server joined to hyper-util's pooled client, with no limit, no timeout and no change to a header.

use std::{env, net::SocketAddr};

use anyhow::{Context, Result};
use http::{
    Request, Uri,
    uri::{Authority, Scheme},
};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioIo},
};
use tokio::net::TcpSocket;

/// As the gateway has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    // With no subscriber, each span would be offered to the `log` crate, which takes time.
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new())?;
    let argument =
        |at| env::args().nth(at).context("give the upstream, and the address to listen on");
    let (upstream, address): (Authority, SocketAddr) =
        (argument(1)?.parse()?, argument(2)?.parse()?);
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let client = Client::builder(TokioExecutor::new()).build(connector);

    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let listener = socket.listen(4_096)?;
    loop {
        let ((socket, _), client, upstream) =
            (listener.accept().await?, client.clone(), upstream.clone());
        socket.set_nodelay(true)?;
        let forward = service_fn(move |mut request: Request<Incoming>| {
            let mut target = std::mem::take(request.uri_mut()).into_parts();
            (target.scheme, target.authority) = (Some(Scheme::HTTP), Some(upstream.clone()));
            // The client refuses the default.
            *request.uri_mut() = Uri::from_parts(target).unwrap_or_default();
            client.request(request)
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), forward));
    }
}
