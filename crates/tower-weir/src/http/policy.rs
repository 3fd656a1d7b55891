//! A checked set of limits, with what they share: exemptions, proxies, headers and hooks.

use std::{
    fmt,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use http::{HeaderName, Response, request::Parts};

use super::{
    HeaderStyle, Hook, Limit,
    client_ip::{Networks, Resolver, X_FORWARDED_FOR},
    limit::Rule,
    path::Pattern,
    refusal::Rejection,
    request::Request,
    strings,
};
use crate::{Bucket, ConfigError, Decision, Identity, Quota, limiter::Checks};

/// A request's limits on one identity go to Redis as one group, which the script recurses over.
const MAX_LIMITS: usize = 256;

type DecisionHook = Arc<dyn Fn(&Parts, &[Decision]) + Send + Sync>;
type DenialHook =
    Arc<dyn Fn(&Parts, &[Decision], Response<Bytes>) -> Response<Bytes> + Send + Sync>;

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
pub struct Policy(pub(super) Arc<Rules>);

pub(super) struct Rules {
    pub(super) rules: Vec<Rule>,
    pub(super) resolver: Resolver,
    ipv6_prefix: u8,
    exempt_paths: Vec<Pattern>,
    exempt_ips: Networks,
    exempt_when: Vec<Hook<bool>>,
    pub(super) headers: HeaderStyle,
    pub(super) on_decision: Option<DecisionHook>,
    pub(super) on_denied: Option<DenialHook>,
    /// The quota that the policy was made from, if it was given no name.
    pub(super) unnamed: Option<Quota>,
    reported_no_peer: AtomicBool,
}

impl Policy {
    /// A policy with no limits yet.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// The bucket that `identity` has under the limit of this name, for
    /// [`inspect`](crate::Limiter::inspect) and [`reset`](crate::Limiter::reset).
    /// Its quota is the client's override, or else the limit's own.
    pub fn bucket(&self, limit: &str, identity: Identity) -> Option<Bucket> {
        let rule = self.0.rules.iter().find(|rule| rule.limit.name == limit)?;
        Some(rule.bucket(identity, || None))
    }
}

/// One limit named `default`, by client IP.
impl From<Quota> for Policy {
    fn from(given: Quota) -> Self {
        let quota = given.lowered_into_range();
        if let Err(cause) = given.validate() {
            tracing::warn!(%cause, %given, used = %quota, "the quota is out of range");
        }
        let rules = Self::builder().limit(Limit::new("default", quota)).into_rules();
        let rules = rules.expect("a quota in range makes a valid policy");
        Self(Arc::new(Rules { unnamed: Some(quota), ..rules }))
    }
}

impl fmt::Debug for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limits: Vec<_> = self.0.rules.iter().map(|rule| &rule.limit).collect();
        f.debug_struct("Policy").field("limits", &limits).finish_non_exhaustive()
    }
}

impl Rules {
    /// Adds what is to be decided for a request.
    pub(super) fn plan(
        &self,
        parts: &Parts,
        client_ip: Option<IpAddr>,
        checks: &mut Checks,
    ) -> Result<(), Rejection> {
        let request = Request::new(parts, client_ip, self.ipv6_prefix);
        if self.exempts(&request) {
            return Ok(());
        }
        for (index, rule) in (0..).zip(&self.rules) {
            rule.plan(index, &request, checks).inspect_err(|why| self.report(why))?;
        }
        Ok(())
    }

    fn exempts(&self, request: &Request<'_>) -> bool {
        self.exempt_paths.iter().any(|path| request.is_surely_under(path))
            || request.client_ip.is_some_and(|address| self.exempt_ips.contains(address))
            || self.exempt_when.iter().any(|holds| holds(request.parts))
    }

