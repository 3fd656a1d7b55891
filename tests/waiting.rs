//! What reaches a request while it waits.

use std::time::Duration;

use futures_util::future::join_all;
use weir_testkit::eventually;

use crate::{
    support::*,
    wire::{OK, Wire, scripted},
};

const QUEUE: &str = "[[limit]]\nname = 'api'\nrate = '1/h'\nmax_wait = '20h'\n";

async fn until_waiting(gateway: &Gateway, requests: u32) {
    let are_waiting = async || gateway.metric("weir_waiting_requests").await == f64::from(requests);
    eventually("that many are waiting", are_waiting).await;
}

#[tokio::test]
async fn a_post_whose_client_hangs_up_leaves_the_queue() {
    let (upstream, heard) = scripted(|_| Some(OK.to_owned())).await;
    let gateway = Gateway::start(&format!("{upstream}{QUEUE}"));
    assert_eq!(gateway.statuses("/", &[], 1).await, [200]);
    for bytes in [0, 20, 20_000] {
        let mut client = Wire::to(gateway.address()).await;
        let head = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {bytes}\r\n\r\n");
        client.send(head + &"x".repeat(bytes)).await.unwrap();
        until_waiting(&gateway, 1).await;
        drop(client);
        until_waiting(&gateway, 0).await;
    }
    assert_eq!(heard.lock().unwrap().len(), 1);
    assert_eq!(gateway.metric("weir_decisions_total").await, 1.0);
}

#[tokio::test]
async fn sigterm_answers_those_who_wait() {
    let gateway = Gateway::start(QUEUE);
    assert_eq!(gateway.statuses("/", &[], 1).await, [200]);
    let requests = (0..10).map(|_| gateway.get("/").timeout(Duration::from_secs(20)).send());
    let stop = async {
        until_waiting(&gateway, 10).await;
        gateway.process.terminate();
    };
    for response in tokio::join!(join_all(requests), stop).0 {
        let response = response.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(response.headers()["retry-after"], "1");
    }
}
