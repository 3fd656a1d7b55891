//! A policy as data, in a program's own config.

use serde::Deserialize;
use tower_weir::{Identity, Limiter, Quota, RateLimitLayer, config::PolicyConfig};

use crate::support::*;

const TOML: &str = r#"
trusted_proxies = "10.0.0.0/8"
block = { ips = ["198.51.100.0/24"] }
denied = { status = 403 }

[[limit]]
name = "api"
rate = "2/month"
anchor = 2026-01-31
timezone = "Europe/Berlin"
key = "query:API_key"
hosts = "A.example"
except_paths = "/free*"
when = { accept = "*json*" }
max_wait = 0
refund_on = [503]
plan_from = "header:x-plan"
plans.pro = { rate = "5/month" }
overrides.hunter2 = { rate = "3/month" }
"#;

const YAML: &str = "
trusted_proxies: [10.0.0.0/8]
block: { ips: 198.51.100.0/24 }
denied: { status: 403 }
limit:
  - name: api
    rate: 2/month
    anchor: 2026-01-31
    timezone: Europe/Berlin
    key: query:API_key
    hosts: a.example.
    except_paths: /free*
    when: { accept: '*json*' }
    max_wait: 0
    refund_on: [503]
    plan_from: header:X-Plan
    plans: { pro: { rate: 5/month } }
    overrides: { hunter2: { rate: 3/month } }
";

fn from_toml(text: &str) -> PolicyConfig {
    toml::from_str(text).unwrap()
}

fn shown(config: &PolicyConfig) -> String {
    toml::to_string(&config.effective().unwrap()).unwrap()
}

#[test]
fn every_format_and_way_of_embedding_gives_the_same_policy() {
    #[derive(Deserialize)]
    struct Flat {
        port: u16,
        #[serde(flatten)]
        policy: PolicyConfig,
    }
    let config = from_toml(TOML);
    let flat: Flat = toml::from_str(&format!("port = 1\n{TOML}")).unwrap();
    assert_eq!(flat.port, 1);
    for other in [
        flat.policy,
        serde_norway::from_str(YAML).unwrap(),
        serde_json::from_str(&serde_json::to_string(&config).unwrap()).unwrap(),
        postcard::from_bytes(&postcard::to_allocvec(&config).unwrap()).unwrap(),
        from_toml(&shown(&config)),
    ] {
        assert_eq!(shown(&other), shown(&config));
    }
    assert!(!format!("{}{config:?}", shown(&config)).contains("hunter2"));
}

#[tokio::test]
async fn every_key_takes_effect() {
    weir_testkit::avoid_midnight();
    let layer = in_memory(from_toml(TOML).builder().unwrap().build().unwrap());
    let asking = |target: &str| get(target).header("host", "a.example").header("accept", "a/json");
    for (target, plan, admitted) in [
        ("/?API_key=a", "", 2),
        ("/?API_key=hunter2", "", 3),
        ("/?API_key=b", "pro", 5),
        ("/freely", "", 7),
    ] {
        let statuses =
            statuses(&layer, (0..7).map(|_| asking(target).header("x-plan", plan))).await;
        assert_eq!(statuses, [vec![200; admitted], vec![403; 7 - admitted]].concat(), "{target}");
    }
    let out_of_scope = [("host", "a.example"), ("accept", "a/json")];
    let out_of_scope = out_of_scope.map(|(name, value)| get("/?API_key=a").header(name, value));
    assert_eq!(statuses(&layer, out_of_scope).await, [200; 2]);
    assert_eq!(status(&layer, from("198.51.100.1:1")).await, 403);
}

#[tokio::test]
async fn a_loaded_limit_takes_closures_by_name_and_replaces_a_running_policy() {
    let config =
        from_toml("limit = [{ name = 'a', rate = '9/day' }, { name = 'b', rate = '4/day' }]");
    let layer =
        RateLimitLayer::new(Limiter::in_memory(), config.builder().unwrap().build().unwrap());
    assert_eq!(status(&layer, get("/")).await, 200);
    let edited = config.builder().unwrap().edit_limit("b", |limit| limit.cost_from(|_| 3));
    layer.replace(edited.build().unwrap());
    assert_eq!(statuses(&layer, [get("/"), get("/")]).await, [200, 429]);

    let misnamed = config.builder().unwrap().edit_limit("c", |limit| limit).build().unwrap_err();
    assert_eq!(misnamed.to_string(), "edit_limit(\"c\"): no limit has that name; there are: a, b");
}

#[test]
fn a_mistake_names_its_cause_and_its_limit() {
    for (second, cause) in [
        ("name = 'a', rate = '1/s'", "two limits"),
        ("name = 'b'", "limit \"b\": missing field `rate`"),
        ("name = 'b', rate = '1/s', cost = 2", "above the burst"),
        ("name = 'b', rate = '1/s', plans.pro = {}", "plan \"pro\": missing field `rate`"),
        ("name = 'b', rate = '1/s', when = { 'a b' = '*' }", "not a header name"),
    ] {
        let config =
            from_toml(&format!("limit = [{{ name = 'a', rate = '1/s' }}, {{ {second} }}]"));
        let error = config.builder().and_then(|policy| policy.build()).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert_eq!(error.limit_index(), Some(1));
    }
    assert!(PolicyConfig::default().builder().is_err());
    let unknown = serde_json::from_str::<PolicyConfig>(r#"{"limits": []}"#).unwrap_err();
    assert!(unknown.to_string().contains("unknown field `limits`"));
}

#[test]
fn a_client_is_named_as_its_requests_are_read() {
    for (key, word, identity) in [
        ("host", "A.example.:80", "a.example"),
        ("cookie:sid", "s%3Aa", "s:a"),
        ("query:k", "a%20b", "a%20b"),
        ("basic", "ada", "ada"),
        ("bearer", "SHA256:not+hex", "SHA256:not+hex"),
    ] {
        let config = from_toml(&format!("limit = [{{ name = 'a', rate = '1/s', key = '{key}' }}]"));
        assert_eq!(config.identity("a", &[word]), Ok(Identity::new(identity)), "{key}");
    }
}

#[test]
fn a_quota_is_its_text() {
    let quotas = [
        Quota::per_second(10).burst(20),
        Quota::per_month(5).anchor(2026, 1, 31),
        Quota::concurrent(5),
    ];
    for quota in quotas {
        let json = serde_json::to_string(&quota).unwrap();
        assert_eq!(json, format!("\"{quota}\""));
        assert_eq!(serde_json::from_str::<Quota>(&json).unwrap(), quota);
    }
    let error = serde_json::from_str::<Quota>("\"10/fortnight\"").unwrap_err();
    assert!(error.to_string().contains("unknown unit"), "{error}");
}
