use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::json;
use tokio::time::sleep;
use tower_weir::{Bucket, Limiter, Quota};
use weir_envoy::{EnvoyService, Options};
use weir_testkit::{Cluster, avoid_midnight};

use crate::support::*;

fn two_rules() -> String {
    format!("- {{ key: a, {} }}\n- {{ key: b, {} }}", yearly(10), yearly(3))
}

/// In memory, and on a Cluster.
async fn on_both_stores(options: &Options, test: impl AsyncFn(EnvoyService)) {
    avoid_midnight();
    let cluster = Cluster::start();
    let shared =
        Limiter::builder().redis([cluster.url()]).timeout(Duration::from_secs(5)).build().unwrap();
    shared.ready(Duration::from_secs(30)).await.unwrap();
    for limiter in [Limiter::in_memory(), shared] {
        test(EnvoyService::new(limiter, rules(&two_rules(), options))).await;
    }
}

#[tokio::test]
async fn any_calls_get_what_plain_counters_would_say() {
    on_both_stores(&Options::default(), async |service| {
        let (mut rng, mut counts) =
            (fastrand::Rng::with_seed(14), std::collections::HashMap::new());
        for round in 0..1_500 {
            let (mut asked, mut expected) = (Vec::new(), Vec::new());
            for (key, limit) in [("a", 10), ("b", 3)] {
                let words = format!("{key}={}", round / 50 + rng.u64(..2));
                let (count, hits) = (counts.entry(words.clone()).or_insert(0_u64), rng.u64(..5));
                let is_negative = rng.u8(..5) < 2;
                *count = if is_negative { count.saturating_sub(2 * hits) } else { *count + hits };
                asked.push(if is_negative {
                    format!("{words} -{}", 2 * hits)
                } else {
                    format!("{words} +{hits}")
                });
                expected.push(if *count > limit && !is_negative {
                    "over".to_owned()
                } else {
                    limit.saturating_sub(*count).to_string()
                });
            }
            let overall =
                if expected.iter().any(|word| word == "over") { "OVER_LIMIT" } else { "OK" };
            assert_eq!(
                ask(&service, &[&asked[0], &asked[1]]).await,
                format!("{overall}: {}", expected.join(" ")),
                "{round}: {asked:?}"
            );
        }
    })
    .await;
}

