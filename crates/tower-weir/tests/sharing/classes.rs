//! Classes and `fair_by` in a policy.

use futures_util::future::join_all;
use http::Request;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::Instant;
use tower_weir::{
    Class, Limit, Limiter, OnMissing, Policy, Quota, RateLimitLayer, config::PolicyConfig, key,
};

use crate::support::*;

fn shared(quota: Quota) -> Limit {
    Limit::new("all", quota).key(key::global())
}

fn class_of(policy: &Policy, request: http::request::Builder) -> String {
    let checks = policy.checks(&request.body(()).unwrap().into_parts().0).unwrap();
    checks[0].class().unwrap().to_owned()
}

#[test]
fn a_request_is_in_the_class_that_is_named_or_else_in_the_first_that_covers_it() {
    let limit = shared(stock(9))
        .class(Class::new("named"))
        .class(Class::new("reports").paths(["/reports"]))
        .class(Class::new("paid").when_header("x-tier", ["paid"]))
        .class_from(|request| request.extensions.get::<&str>().copied());
    let (policy, paid) = (policy([limit]), |path| Request::get(path).header("x-tier", "PAID"));
    assert_eq!(class_of(&policy, paid("/reports/1")), "reports");
    assert_eq!(class_of(&policy, paid("/")), "paid");
    assert_eq!(class_of(&policy, paid("/").extension("named")), "named");
    assert_eq!(class_of(&policy, paid("/").extension("unknown")), "paid");
    assert_eq!(class_of(&policy, Request::get("/")), "default");
}

#[tokio::test]
async fn each_priority_has_some_room_after_the_lower_ones_and_is_counted_by_its_name() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let limit = shared(stock(101))
        .class(Class::new("high").paths(["/high"]).priority(7))
        .class(Class::new("low").paths(["/low"]).priority(-7));
    let layer = RateLimitLayer::new(Limiter::in_memory(), policy([limit]));
    for (path, class, passed) in [("/low", "low", 51), ("/", "default", 25), ("/high", "high", 25)]
    {
        join_all((0..100).map(|_| status(&layer, from(1).uri(path)))).await;
        let line = format!(
            r#"{{limit="all",outcome="allowed",source="memory",class="{class}"}} {passed}"#
        );
        assert!(recorder.handle().render().contains(&line), "{}", recorder.handle().render());
    }
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_goes_first_in_a_queue() {
    let limit = shared(Quota::per_second(1)).max_wait(ms(60_000));
    let limits = policy([limit.class(Class::new("high").paths(["/high"]).priority(1))]);
    let (layer, started) = (RateLimitLayer::new(Limiter::in_memory(), limits), Instant::now());
    let ends = ["/", "/", "/", "/high", "/high"].map(async |path| {
        assert_eq!(status(&layer, from(1).uri(path)).await, 200);
        started.elapsed().as_secs()
    });
    assert_eq!(join_all(ends).await, [0, 3, 4, 1, 2]);
}

#[tokio::test]
async fn a_request_without_the_key_has_the_share_of_its_address() {
    let limit = shared(stock(100)).fair_by(key::header("x-tenant"));
    let layer = RateLimitLayer::new(Limiter::in_memory(), policy([limit]));
    assert!((65..70).contains(&passed(&layer, 1, 100).await));
    assert_eq!(passed(&layer, 2, 5).await, 5);
    assert_eq!(status(&layer, from(1).header("x-tenant", "ada")).await, 200);
    let strict = shared(stock(100)).fair_by(key::header("x-tenant")).on_missing(OnMissing::Reject);
    layer.replace(policy([strict]));
    assert_eq!(status(&layer, from(3)).await, 400);
}

fn build(limit: &str) -> Result<Policy, tower_weir::ConfigError> {
    let config: PolicyConfig =
        toml::from_str(&format!("[[limit]]\nname = 'all'\n{limit}")).unwrap();
    config.builder()?.build()
}

