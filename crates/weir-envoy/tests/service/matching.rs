use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_exact_value_goes_before_wildcards_in_their_order_and_those_before_the_key() {
    let service = serve(&format!(
        "- {{ key: path, {} }}\n- {{ key: path, value: '/a*', {} }}\n- {{ key: path, value: '*/z*.png', {} }}\n- {{ key: path, value: /a/z.png, {} }}\n- {{ key: path, value: 'xy*yx', {} }}",
        yearly(11),
        yearly(21),
        yearly(31),
        yearly(41),
        yearly(51),
    ));
    let paths = [
        "path=/a/z.png",
        "path=/a/zoo.png",
        "path=/b/zoo.png",
        "path=/b.png/z",
        "path=xyx",
        "path=xyyx",
    ];
    assert_eq!(ask(&service, &paths).await, "OK: 40 20 30 10 10 50");
}

#[tokio::test(start_paused = true)]
async fn the_depth_must_be_equal_and_no_choice_is_taken_back() {
    let service = serve(&format!(
        "- {{ key: plan, {}, descriptors: [{{ key: user, {} }}] }}\n- {{ key: plan, value: pro, descriptors: [{{ key: team, {} }}] }}",
        yearly(11),
        yearly(21),
        yearly(31),
    ));
    let asked = [
        "plan=free",
        "plan=free user=a",
        "plan=free user=a more=b",
        "plan=pro",
        "plan=pro user=a",
        "plan=pro team=a",
        "user=a",
        "",
    ];
    assert_eq!(ask(&service, &asked).await, "OK: 10 20 - - - 30 - -");
    let unknown = json!({ "domain": "other", "descriptors": [descriptor("plan=free")] });
    assert_eq!(
        post(&service, unknown).await,
        (200, r#"{"overallCode":"OK","statuses":[{"code":"OK"}]}"#.to_owned())
    );
}

#[tokio::test(start_paused = true)]
async fn each_value_has_its_own_count_unless_the_threshold_is_shared() {
    let service = serve(&format!(
        "- {{ key: own, value: 'f*', {0} }}\n- {{ key: one, value: 'f*', share_threshold: true, descriptors: [{{ key: user, {0} }}] }}\n- {{ key: a, descriptors: [{{ key: b, {0} }}] }}",
        yearly(5),
    ));
    assert_eq!(ask(&service, &["own=f1", "own=f2", "own=f1"]).await, "OK: 4 4 3");
    assert_eq!(
        ask(&service, &["one=f1 user=a", "one=f2 user=a", "one=f1 user=b"]).await,
        "OK: 4 3 4"
    );
    assert_eq!(ask(&service, &["a=x_b_y b=z", "a=x b=y_b_z"]).await, "OK: 4 4");
}

#[tokio::test(start_paused = true)]
async fn a_replaced_rule_is_not_counted_and_an_unlimited_one_has_no_end() {
    let service = serve(
        "
- { key: user, rate_limit: { name: usual, unit: year, requests_per_unit: 2 } }
- { key: staff, rate_limit: { unlimited: true, replaces: [name: usual] } }",
    );
    assert_eq!(ask(&service, &["user=a", "staff=a"]).await, "OK: - 4294967295");
    assert_eq!(ask(&service, &["user=a"]).await, "OK: 1");
}

#[tokio::test(start_paused = true)]
async fn a_descriptor_s_own_limit_stands_in_for_any_rule_of_a_known_domain() {
    let service = serve(&format!("- {{ key: user, {} }}", yearly(100)));
    let status = async |domain: &str, unit: &str| {
        let mut own = descriptor("anything=a");
        own["limit"] = json!({ "requests_per_unit": 1, "unit": unit });
        post(&service, json!({ "domain": domain, "descriptors": [own] })).await.0
    };
    assert_eq!(
        [status("shop", "DAY").await, status("shop", "DAY").await, status("shop", "YEAR").await],
        [200, 429, 200]
    );
    assert_eq!(
        [
            status("other", "DAY").await,
            status("other", "DAY").await,
            status("shop", "UNKNOWN").await
        ],
        [200, 200, 400]
    );
}
