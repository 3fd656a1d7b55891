//! Saying why each limit does or does not cover a request.

use http::request::Parts;

use super::{
    Policy, Rejection,
    compiled_limit::{CompiledLimit, Cover, Grant},
    request::Request,
};
use crate::{Check, store::Name};

/// What one limit makes of a request.
#[derive(Clone, Debug)]
pub struct Explanation {
    limit: Name,
    check: Option<Check>,
    reason: String,
}

impl Explanation {
    /// The limit's name.
    pub fn limit(&self) -> &str {
        self.limit.as_str()
    }

    /// Its bucket, quota and cost, if it covers the request.
    pub fn check(&self) -> Option<&Check> {
        self.check.as_ref()
    }

    /// Why it has no check, or else where that has its client and its quota from. It is
    /// worded for people, may change, and repeats nothing of the request.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl Policy {
    /// Goes through the limits as [`checks`](Self::checks) does, and tells of each.
    ///
    /// ```
    /// use tower_weir::{Limit, Policy, Quota, key};
    ///
    /// let limit = Limit::new("login", Quota::per_hour(5)).key(key::global()).paths(["/login"]);
    /// let (request, ()) = http::Request::get("/").body(())?.into_parts();
    /// let login = &Policy::builder().limit(limit).build()?.explain(&request)[0];
    /// assert!(login.check().is_none());
    /// assert_eq!(login.reason(), "the path is not under /login");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain(&self, request: &Parts) -> Vec<Explanation> {
        let policy = &self.0;
        let request = policy.request(request, policy.resolver.client(request));
        let explain = |compiled| {
            policy.keep_out_blocked(&request)?;
            match policy.exemption(&request) {
                Some(exemption) => Ok((None, exemption.to_string())),
                None => explain_limit(compiled, &request),
            }
        };
        let explanations = policy.limits.iter().map(|compiled| {
            let (check, reason) = explain(compiled).unwrap_or_else(|why| (None, why.to_string()));
            Explanation { limit: compiled.name.clone(), check, reason }
        });
        explanations.collect()
    }
}

fn explain_limit(
    compiled: &CompiledLimit,
    request: &Request<'_>,
) -> Result<(Option<Check>, String), Rejection> {
    let key = &compiled.limit.key;
    let identity = match compiled.cover(request)? {
        Cover::Of(identity) => identity,
        Cover::Unmet(condition) => return Ok((None, condition.to_string())),
        Cover::Skipped => {
            return Ok((None, format!("the key {key:?} is missing, and on_missing is skip")));
        }
    };
    let (quota, grant) = compiled.quota(&identity, request)?;
    let client = match key.identify(request)? {
        Some(_) => format!("the key is {key:?}"),
        None => format!("the key {key:?} is missing, so the address counts"),
    };
    let grant = match grant {
        Grant::Override => "the client has an override".to_owned(),
        Grant::List(plan) => format!("the plan {plan:?} lists the client"),
        Grant::Named(plan) if compiled.limit.plan_claim().is_some() => {
            format!("the token names the plan {plan:?}")
        }
        Grant::Named(plan) => format!("a trusted proxy names the plan {plan:?}"),
        Grant::QuotaFrom => "the quota is from quota_from".to_owned(),
        Grant::Limit => "the quota is the limit's own".to_owned(),
    };
    let shadow = if compiled.limit.shadow { "; as a shadow it never denies" } else { "" };
    let share = match &compiled.limit.fair_by {
        Some(key) if key.identify(request)?.is_some() => {
            format!("; it is shared fairly by {key:?}")
        }
        Some(key) => format!("; {key:?} is missing, so the share is that of the address"),
        None => String::new(),
    };
    let check =
        compiled.add_terms(compiled.check(compiled.bucket(identity, quota), request), request)?;
    Ok((Some(check), format!("{client}; {grant}{share}{shadow}")))
}