#[test]
fn settings_that_could_do_nothing_are_refused() {
    for (limit, cause) in [
        ("rate = '9/month'\nkey = 'global'\nfair_by = 'ip'", "fair_by needs a smooth rate"),
        ("rate = '9/s'\nkey = 'host'\nfair_by = 'ip'\nplans.a.rate = '9/month'", "needs a smooth"),
        (
            "rate = '9/month'\nclass = [{ name = 'a', paths = '/a', priority = 1 }]",
            "a priority needs",
        ),
        ("rate = '9/s'\nfair_by = 'bearer'", "a limit that clients share"),
        (
            "rate = '9/s'\nkey = ['host', 'bearer']\nfair_by = 'bearer'",
            "a limit that clients share",
        ),
        ("rate = '9/s'\nkey = 'global'\nfair_by = 'global'", "tells clients apart"),
        ("rate = '1/s'\nkey = 'global'\nfair_by = 'ip'", "or add max_wait"),
        ("rate = '9/s'\nkey = 'global'\nfair_by = 'ip'\nplans.a.rate = '99/s'", "one count"),
        (
            "rate = '9/s'\nkey = 'global'\noverrides.acme.rate = '5/s'",
            "all clients have one bucket",
        ),
        ("concurrent = 9\nadapt.latency = '1s'", "each address"),
        ("rate = '9/s'\nkey = 'global'\nfair_by = 'ip'\noverdraft = 1", "with an overdraft"),
        ("rate = '9/s'\nclass = [{ name = 'a', weight = 0 }]", "at least 1"),
        ("rate = '9/s'\nclass = [{ name = 'a', weight = 2 }]", "a weight needs fair_by"),
        ("rate = '9/s'\nclass = [{ name = 'a', paths = '/a' }, { name = 'a' }]", "the same name"),
        ("rate = '9/s'\nadapt.latency = '1s'", "not for a rate"),
        ("key = 'global'\nconcurrent = 9\nadapt.latency = '200m'", "above 0"),
        ("key = 'global'\nconcurrent = 9\nadapt = { latency = '1s', min = 9 }", "min must be"),
    ] {
        let error = build(limit).unwrap_err().to_string();
        assert!(error.contains(cause), "{limit}: {error}");
    }
    build("rate = '9/s'\nkey = 'header:x-org'\nfair_by = 'header:x-user'").unwrap();
}

#[test]
fn a_class_is_refused_only_if_it_can_never_match() {
    for (of_limit, first, second, can_match) in [
        ("", "", "paths = '/a'", false),
        ("", "paths = '/a'", "", true),
        ("", "paths = '/a'", "paths = '/a/b'", false),
        ("", "paths = '/a/b'", "paths = '/a'", true),
        ("", "paths = '/*/b'", "paths = '/a/b'", false),
        ("", "paths = '/a/b'", "paths = '/*/b'", true),
        ("", "when.a = 'p*'", "when = { a = 'paid', b = 'x' }", false),
        ("", "when.a = 'p?'", "when.a = 'p*'", true),
        ("", "methods = 'GET'", "methods = 'HEAD'", false),
        ("", "hosts = '*.a.example'", "hosts = 'b.a.example'", false),
        ("", "ips = '10.0.0.0/8'", "ips = '10.1.0.0/16'", false),
        ("", "ips = ['10.0.0.0', '10.0.0.255']", "ips = '10.0.0.0/24'", true),
        ("paths = '/api'", "paths = '/api'", "", false),
        ("paths = '/api'", "methods = 'PUT'", "paths = '/admin'", false),
        ("paths = '/*/b'", "methods = 'PUT'", "paths = '/a/*'", true),
        ("except_paths = '/a'", "methods = 'PUT'", "paths = '/a/b'", false),
        ("methods = ['PUT', 'GET']", "methods = 'PUT'", "methods = 'POST'", false),
        ("hosts = 'a.example'", "methods = 'PUT'", "hosts = 'b.example'", false),
        ("ips = '10.0.0.0/8'", "methods = 'PUT'", "ips = '192.0.2.1'", false),
    ] {
        let class = |name| format!("[[limit.class]]\nname = '{name}'");
        let limit =
            format!("rate = '9/s'\n{of_limit}\n{}\n{first}\n{}\n{second}", class("a"), class("b"));
        let error = build(&limit)
            .err()
            .map(|it| (it.class_index(), it.to_string().contains("never match")));
        assert_eq!(error, (!can_match).then_some((Some(1), true)), "{limit}");
    }
}
