use std::sync::{Arc, Mutex};

use http::Request;
use serde_json::{Value, json};
use tonic::Code;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};

use crate::support::*;

/// A field of bytes, in protobuf's encoding.
fn field(tag: u8, bytes: &[u8]) -> Vec<u8> {
    let mut field = vec![tag << 3 | 2];
    prost::encode_length_delimiter(bytes.len(), &mut field).unwrap();
    [field, bytes.to_vec()].concat()
}

fn grpc(version: &str, value: &[u8]) -> Request<Vec<u8>> {
    grpc_with(version, value, Vec::new())
}

/// With more `fields` in its descriptor.
fn grpc_with(version: &str, value: &[u8], fields: Vec<u8>) -> Request<Vec<u8>> {
    let entry = [field(1, b"a"), field(2, value)].concat();
    let call = [field(1, b"shop"), field(2, &[field(1, &entry), fields].concat())].concat();
    let frame = [&[0], &u32::try_from(call.len()).unwrap().to_be_bytes()[..], &call].concat();
    let path = format!("/envoy.service.ratelimit.{version}.RateLimitService/ShouldRateLimit");
    Request::post(path).header("content-type", "application/grpc").body(frame).unwrap()
}

#[tokio::test(start_paused = true)]
async fn grpc_has_envoy_s_field_numbers_and_takes_values_that_are_not_text() {
    let service = serve("- { key: a, rate: 2/min }");
    let response = send(&service, grpc("v3", b"\xff\0")).await.into_body();
    assert_eq!(response.trailers().unwrap()["grpc-status"], "0");
    let status = [&[8, 1][..], &field(2, &[8, 2, 16, 2]), &[24, 1], &field(4, &[8, 30])].concat();
    assert_eq!(response.to_bytes()[5..], [vec![8, 1], field(2, &status)].concat());
}

#[tokio::test]
async fn it_is_healthy_by_both_protocols() {
    let service = serve("");
    let response = send(&service, Request::get("/healthcheck").body("").unwrap()).await;
    assert_eq!((response.status().as_u16(), response.into_body().to_bytes()), (200, "OK".into()));
    let mut client = HealthClient::new(service.clone());
    let mut check = async |name: &str| {
        client
            .check(HealthCheckRequest { service: name.to_owned() })
            .await
            .map(|answer| answer.get_ref().status())
            .map_err(|status| status.code())
    };
    assert_eq!([check("").await, check("ratelimit").await], [Ok(ServingStatus::Serving); 2]);
    assert_eq!(check("other").await, Err(Code::NotFound));

    service.retire().await;
    assert_eq!(check("ratelimit").await, Ok(ServingStatus::NotServing));
    assert_eq!(send(&service, Request::get("/healthcheck").body("").unwrap()).await.status(), 500);
    assert_eq!(ask(&service, &["a=1"]).await, "OK: -");
}

#[tokio::test]
async fn a_call_out_of_bounds_is_refused_with_the_cause_and_counts_nothing() {
    let causes = Arc::new(Mutex::new(String::new()));
    let told = causes.clone();
    let service = serve("- { key: a, rate: 300/day }")
        .on_refusal(move |cause| told.lock().unwrap().push_str(cause));
    let call = |descriptors: Vec<Value>| json!({ "domain": "shop", "descriptors": descriptors });
    for (call, cause) in [
        (json!({ "descriptors": [descriptor("a=1")] }), "domain must not be empty"),
        (call(vec![]), "descriptor list must not be empty"),
        (call(vec![descriptor("a=1"); 257]), "more than 256 descriptors"),
        (call(vec![descriptor("a=1"), descriptor(&"a=1 ".repeat(65))]), "more than 64 entries"),
    ] {
        let (status, body) = post(&service, call).await;
        assert!(
            status == 400 && body.contains(cause) && causes.lock().unwrap().contains(cause),
            "{body}"
        );
    }
    for (request, code, cause) in [
        (grpc("v3", &vec![b'x'; 4 << 20]), "11", "4 MiB"),
        (grpc("v2", b"1"), "12", "V3"),
        (grpc("v3", b"1").map(|_| vec![0, 0, 0, 0, 2, 0x12, 9]), "13", "malformed"),
    ] {
        assert_eq!(send(&service, request).await.headers()["grpc-status"], code);
        assert!(causes.lock().unwrap().contains(cause));
    }
    assert!(ask(&service, &["a=1"; 256]).await.ends_with(" 44"));
}

