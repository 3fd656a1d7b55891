//! Unusual requests and responses, and upstreams that close their connections.

use std::time::Duration;

use tokio::time::sleep;

use crate::{support::*, wire::*};

async fn answering(response: &str, config: &str) -> (Gateway, Heard) {
    let response = response.to_owned();
    let (line, heard) = scripted(move |_| Some(response.clone())).await;
    (Gateway::start(&format!("{line}{config}\n{ROOMY}")), heard)
}

async fn ask(gateway: &Gateway, head: &str, body: &str) -> String {
    gateway.raw(&format!("{head}\r\nconnection: close\r\n\r\n{body}")).await
}

#[tokio::test]
async fn a_request_that_could_be_read_in_two_ways_is_refused_and_costs_nothing() {
    let (gateway, heard) = answering(OK, "").await;
    for (lines, status) in [
        ("host: a\r\nhost: b", 400),
        ("host: a\r\nhost: a\r\nconnection: host", 400),
        ("host: a b", 400),
        ("host: a/b", 400),
        ("host: a:b", 400),
        ("host: [::1]:x]", 400),
        ("host: [::1]:80:80", 400),
        ("host: [::1:80", 400),
        ("host: user@a", 400),
        ("transfer-encoding: gzip, chunked", 501),
        ("transfer-encoding: gzip\r\ntransfer-encoding: chunked", 501),
        ("transfer-encoding: chunked, chunked", 501),
    ] {
        let answer = ask(&gateway, &format!("POST / HTTP/1.1\r\n{lines}"), "0\r\n\r\n").await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{lines}: {answer}");
    }
    let answer = ask(&gateway, "GET http://user:secret@a/ HTTP/1.1\r\nhost: a", "").await;
    assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
    assert_eq!(gateway.metric("weir_decisions_total").await, 0.0);
    assert!(heard.lock().unwrap().is_empty());
    gateway.until_logged("Host header", 1).await;
    for host in ["a_b.example.:80", "[::1]:8080", "", "outbound|80||svc", "bücher.example"] {
        let answer = ask(&gateway, &format!("GET / HTTP/1.1\r\nhost: {host}"), "").await;
        assert!(answer.starts_with("HTTP/1.1 200"), "{host}: {answer}");
    }
}

#[tokio::test]
async fn a_response_in_another_transfer_coding_is_not_passed_on_unlabelled() {
    let coded = "HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
    let (gateway, _) = answering(coded, "").await;
    assert_eq!(status(gateway.get("/")).await, 502);
    gateway.until_logged("transfer coding", 1).await;
}

#[tokio::test]
async fn a_response_may_have_a_thousand_headers() {
    for (cookies, status) in [(110, 200), (999, 200), (1_000, 502)] {
        let lines = "set-cookie: a=1\r\n".repeat(cookies);
        let (gateway, _) = answering(&OK.replace("OK\r\n", &format!("OK\r\n{lines}")), "").await;
        let answer = ask(&gateway, "GET / HTTP/1.1", "").await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{cookies}: {answer:.99}");
        assert_eq!(answer.matches("set-cookie").count(), if status == 200 { cookies } else { 0 });
    }
}

#[tokio::test]
async fn a_setting_keeps_the_case_of_header_names() {
    let response = OK.replace("OK\r\n", "OK\r\nX-APIVersion: 2\r\n");
    for (config, sent, answered) in [
        ("", "soapaction: go", "x-apiversion: 2"),
        ("proxy.preserve_header_case = true", "SOAPAction: go", "X-APIVersion: 2"),
    ] {
        let (gateway, heard) = answering(&response, config).await;
        let answer = ask(&gateway, "GET / HTTP/1.1\r\nSOAPAction: go", "").await;
        assert!(answer.contains(answered), "{answer}");
        assert!(heard.lock().unwrap()[0].contains(sent), "{heard:?}");
    }
}

#[tokio::test]
async fn what_cannot_be_passed_on_is_logged() {
    let hinting = format!("HTTP/1.1 103 Early Hints\r\nlink: </a.css>\r\n\r\n{OK}");
    let (gateway, _) = answering(&hinting, "").await;
    assert_eq!(gateway.statuses("/", &[], 3).await, [200; 3]);
    gateway.until_logged("interim", 1).await;
    assert_eq!(gateway.log().matches("interim").count(), 1);
    for (sent, query) in ["a=\"hunter2\"", "a=<hunter2>"].iter().enumerate() {
        let answer = ask(&gateway, &format!("GET /?{query} HTTP/1.1"), "").await;
        assert!(answer.starts_with("HTTP/1.1 400"), "{answer}");
        gateway.until_logged("invalid URI", sent + 1).await;
    }
    assert!(!gateway.log().contains("hunter2"));
}

/// The upstream closes each connection just as its second request comes.
#[tokio::test]
async fn only_a_request_that_is_safe_to_repeat_is_sent_again() {
    let (line, heard) = scripted(|place| (place == 0).then(|| OK.to_owned())).await;
    let gateway = Gateway::start(&format!("{line}proxy.idle_timeout = '1min'\n{ROOMY}"));
    for (method, body, expected) in [
        ("GET", "", (200, 2)),
        ("DELETE", "", (200, 2)),
        ("POST", "", (502, 1)),
        ("PATCH", "", (502, 1)),
        ("PUT", "data", (502, 1)),
    ] {
        assert_eq!(status(gateway.get("/first")).await, 200);
        sleep(Duration::from_millis(100)).await;
        heard.lock().unwrap().clear();
        let request = gateway.client.request(method.parse().unwrap(), gateway.url("/")).body(body);
        let status = status(request).await;
        assert_eq!((status, heard.lock().unwrap().len()), expected, "{method}");
    }
    assert_eq!(gateway.metric("weir_decisions_total").await, 10.0);
}

#[tokio::test]
async fn a_request_is_sent_twice_at_most_and_not_again_after_a_timeout_or_nonsense() {
    for (response, expected) in [(None, (502, 2)), (Some(""), (504, 1)), (Some("?\r\n"), (502, 1))]
    {
        let (line, heard) = scripted(move |_| response.map(str::to_owned)).await;
        let gateway = Gateway::start(&format!("{line}proxy.response_timeout = '1s'\n{ROOMY}"));
        let status = status(gateway.get("/")).await;
        assert_eq!((status, heard.lock().unwrap().len()), expected);
    }
}

#[tokio::test]
async fn by_default_a_connection_is_given_up_before_gunicorn_would_close_it() {
    let (line, _) = scripted(|place| (place == 0).then(|| OK.to_owned())).await;
    let gateway = Gateway::start(&format!("{line}{ROOMY}"));
    for _ in 0..2 {
        assert_eq!(status(gateway.client.post(gateway.url("/")).body("data")).await, 200);
        sleep(Duration::from_millis(1_900)).await;
    }
}