#[tokio::test]
async fn a_denied_call_can_be_made_to_count_only_where_it_is_over() {
    let mut options = Options::default();
    options.stop_counting_when_over = true;
    on_both_stores(&options, async |service| {
        assert_eq!(ask(&service, &["a=1 +2", "b=1 +2"]).await, "OK: 8 1");
        assert_eq!(ask(&service, &["a=1 +2", "b=1 +2"]).await, "OVER_LIMIT: 8 over");
        assert_eq!(ask(&service, &["a=1"]).await, "OK: 7");
        assert_eq!(ask(&service, &["b=1"]).await, "OVER_LIMIT: over");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_call_s_hits_are_one_at_least_and_a_descriptor_s_own_come_first() {
    let service = serve(&two_rules());
    for (hits, remaining) in [(0, 9), (4, 5)] {
        let call = json!({ "domain": "shop", "hits_addend": hits, "descriptors": [descriptor("a=1"), descriptor("a=2 +0")] });
        let (_, body) = post(&service, call).await;
        assert!(
            body.contains(&format!(r#""limitRemaining":{remaining}}},"#))
                && body.contains(r#""limitRemaining":10}"#),
            "{body}"
        );
    }
}

#[tokio::test]
async fn windows_count_from_the_epoch() {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    for (unit, days) in [("day", 1), ("Week", 7), ("MONTH", 30), ("year", 365)] {
        avoid_midnight();
        let service = serve(&format!(
            "- {{ key: a, rate_limit: {{ name: n, unit: {unit}, requests_per_unit: 5 }} }}"
        ));
        let (before, answer, after) = (now(), answer(&service, &["a=1"]).await, now());
        let status = &answer["statuses"][0];
        let reset = |at: u64| format!("{}s", days * 86_400 - at % (days * 86_400));
        assert!((before..=after).any(|at| status["durationUntilReset"] == reset(at)), "{status}");
        assert_eq!(
            status["currentLimit"],
            json!({ "name": "n", "requestsPerUnit": 5, "unit": unit.to_uppercase() })
        );
    }
}

#[test]
fn a_month_is_the_calendar_s_only_if_asked() {
    let mut options = Options::default();
    let monthly = |options: &Options| {
        rules("- { key: a, rate_limit: { unit: month, requests_per_unit: 5 } }", options)
            .iter()
            .find_map(|rule| rule.quota())
    };
    assert_eq!(monthly(&options), Some(Quota::new(5, Duration::from_secs(30 * 86_400)).counter()));
    options.calendar_months = true;
    assert_eq!(monthly(&options), Some(Quota::per_month(5).counter()));
}

#[tokio::test(start_paused = true)]
async fn a_charge_that_does_not_fit_counts_until_its_window_ends_and_no_longer() {
    let service = serve("- { key: a, rate_limit: { unit: hour, requests_per_unit: 10 } }");
    assert_eq!(ask(&service, &["a=1 +18446744073709551615"]).await, "OVER_LIMIT: over");
    let denial = answer(&service, &["a=1 +0"]).await;
    let wait: u64 = header(&denial, "retry-after").unwrap().parse().unwrap();
    sleep(Duration::from_secs(wait - 1)).await;
    assert_eq!(ask(&service, &["a=1 +0"]).await, "OVER_LIMIT: over");
    sleep(Duration::from_secs(1)).await;
    assert_eq!(ask(&service, &["a=1"]).await, "OK: 9");
}

#[tokio::test(start_paused = true)]
async fn a_rate_is_a_token_bucket_whose_denials_are_free() {
    for rule in [
        "{ key: a, rate: 5/15min, burst: 2 }",
        "{ key: a, rate_limit: { rate: 5/15min, burst: 2 } }",
    ] {
        let service = serve(&format!("- {rule}"));
        assert_eq!(ask(&service, &["a=1"; 5]).await, "OVER_LIMIT: 1 0 over over over");
        assert_eq!(header(&answer(&service, &["a=1"]).await, "retry-after"), Some("180"));
        sleep(Duration::from_secs(180)).await;
        assert_eq!(ask(&service, &["a=1"; 2]).await, "OVER_LIMIT: 0 over");
    }
}

#[tokio::test(start_paused = true)]
async fn without_redis_each_rule_has_its_fallback() {
    let descriptors = format!(
        "- {{ key: a, {0} }}\n- {{ key: b, fallback: allow, {0} }}\n- {{ key: c, fallback: deny, {0} }}",
        yearly(1)
    );
    let limiter = Limiter::builder().redis_down().build().unwrap();
    let service = EnvoyService::new(limiter, rules(&descriptors, &Options::default()));
    assert_eq!(ask(&service, &["a=1", "b=1"]).await, "OK: 0 1");
    assert_eq!(ask(&service, &["a=1", "b=1", "c=1"]).await, "OVER_LIMIT: over 0 over");
}

#[tokio::test(start_paused = true)]
async fn counts_outlast_a_reload_and_overrides_and_blocks_apply() {
    let (limiter, load) = (Limiter::in_memory(), || rules(&two_rules(), &Options::default()));
    let service = EnvoyService::new(limiter.clone(), load());
    assert_eq!(ask(&service, &["b=1 +3", "b=2"]).await, "OK: 0 2");
    service.replace(load());

    let bucket = |value, quota| {
        Bucket::new("shop.b", load().find("shop.b", &[("b", value)]).unwrap().1, quota).unwrap()
    };
    let (raised, hour) = ("8/year".parse().unwrap(), Duration::from_secs(3_600));
    limiter.set_override(&bucket("1", raised), hour).await.unwrap();
    limiter.block(&bucket("2", raised), hour).await.unwrap();
    assert_eq!(ask(&service, &["b=1", "b=2", "b=3"]).await, "OVER_LIMIT: 4 over 2");
}

#[tokio::test(start_paused = true)]
async fn a_count_follows_its_descriptor_to_another_rule_or_name() {
    let options = Options::default();
    let service = serve(&format!("- {{ key: a, {} }}", yearly(10)));
    assert_eq!(ask(&service, &["a=1 +10", "a=2 +4"]).await, "OK: 0 6");

    let renamed = "- { key: a, rate_limit: { name: all, unit: year, requests_per_unit: 10 } }";
    service.replace(rules(
        &format!("- {{ key: a, value: '1', {} }}\n{renamed}", yearly(15)),
        &options,
    ));
    assert_eq!(ask(&service, &["a=1 +5", "a=2 +6"]).await, "OK: 0 0");
    assert_eq!(ask(&service, &["a=1", "a=2", "a=3"]).await, "OVER_LIMIT: over over 9");
}

#[tokio::test]
async fn charges_after_the_response_deny_only_calls_with_no_hits() {
    let cluster = Cluster::start();
    let instance = async || {
        let builder = Limiter::builder().redis([cluster.url()]).timeout(Duration::from_secs(5));
        let limiter = builder.build().unwrap();
        limiter.ready(Duration::from_secs(30)).await.unwrap();
        EnvoyService::new(limiter, rules("- { key: a, rate: 100/day }", &Options::default()))
    };
    let (asks, charges) = (instance().await, instance().await);
    for (client, charge, expected) in [("a=1", 70, 2), ("a=2", 7, 15)] {
        let mut served = 0;
        for _ in 0..20 {
            if ask(&asks, &[&format!("{client} +0")]).await.starts_with("OK") {
                served += 1;
                ask(&charges, &[&format!("{client} +{charge}")]).await;
            }
        }
        assert_eq!(served, expected);
    }
    assert_eq!(ask(&asks, &["a=1 +30"]).await, "OK: 0");
}

#[tokio::test(start_paused = true)]
async fn a_call_with_no_hits_sees_single_hits_charges_and_what_was_given_back() {
    let service = serve("- { key: a, rate: 10/day }");
    assert_eq!(ask(&service, &["a=1"; 3]).await, "OK: 9 8 7");
    assert_eq!(ask(&service, &["a=1 +0"]).await, "OK: 7");
    assert_eq!(ask(&service, &["a=2 +10", "a=2"]).await, "OVER_LIMIT: 0 over");
    assert_eq!(ask(&service, &["a=2 +0"]).await, "OVER_LIMIT: over");
    ask(&service, &["a=2 -5"]).await;
    assert_eq!(ask(&service, &["a=2 +0"]).await, "OK: 4");
}

#[tokio::test]
async fn a_call_with_no_hits_does_not_wait_for_a_frozen_redis() {
    let server = weir_testkit::Server::start();
    let limiter = Limiter::builder().redis([server.url()]).build().unwrap();
    limiter.ready(Duration::from_secs(30)).await.unwrap();
    let service =
        EnvoyService::new(limiter, rules("- { key: a, rate: 9/day }", &Options::default()));
    server.process().freeze();
    tokio::time::pause();
    let started = tokio::time::Instant::now();
    assert_eq!(ask(&service, &["a=1 +0"]).await, "OK: 9");
    assert!(started.elapsed() < Duration::from_millis(500), "{:?}", started.elapsed());
}

#[tokio::test]
async fn a_reset_lets_in_a_client_that_keeps_trying() {
    avoid_midnight();
    let server = weir_testkit::Server::start();
    let connect = async || {
        let builder = Limiter::builder().redis([server.url()]).timeout(Duration::from_secs(5));
        let limiter = builder.build().unwrap();
        limiter.ready(Duration::from_secs(30)).await.unwrap();
        limiter
    };
    let load = || rules(&two_rules(), &Options::default());
    let (service, operator) = (EnvoyService::new(connect().await, load()), connect().await);
    let is_served = async || ask(&service, &["a=1"]).await.starts_with("OK");
    for served in [vec![true; 10], vec![false; 50]].concat() {
        assert_eq!(is_served().await, served);
    }
    let rules = load();
    let (rule, client) = rules.find("shop.a", &[("a", "1")]).unwrap();
    operator.reset(&rule.bucket(client, rule.quota().unwrap()).unwrap()).await.unwrap();
    weir_testkit::eventually("it is served again", is_served).await;
    let mut served = 1;
    for _ in 0..20 {
        served += u32::from(is_served().await);
    }
    // The denial that took it over is sent at once, and may still arrive after the reset.
    assert!((9..=10).contains(&served), "{served}");
}

#[tokio::test(start_paused = true)]
async fn charges_of_one_hit_count_though_another_instance_takes_them() {
    let limiter = Limiter::in_memory();
    let [asks, charges] = [(); 2].map(|()| {
        EnvoyService::new(limiter.clone(), rules("- { key: a, rate: 10/day }", &Options::default()))
    });
    let mut served = 0;
    while served < 20 && ask(&asks, &["a=1 +0"]).await.starts_with("OK") {
        served += 1;
        ask(&charges, &["a=1"]).await;
    }
    assert_eq!(served, 10);
}

#[tokio::test(start_paused = true)]
async fn single_hits_and_a_large_charge_add_up_though_another_instance_takes_them() {
    let limiter = Limiter::in_memory();
    let [asks, charges] = [(); 2].map(|()| {
        EnvoyService::new(limiter.clone(), rules("- { key: a, rate: 10/day }", &Options::default()))
    });
    for (client, charge, expected) in [("a=1", 7, "OVER_LIMIT: over"), ("a=2", 4, "OK: 1")] {
        ask(&charges, &[client; 5]).await;
        ask(&charges, &[&format!("{client} +{charge}")]).await;
        assert_eq!(ask(&asks, &[&format!("{client} +0")]).await, expected);
    }
}
