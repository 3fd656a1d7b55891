//! `forward_auth`, with the test as the proxy that asks.

use std::fs;

use reqwest::RequestBuilder;

use crate::support::*;

const MODE: &str = "forward_auth = true\ntrusted_proxies = '127.0.0.1'\n";
const LOGIN: &str = "[[limit]]\nname = 'login'\nrate = '1/day'\nmethods = 'POST'\npaths = '/login'\nhosts = 'app.example'\n";
const DESCRIPTION: [(&str, &str); 4] = [
    ("x-forwarded-method", "POST"),
    ("x-forwarded-uri", "/login?next=/"),
    ("x-forwarded-host", "app.example"),
    ("x-forwarded-for", "203.0.113.7"),
];

/// The usual call with `changes`, in which an empty value leaves a header out.
fn call(gateway: &Gateway, changes: &[(&str, &str)]) -> RequestBuilder {
    let kept =
        DESCRIPTION.iter().filter(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
    let headers = kept.chain(changes).filter(|(_, value)| !value.is_empty());
    headers.fold(gateway.get("/check"), |call, (name, value)| call.header(*name, value.as_bytes()))
}

#[tokio::test]
async fn the_described_request_is_limited_and_logged_and_not_the_call() {
    let gateway = Gateway::start(&format!("{MODE}access_log = true\n{LOGIN}"));
    let allowed = call(&gateway, &[]).send().await.unwrap();
    assert_eq!(
        (allowed.status().as_u16(), allowed.headers().contains_key("ratelimit")),
        (200, true)
    );
    for (change, expected) in [
        (("x-forwarded-method", "GET"), 200),
        (("x-forwarded-uri", "/other"), 200),
        (("x-forwarded-host", "other.example"), 200),
        (("x-forwarded-for", "203.0.113.8"), 200),
        (("x-forwarded-for", "192.0.2.1, 203.0.113.7"), 429),
        (("x-forwarded-uri", "//%6cogin/é `<?q=\"é\""), 429),
        (("x-forwarded-uri", "http://other.example/login"), 429),
        (("x-original-uri", "/other"), 429),
        (("content-type", "application/grpc"), 429),
        (("content-type", "application/connect+proto"), 429),
        (("x-forwarded-uri", "/other#/../login"), 400),
    ] {
        assert_eq!(status(call(&gateway, &[change])).await, expected, "{change:?}");
    }
    assert_eq!(status(call(&gateway, &[]).header("x-forwarded-uri", "/other")).await, 400);
    assert_eq!(status(call(&gateway, &[("x-forwarded-host", " ")])).await, 200);
    gateway.until_logged(r#"method="POST" path="/login" status=429"#, 1).await;
}

#[tokio::test]
async fn a_call_that_lacks_a_header_or_trust_takes_nothing_and_the_log_has_the_fix() {
    let gateway = Gateway::start(&format!("{}{LOGIN}", MODE.replace("127.0.0.1", "10.0.0.1")));
    assert_eq!(status(call(&gateway, &[])).await, 500);
    gateway.until_logged("add its address to trusted_proxies", 1).await;

    fs::write(gateway.config_path(), format!("{MODE}{LOGIN}")).unwrap();
    gateway.until_logged("reloaded", 1).await;
    for (name, _) in DESCRIPTION {
        assert_eq!(status(call(&gateway, &[(name, "")])).await, 500);
        gateway.until_logged(&format!("proxy_set_header {name} $"), 1).await;
    }
    assert_eq!([status(call(&gateway, &[])).await, status(call(&gateway, &[])).await], [200, 429]);
}

#[tokio::test]
async fn a_reload_that_drops_the_mode_lets_no_denial_become_a_200() {
    let gateway = Gateway::start(&format!("{MODE}{LOGIN}"));
    fs::write(gateway.config_path(), format!("{}{LOGIN}", MODE.replace("true", "false"))).unwrap();
    gateway.until_logged("need a restart", 1).await;
    let grpc = || status(call(&gateway, &[("content-type", "application/grpc")]));
    assert_eq!([grpc().await, grpc().await], [200, 429]);
}

#[test]
fn settings_that_need_the_response_are_refused() {
    for (config, cause) in [
        (
            format!("{MODE}{LOGIN}refund_on = '5xx'"),
            "line 3: limit \"login\": refund_on needs to see",
        ),
        (format!("{MODE}{LOGIN}settle_from = 'header:x-cost'"), "settle_from needs to see"),
        (format!("{MODE}[[limit]]\nname = 'streams'\nconcurrent = 2"), "concurrent needs to see"),
        (format!("{MODE}upstream = 'http://127.0.0.1:1'\n{LOGIN}"), "takes no upstream"),
        (format!("{MODE}cors.origins = '*'\n{LOGIN}"), "takes no [cors]"),
        (format!("forward_auth = true\n{LOGIN}"), "needs trusted_proxies"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, config).unwrap();
        let (code, printed) = run(binary().arg("check").arg(file.path()));
        assert!(code == 2 && printed.contains(cause), "{printed}");
    }
}

#[tokio::test]
async fn a_gateway_that_is_asked_and_lacks_the_mode_says_so() {
    let gateway = Gateway::start(LOGIN);
    assert_eq!(status(call(&gateway, &[])).await, 500);
    gateway.until_logged("set forward_auth = true", 1).await;
}

#[tokio::test]
async fn ingress_nginx_gets_a_verdict_where_its_headers_are_named() {
    let ask = |gateway: &Gateway, url: &str| {
        let call =
            gateway.get("/").header("x-original-method", "POST").header("x-original-url", url);
        call.header("x-forwarded-for", "203.0.113.7")
    };
    let unnamed = Gateway::start(&format!("{MODE}{LOGIN}"));
    assert_eq!(status(ask(&unnamed, "https://app.example/login")).await, 500);
    unnamed.until_logged("set forward_auth_headers", 1).await;

    let gateway = Gateway::start(&format!("{MODE}forward_auth_headers = 'x-original'\n{LOGIN}"));
    for (url, expected) in [
        ("https://app.example/login?next=/", 200),
        ("http://app.example:8080/login", 429),
        ("https://app.example/other", 200),
        ("https://other.example/login", 200),
        ("https://app.example?/login", 400),
    ] {
        let forged = ask(&gateway, url).header("x-forwarded-uri", "/other");
        assert_eq!(status(forged).await, expected, "{url}");
    }
}
