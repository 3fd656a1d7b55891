//! Credentials as people write them, and as services hand them out.

use std::{
    convert::Infallible,
    future::{Ready, ready as at_once},
    sync::{Arc, Mutex},
};

use redis::Value;
use tower_weir::{Credentials, Limiter, Source};
use weir_testkit::{Impostor, Sentinels, Server, Words, eventually, holds_within};

use crate::support::*;

fn always(password: &'static str) -> impl Fn() -> Ready<Result<Credentials, Infallible>> {
    move || at_once(Ok(Credentials::password(password)))
}

#[tokio::test]
async fn one_word_before_the_host_is_a_password_and_is_never_sent_as_a_user() {
    let (log, server) = (Log::capture(), Server::start());
    server.run("ACL SETUSER open on nopass ~* +@all");
    server.run("ACL SETUSER filed on >from-file ~* +@all");
    let as_open = || on(as_user(&server.url(), "open:"));
    let limiter = ready(as_open()).await;
    assert!(server.query::<String>(&["CLIENT", "LIST"]).contains("user=open"));
    assert_eq!(source(&limiter).await, Source::Redis);

    server.run("CONFIG SET requirepass hunter2");
    for limiter in [
        on(as_user(&server.url(), "hunter2")),
        as_open(),
        on(as_user(&server.url(), "filed")).credentials(always("from-file")),
    ] {
        assert_eq!(source(&ready(limiter).await).await, Source::Redis);
    }
    let wrong = cause(on(as_user(&server.url(), "hunter3"))).await;
    assert!(wrong.contains("WRONGPASS") && wrong.contains("USER:@"), "{wrong}");
    let mut admin = redis::Client::open(as_user(&server.url(), ":hunter2")).unwrap();
    let refusals: Value = redis::cmd("ACL").arg("LOG").query(&mut admin).unwrap();
    assert!(!format!("{wrong} {} {refusals:?}", log.text()).contains("hunter"));
}

#[tokio::test]
async fn empty_credentials_are_none() {
    let server = Server::start();
    for limiter in [
        on(as_user(&server.url(), ":")),
        on(as_user(&server.url(), "")),
        on(server.url()).credentials(always("")),
    ] {
        assert_eq!(source(&ready(limiter).await).await, Source::Redis);
    }
    let needless = cause(on(as_user(&server.url(), ":hunter2"))).await;
    assert!(needless.contains("has no password"), "{needless}");
}

#[tokio::test]
async fn sentinels_are_offered_the_primarys_password_wherever_it_comes_from() {
    let mut sentinels = Sentinels::start("");
    sentinels.primary.run("ACL SETUSER app on >shared ~* +@all");
    sentinels.require_password("shared");
    let as_app = |userinfo| {
        let urls = sentinels.urls().into_iter().map(|url| as_user(&url, userinfo));
        Limiter::builder().redis(urls).sentinel_master(Sentinels::MASTER).timeout(PATIENT)
    };
    for limiter in [as_app("app").credentials(always("shared")), as_app("app:shared")] {
        assert_eq!(source(&ready(limiter).await).await, Source::Redis);
    }
}

#[tokio::test]
async fn a_password_is_not_tried_as_a_user_on_a_sentinel_that_wants_none() {
    let sentinels = Sentinels::start("");
    sentinels.primary.run("CONFIG SET requirepass hunter2");
    let url = sentinels.urls().remove(0);
    ready(on(as_user(&url, "hunter2")).sentinel_master(Sentinels::MASTER)).await;
    let mut sentinel = redis::Client::open(url).unwrap();
    // Before 6.2 a Sentinel has no such log.
    let refusals = redis::cmd("ACL").arg("LOG").query::<Value>(&mut sentinel);
    assert!(!format!("{refusals:?}").contains("hunter2"), "{refusals:?}");
}

/// A service that closes a connection once the token that it last showed is withdrawn.
#[tokio::test]
async fn a_new_token_is_shown_on_the_open_connection_before_the_old_one_expires() {
    let (log, server) = (Log::capture(), Server::start());
    let valid = Arc::new(Mutex::new(vec!["first"]));
    let shown = Arc::new(Mutex::new(Vec::new()));
    let (relay, tokens, seen) = (Impostor::relay(&server), valid.clone(), shown.clone());
    let service = Impostor::start(move || {
        let (relay, tokens, seen) = (relay.clone(), tokens.clone(), seen.clone());
        let mut token = String::new();
        move |words: &Words| {
            let is_valid = |token: &str| tokens.lock().unwrap().contains(&token);
            if words[0] != b"AUTH" {
                return if is_valid(&token) { relay(words) } else { None };
            }
            let offered = String::from_utf8(words[1].clone()).unwrap();
            seen.lock().unwrap().push(offered.clone());
            if !is_valid(&offered) {
                return Some(Impostor::error("WRONGPASS invalid username-password pair"));
            }
            token = offered;
            Some(Value::Okay)
        }
    });
    let current = Arc::new(Mutex::new("first"));
    let issued = current.clone();
    let limiter = ready(on(service.url()).credentials(move || always(*issued.lock().unwrap())()));
    let limiter = limiter.await;
    let times = |token| shown.lock().unwrap().iter().filter(|shown| *shown == token).count();
    let at_first = times("first");

    *current.lock().unwrap() = "second";
    assert!(holds_within(ms(20_000), async || times("second") == 1).await);
    assert_eq!(source(&limiter).await, Source::Redis, "one that comes too early does no harm");
    valid.lock().unwrap().push("second");
    eventually("it is shown again", async || times("second") == 2).await;
    valid.lock().unwrap().remove(0);
    assert_eq!(source(&limiter).await, Source::Redis);

    assert!(!holds_within(ms(6_000), async || times("second") > 2).await, "and then no more");
    assert_eq!((times("first"), log.count("cannot renew")), (at_first, 1));
}
