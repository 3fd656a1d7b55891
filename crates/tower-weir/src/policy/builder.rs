//! A policy's settings, as a program gives them.

mod compile;

use std::{fmt, net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode, request::Parts};

#[cfg(feature = "jwt")]
use super::jwt::{keys::JwtKeys, verifier::JwtSettings};
use super::{
    CompiledPolicy, HeaderStyle, Limit, Policy,
    compiled::Plain,
    denied::DeniedSettings,
    hook::{DecisionHook, DenialHook, HeadersHook, Hook},
    scope::strings,
};
use crate::{
    ConfigError, Decision, Quota,
    limiter::{Price, first_name},
    store::Name,
};

impl Policy {
    /// A policy with no limits yet.
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// `quota` is in range.
    pub(crate) fn of_quota(name: &Name, quota: Quota) -> Self {
        let policy = Self::builder().limit(Limit::new(name.as_str(), quota)).compile();
        let mut policy = policy.expect("a quota in range makes a valid policy");
        policy.limits[0].name = name.clone();
        policy.plain = Plain::of(&policy);
        Self(Arc::new(CompiledPolicy { unnamed: Some(quota), ..policy }))
    }
}

/// One limit by client IP, named `default`. A [layer](crate::RateLimitLayer::new) renames it
/// if its limiter has another bare quota by that name.
impl From<Quota> for Policy {
    fn from(given: Quota) -> Self {
        let quota = given.lowered_into_range();
        if let Err(cause) = given.validate() {
            tracing::warn!(%cause, %given, used = %quota, "the quota is out of range");
        }
        Self::of_quota(&first_name(&quota), quota)
    }
}

/// Builds a [`Policy`].
#[derive(Clone, Default)]
#[must_use]
pub struct PolicyBuilder {
    limits: Vec<Limit>,
    /// The first name that `edit_limit` did not find.
    unknown_limit: Option<String>,
    trusted_proxies: Vec<String>,
    client_ip_header: Option<String>,
    ipv6_prefix: Option<u8>,
    peer_addr: Option<Hook<Option<IpAddr>>>,
    block_ips: Vec<String>,
    exempt_paths: Vec<String>,
    exempt_ips: Vec<String>,
    exempt_when: Vec<Hook<bool>>,
    prices: Vec<(String, Price)>,
    #[cfg(feature = "jwt")]
    jwt: JwtSettings,
    shows_clients: bool,
    has_only_http_denials: bool,
    headers: HeaderStyle,
    denied: DeniedSettings,
    on_decision: Option<DecisionHook>,
    on_denied: Option<DenialHook>,
    on_headers: Option<HeadersHook>,
}

impl PolicyBuilder {
    /// Adds a limit.
    pub fn limit(mut self, limit: Limit) -> Self {
        self.limits.push(limit);
        self
    }

