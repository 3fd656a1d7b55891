//! Requests whose clients are still sending.

use std::{net::SocketAddr, time::Duration};

use axum::{Router, body::Bytes};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tower_weir::{Bucket, Identity, Limit, Limiter, Quota, RateLimitLayer};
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

#[tokio::test]
async fn a_waiting_upload_arrives_whole_or_leaves_with_its_client() {
    let (limiter, one) = (Limiter::in_memory(), Quota::concurrent(1));
    let own = Bucket::new("api", Identity::ip([127, 0, 0, 1].into()), one).unwrap();
    let held = limiter.check(&own, 1).await;
    let limit = Limit::new("api", one).max_wait(Duration::from_secs(60));
    let (served, mut bodies) = tokio::sync::mpsc::unbounded_channel();
    let app = Router::new()
        .fallback(async move |body: Bytes| served.send(body).unwrap())
        .layer(RateLimitLayer::with_limit(limiter, limit).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    let post = async |body: &[u8]| {
        let mut client = TcpStream::connect(address).await.unwrap();
        let head = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n", body.len());
        client.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
        client
    };

    let mut leaving = post(&[b'x'; 20_000]).await;
    leaving.shutdown().await.unwrap();
    assert_eq!(leaving.read(&mut [0]).await.unwrap_or(0), 0, "the server closes too");
    let body: Vec<u8> = (0..100_000_u32).map(|index| (index % 251) as u8).collect();
    let _staying = post(&body).await;
    tokio::time::sleep(ms(200)).await;
    drop(held);
    assert_eq!(bodies.recv().await.unwrap(), body);
}
