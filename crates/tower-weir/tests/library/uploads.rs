//! A client that is still sending gets its denial.

use std::net::SocketAddr;

use axum::Router;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tower_weir::{Bucket, Identity, Limiter, Quota, RateLimitLayer};
use weir_testkit::Server;

use crate::support::*;

#[tokio::test]
async fn a_denied_upload_is_read_to_its_end_and_the_connection_stays() {
    let redis = Server::start();
    for limiter in [Limiter::in_memory(), ready(on(redis.url())).await] {
        let own = Bucket::new("api", Identity::ip([127, 0, 0, 1].into()), Quota::per_day(1));
        limiter.charge(&own.unwrap(), 1).await;
        let layer = RateLimitLayer::with_limit(limiter, once("api")).unwrap();
        let app = Router::new().fallback(()).layer(layer);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let app = app.into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(axum::serve(listener, app).into_future());

        let body = vec![b'x'; 20 << 20];
        let head = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n", body.len());
        for part in
            [head.as_bytes(), &body, b"GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n"]
        {
            client.write_all(part).await.unwrap();
        }
        let mut answers = String::new();
        client.read_to_string(&mut answers).await.unwrap();
        assert_eq!(answers.matches("HTTP/1.1 429").count(), 2, "{answers}");
    }
}
