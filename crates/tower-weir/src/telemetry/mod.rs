//! The metrics and the span. Without a `metrics` feature, recording does nothing.

#[cfg_attr(not(any(feature = "metrics-024", feature = "metrics-025")), allow(unused_variables))]
mod series;

use std::{
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use tracing::{Level, Span, level_filters::LevelFilter};

use crate::{bucket::Amount, error::Fault};
use series::{IS_ON, Series};

/// The `outcome` and `source` labels, indexed by `DecisionCounters::count`.
const OUTCOMES: [&str; 3] = ["allowed", "denied", "shadow_denied"];
const SOURCES: [&str; 5] = ["redis", "memory", "cache", "fallback", "overdraft"];

static LOCAL_BUCKETS: Total = Total::named("weir_local_buckets");
static OWED_TOKENS: Total = Total::named("weir_owed_tokens");
static WAITING_REQUESTS: Total = Total::named("weir_waiting_requests");

#[derive(Clone, Copy, Debug)]
pub(crate) enum OutcomeLabel {
    Allowed,
    Denied,
    ShadowDenied,
}

/// Who made a [`Decision`](crate::Decision).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Source {
    /// The shared bucket in Redis.
    Redis,
    /// The bucket of a limiter that has no Redis.
    Memory,
    /// This instance, which knew from Redis's recent answers what it would say.
    Cache,
    /// The limit's [`Fallback`](crate::Fallback), because Redis did not answer.
    Fallback,
    /// This instance, within the limit's [overdraft](crate::Limit::overdraft). Redis is told later.
    Overdraft,
}

/// One limit's or one class's series.
#[derive(Debug, Default)]
pub(crate) struct DecisionCounters {
    decisions: [[OnceLock<Box<Series>>; SOURCES.len()]; OUTCOMES.len()],
    blocked: OnceLock<Box<Series>>,
    ceiling: OnceLock<Box<Series>>,
}

impl DecisionCounters {
    pub(crate) fn count_blocked(&self, limit: &str) {
        self.blocked.get_or_init(|| of_limit("weir_blocked_total", limit).into()).count(1);
    }

    pub(crate) fn show_ceiling(&self, limit: &str, places: u64) {
        let new = || of_limit("weir_concurrency_ceiling", limit).into();
        self.ceiling.get_or_init(new).set(places as f64);
    }

    #[inline]
    pub(crate) fn count(
        &self,
        limit: &str,
        class: Option<&str>,
        outcome: OutcomeLabel,
        source: Source,
    ) {
        let (outcome, source) = (outcome as usize, source as usize);
        let new = || {
            let mut labels =
                vec![("limit", limit), ("outcome", OUTCOMES[outcome]), ("source", SOURCES[source])];
            labels.extend(class.map(|class| ("class", class)));
            Series::new("weir_decisions_total", &labels).into()
        };
        if IS_ON {
            self.decisions[outcome][source].get_or_init(new).count(1);
        }
    }
}

fn of_limit(metric: &'static str, limit: &str) -> Series {
    Series::new(metric, &[("limit", limit)])
}

pub(crate) fn describe() {
    let counters = [
        ("weir_decisions_total", "Rate limit decisions."),
        ("weir_redis_errors_total", "Failed Redis calls and connects."),
        ("weir_bans_total", "Bans that this process has started."),
        ("weir_blocked_total", "Denials of clients with a block."),
        ("weir_tokens_spent_total", "The settled cost of metered requests."),
        ("weir_money_spent_millionths_total", "The same under a limit on the price."),
        ("weir_quota_alerts_total", "Thresholds of alert_at that clients have reached."),
    ];
    let gauges = [
        ("weir_breaker_open", "1 while a Redis node is not being asked."),
        ("weir_owed_tokens", "Tokens spent that Redis has not acknowledged."),
        ("weir_waiting_requests", "Requests that are waiting their turn."),
        ("weir_concurrency_ceiling", "The places that an adapting limit has open."),
        ("weir_local_buckets", "Buckets held in this process."),
    ];
    let histograms =
        [("weir_redis_call_duration_seconds", "Round trip of one batch of checks to Redis.")];
    series::describe(&counters, &gauges, &histograms);
}

/// Covers one wait on Redis.
#[inline]
pub(crate) fn redis_span(purpose: &'static str) -> Span {
    // A span that nobody wants still costs a look at the `log` crate each time it is entered.
    if LevelFilter::current() < Level::DEBUG {
        return Span::none();
    }
    tracing::debug_span!(target: "tower_weir", "redis", purpose)
}

pub(crate) fn redis_call(duration: Duration) {
    static CALLS: LazyLock<Series> =
        LazyLock::new(|| Series::new("weir_redis_call_duration_seconds", &[]));
    CALLS.record(duration);
}

pub(crate) fn redis_error(fault: Fault) {
    Series::new("weir_redis_errors_total", &[("kind", fault.label())]).count(1);
}

pub(crate) fn breaker(node: &str, open: bool) {
    Series::new("weir_breaker_open", &[("node", node)]).set(u8::from(open).into());
}

pub(crate) fn ban(limit: &str) {
    of_limit("weir_bans_total", limit).count(1);
}

pub(crate) fn spent(limit: &str, used: Amount) {
    let name = if used.is_money() {
        "weir_money_spent_millionths_total"
    } else {
        "weir_tokens_spent_total"
    };
    if IS_ON {
        of_limit(name, limit).count(used.count());
    }
}

pub(crate) fn alert(limit: &str, percent: u16) {
    Series::new("weir_quota_alerts_total", &[("limit", limit), ("percent", &percent.to_string())])
        .count(1);
}

/// A gauge that all limiters of the process add to.
struct Total {
    name: &'static str,
    series: OnceLock<Series>,
    value: AtomicI64,
}

impl Total {
    const fn named(name: &'static str) -> Self {
        Self { name, series: OnceLock::new(), value: AtomicI64::new(0) }
    }

    fn add(&self, change: i64) {
        if !IS_ON {
            return;
        }
        let series = self.series.get_or_init(|| Series::new(self.name, &[]));
        let mut shown = self.value.fetch_add(change, SeqCst).wrapping_add(change);
        // Two threads may set the gauge in the wrong order, so each looks again afterwards.
        loop {
            series.set(shown as f64);
            match self.value.load(SeqCst) {
                value if value == shown => return,
                value => shown = value,
            }
        }
    }
}

/// One limiter's part of `weir_owed_tokens`.
#[derive(Default)]
pub(crate) struct OwedTokens(u64);

impl OwedTokens {
    pub(crate) fn set(&mut self, tokens: u64) {
        OWED_TOKENS.add(tokens.wrapping_sub(self.0) as i64);
        self.0 = tokens;
    }
}

impl Drop for OwedTokens {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Counts a request in `weir_waiting_requests`, until it is dropped.
pub(crate) struct Waiting(());

impl Waiting {
    pub(crate) fn start() -> Self {
        WAITING_REQUESTS.add(1);
        Self(())
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        WAITING_REQUESTS.add(-1);
    }
}

pub(crate) fn local_buckets(change: isize) {
    LOCAL_BUCKETS.add(change as i64);
}
