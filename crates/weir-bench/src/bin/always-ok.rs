//! A tonic service that reads Envoy's call and answers OK: the most that a limiter could do.

use std::{convert::Infallible, env};

use anyhow::{Context, Result};
use bytes::Bytes;
use prost::Message;
use tonic::{Status, body::Body, server::Grpc, transport::Server};
use tonic_prost::ProstCodec;
use tower::service_fn;

/// As the gateway has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Message)]
struct Call {
    #[prost(bytes = "bytes", tag = "1")]
    domain: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    descriptors: Vec<Bytes>,
}

#[derive(Message)]
struct Answer {
    #[prost(int32, tag = "1")]
    overall_code: i32,
}

async fn should_rate_limit(_: tonic::Request<Call>) -> Result<tonic::Response<Answer>, Status> {
    Ok(tonic::Response::new(Answer { overall_code: 1 }))
}

#[tokio::main]
async fn main() -> Result<()> {
    // With no subscriber, each span would be offered to the `log` crate, which takes time.
    tracing::subscriber::set_global_default(tracing::subscriber::NoSubscriber::new())?;
    let address = env::args().nth(1).context("give the address to listen on")?.parse()?;
    let service = service_fn(async |request: http::Request<Body>| {
        Ok::<_, Infallible>(
            Grpc::new(ProstCodec::new()).unary(service_fn(should_rate_limit), request).await,
        )
    });
    Ok(Server::builder().serve(address, service).await?)
}
