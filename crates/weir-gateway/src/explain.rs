//! `explain`: what the limits make of one request. It connects to nothing.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use http::{HeaderName, HeaderValue, Method, Request, Response, Uri, header::HOST, request::Parts};
use tower_weir::{Limiter, RateLimitLayer, operations::Explanation};

use crate::{
    cli::ExplainArgs, config::Config, cors::is_preflight, hop_by_hop::drop_connection_options,
};

pub(crate) fn report(args: &ExplainArgs) -> Result<String> {
    let mut request = request(args)?;
    let call = weir_meter::model_call(&request, &args.data);
    request.extensions.insert(call.clone().unwrap_or_default());
    let config = Config::from_file(&args.config)?;
    let (policy, digests) = (config.build_policy()?, config.limiter_in_memory()?);
    if config.policy.cors_layer()?.is_some() && is_preflight(&request.method, &request.headers) {
        return Ok("This is a preflight. [cors] answers it, and no limit sees it.\n".to_owned());
    }
    let mut report = format!("address: {}\n", policy.client_ip(&request).unwrap_or(args.ip));
    if config.policy.jwks_url().is_some() {
        report += "note: this fetches no keys, so no token counts as valid. Save the jwks as a file to try one.\n";
    }
    let is_read = RateLimitLayer::new(digests.clone(), policy.clone())
        .reading(&request)
        .is_some_and(|it| it.is_enforced);
    if let Some(refusal) = call.err().filter(|_| is_read) {
        return Ok(format!("{report}answer: it is refused. {refusal} Give its body as --data.\n"));
    }
    if let Err(rejection) = policy.checks(&request) {
        let cause = rejection.to_string();
        let status = Response::from(rejection).status();
        report += &format!("answer: {status}, before any token is taken. {cause}\n");
    }
    report.extend(policy.explain(&request).iter().map(|limit| describe(limit, &digests)));
    Ok(report)
}

fn describe(limit: &Explanation, digests: &Limiter) -> String {
    let (name, reason) = (limit.limit(), limit.reason());
    let Some(check) = limit.check() else { return format!("\n{name}: does not apply: {reason}\n") };
    let (bucket, class) = (check.bucket(), check.class().map(|name| format!("  class: {name}\n")));
    format!(
        "\n{name}: covers it: {reason}\n  client: {}\n  quota: {}\n  cost: {}\n{}",
        digests.digest(&bucket.identity()),
        bucket.quota(),
        bucket.quota().amount(check.cost()),
        class.unwrap_or_default(),
    )
}

/// As curl would send it. No error repeats the URL or a header, which may hold a key.
fn request(args: &ExplainArgs) -> Result<Parts> {
    let method: Method =
        args.method.to_ascii_uppercase().parse().context("METHOD, such as GET, comes first")?;
    let is_whole = args.url.starts_with('/')
        || args.url.split(['?', '#']).next().is_some_and(|start| start.contains("://"));
    let url = if is_whole { args.url.clone() } else { format!("http://{}", args.url) };
    let url: Uri = url.parse().context("the URL cannot be read; percent-encode any spaces")?;
    let target =
        url.query().map_or(url.path().to_owned(), |query| format!("{}?{query}", url.path()));

    let request = Request::builder().method(method).uri(target);
    let (mut request, ()) = request.extension(SocketAddr::new(args.ip, 0)).body(())?.into_parts();
    for line in &args.headers {
        let (name, value) =
            header(line).context("-H takes a name and a value, as in 'Accept: */*'")?;
        request.headers.append(name, value);
    }
    if let Some(host) = url.authority() {
        ensure!(!host.as_str().contains('@'), "give credentials as -H 'Authorization: Basic ...'");
        request.headers.entry(HOST).or_insert(host.as_str().parse()?);
    }
    drop_connection_options(&mut request.headers);
    Ok(request)
}

fn header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
}
