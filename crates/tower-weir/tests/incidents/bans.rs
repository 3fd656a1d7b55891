//! Bans.

use std::time::{Duration, Instant};

use futures_util::{FutureExt, future::join_all};
use tokio::time::{advance, sleep};
use tower_weir::{Bucket, Check, Limit, Limiter, Policy, Quota, RateLimitLayer, key};
use weir_testkit::{Cluster, Fault, Links, Proxy, Server, eventually};

use crate::{HOUR, support::*};

const MINUTE: Duration = Duration::from_secs(60);
const BAN: Duration = Duration::from_secs(900);

/// One request under a ban after 10 denials in a minute. Says whether it found a ban.
async fn try_once(limiter: &Limiter, bucket: &Bucket) -> bool {
    let check = Check::new(bucket.clone(), 1).ban(10, MINUTE, BAN);
    limiter.check_all([check]).await.decisions()[0].paused_for().is_some()
}

async fn try_often(limiter: &Limiter, bucket: &Bucket, times: u32) {
    for _ in 0..times {
        try_once(limiter, bucket).await;
    }
}

async fn ban_left(limiter: &Limiter, bucket: &Bucket) -> Option<Duration> {
    limiter.inspect(bucket).await.unwrap().paused_for()
}

#[tokio::test(start_paused = true)]
async fn a_ban_answers_429_with_the_time_left_and_is_not_lengthened() {
    let limit = Limit::new("login", Quota::per_second(1)).ban(3, MINUTE, BAN);
    let layer = RateLimitLayer::with_limit(Limiter::in_memory(), limit).unwrap();
    assert_eq!(passed(&layer, 1, 4).await, 1);
    for left in [800, 700, 600, 500, 400, 300, 200, 100] {
        advance(Duration::from_secs(100)).await;
        assert_eq!(passed(&layer, 1, 10).await, 0);
        let response = send(&layer, from(1)).await;
        let retry_after: u64 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        // The bucket was empty, so a token takes up to a second more.
        assert!(
            response.status() == 429 && (left..=left + 2).contains(&retry_after),
            "{retry_after}"
        );
        assert_eq!(passed(&layer, 2, 1).await, 1);
    }
    advance(Duration::from_secs(102)).await;
    assert_eq!(passed(&layer, 1, 3).await, 1);
    advance(Duration::from_secs(1)).await;
    assert_eq!(passed(&layer, 1, 1).await, 1, "the denials during the ban have counted");
}

#[tokio::test(start_paused = true)]
async fn denials_that_are_further_apart_than_the_window_earn_no_ban() {
    let (limiter, ada) = (Limiter::in_memory(), bucket("ada", stock(1)));
    for _ in 0..50 {
        try_often(&limiter, &ada, 1).await;
        advance(ms(6_700)).await;
    }
    assert_eq!(ban_left(&limiter, &ada).await, None);
    try_often(&limiter, &ada, 3).await;
    assert!(ban_left(&limiter, &ada).await.is_some());
}

#[tokio::test]
async fn denials_count_across_the_fleet_and_clear_ends_the_ban() {
    let cluster = Cluster::start();
    let fleet = join_all([(); 3].map(|()| ready(patient(cluster.url())))).await;
    let ada = bucket("ada", stock(1));
    try_often(&fleet[0], &ada, 1).await;
    for instance in &fleet {
        try_often(instance, &ada, 3).await;
        instance.flush(PATIENT).await.unwrap();
    }
    assert_eq!(ban_left(&fleet[0], &ada).await, None);

    try_often(&fleet[1], &ada, 1).await;
    for instance in &fleet {
        eventually("it is banned", async || try_once(instance, &ada).await).await;
    }
    fleet[2].clear(&ada).await.unwrap();
    assert_eq!(ban_left(&fleet[0], &ada).await, None);
    assert_eq!(used(&fleet[0], &ada).await, 1);
}

#[tokio::test]
async fn sixty_requests_at_once_earn_one_ban() {
    let cluster = Cluster::start();
    let fleet = join_all([(); 3].map(|()| ready(patient(cluster.url())))).await;
    let (ada, started) = (bucket("ada", stock(1)), Instant::now());
    let volley = async || {
        join_all(fleet.iter().cycle().take(60).map(|instance| try_once(instance, &ada))).await
    };
    volley().await;
    let earned_by = started.elapsed();
    for _ in 0..25 {
        sleep(ms(100)).await;
        volley().await;
    }
    let before = started.elapsed();
    let left = ban_left(&fleet[0], &ada).await.unwrap();
    assert!(
        left >= BAN - started.elapsed() && left <= BAN - before + earned_by + ms(500),
        "{left:?}"
    );
}

