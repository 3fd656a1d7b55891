//! `check`, `inspect`, `reset` and wrong flags.

use std::{fs, time::Duration};

use tempfile::NamedTempFile;
use weir_testkit::{Fault, Proxy, Server};

use crate::support::*;

fn check(config: impl AsRef<[u8]>) -> (i32, String) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, config).unwrap();
    run(binary().arg("check").arg(file.path()))
}

#[test]
fn check_prints_the_effective_config() {
    let (code, printed) = check(ROOMY);
    assert_eq!(code, 0);
    for line in [
        "listen = \"127.0.0.1:8080\"",
        "burst = 1000",
        "fallback = \"local\"",
        "header_timeout = \"10s\"",
    ] {
        assert!(printed.contains(line), "{printed}");
    }
    assert_eq!(check(&printed), (0, printed));
}

#[test]
fn a_bad_file_is_exit_2_and_the_cause() {
    for (config, cause) in [
        (format!("{ROOMY}brust = 2").into_bytes(), "line 4: unknown key `brust`"),
        (format!("[redis]\n{ROOMY}").into_bytes(), "WEIR_REDIS_URL"),
        (
            format!("[redis]\nurls = 'rediss://a'\nca_file = 'gone.pem'\n{ROOMY}").into_bytes(),
            "gone.pem",
        ),
        (format!("[redis]\nurls = 'redis://a'\ntimeout = '0s'\n{ROOMY}").into_bytes(), "timeout"),
        (format!("{ROOMY}{}", "#\n".repeat(600_000)).into_bytes(), "larger than 1 MiB"),
        (b"\xff\xfe[\0".to_vec(), "line 1: this is not UTF-8"),
    ] {
        let (code, printed) = check(config);
        assert!(code == 2 && printed.contains(cause), "{cause}: {printed}");
    }
}

#[test]
fn check_refuses_what_would_match_nothing() {
    for (line, cause) in [
        ("paths = ['/api/v[0-9]+']", "line 4: the path \"/api/v[0-9]+\" is no regular expression"),
        ("when.user-agent = '.*bot.*'", "a glob is no regular expression"),
        ("plan_from = 'header:x-plan'\nplans.pro.rate = '5/s'", "only from trusted_proxies"),
    ] {
        let (code, printed) = check(format!("{ROOMY}{line}"));
        assert!(code == 2 && printed.contains(cause), "{printed}");
    }
}

#[tokio::test]
async fn flags_set_the_prefix_the_key_and_the_timeout() {
    let server = Server::start();
    let slow = Proxy::start(server.address());
    let flags = format!(
        "--redis {} --rate 1/day --prefix shop --key header:x-api-key --key path --redis-timeout 5s",
        slow.url()
    );
    let gateway = Gateway::start_with(None, &flags.split(' ').collect::<Vec<_>>());
    slow.set(Fault::Delay(Duration::from_millis(200)));
    for (path, key) in [("/a", "one"), ("/a", "two"), ("/b", "one")] {
        assert_eq!(gateway.statuses(path, &[("x-api-key", key)], 2).await, [200, 429]);
    }
    assert_eq!(gateway.metric("source=\"fallback\"").await, 0.0);
    let keys = server.buckets("default");
    assert!(keys.len() == 3 && keys.iter().all(|key| key.starts_with("shop:")), "{keys:?}");

    let file =
        format!("[redis]\nurls = '{}'\nprefix = 'file'\ntimeout = '5s'\n{ROOMY}", server.url());
    let gateway = Gateway::start_with(Some(&file), &["--prefix", "flag"]);
    assert_eq!(status(gateway.get("/")).await, 200);
    assert!(server.buckets("api")[0].starts_with("flag:"));
    let mut inspect = binary();
    inspect.args(["inspect", "--prefix", "flag", "--config"]).arg(gateway.config_path());
    let (_, printed) = run(inspect.args(["api", "127.0.0.1"]));
    assert!(printed.contains("remaining: 999\n"), "{printed}");
}

#[test]
fn wrong_flags_are_exit_2_and_the_cause() {
    for (flags, cause) in [
        (&["--rate", "10"][..], "such as 10/s"),
        (&["--burst", "0"], "burst is 0"),
        (&["--listen", "8080"], "address and a port"),
        (&["--upstream", "http://a:hunter2@b"], "no credentials"),
        (&["--redis", "redis://:hunter2/@b"], "percent-encode"),
        (&["--config", "no-such.toml"], "cannot read no-such.toml"),
        (&["--prefix", "shop"], "--prefix needs Redis"),
        (&["--redis", "redis://127.0.0.1:1", "--prefix", "{a}"], "without braces"),
        (&["--redis", "redis://127.0.0.1:1", "--redis-timeout", "50"], "with a unit"),
        (&["--key", "hunter2"], "header:NAME"),
        (&["--config", "a.toml", "--key", "ip"], "cannot be used with"),
        (&["--config", "a.toml", "--rate", "1/s"], "cannot be used with"),
    ] {
        let (code, printed) = run(binary().args(flags));
        assert!(
            code == 2 && printed.contains(cause) && !printed.contains("hunter2"),
            "{flags:?}: {printed}"
        );
    }
}

#[test]
fn a_port_in_use_is_exit_1() {
    let first = Gateway::start(ROOMY);
    let (code, printed) = run(binary().args(["--listen", &first.address().to_string()]));
    assert!(code == 1 && printed.contains("cannot bind"), "{printed}");
}

#[tokio::test]
async fn inspect_and_reset_find_the_bucket_that_requests_use() {
    let mut server = Server::start();
    let gateway = Gateway::start(&format!(
        "[redis]\nurls = ['{}']\ntimeout = '2s'\n[[limit]]\nname = 'key'\nrate = '3/day'\nkey = 'bearer'\n\
         [[limit]]\nname = 'ip'\nrate = '9/day'\n[[limit]]\nname = 'all'\nrate = '20/day'\nkey = 'global'",
        server.url()
    ));
    let command = |action, words: &[&str]| {
        run(binary().args([action, "--config"]).arg(gateway.config_path()).args(words))
    };
    let token = [("authorization", "Bearer abc")];
    assert_eq!(gateway.statuses("/", &token, 3).await, [200; 3]);
    assert_eq!(gateway.statuses("/", &[], 1).await, [200]);
    for (words, remaining) in [
        (&["key", "abc"][..], 0),
        (&["key", "ip:127.0.0.1"], 2),
        (&["key", "other"], 3),
        (&["ip", "127.0.0.1"], 5),
        (&["all", "global"], 16),
        (&["all"], 16),
    ] {
        let (code, printed) = command("inspect", words);
        assert!(
            code == 0 && printed.contains(&format!("remaining: {remaining}\n")),
            "{words:?}: {printed}"
        );
    }
    assert_eq!(command("reset", &["key", "abc"]).0, 0);
    assert_eq!(gateway.statuses("/", &token, 1).await, [200]);

    let (code, printed) = command("inspect", &["nope", "abc"]);
    assert!(code == 2 && printed.contains("there are: key, ip, all"), "{printed}");
    assert_eq!(command("inspect", &["ip", "abc"]).0, 2);
    server.kill();
    let (code, printed) = command("reset", &["key", "abc"]);
    assert!(code == 1 && printed.contains("cannot connect"), "{printed}");
}

#[test]
fn a_limit_from_flags_needs_a_prefix_on_redis() {
    let (code, printed) = run(binary().args(["--redis", "redis://127.0.0.1:1", "--rate", "5/h"]));
    assert!(code == 2 && printed.contains("`--prefix weir` keeps the counts"), "{printed}");
}
