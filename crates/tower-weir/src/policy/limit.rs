//! One limit: which requests it covers, whose bucket each draws from, and how much.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::Arc,
    time::Duration,
};

use http::{Method, StatusCode, request::Parts};

use super::{
    Class,
    hook::{ClassHook, Hook},
    key::{self, Key},
    plans::Plan,
    scope::{Scope, strings},
};
use crate::{Fallback, Identity, Quota, bucket::Micros, limiter::Meter};

/// What a limit does with a request whose key is missing or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnMissing {
    /// Limits it by client IP.
    #[default]
    Ip,
    /// Does not limit it.
    Skip,
    /// Answers 400.
    Reject,
}

/// A named quota, and the requests that it covers.
///
/// By default that is every request, at a cost of 1, by client IP. Each of [`hosts`](Self::hosts),
/// [`paths`](Self::paths), [`except_paths`](Self::except_paths), `routes`, [`methods`](Self::methods),
/// [`ips`](Self::ips), [`when_header`](Self::when_header) and [`when`](Self::when) narrows it. Mistakes are reported by
/// [`PolicyBuilder::build`](crate::PolicyBuilder::build).
#[derive(Clone)]
#[must_use]
pub struct Limit {
    pub(super) name: String,
    pub(super) quota: Quota,
    pub(super) key: Key,
    pub(super) on_missing: OnMissing,
    pub(super) scope: Scope,
    pub(super) cost: u64,
    pub(super) cost_from: Option<Hook<u64>>,
    pub(super) meter: Option<Meter>,
    pub(super) settle_from: Option<Vec<String>>,
    pub(super) usage: UsageSettings,
    pub(super) quota_from: Option<Hook<Option<Quota>>>,
    pub(super) overrides: HashMap<Identity, Quota>,
    pub(super) plans: Vec<Plan>,
    pub(super) plan_from: Option<String>,
    pub(super) shadow: bool,
    pub(super) fallback: Option<Fallback>,
    pub(super) max_wait: Micros,
    pub(super) fair_by: Option<Key>,
    pub(super) classes: Vec<Class>,
    pub(super) class_from: Option<ClassHook>,
    /// The latency to keep to, and the fewest places.
    pub(super) adapt: Option<(Duration, u64)>,
    pub(super) overdraft: u64,
    /// After how many denials, within what time, and for how long.
    pub(super) ban: Option<(u32, Duration, Duration)>,
    pub(super) refund_on: Option<Arc<dyn Fn(StatusCode) -> bool + Send + Sync>>,
}

/// Those of `usage.rs`, as they were given.
#[derive(Clone, Default)]
pub(super) struct UsageSettings {
    pub(super) is_kept: bool,
    pub(super) days: Option<u16>,
    pub(super) alert_at: BTreeSet<u16>,
    pub(super) names: Vec<(Identity, Arc<str>)>,
    pub(super) is_key_public: bool,
}

impl Limit {
    /// The name is 1 to 64 ASCII letters, digits, `-`, `_`, `.` or `:`. Clients
    /// see it, and limits of the same name share their buckets.
    pub fn new(name: impl Into<String>, quota: Quota) -> Self {
        Self {
            name: name.into(),
            quota,
            key: key::ip(),
            on_missing: OnMissing::Ip,
            scope: Scope::default(),
            cost: 1,
            cost_from: None,
            meter: None,
            settle_from: None,
            usage: UsageSettings::default(),
            quota_from: None,
            overrides: HashMap::new(),
            plans: Vec::new(),
            plan_from: None,
            shadow: false,
            fallback: None,
            max_wait: Micros::ZERO,
            fair_by: None,
            classes: Vec::new(),
            class_from: None,
            adapt: None,
            overdraft: 0,
            ban: None,
            refund_on: None,
        }
    }

    /// Sets whose bucket a request draws from.
    pub fn key(mut self, key: Key) -> Self {
        self.key = key;
        self
    }

    /// Sets what happens to a request without the key.
    pub fn on_missing(mut self, on_missing: OnMissing) -> Self {
        self.on_missing = on_missing;
        self
    }

    /// Covers only these hosts, in any case and on any port. `*.example.com` stands for
    /// all names below `example.com`, and not for that one.
    pub fn hosts(mut self, hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.hosts.get_or_insert_default().extend(strings(hosts));
        self
    }

    /// Covers only these paths and all below them. `*`, `:name` and `{name}` stand for
    /// one segment, `/login*` for any that starts so, and a gRPC method is the path `/package.Service/Method`.
    ///
    /// Other spellings of a path, such as `//Login`, `/%6cogin` and `/login;a=1`, are covered too.
    ///
    /// ```
    /// # use tower_weir::{Limit, Quota};
    /// let search = Limit::new("search", Quota::per_second(5)).paths(["/search", "/api/search"]);
    /// ```
    pub fn paths(mut self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.paths.get_or_insert_default().extend(strings(paths));
        self
    }

