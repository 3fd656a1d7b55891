use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Collected, Full};
use serde_json::{Value, json};
use tower::ServiceExt;
use tower_weir::Limiter;
use weir_envoy::{EnvoyService, Options, Rules};

/// The domain `shop`, with these descriptors.
pub(crate) fn rules(descriptors: &str, options: &Options) -> Rules {
    Rules::parse([("shop.yaml", &*format!("domain: shop\ndescriptors:\n{descriptors}"))], options)
        .unwrap()
}

pub(crate) fn serve(descriptors: &str) -> EnvoyService {
    serve_with(descriptors, |_| {})
}

pub(crate) fn serve_with(descriptors: &str, set: impl FnOnce(&mut Options)) -> EnvoyService {
    let mut options = Options::default();
    set(&mut options);
    EnvoyService::new(Limiter::in_memory(), rules(descriptors, &options))
}

/// A `rate_limit` of so many a year.
pub(crate) fn yearly(count: u32) -> String {
    format!("rate_limit: {{ unit: year, requests_per_unit: {count} }}")
}

/// From `key=value` words. `+N` is its own hits, and `-N` negative ones.
pub(crate) fn descriptor(words: &str) -> Value {
    let entries = words
        .split(' ')
        .filter_map(|word| word.split_once('='))
        .map(|(key, value)| json!({ "key": key, "value": value }));
    let hits = words.split(' ').find(|word| word.starts_with(['+', '-']));
    json!({ "entries": entries.collect::<Value>(), "hitsAddend": hits.map(|hits| &hits[1..]), "isNegativeHits": hits.map(|hits| hits.starts_with('-')) })
}

pub(crate) async fn send(
    service: &EnvoyService,
    request: Request<impl Into<Bytes>>,
) -> Response<Collected<Bytes>> {
    let response =
        service.clone().oneshot(request.map(|body| Full::new(body.into()))).await.unwrap();
    let (head, body) = response.into_parts();
    Response::from_parts(head, body.collect().await.unwrap())
}

pub(crate) async fn post(service: &EnvoyService, call: impl ToString) -> (u16, String) {
    let response = send(service, Request::post("/json").body(call.to_string()).unwrap()).await;
    (response.status().as_u16(), String::from_utf8(response.into_body().to_bytes().into()).unwrap())
}

pub(crate) async fn answer(service: &EnvoyService, descriptors: &[&str]) -> Value {
    let descriptors: Value = descriptors.iter().map(|words| descriptor(words)).collect();
    let (status, body) =
        post(service, json!({ "domain": "shop", "descriptors": descriptors })).await;
    let answer: Value = serde_json::from_str(&body).unwrap();
    assert_eq!(status, if answer["overallCode"] == "OK" { 200 } else { 429 });
    answer
}

/// Such as `OVER_LIMIT: 4 over -`: for each descriptor what remains, or `-` if it has no limit.
pub(crate) async fn ask(service: &EnvoyService, descriptors: &[&str]) -> String {
    let answer = answer(service, descriptors).await;
    let word = |status: &Value| match (status["limitRemaining"].as_u64(), &status["currentLimit"]) {
        _ if status["code"] == "OVER_LIMIT" => "over".to_owned(),
        (None, Value::Null) => "-".to_owned(),
        (remaining, _) => remaining.unwrap_or(0).to_string(),
    };
    let words: Vec<String> = answer["statuses"].as_array().unwrap().iter().map(word).collect();
    format!("{}: {}", answer["overallCode"].as_str().unwrap(), words.join(" "))
}

pub(crate) fn header<'a>(answer: &'a Value, name: &str) -> Option<&'a str> {
    answer["responseHeadersToAdd"].as_array()?.iter().find(|header| header["key"] == name)?["value"]
        .as_str()
}
