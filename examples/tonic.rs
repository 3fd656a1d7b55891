//! `cargo run --example tonic` limits a gRPC service and calls it until it is
//! denied. It needs tower-weir's `tonic-014` feature, for the peer address.

use std::{env, error::Error};

use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower_weir::{Limiter, Quota, RateLimitLayer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();
    let limiter = env::var("REDIS_URL").map_or(Ok(Limiter::in_memory()), Limiter::redis)?;
    let (_, service) = tonic_health::server::health_reporter();

    let incoming = TcpIncoming::bind("127.0.0.1:0".parse()?)?;
    let url = format!("http://{}", incoming.local_addr()?);
    tokio::spawn(
        Server::builder()
            .layer(RateLimitLayer::new(limiter, Quota::per_minute(3)))
            .add_service(service)
            .serve_with_incoming(incoming),
    );

    let mut client = HealthClient::new(Channel::from_shared(url)?.connect().await?);
    for _ in 0..5 {
        match client.check(HealthCheckRequest::default()).await {
            Ok(_) => println!("Ok"),
            Err(status) => println!("{:?}: {}", status.code(), status.message()),
        }
    }
    Ok(())
}
