//! The gateway's HTTP/1.1 connections to its upstream.

use std::time::Duration;

use tokio::{
    io::BufReader,
    net::{TcpListener, TcpSocket, TcpStream},
    time::{sleep, timeout},
};

use crate::{support::*, wire::*};

fn in_front_of(listener: &TcpListener, config: &str) -> Gateway {
    let address = listener.local_addr().unwrap();
    let limit = "[[limit]]\nname = 'api'\nrate = '1000/s'";
    Gateway::start(&format!("upstream = 'http://{address}'\n{config}\n{limit}"))
}

async fn accept(listener: &TcpListener) -> Wire {
    Wire(BufReader::new(listener.accept().await.unwrap().0))
}

#[tokio::test]
async fn one_serves_request_after_request_and_is_closed_once_unused() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let gateway = in_front_of(&listener, "proxy.idle_timeout = '3s'");
    let upstream = async {
        let mut line = accept(&listener).await;
        for head_first in [false, true, false, true] {
            assert!(line.message().await.starts_with("GET / HTTP/1.1"));
            let (first, rest) = OK.split_at(if head_first { OK.len() - 2 } else { 0 });
            line.send(first).await.unwrap();
            sleep(Duration::from_millis(20)).await;
            line.send(rest).await.unwrap();
        }
        assert_eq!(line.head().await, "");
    };
    let client = async {
        for _ in 0..4 {
            assert_eq!(gateway.get("/").send().await.unwrap().text().await.unwrap(), "ok");
        }
    };
    tokio::join!(upstream, client);
}

#[tokio::test]
async fn a_request_that_cannot_connect_takes_one_that_comes_free() {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let listener = socket.listen(1).unwrap();
    let gateway = in_front_of(&listener, "server.workers = 1");
    let first = tokio::spawn(status(gateway.get("/first")));
    let mut line = accept(&listener).await;
    assert!(line.message().await.starts_with("GET /first "));

    // Once its backlog is full, the listener answers no further connection.
    let mut backlog = Vec::new();
    let connect = || TcpStream::connect(listener.local_addr().unwrap());
    while let Ok(queued) = timeout(Duration::from_millis(300), connect()).await {
        backlog.push(queued);
    }
    let second = tokio::spawn(status(gateway.get("/second")));
    sleep(Duration::from_millis(300)).await;
    line.send(OK).await.unwrap();
    assert!(line.message().await.starts_with("GET /second "));
    line.send(OK).await.unwrap();
    assert_eq!([first.await.unwrap(), second.await.unwrap()], [200, 200]);
}
