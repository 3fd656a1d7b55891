//! A checked set of limits, with what they share: exemptions, proxies, headers and hooks.

use std::{
    fmt,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use http::{HeaderMap, HeaderName, StatusCode, request::Parts};

use super::{
    Denied, HeaderStyle, Reading, Rejection,
    client_ip::Resolver,
    compiled_limit::CompiledLimit,
    hook::{DecisionHook, DenialHook, HeadersHook, Hook},
    networks::Networks,
    path::Pattern,
    rejection::Cause,
    request::Request,
    sent,
};
use crate::{
    Bucket, Check, ConfigError, Decision, Identity, Quota,
    limiter::{Checks, PlainCheck, UsageQuery},
    store::Name,
};

/// All that a [`RateLimitLayer`](crate::RateLimitLayer) enforces. Clones are cheap.
///
/// A request must fit every limit that covers it, and a denied one takes from none.
///
/// ```
/// use tower_weir::{Limit, Policy, Quota, key};
///
/// let policy = Policy::builder()
///     .trusted_proxies(["10.0.0.0/8"])
///     .exempt_paths(["/health"])
///     .limit(Limit::new("daily", Quota::per_day(10_000).windowed()).key(key::bearer()))
///     .limit(Limit::new("database", Quota::per_second(5_000)).key(key::global()))
///     .build()?;
/// # Ok::<(), tower_weir::ConfigError>(())
/// ```
#[derive(Clone)]
pub struct Policy(pub(crate) Arc<CompiledPolicy>);

/// What `plain.rs` makes of a policy that it suits. It is declared here, or the two would import each other.
pub(crate) struct Plain {
    pub(crate) check: PlainCheck,
    /// The limit covers every request, and goes by the client's address.
    pub(super) is_by_address_alone: bool,
    /// An allowed request needs more than its headers: there are hooks, refunds or API keys.
    pub(crate) does_more: bool,
}

pub(crate) struct CompiledPolicy {
    pub(super) limits: Vec<CompiledLimit>,
    pub(crate) plain: Option<Plain>,
    /// Some limit has `refund_on`.
    pub(crate) has_refunds: bool,
    /// Some limit goes by `key::api_key`.
    pub(crate) has_api_keys: bool,
    /// Some limit needs a request's body or its response read.
    pub(crate) needs_reading: bool,
    pub(crate) resolver: Resolver,
    pub(super) ipv6_prefix: u8,
    pub(super) blocked: Networks,
    pub(super) exempt_paths: Vec<Pattern>,
    pub(super) exempt_ips: Networks,
    pub(super) exempt_when: Vec<Hook<bool>>,
    pub(crate) headers: HeaderStyle,
    pub(crate) has_rpc_denials: bool,
    pub(crate) denied: Option<Denied>,
    pub(crate) on_decision: Option<DecisionHook>,
    pub(crate) on_denied: Option<DenialHook>,
    pub(crate) on_headers: Option<HeadersHook>,
    /// The quota that the policy was made from, if it was given no name.
    pub(crate) unnamed: Option<Quota>,
    pub(super) reported_no_peer: AtomicBool,
}

impl Policy {
    /// What the layer would check for a request, to pass to
    /// [`check_all`](crate::Limiter::check_all). An exempt request has none.
    ///
    /// The hooks, `refund_on` and the headers are the layer's work, and so are left to the caller.
    /// A policy made from a bare quota has the name `default` here and in [`bucket`](Self::bucket).
    ///
    /// ```
    /// use tower_weir::{Limit, Limiter, Policy, Quota, key};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let limit = Limit::new("api", Quota::per_hour(1)).key(key::header("x-api-key"));
    /// let (limiter, policy) = (Limiter::in_memory(), Policy::builder().limit(limit).build()?);
    /// let (parts, ()) = http::Request::get("/").header("x-api-key", "k").body(())?.into_parts();
    ///
    /// assert!(limiter.check_all(policy.checks(&parts)?).await.is_allowed());
    /// let denial = limiter.check_all(policy.checks(&parts)?).await;
    /// assert_eq!(http::Response::from(denial).status(), 429);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If the layer would answer 400 or 500, because a limit cannot tell whose request it is,
    /// or 403 to a blocked client.
    pub fn checks(&self, request: &Parts) -> Result<Vec<Check>, Rejection> {
        let mut checks = Checks::new();
        self.0.add_checks(request, self.0.resolver.client(request), &mut checks)?;
        Ok(checks.into_vec())
    }

    /// The address that limits take a request to be from: its peer's, or the one that a
    /// trusted proxy gives.
    pub fn client_ip(&self, request: &Parts) -> Option<IpAddr> {
        self.0.resolver.client(request)
    }

    /// Who a request is from under `ip`, and under each other key that some limit has, for a log that is to be
    /// [replayed](crate::internal::replay). Keys are named as in a config, with commas between their parts.
    #[doc(hidden)]
    pub fn clients(&self, request: &Parts) -> Vec<(&str, Option<Identity>)> {
        let request = self.0.request(request, self.0.resolver.client(request));
        let mut clients = vec![("ip", request.ip_identity().ok())];
        for compiled in self.0.limits.iter().filter(|compiled| !compiled.limit.key.is_global()) {
            if clients.iter().all(|(key, _)| *key != compiled.key_name) {
                clients.push((
                    &compiled.key_name,
                    compiled.limit.key.identify(&request).ok().flatten(),
                ));
            }
        }
        clients
    }

    /// Whether `peer` is one of the [trusted proxies](crate::PolicyBuilder::trusted_proxies).
    #[doc(hidden)]
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.0.resolver.trusted.contains(peer.to_canonical())
    }

    /// The [header](crate::PolicyBuilder::client_ip_header) that trusted proxies name the client in.
    #[doc(hidden)]
    pub fn client_ip_header(&self) -> &HeaderName {
        &self.0.resolver.header
    }

    /// The bucket that `identity` has under the limit of this name, for
    /// [`inspect`](crate::Limiter::inspect) and [`reset`](crate::Limiter::reset).
    /// Its quota is the client's override, or that of the plan that lists it, or else the limit's own.
    pub fn bucket(&self, limit: &str, identity: Identity) -> Option<Bucket> {
        let compiled = self.0.limits.iter().find(|compiled| compiled.limit.name == limit)?;
        let quota =
            compiled.standing_quota(&identity).map_or(compiled.limit.quota, |(quota, _)| quota);
        Some(compiled.bucket(identity, quota))
    }
}

