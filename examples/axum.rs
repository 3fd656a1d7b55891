//! `cargo run --example axum`, then `curl 'http://127.0.0.1:3000/?[1-25]'`.

use std::{env, error::Error, net::SocketAddr};

use axum::{Router, routing::get};
use tower_weir::{Limiter, Quota, RateLimitLayer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt::init();
    let limiter = env::var("REDIS_URL").map_or(Ok(Limiter::in_memory()), Limiter::redis)?;

    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .layer(RateLimitLayer::new(limiter, Quota::per_second(10).burst(20)));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