    /// Changes the limit of this name, as to give one that came from a file a closure.
    /// If there is none, [`build`](Self::build) fails.
    pub fn edit_limit(mut self, name: &str, edit: impl FnOnce(Limit) -> Limit) -> Self {
        match self.limits.iter().position(|limit| limit.name == name) {
            Some(index) => {
                let limit = self.limits.remove(index);
                self.limits.insert(index, edit(limit));
            }
            None => _ = self.unknown_limit.get_or_insert_with(|| name.to_owned()),
        }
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
    /// address, such as `CF-Connecting-IP` or `CloudFront-Viewer-Address`.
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

    /// Sets the keys by which bearer tokens are verified, for [`key::jwt`](crate::key::jwt).
    #[cfg(feature = "jwt")]
    pub fn jwt(mut self, keys: JwtKeys) -> Self {
        self.jwt.keys = Some(keys);
        self
    }

    /// Takes only tokens whose `iss` is this, or another that is given.
    #[cfg(feature = "jwt")]
    pub fn jwt_issuer(mut self, issuer: impl Into<String>) -> Self {
        self.jwt.issuers.push(issuer.into());
        self
    }

    /// Takes only tokens whose `aud` has this, or another that is given.
    #[cfg(feature = "jwt")]
    pub fn jwt_audience(mut self, audience: impl Into<String>) -> Self {
        self.jwt.audiences.push(audience.into());
        self
    }

    /// Answers 403, or `PERMISSION_DENIED`, to clients in these networks. That comes before
    /// every exemption, and takes no tokens.
    pub fn block_ips(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.block_ips.extend(strings(networks));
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

    /// Gives the models that match `glob`, in any case, a price for the limits that
    /// [meter](Limit::meter) it. Of several globs that match, the one with the most plain characters counts.
    ///
    /// ```
    /// use tower_weir::{Limit, Policy, Quota, key, metering::{Meter, Price}};
    ///
    /// let policy = Policy::builder()
    ///     .price("gpt-*", Price::input(2.5).cached(0.25).output(10.0))
    ///     .limit(Limit::new("budget", Quota::per_month(50)).key(key::api_key()).meter(Meter::Price))
    ///     .build()?;
    /// # Ok::<(), tower_weir::ConfigError>(())
    /// ```
    pub fn price(mut self, glob: impl Into<String>, price: Price) -> Self {
        self.prices.push((glob.into(), price));
        self
    }

    /// Sets which headers tell clients of their limits.
    pub fn headers(mut self, style: HeaderStyle) -> Self {
        self.headers = style;
        self
    }

    /// Has [`most_denied`](crate::Limiter::most_denied) give clients' addresses, and the last
    /// four characters of keys that have 16 or more. These are then written to Redis.
    pub fn show_clients(mut self, show: bool) -> Self {
        self.shows_clients = show;
        self
    }

    /// Answers with this status, from 400 to 599, in place of 429.
    ///
    /// Neither this nor a [body](Self::denied_body) changes gRPC and Connect denials, or the
    /// 503 of [`Fallback::Deny`](crate::Fallback::Deny).
    pub fn denied_status(mut self, status: StatusCode) -> Self {
        self.denied.status = Some(status);
        self
    }

    /// Answers a denial with this text. In it, `${limit}` stands for the name of the limit
    /// with the longest wait, and `${retry_after}` for its seconds, or `null` if no wait would help.
    ///
    /// ```
    /// let policy = tower_weir::Policy::builder()
    ///     .denied_body("application/json", r#"{"error":"${limit}","wait":${retry_after}}"#)
    ///     .denied_html("<h1>Slow down</h1><p>Try again in ${retry_after} s.");
    /// ```
    pub fn denied_body(mut self, content_type: impl Into<String>, text: impl Into<String>) -> Self {
        self.denied.body = Some((content_type.into(), text.into()));
        self
    }

    /// Like [`denied_body`](Self::denied_body), for requests whose `Accept` prefers `text/html`.
    pub fn denied_html(mut self, text: impl Into<String>) -> Self {
        self.denied.html = Some(text.into());
        self
    }

    /// With `false`, a gRPC or Connect request is refused as any other is. Their own denials have
    /// the status 200, which a proxy that only asks for a verdict would take as a yes.
    pub fn rpc_denials(mut self, in_their_protocol: bool) -> Self {
        self.has_only_http_denials = !in_their_protocol;
        self
    }

    /// Calls `hook` for every request that a limit covers, allowed or not, with
    /// this layer's decisions. [`Decisions`](crate::Decisions) is among the
    /// request's extensions by then.
    ///
    /// ```
    /// # use tower_weir::Policy;
    /// let policy = Policy::builder().on_decision(|_request, decisions| {
    ///     for denied in decisions.iter().filter(|decision| !decision.is_allowed()) {
    ///         eprintln!("over the limit {}", denied.bucket().name());
    ///     }
    /// });
    /// ```
    pub fn on_decision(
        mut self,
        hook: impl Fn(&Parts, &[Decision]) + Send + Sync + 'static,
    ) -> Self {
        self.on_decision = Some(Arc::new(hook));
        self
    }

    /// Replaces the 429 or 503, which `hook` is given. The rate limit headers are
    /// added afterwards, and `Retry-After` if it is missing. gRPC denials keep their form,
    /// and so do those of Connect streams.
    ///
    /// ```
    /// # use tower_weir::Policy;
    /// let policy = Policy::builder().on_denied(|request, _decisions, response| {
    ///     response.map(|_| format!("too many requests for {}", request.uri.path()).into())
    /// });
    /// ```
    pub fn on_denied(
        mut self,
        hook: impl Fn(&Parts, &[Decision], Response<Bytes>) -> Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        self.on_denied = Some(Arc::new(hook));
        self
    }

    /// Lets `hook` change the headers of every response to a request that a limit covers,
    /// allowed or denied, in any protocol. It has the last word, and gets shadows' decisions too.
    ///
    /// ```
    /// use tower_weir::{HeaderStyle, Policy};
    ///
    /// let policy = Policy::builder().headers(HeaderStyle::None).on_headers(|decisions, headers| {
    ///     if let Some(tokens) = decisions.iter().find(|d| d.bucket().name() == "tokens") {
    ///         headers.insert("x-ratelimit-remaining-tokens", tokens.remaining().into());
    ///     }
    /// });
    /// ```
    pub fn on_headers(
        mut self,
        hook: impl Fn(&[Decision], &mut HeaderMap) + Send + Sync + 'static,
    ) -> Self {
        self.on_headers = Some(Arc::new(hook));
        self
    }

    /// # Errors
    ///
    /// For a bad or repeated name, a quota out of range, a fixed cost above the
    /// burst, or a bad path, header name or CIDR.
    pub fn build(self) -> Result<Policy, ConfigError> {
        self.compile().map(|policy| Policy(Arc::new(policy)))
    }
}

/// The name is not repeated, since it may be a client's key in the wrong place.
pub(super) fn no_such_limit<'a>(names: impl Iterator<Item = &'a str>) -> ConfigError {
    let names: Vec<&str> = names.collect();
    ConfigError::new(format!("no limit has that name; there are: {}", names.join(", ")))
}

impl fmt::Debug for PolicyBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PolicyBuilder").field("limits", &self.limits).finish_non_exhaustive()
    }
}