#[tokio::test]
async fn malformed_json_is_the_caller_s_mistake() {
    let refusals = Arc::new(Mutex::new(0));
    let counted = refusals.clone();
    let service = serve("").on_refusal(move |_| *counted.lock().unwrap() += 1);
    for body in [
        "",
        "[1]",
        r#"{"domian":"shop"}"#,
        r#"{"domain":"shop","hitsAddend":-1}"#,
        &"[".repeat(10_000),
    ] {
        assert_eq!(post(&service, body).await.0, 400, "{body:.40}");
    }
    assert_eq!(post(&service, " ".repeat(5 << 20)).await.0, 413);
    assert_eq!(*refusals.lock().unwrap(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_window_of_several_units_is_told_with_its_multiplier() {
    let service = serve("- { key: a, rate: 5/15min }\n- { key: b, rate: 10/s, burst: 20 }");
    let statuses = answer(&service, &["a=1", "b=1"]).await["statuses"].take();
    let limit = json!({ "requestsPerUnit": 5, "unit": "MINUTE", "unitMultiplier": 15 });
    assert_eq!(statuses[0]["currentLimit"], limit);
    assert_eq!(statuses[1]["limitRemaining"], 10);

    let response = send(&service, grpc("v3", b"2")).await.into_body().to_bytes();
    let limit = field(2, &[&[8, 5, 16, 2][..], &field(4, &[8, 15])].concat());
    assert!(response.windows(limit.len()).any(|bytes| bytes == limit));

    let own_limit = field(2, &[&[8, 5, 16, 2][..], &field(3, &[8, 15])].concat());
    let response = send(&service, grpc_with("v3", b"2", own_limit)).await.into_body().to_bytes();
    assert!(response.windows(limit.len()).any(|bytes| bytes == limit));
}

#[tokio::test(start_paused = true)]
async fn a_call_s_own_limit_lasts_as_many_units_as_it_says() {
    let service = serve("");
    let mut own = descriptor("a=1");
    own["limit"] = json!({ "requestsPerUnit": 2, "unit": "SECOND", "unitMultiplier": 30 });
    let call = json!({ "domain": "shop", "descriptors": [own] });
    let mut admitted = 0;
    // Ten whole windows, and parts of one or two more.
    for _ in 0..300 {
        admitted += u32::from(post(&service, &call).await.0 == 200);
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    assert!((20..=22).contains(&admitted), "{admitted}");
}

#[tokio::test(start_paused = true)]
async fn the_upstream_can_be_told_of_the_limit() {
    let names = ["limit", "remaining", "reset"].map(String::from);
    let service =
        serve_with("- { key: a, rate: 2/min }", |options| options.request_headers = Some(names));
    let answer = answer(&service, &["a=1"]).await;
    let told = [("limit", "2"), ("remaining", "1"), ("reset", "30")];
    let told: Value =
        told.iter().map(|(key, value)| json!({ "key": key, "value": value })).collect();
    assert_eq!((&answer["requestHeadersToAdd"], header(&answer, "limit")), (&told, None));
}

#[tokio::test(start_paused = true)]
async fn a_whole_number_may_be_written_in_any_way() {
    let service = serve("- { key: a, rate: 100/day }");
    let call = |hits: &str| {
        format!(r#"{{"domain":"shop","hitsAddend":{hits},"descriptors":[{}]}}"#, descriptor("a=1"))
    };
    for (hits, remaining) in [("1.0", 99), (r#""1e1""#, 89), ("2E1", 69), (r#""9""#, 60)] {
        let (_, body) = post(&service, call(hits)).await;
        assert!(body.contains(&format!(r#""limitRemaining":{remaining}"#)), "{hits}: {body}");
    }
    for hits in ["1.5", "-1.0", "1e10", r#""NaN""#, "true"] {
        assert_eq!(post(&service, call(hits)).await.0, 400, "{hits}");
    }
}