impl Policy {
    /// What [`Limiter::usage`](crate::Limiter::usage) needs to list the limit of this name, with its
    /// clients' names. `None` if there is no such limit, or it keeps no usage.
    pub fn usage(&self, limit: &str) -> Option<UsageQuery> {
        let compiled = self.0.limits.iter().find(|compiled| compiled.limit.name == limit)?;
        let tracking =
            compiled.tracking.clone().filter(|tracking| tracking.usage_days.is_some())?;
        Some(UsageQuery::of(compiled.name.clone(), Some(tracking)))
    }

    /// Whether the limit that `bucket` names could have its quota, as an override.
    ///
    /// # Errors
    ///
    /// If the same quota in a file would be refused, as one below the limit's cost is.
    #[doc(hidden)]
    pub fn validate_override(&self, bucket: &Bucket) -> Result<(), ConfigError> {
        let counts_tokens = |compiled: &CompiledLimit| {
            compiled.name == bucket.name && !compiled.limit.quota.is_money()
        };
        if bucket.quota.is_money() && self.0.limits.iter().any(counts_tokens) {
            return Err(ConfigError::new("the limit counts whole tokens, and not money"));
        }
        let mut limits = self.0.terms().filter(|(name, ..)| **name == bucket.name);
        limits
            .try_for_each(|(_, is_concurrent, cost)| bucket.quota.validate_for(is_concurrent, cost))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits: Vec<_> = self.0.limits.iter().map(|compiled| &compiled.limit).collect();
        f.debug_struct("Policy").field("limits", &limits).finish_non_exhaustive()
    }
}

/// What frees a request from every limit.
pub(super) enum Exemption<'a> {
    Path(&'a Pattern),
    Address,
    Predicate,
}

impl fmt::Display for Exemption<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => write!(f, "the path is under {path}, which is exempt"),
            Self::Address => f.write_str("the client's address is exempt"),
            Self::Predicate => f.write_str("the request is exempt by exempt_when"),
        }
    }
}