#[tokio::test]
async fn without_redis_an_instance_bans_by_its_own_count_and_tells_redis_later() {
    let cluster = Cluster::start();
    let (links, other) = (Links::to(&cluster), ready(patient(cluster.url())).await);
    let (instance, ada) = (ready(patient(links.url())).await, bucket("ada", Quota::per_second(2)));
    sever(&links, &instance).await;
    eventually("it is banned", async || {
        try_often(&instance, &ada, 12).await;
        try_once(&instance, &ada).await
    })
    .await;
    sleep(ms(1_500)).await;
    assert!(try_once(&instance, &ada).await);

    mend(&links, &instance).await;
    eventually("Redis has the ban", async || ban_left(&other, &ada).await.is_some()).await;
}

#[tokio::test]
async fn every_key_of_a_ban_expires() {
    let server = Server::start();
    let limiter = ready(patient(server.url())).await;
    try_often(&limiter, &bucket("banned", Quota::per_hour(1)), 20).await;
    try_often(&limiter, &bucket("denied", Quota::per_hour(1)), 5).await;
    limiter.flush(PATIENT).await.unwrap();
    assert!(!server.query::<Vec<String>>(&["KEYS", "*:api~denials"]).is_empty());
    for key in server.query::<Vec<String>>(&["KEYS", "*"]) {
        let lives: i64 = server.query(&["TTL", &key]);
        let longest = match () {
            () if key.ends_with("~fingerprints") => 35 * 24 * HOUR,
            () if key.ends_with("~probe~2") => 24 * HOUR,
            () => BAN + HOUR,
        };
        assert!(lives != -1 && lives <= longest.as_secs() as i64, "{key}: {lives}");
    }
}

#[test]
fn a_ban_that_makes_no_sense_is_refused() {
    let api = || Limit::new("api", stock(1));
    for (limit, cause) in [
        (api().ban(0, MINUTE, BAN), "at least 1"),
        (api().ban(1, Duration::ZERO, BAN), "from 1 ms"),
        (api().ban(1, MINUTE, Duration::MAX), "366 days"),
        (api().key(key::global()).ban(1, MINUTE, BAN), "everyone"),
        (Limit::new("api", Quota::concurrent(1)).ban(1, MINUTE, BAN), "concurrent"),
    ] {
        let error = Policy::builder().limit(limit).build().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn after_clear_or_reset_the_count_starts_again_on_every_instance() {
    let server = Server::start();
    let (instance, operator) =
        (ready(patient(server.url())).await, ready(patient(server.url())).await);
    for way in ["clear", "reset"] {
        let ada = bucket(way, stock(1));
        let deny = async |times| {
            operator.charge(&ada, 1).await;
            try_often(&instance, &ada, times).await;
            instance.flush(PATIENT).await.unwrap();
            ban_left(&operator, &ada).await
        };
        assert_eq!(deny(9).await, None);
        match way {
            "clear" => drop(operator.clear(&ada).await.unwrap()),
            _ => operator.reset(&ada).await.unwrap(),
        }
        assert_eq!(deny(1).await, None, "{way}");
        assert_eq!(deny(8).await, None, "{way}");
        deny(1).await;
        eventually("it is banned", async || ban_left(&operator, &ada).await.is_some()).await;
    }
}

#[tokio::test]
async fn a_ban_is_not_lost_when_redis_says_so_late() {
    let server = Server::start();
    let link = Proxy::start(server.address());
    let (near, far) =
        (ready(patient(server.url())).await, ready(on(link.url()).timeout(ms(100))).await);
    let ada = bucket("ada", stock(1));
    try_often(&near, &ada, 10).await;
    near.flush(PATIENT).await.unwrap();
    assert!(!far.check(&ada, 1).await.is_allowed());
    link.set(Fault::Delay(ms(200)));
    try_once(&far, &ada).await;
    sleep(ms(300)).await;
    link.set(Fault::None);
    eventually("it is banned", async || ban_left(&near, &ada).await.is_some()).await;
}

#[tokio::test]
async fn a_client_that_hangs_up_is_denied_all_the_same() {
    let server = Server::start();
    let link = Proxy::start(server.address());
    let (limiter, ada) = (ready(patient(link.url())).await, bucket("ada", stock(1)));
    limiter.charge(&ada, 1).await;
    link.set(Fault::Delay(ms(100)));
    let check = Check::new(ada.clone(), 1).ban(1, MINUTE, BAN);
    assert!(limiter.check_all([check]).now_or_never().is_none());
    eventually("it is banned", async || ban_left(&limiter, &ada).await.is_some()).await;
    assert_eq!(limiter.most_denied_here()[0].denied(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_banned_request_does_not_wait_the_ban_out() {
    let limit = Limit::new("api", Quota::per_minute(1)).max_wait(ms(30_000)).ban(1, MINUTE, MINUTE);
    let layer = RateLimitLayer::with_limit(Limiter::in_memory(), limit).unwrap();
    assert_eq!(passed(&layer, 1, 2).await, 1);
    advance(ms(50_000)).await;
    assert_eq!(passed(&layer, 1, 1).await, 0);
    advance(ms(10_001)).await;
    assert_eq!(passed(&layer, 1, 1).await, 1);
}