    /// Leaves out these paths and all below them. As with an
    /// [exemption](crate::PolicyBuilder::exempt_paths), only the plain spelling is left out.
    pub fn except_paths(mut self, paths: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.except_paths.extend(strings(paths));
        self
    }

    /// Covers only these axum routes, written as in the router: `/users/{id}`.
    ///
    /// ```
    /// # use tower_weir::{Limit, Quota};
    /// let avatars = Limit::new("avatars", Quota::per_second(5)).routes(["/users/{id}/avatar"]);
    /// ```
    #[cfg(feature = "axum-08")]
    pub fn routes(mut self, routes: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.routes.get_or_insert_default().extend(strings(routes));
        self
    }

    /// Covers only these methods. `GET` includes `HEAD`.
    pub fn methods(mut self, methods: impl IntoIterator<Item = Method>) -> Self {
        self.scope.methods.get_or_insert_default().extend(methods);
        self
    }

    /// Covers only clients in these networks (CIDRs or addresses).
    pub fn ips(mut self, networks: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.scope.ips.get_or_insert_default().extend(strings(networks));
        self
    }

    /// Covers only requests with a line of this header that matches one of `globs`, in any case.
    /// `*` stands for any text, and `?` for one character.
    ///
    /// ```
    /// use tower_weir::{Limit, Quota};
    ///
    /// let crawlers = Limit::new("crawlers", Quota::per_minute(30)).when_header("user-agent", ["*bot*", "*spider*"]);
    /// ```
    pub fn when_header(
        mut self,
        name: impl Into<String>,
        globs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.scope.headers.push((name.into(), strings(globs).collect()));
        self
    }

    /// Covers only requests for which `condition` holds.
    ///
    /// ```
    /// # use tower_weir::{Limit, Quota};
    /// let anonymous = Limit::new("anonymous", Quota::per_minute(10))
    ///     .when(|request| !request.headers.contains_key("authorization"));
    /// ```
    pub fn when(mut self, condition: impl Fn(&Parts) -> bool + Send + Sync + 'static) -> Self {
        self.scope.predicates.push(Arc::new(condition));
        self
    }

    /// Sets the tokens that a request takes, or an estimate for a [`Reservation`](crate::Reservation).
    pub fn cost(mut self, cost: u64) -> Self {
        self.cost = cost;
        self.cost_from = None;
        self
    }

    /// Works out each request's cost. One above the burst is denied with no `Retry-After`.
    ///
    /// ```
    /// # use tower_weir::{Limit, Quota};
    /// let api = Limit::new("api", Quota::per_minute(600))
    ///     .cost_from(|request| if request.method.is_safe() { 1 } else { 10 });
    /// ```
    pub fn cost_from(mut self, cost: impl Fn(&Parts) -> u64 + Send + Sync + 'static) -> Self {
        self.cost = 0;
        self.cost_from = Some(Arc::new(cost));
        self
    }

    /// Works out each request's quota, as from its plan. `None` keeps the limit's own.
    ///
    /// The quota should follow from the key: a bucket refills by the quota of
    /// whichever request finds it. One outside its [range](Quota#range) is lowered
    /// into it, with one warning in the log.
    ///
    /// ```
    /// # use tower_weir::{Limit, Quota};
    /// #[derive(Clone)]
    /// struct Account { quota: Quota } // put there by your authentication
    ///
    /// let api = Limit::new("api", Quota::per_minute(60))
    ///     .quota_from(|request| Some(request.extensions.get::<Account>()?.quota));
    /// ```
    pub fn quota_from(
        mut self,
        quota: impl Fn(&Parts) -> Option<Quota> + Send + Sync + 'static,
    ) -> Self {
        self.quota_from = Some(Arc::new(quota));
        self
    }

    /// Gives one client its own quota, over any other. The identity is the one
    /// that the [`key`](mod@key) finds for it.
    ///
    /// ```
    /// # use tower_weir::{Identity, Limit, Quota, key};
    /// let api = Limit::new("api", Quota::per_minute(60))
    ///     .key(key::bearer())
    ///     .quota_for(Identity::new("the partner's token"), Quota::per_minute(6_000));
    /// ```
    pub fn quota_for(mut self, identity: Identity, quota: Quota) -> Self {
        self.overrides.insert(identity, quota);
        self
    }

    /// Adds a named quota, and the clients that have it. A client may be in one plan.
    ///
    /// A client's quota is the first of [`quota_for`](Self::quota_for), a plan that lists it,
    /// [`plan_from`](Self::plan_from), [`quota_from`](Self::quota_from), and the limit's own.
    ///
    /// ```
    /// use tower_weir::{Identity, Limit, Quota, key};
    ///
    /// let api = Limit::new("api", Quota::per_second(10))
    ///     .key(key::bearer())
    ///     .plan("pro", Quota::per_second(100), ["key-1", "key-2"].map(Identity::new));
    /// ```
    pub fn plan(
        mut self,
        name: impl Into<String>,
        quota: Quota,
        clients: impl IntoIterator<Item = Identity>,
    ) -> Self {
        let clients = clients.into_iter().collect();
        self.plans.push(Plan { name: name.into(), quota, clients, listed_in: None });
        self
    }

