use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_shadow_rule_counts_and_is_never_over() {
    let service = serve(&format!("- {{ key: a, shadow_mode: true, {} }}", yearly(2)));
    assert_eq!(ask(&service, &["a=1"; 3]).await, "OK: 1 0 0");
}

#[tokio::test(start_paused = true)]
async fn in_shadow_mode_only_the_overall_answer_is_spared() {
    let service =
        serve_with(&format!("- {{ key: a, {} }}", yearly(1)), |options| options.shadow_mode = true);
    assert_eq!(ask(&service, &["a=1"; 2]).await, "OK: 0 over");
    assert_eq!(header(&answer(&service, &["a=1"]).await, "retry-after"), None);
}

#[tokio::test(start_paused = true)]
async fn of_quotas_all_must_be_over() {
    let quotas = format!("- {{ key: q, quota_mode: true, {0} }}\n- {{ key: r, {0} }}", yearly(1));
    let service = serve(&quotas);
    assert_eq!(ask(&service, &["q=1 +2", "q=2"]).await, "OK: over 0");
    assert_eq!(ask(&service, &["q=1", "q=2", "r=1", "none=1"]).await, "OVER_LIMIT: over over 0 -");
    assert_eq!(ask(&service, &["q=3", "r=1"]).await, "OVER_LIMIT: 0 over");

    let service = serve_with(&quotas, |options| options.quota_mode = true);
    assert_eq!(ask(&service, &["r=1 +2", "r=2"]).await, "OK: over 0");
    assert_eq!(ask(&service, &["r=1", "none=1"]).await, "OK: over -");
    assert_eq!(ask(&service, &["r=1", "r=2"]).await, "OVER_LIMIT: over over");
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_when_the_whole_call_would_fit() {
    let service = serve(
        "
- { key: soon, rate: 1/10s }
- { key: late, rate: 1/min }
- { key: either, value: soon, rate: 1/20s, quota_mode: true }
- { key: either, value: late, rate: 1/h, quota_mode: true }
- { key: never, rate_limit: { unit: second, requests_per_unit: 0 } }",
    );
    assert_eq!(
        ask(&service, &["soon=1", "late=1", "either=soon", "either=late"]).await,
        "OK: 0 0 0 0"
    );
    for (asked, wait) in [
        (["late=1", "soon=1"], Some("60")),
        (["either=soon", "either=late"], Some("20")),
        (["soon=1", "never=1"], None),
    ] {
        assert_eq!(header(&answer(&service, &asked).await, "retry-after"), wait);
    }
}

#[tokio::test(start_paused = true)]
async fn headers_are_of_the_descriptor_that_is_over_or_has_least_left() {
    let names = ["Limit", "Remaining", "Reset"];
    let service = serve_with("- { key: a, rate: 10/10s }\n- { key: b, rate: 3/min }", |options| {
        options.response_headers = Some(names.map(str::to_owned))
    });
    for (asked, expected) in
        [(["a=1", "b=1"], ["3", "2", "20"]), (["b=1 +2", "a=1 +10"], ["10", "9", "1"])]
    {
        let answer = answer(&service, &asked).await;
        assert_eq!(names.map(|name| header(&answer, name).unwrap()), expected);
    }
    assert_eq!(header(&answer(&service, &["none=1"]).await, "Limit"), None);
}

#[tokio::test(start_paused = true)]
async fn metadata_repeats_the_call_and_merges_that_of_the_rules_that_passed() {
    let descriptors = "
- { key: a, rate: 9/s, metadata: { route: { model: small, weight: 0.5 }, tags: [x, 1] } }
- { key: b, rate: 9/s, metadata: { route: { model: large, zone: eu } } }
- { key: c, rate: 0/s, metadata: { spent: true } }";
    let service = serve_with(descriptors, |options| options.dynamic_metadata = true);
    assert_eq!(
        answer(&service, &["a=1 +2", "b=2", "c=3"]).await["dynamicMetadata"],
        json!({
        "domain": "shop",
        "descriptors": [{ "entries": ["a=1"], "hitsAddend": 2 }, { "entries": ["b=2"] }, { "entries": ["c=3"] }],
        "metadata": { "route": { "model": "small", "weight": 0.5, "zone": "eu" }, "tags": ["x", 1] },
        })
    );
    assert!(answer(&serve(descriptors), &["a=1"]).await.get("dynamicMetadata").is_none());
}
