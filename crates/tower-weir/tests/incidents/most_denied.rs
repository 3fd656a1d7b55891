//! Who is denied.

use std::time::Duration;

use tokio::time::advance;
use tower_weir::{Check, Limit, Limiter, Policy, RateLimitLayer, key, operations::DeniedClient};
use weir_testkit::{Cluster, Server, holds_within, in_three_tries};

use crate::support::*;

fn counts(rows: &[DeniedClient]) -> Vec<(u64, u64)> {
    rows.iter().map(|row| (row.denied(), row.error())).collect()
}

#[tokio::test]
async fn the_fleet_s_cached_and_shadow_denials_are_merged_within_five_seconds() {
    let cluster = Cluster::start();
    in_three_tries(async || {
        let prefix = fastrand::u64(..).to_string();
        let start = async || ready(patient(cluster.url()).prefix(&prefix)).await;
        let (instances, operator) = ([start().await, start().await], start().await);
        let (flooder, customer) = (bucket("flooder", stock(10)), bucket("customer", stock(3)));
        for (instance, tries) in instances.iter().zip([40, 30]) {
            admitted(instance, &flooder, 2_505).await;
            admitted(instance, &customer, tries).await;
            assert!(
                instance
                    .check_all([Check::new(global("trial", stock(1)), 1).shadow(true)])
                    .await
                    .is_allowed()
            );
        }
        let is_whole = async || {
            counts(&operator.most_denied().await.unwrap()) == [(5_000, 0), (67, 0), (1, 0)]
        };
        let was_in_time = holds_within(Duration::from_secs(5), is_whole).await;
        let top = operator.most_denied().await.unwrap();
        if !was_in_time {
            return Err(format!("{top:?}"));
        }
        assert_eq!((top[1].limit(), top[1].client()), ("api", None));
        assert_eq!(top[1].digest(), operator.digest(&customer.identity()));
        assert_eq!(top[2].limit(), "trial");
        // An instance's own denials count once, though Redis has them too.
        assert_eq!(counts(&instances[0].most_denied().await.unwrap()), counts(&top));
        assert_eq!(instances[0].most_denied_here()[1].denied(), 37);
        Ok(())
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_denial_counts_for_five_to_six_minutes() {
    let limiter = Limiter::in_memory();
    admitted(&limiter, &bucket("ada", stock(1)), 4).await;
    advance(Duration::from_secs(299)).await;
    assert_eq!(counts(&limiter.most_denied_here()), [(3, 0)]);
    advance(Duration::from_secs(62)).await;
    assert!(limiter.most_denied_here().is_empty());
}

#[tokio::test(start_paused = true)]
async fn among_many_clients_a_count_is_within_its_stated_error() {
    let (limiter, ada) = (Limiter::in_memory(), bucket("ada", stock(1)));
    for client in 0..20_000 {
        admitted(&limiter, &bucket(&client.to_string(), stock(1)), 2).await;
        if client % 20 == 0 {
            admitted(&limiter, &ada, 1).await;
        }
    }
    let top = limiter.most_denied_here();
    assert_eq!(top[0].digest(), limiter.digest(&ada.identity()));
    assert!((top[0].denied()..=top[0].denied() + top[0].error()).contains(&999));
    assert!(top.len() <= 1_000 && top.iter().all(|row| row.error() <= 21_000 / 128));
}

#[tokio::test]
async fn only_with_show_clients_do_an_address_and_a_key_s_end_reach_redis() {
    for (shows, expected) in
        [(false, &[None; 3]), (true, &[Some("10.0.0.1"), Some("...wxyz"), None])]
    {
        let server = Server::start();
        let limiter = ready(patient(server.url())).await;
        let limit = Limit::new("api", stock(1)).key(key::header("key"));
        let policy = Policy::builder().limit(limit).show_clients(shows).build().unwrap();
        let layer = RateLimitLayer::new(limiter.clone(), policy);
        for (key, times) in [("", 4), ("sk_live_hunter2_wxyz", 3), ("hunter2", 2)] {
            for _ in 0..times {
                status(&layer, from(1).header("key", key)).await;
            }
        }
        limiter.flush(PATIENT).await.unwrap();

        let top = ready(patient(server.url())).await.most_denied().await.unwrap();
        assert_eq!(top.iter().map(DeniedClient::client).collect::<Vec<_>>(), expected);
        for key in server.query::<Vec<String>>(&["KEYS", "*~top*"]) {
            let text: String = server.query(&["GET", &key]);
            assert!(!text.contains("hunter") && (shows || !text.contains("10.0")), "{text}");
            assert!((1..=360).contains(&server.query::<i64>(&["TTL", &key])));
        }
    }
}
