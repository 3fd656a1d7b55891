use std::{fs, os::unix::fs::symlink};

use tempfile::TempDir;
use weir_envoy::{Options, Rules};

use crate::support::*;

fn refusal(text: &str) -> String {
    Rules::parse([("shop.yaml", text)], &Options::default()).unwrap_err().to_string()
}

fn limits(rules: &Rules) -> Vec<String> {
    rules
        .iter()
        .filter_map(|rule| Some(format!("{} {}", rule.limit(), rule.quota()?.tokens())))
        .collect()
}

#[test]
fn a_wrong_descriptor_is_refused_with_its_line_and_cause_and_without_its_value() {
    for (line, cause) in [
        ("value: secret", "empty key"),
        ("{ key: user, value: secret }", "duplicate descriptor"),
        ("{ key: a, ratelimit: {} }", "unknown key \"ratelimit\""),
        ("{ key: a, 7: b }", "not a string"),
        ("secret", "expected a map"),
        ("{ key: a, value: 1.5 }", "put text in quotes"),
        ("{ key: a, value: {} }", "value must be text"),
        ("{ key: a, shadow_mode: 'true' }", "true or false"),
        ("{ key: a, descriptors: { key: b } }", "must be a list"),
        ("{ key: a, metadata: 5 }", "must be a map"),
        ("{ key: a, value: secret, share_threshold: true }", "needs a value with a wildcard"),
        ("{ key: a, rate_limit: { requests_per_unit: 5 } }", "invalid rate limit unit \"\""),
        ("{ key: a, rate_limit: { unit: seconds } }", "invalid rate limit unit \"seconds\""),
        ("{ key: a, rate_limit: { unit: day, unlimited: true } }", "takes no unit"),
        ("{ key: a, rate_limit: { unit: day, requests_per_unit: -1 } }", "whole number"),
        ("{ key: a, rate_limit: { unit: day, replaces: [{}] } }", "has no name"),
        ("{ key: a, rate_limit: { unit: day, name: n, replaces: [name: n] } }", "replaces itself"),
        ("{ key: a, rate_limit: { unit: day, rate: 1/s } }", "in place of unit"),
        ("{ key: a, rate_limit: { unit: day, burst: 5 } }", "burst goes with rate"),
        ("{ key: a, rate: 1/fortnight }", "unknown unit"),
        ("{ key: a, rate: 1/s, burst: 0 }", "the burst is 0"),
        ("{ key: a, rate: 5 concurrent }", "in flight"),
        ("{ key: a, rate: 1/s, fallback: open }", "unknown fallback"),
        ("{ key: a, fallback: deny }", "needs a rate"),
        ("{ key: a, rate_limit: null, unit: day }", "unit has no effect here"),
        ("{ key: a, value: *secret }", "not YAML"),
        ("&loop { key: a, descriptors: [*loop] }", "its own anchor"),
    ] {
        let error = refusal(&format!(
            "domain: shop\ndescriptors:\n- {{ key: user, value: secret }}\n- {line}\n"
        ));
        assert!(
            error.starts_with("shop.yaml: line 4: ")
                && error.contains(cause)
                && !error.contains("secret"),
            "{line}: {error}"
        );
    }
}

#[test]
fn a_file_without_a_domain_or_without_bounds_is_refused() {
    let doubling: String =
        (1..40).map(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (text, cause) in [
        (String::new(), "no domain"),
        ("descriptors: []".to_owned(), "domain is missing"),
        ("- domain: shop".to_owned(), "expected a map"),
        ("- ".repeat(100_000), "nested"),
        (format!("metadata:\n  a0: &a0 x\n{doubling}"), "aliases included"),
    ] {
        assert!(refusal(&text).contains(cause), "{cause}: {}", refusal(&text));
    }
}

#[tokio::test(start_paused = true)]
async fn files_are_read_as_people_save_them() {
    let text = "\u{feff}---\r\ndomain: shop # ours\r\ndescriptors:\r\n- &first\r\n  key: a\r\n  value: 010\r\n  shadow_mode: no\r\n  rate_limit: { unit: Day, requests_per_unit: 1_000 }\r\n- <<: *first\r\n  value: true\r\n- key: b\r\n  name: n\r\n  rate_limit:\r\n---\r\n";
    let rules = Rules::parse([("shop.yaml", text)], &Options::default()).unwrap();
    let service = weir_envoy::EnvoyService::new(tower_weir::Limiter::in_memory(), rules);
    assert_eq!(ask(&service, &["a=010", "a=8", "a=true", "b=1"]).await, "OK: 999 - 999 -");
}

#[test]
fn a_domain_is_in_one_file_unless_they_are_merged() {
    let files = [
        ("a.yaml", "domain: shop\ndescriptors: [{ key: a, rate: 1/s }]"),
        ("b.yaml", "domain: shop\ndescriptors: [{ key: b, rate: 2/s }]"),
    ];
    let mut options = Options::default();
    let error = Rules::parse(files, &options).unwrap_err().to_string();
    assert!(
        error.starts_with("b.yaml: line 1: duplicate domain") && error.contains("a.yaml"),
        "{error}"
    );
    options.merge_domains = true;
    assert_eq!(limits(&Rules::parse(files, &options).unwrap()), ["shop.a 1", "shop.b 2"]);
    assert!(Rules::parse([files[0]; 2], &options).is_err());
}

#[test]
fn a_mounted_config_map_is_read_once() {
    let mount = TempDir::new().unwrap();
    let path = |name: &str| mount.path().join(name);
    fs::create_dir(path("..2026_01_01")).unwrap();
    fs::write(path("..2026_01_01/shop.yaml"), "domain: shop\ndescriptors: [{ key: a, rate: 1/s }]")
        .unwrap();
    for (target, link) in
        [("..2026_01_01", "..data"), ("..data/shop.yaml", "shop.yaml"), ("nowhere", ".#shop.yaml")]
    {
        symlink(target, path(link)).unwrap();
    }
    assert_eq!(limits(&Rules::load(mount.path(), &Options::default()).unwrap()), ["shop.a 1"]);

    fs::write(path("wide.yaml"), b"\xff\xfed\0").unwrap();
    for (name, cause) in [("", "wide.yaml: line 1: this is not UTF-8"), ("missing", "missing")] {
        assert!(
            Rules::load(path(name), &Options::default()).unwrap_err().to_string().contains(cause)
        );
    }
}

/// They are in Redis keys, so they must never change.
#[test]
fn limits_are_named_without_values_and_clients_are_hashed_as_they_were() {
    let rules = rules(
        "
- { key: plan, descriptors: [{ key: user, rate: 1/s }] }
- { key: plan, value: secret, rate: 2/s }
- { key: plan, value: other, rate: 3/s }
- { key: 'x/y', rate: 4/s }
- { key: z, rate_limit: { name: logins, rate: 5/s } }",
        &Options::default(),
    );
    assert_eq!(
        limits(&rules),
        [
            "shop.plan.user 1",
            "shop.plan-092c0261 2",
            "shop.plan-666375b4 3",
            "shop.x_y-11c93330 4",
            "logins 5"
        ]
    );
    let (_, identity) = rules.find("logins", &[("z", "a")]).unwrap();
    assert_eq!(identity, tower_weir::Identity::new(b"\x04\0\0\0shop\x01\0\0\0z\x01\0\0\0a"));
}

#[test]
fn a_second_document_is_refused_since_it_would_limit_nothing() {
    assert!(refusal("domain: a\n---\ndomain: b").contains("give each domain a file"));
}
