//! What envoyproxy/ratelimit takes from its environment.

use tower_weir::Fallback;

/// How rules are read and calls answered. Each field is named with the variable that sets it in
/// envoyproxy/ratelimit, and is off by default.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// `MERGE_DOMAIN_CONFIG`: several files may have rules for one domain.
    pub merge_domains: bool,
    /// `USE_CALENDAR_MONTH_RATE_LIMIT`: a month is the calendar's, and not 30 days.
    pub calendar_months: bool,
    /// `SHADOW_MODE`: the overall answer is always OK.
    pub shadow_mode: bool,
    /// `QUOTA_MODE`: a call is over only if all of its descriptors are.
    pub quota_mode: bool,
    /// `STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT`: a denied call counts only where it is over.
    pub stop_counting_when_over: bool,
    /// `LIMIT_RESPONSE_HEADERS_ENABLED`: the names of the headers that tell a client its limit,
    /// what remains of it, and the seconds until it resets.
    pub response_headers: Option<[String; 3]>,
    /// `LIMIT_REQUEST_HEADERS_ENABLED`: the same, for the request that goes to the upstream.
    pub request_headers: Option<[String; 3]>,
    /// `RESPONSE_DYNAMIC_METADATA`: answers repeat the call, with its rules' `metadata`.
    pub dynamic_metadata: bool,
    /// `WEIR_FALLBACK`, which is our own: the fallback of a rule that names none, as those from xDS cannot.
    pub fallback: Option<Fallback>,
}
