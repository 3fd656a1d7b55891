//! `cargo run --example hyper`, then `curl 'http://127.0.0.1:3000/?[1-25]'`.

use std::{convert::Infallible, env, error::Error};

use http_body_util::Full;
use hyper::{Request, Response, body::Incoming, server::conn::http1};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tower::ServiceBuilder;
use tower_weir::{Limiter, Quota, RateLimitLayer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();
    let limiter = env::var("REDIS_URL").map_or(Ok(Limiter::in_memory()), Limiter::redis)?;
    let layer = RateLimitLayer::new(limiter, Quota::per_second(10).burst(20));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    loop {
        let (stream, peer) = listener.accept().await?;
        let service = ServiceBuilder::new()
            // The layer finds the client by this extension.
            .map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer);
                request
            })
            .layer(layer.clone())
            .service_fn(|_| async { Ok::<_, Infallible>(Response::new(Full::from("hello\n"))) });
        let service = TowerToHyperService::new(service);
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}