    /// Takes the name of a request's [plan](Self::plan), in any case, from this header, if the
    /// peer is a [trusted proxy](crate::PolicyBuilder::trusted_proxies). That proxy must
    /// replace or remove any such header of the client's. With `jwt:CLAIM` in place of a header, it is
    /// that [claim](crate::key::jwt) of the verified token, and no proxy is needed.
    ///
    /// ```
    /// use tower_weir::{Limit, Quota};
    ///
    /// let api = Limit::new("api", Quota::per_second(10))
    ///     .plan("pro", Quota::per_second(100), [])
    ///     .plan_from("x-plan");
    /// ```
    pub fn plan_from(mut self, header: impl Into<String>) -> Self {
        self.plan_from = Some(header.into());
        self
    }

    pub(super) fn plan_claim(&self) -> Option<&str> {
        self.plan_from.as_ref()?.strip_prefix("jwt:")
    }

    pub(super) fn reads_claims(&self) -> bool {
        self.plan_claim().is_some()
            || self.key.has_claim()
            || self.fair_by.as_ref().is_some_and(Key::has_claim)
    }

    /// Makes the limit count and report, and never deny, wait, fail or send headers.
    pub fn shadow(mut self, shadow: bool) -> Self {
        self.shadow = shadow;
        self
    }

    /// Sets what decides while Redis does not.
    ///
    /// ```
    /// # use tower_weir::{Fallback, Limit, Quota};
    /// // Each message costs money, so none is sent unless Redis has counted it.
    /// let sms = Limit::new("sms", Quota::per_day(5)).fallback(Fallback::Deny);
    /// ```
    pub fn fallback(mut self, fallback: Fallback) -> Self {
        self.fallback = Some(fallback);
        self
    }

    /// Takes Redis off the request's path, at the price of exactness. Each instance admits what
    /// fits the level that it last saw, up to `tokens` of a bucket that Redis has not confirmed, and
    /// sends them within a second. A request beyond that asks Redis as usual.
    ///
    /// N instances may then admit `N × tokens` too many. Those become debt, so the long-run rate is
    /// still exact. It is 0 by default, and 2³² − 1 at most.
    ///
    /// ```
    /// use tower_weir::{Limit, Quota};
    ///
    /// // Five instances admit a burst of 1,100 at most.
    /// let api = Limit::new("api", Quota::per_minute(1_000)).overdraft(20);
    /// ```
    pub fn overdraft(mut self, tokens: u64) -> Self {
        self.overdraft = tokens;
        self
    }

    /// Lets a request wait its turn, for up to this long (a day at most), in
    /// place of a 429. It holds nothing meanwhile, and the waits of its limits do not add up.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{Limit, Quota};
    /// // Of 30 requests at once, 10 go now and 20 within the next 2 s.
    /// let api = Limit::new("api", Quota::per_second(10)).max_wait(Duration::from_secs(2));
    /// ```
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.max_wait = Micros::of(max_wait);
        self
    }

    /// Bans a client that the fleet has denied `after` times `within` this time. For
    /// `duration` its requests get a 429 with the time left, and do not lengthen the ban.
    ///
    /// Both times are from a millisecond to 366 days. [`clear`](crate::Limiter::clear) ends a
    /// ban. A shadow bans nobody.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_weir::{Limit, Quota};
    ///
    /// let minute = Duration::from_secs(60);
    /// let login = Limit::new("login", Quota::per_minute(5)).ban(10, minute, 15 * minute);
    /// ```
    pub fn ban(mut self, after: u32, within: Duration, duration: Duration) -> Self {
        self.ban = Some((after, within, duration));
        self
    }

    /// Gives the tokens back when the response has such a status. Not for gRPC,
    /// whose failures are 200 too, nor for a proxy's own [timeout](crate::metering::NoAnswer::TimedOut).
    ///
    /// ```
    /// # use tower_weir::{Limit, Quota};
    /// // Only failed attempts count.
    /// let login = Limit::new("login", Quota::per_hour(5)).refund_on(|status| status.is_success());
    /// ```
    pub fn refund_on(
        mut self,
        status: impl Fn(StatusCode) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.refund_on = Some(Arc::new(status));
        self
    }
}

impl fmt::Debug for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limit")
            .field("name", &self.name)
            .field("quota", &self.quota)
            .field("key", &self.key)
            .field("shadow", &self.shadow)
            .finish_non_exhaustive()
    }
}