    fn report(&self, rejection: &Rejection) {
        if matches!(rejection, Rejection::NoPeer)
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

/// Builds a [`Policy`].
#[derive(Clone, Default)]
#[must_use]
pub struct PolicyBuilder {
    limits: Vec<Limit>,
    trusted_proxies: Vec<String>,
    client_ip_header: Option<String>,
    ipv6_prefix: Option<u8>,
    peer_addr: Option<Hook<Option<IpAddr>>>,
    exempt_paths: Vec<String>,
    exempt_ips: Vec<String>,
    exempt_when: Vec<Hook<bool>>,
    headers: HeaderStyle,
    on_decision: Option<DecisionHook>,
    on_denied: Option<DenialHook>,
}

impl PolicyBuilder {
    /// Adds a limit.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Believes the forwarding header of peers in these networks (CIDRs or
    /// addresses). It is read from the right, past further trusted hops.
    pub fn trusted_proxies(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.trusted_proxies.extend(strings(networks));
        self
    }

    /// Sets the one header that trusted proxies name the client in:
    /// `X-Forwarded-For` (the default), `Forwarded`, or one that holds a single
    /// address, such as `CF-Connecting-IP`.
    pub fn client_ip_header(mut self, name: impl AsRef<str>) -> Self {
        self.client_ip_header = Some(name.as_ref().to_owned());
        self
    }

    /// Sets how many bits of an IPv6 address tell clients apart, 64 by default.
    pub fn ipv6_prefix(mut self, bits: u8) -> Self {
        self.ipv6_prefix = Some(bits);
        self
    }

    /// Finds the peer's address where the server does not leave it in the usual
    /// extensions. Those are still tried if it gives `None`.
    pub fn peer_addr(
        mut self,
        find: impl Fn(&Parts) -> Option<IpAddr> + Send + Sync + 'static,
    ) -> Self {
        self.peer_addr = Some(Arc::new(find));
        self
    }

    /// Frees these paths, and all below them, from every limit. Only the plain
    /// spelling is freed: `//health` and `/health/..;/login` are not.
    pub fn exempt_paths(mut self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.exempt_paths.extend(strings(paths));
        self
    }

    /// Frees clients in these networks from every limit.
    pub fn exempt_ips(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.exempt_ips.extend(strings(networks));
        self
    }

    /// Frees requests for which `condition` holds from every limit.
    pub fn exempt_when(
        mut self,
        condition: impl Fn(&Parts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.exempt_when.push(Arc::new(condition));
        self
    }

    /// Sets which headers tell clients of their limits.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.headers = style;
        self
    }

    /// Calls `hook` for every request that a limit covers, allowed or not, with
    /// this layer's decisions. [`Decisions`](crate::Decisions) is among the
    /// request's extensions by then.
    pub fn on_decision(
        mut self,
        hook: impl Fn(&Parts, &[Decision]) + Send + Sync + 'static,
    ) -> Self {
        self.on_decision = Some(Arc::new(hook));
        self
    }

    /// Replaces the 429 or 503, which `hook` is given. The rate limit headers are
    /// added afterwards, and `Retry-After` if it is missing. gRPC denials keep their form.
    pub fn on_denied(
        mut self,
        hook: impl Fn(&Parts, &[Decision], Response<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        self.on_denied = Some(Arc::new(hook));
        self
    }

    /// # Errors
    ///
    /// For a bad or repeated name, a quota out of range, a fixed cost above the
    /// burst, or a bad path, header name or CIDR.
    pub fn build(self) -> Result<Policy, ConfigError> {
        self.into_rules().map(|rules| Policy(Arc::new(rules)))
    }

    fn into_rules(self) -> Result<Rules, ConfigError> {
        if self.limits.len() > MAX_LIMITS {
            return Err(ConfigError::new(format!("there are more than {MAX_LIMITS} limits")));
        }
        for (index, limit) in self.limits.iter().enumerate() {
            if self.limits[..index].iter().any(|earlier| earlier.name == limit.name) {
                return Err(ConfigError::new(format!("two limits are named {:?}", limit.name)));
            }
        }
        let ipv6_prefix = self.ipv6_prefix.unwrap_or(64);
        if !(1..=128).contains(&ipv6_prefix) {
            return Err(ConfigError::new("ipv6_prefix must be from 1 to 128"));
        }
        let header = self.client_ip_header.map_or(Ok(X_FORWARDED_FOR), |name| {
            HeaderName::try_from(&name).map_err(|_| {
                ConfigError::new(format!("client_ip_header: {name:?} is not a header name"))
            })
        })?;
        let trusted = Networks::parse(&self.trusted_proxies)
            .map_err(|error| error.within("trusted_proxies"))?;
        let exempt = |error: ConfigError| error.within("exempt");
        let exempt_paths = self.exempt_paths.iter().map(|path| Pattern::new(path));
        Ok(Rules {
            rules: self.limits.into_iter().map(Rule::new).collect::<Result<_, _>>()?,
            resolver: Resolver { peer: self.peer_addr, trusted, header, warned: false.into() },
            ipv6_prefix,
            exempt_paths: exempt_paths.collect::<Result<_, _>>().map_err(exempt)?,
            exempt_ips: Networks::parse(&self.exempt_ips).map_err(exempt)?,
            exempt_when: self.exempt_when,
            headers: self.headers,
            on_decision: self.on_decision,
            on_denied: self.on_denied,
            unnamed: None,
            reported_no_peer: false.into(),
        })
    }
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