impl CompiledPolicy {
    #[inline]
    pub(super) fn request<'a>(
        &'a self,
        parts: &'a Parts,
        client_ip: Option<IpAddr>,
    ) -> Request<'a> {
        Request::new(parts, client_ip, &self.resolver, self.ipv6_prefix)
    }

    /// The request, unless it is exempt. One from a blocked network is an error.
    #[inline]
    pub(super) fn unless_exempt<'a>(
        &'a self,
        parts: &'a Parts,
        client_ip: Option<IpAddr>,
    ) -> Result<Option<Request<'a>>, Rejection> {
        let request = self.request(parts, client_ip);
        self.keep_out_blocked(&request)?;
        Ok(self.exemption(&request).is_none().then_some(request))
    }

    pub(crate) fn add_checks(
        &self,
        parts: &Parts,
        client_ip: Option<IpAddr>,
        checks: &mut Checks,
    ) -> Result<(), Rejection> {
        let request = self.unless_exempt(parts, client_ip).inspect_err(|why| self.report(why))?;
        let Some(request) = &request else { return Ok(()) };
        for compiled in &self.limits {
            compiled.add_check(request, checks).inspect_err(|why| self.report(why))?;
        }
        Ok(())
    }

    /// `None` if nothing need be read.
    #[inline]
    pub(crate) fn reading(&self, parts: &Parts) -> Option<Reading> {
        if !self.needs_reading {
            return None;
        }
        let request = self.unless_exempt(parts, self.resolver.client(parts)).ok()??;
        let mut reading = Reading::default();
        self.limits.iter().for_each(|compiled| compiled.add_to_reading(&request, &mut reading));
        reading.has_headers = self.headers != HeaderStyle::None;
        (reading.model_call || !reading.sources.is_empty()).then_some(reading)
    }

    /// Each limit's name, whether it is concurrent, and its cost.
    pub(crate) fn terms(&self) -> impl Iterator<Item = (&Name, bool, u64)> {
        self.limits.iter().map(|compiled| {
            (&compiled.name, compiled.limit.quota.is_concurrent(), compiled.limit.fixed_cost())
        })
    }

    pub(crate) fn has_split(&self) -> bool {
        self.limits.iter().any(CompiledLimit::splits)
    }

    /// Leaves the service no other API key to go by than the one that was counted.
    pub(crate) fn drop_uncounted_keys(&self, headers: &mut HeaderMap, decisions: &[Decision]) {
        let has_counted = |compiled: &CompiledLimit| {
            compiled.limit.key.has_api_key()
                && decisions.iter().any(|it| it.bucket().name == compiled.name && !it.is_shadow())
        };
        if self.limits.iter().any(has_counted) {
            sent::keep_first_api_key(headers);
        }
    }

    /// Whether a response with `status` gets its tokens back from `bucket`.
    pub(crate) fn refunds(&self, bucket: &Bucket, status: StatusCode) -> bool {
        let compiled = self.limits.iter().find(|compiled| compiled.name == bucket.name);
        compiled
            .and_then(|compiled| compiled.limit.refund_on.as_ref())
            .is_some_and(|chosen| chosen(status))
    }

    #[inline]
    pub(super) fn keep_out_blocked(&self, request: &Request<'_>) -> Result<(), Rejection> {
        if !self.blocked.is_empty() && self.blocked.contains(request.address()?) {
            return Err(Rejection(Cause::Blocked));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn exemption(&self, request: &Request<'_>) -> Option<Exemption<'_>> {
        if let Some(path) = self.exempt_paths.iter().find(|path| request.is_surely_under(path)) {
            return Some(Exemption::Path(path));
        }
        if request.client_ip.is_some_and(|address| self.exempt_ips.contains(address)) {
            return Some(Exemption::Address);
        }
        self.exempt_when.iter().any(|holds| holds(request.parts)).then_some(Exemption::Predicate)
    }

    pub(super) fn report(&self, rejection: &Rejection) {
        if matches!(rejection.0, Cause::NoPeer)
            && !self.reported_no_peer.swap(true, Ordering::Relaxed)
        {
            tracing::error!(
                "a request has no peer address, so it cannot be limited by IP and gets a 500. \
                 With axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`, or \
                 in a test add `MockConnectInfo` after this layer; with tonic, turn on the \
                 `tonic-014` feature; with hyper, insert the `SocketAddr` as an extension; on a \
                 Unix socket, set `PolicyBuilder::peer_addr`; around a client, use `key::global()`"
            );
        }
    }
}
