//! The headers that tell a client of its limits.

use std::{
    cell::{Cell, RefCell},
    cmp::Reverse,
};

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::{Decision, HeaderStyle, Quota, bucket::Micros, store::Name};

const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");
const LEGACY_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const LEGACY_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const LEGACY_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const IN_FLIGHT: &str = r#";qu="concurrent-requests""#;
/// In a structured field (RFC 9651, section 3.3.1).
const LARGEST_INTEGER: u64 = 999_999_999_999_999;

/// How many policies' fields a thread keeps.
const KEPT: usize = 16;

#[inline]
pub(super) fn append(headers: &mut HeaderMap, style: HeaderStyle, decisions: &[Decision]) {
    if style != HeaderStyle::None {
        append_in_style(headers, style, decisions);
    }
}

fn append_in_style(headers: &mut HeaderMap, style: HeaderStyle, decisions: &[Decision]) {
    // These fields have whole numbers, which clients take for requests.
    let enforced =
        || decisions.iter().filter(|it| !it.is_shadow() && !it.bucket().quota.is_money());
    let is_ietf = matches!(style, HeaderStyle::Ietf | HeaderStyle::Both | HeaderStyle::Ietf12);
    if is_ietf && enforced().next().is_some() {
        let quotas = match decisions {
            [only] => usual_policy(only).unwrap_or_else(|| policy(enforced())),
            _ => policy(enforced()),
        };
        let next = |decision: &Decision| decision.next_token().rounded_up_to(Micros::SECOND);
        let levels = match style {
            HeaderStyle::Ietf12 => list(enforced(), [";a=", ";w=", ";c="], "", |decision| {
                [decision.remaining(), next(decision), decision.cost().min(LARGEST_INTEGER)]
            }),
            _ => list(enforced(), [";r=", ";t="], "", |decision| {
                [decision.remaining(), next(decision)]
            }),
        };
        // The map is full only if an upstream sent tens of thousands of headers.
        let _ = headers.try_append(RATELIMIT_POLICY, quotas);
        let _ = headers.try_append(RATELIMIT, levels);
    }
    if matches!(style, HeaderStyle::Legacy | HeaderStyle::Both) {
        let tightness = |d: &&Decision| (d.is_allowed(), Reverse(d.retry_after()), d.remaining());
        if let Some(tightest) = enforced().min_by_key(tightness) {
            legacy(headers, tightest);
        }
    }
}

/// A limit's name keeps the field of its first quota. That spares a plain request the search
/// of [`policy`], and two atomic operations.
#[inline]
fn usual_policy(decision: &Decision) -> Option<HeaderValue> {
    let bucket = decision.bucket();
    let write = || quotas([decision].into_iter()).to_str().unwrap_or_default().into();
    bucket.name.policy_field(&bucket.quota, write)
}

fn quotas<'a>(decisions: impl Iterator<Item = &'a Decision>) -> HeaderValue {
    list(decisions, [";q=", ";w="], IN_FLIGHT, |decision| {
        let quota = &decision.bucket().quota;
        let refill = if quota.tokens == 0 { quota.period } else { quota.refill_time() };
        [quota.burst, refill.rounded_up_to(Micros::SECOND)]
    })
}

/// The field is the same for all requests under the same quotas, so it is written once.
fn policy<'a>(decisions: impl Iterator<Item = &'a Decision> + Clone) -> HeaderValue {
    struct Written {
        limits: Vec<(Name, Quota)>,
        field: HeaderValue,
    }
    thread_local!(static WRITTEN: RefCell<Vec<Written>> = const { RefCell::new(Vec::new()) });

    let buckets = || decisions.clone().map(Decision::bucket);
    let is_of_these = |Written { limits, .. }: &&Written| {
        limits
            .iter()
            .map(|(name, quota)| (name, quota))
            .eq(buckets().map(|it| (&it.name, &it.quota)))
    };
    WRITTEN.with_borrow_mut(|written| {
        if let Some(known) = written.iter().find(is_of_these) {
            return known.field.clone();
        }
        let field = quotas(decisions.clone());
        if written.len() == KEPT {
            written.clear();
        }
        let limits = buckets().map(|bucket| (bucket.name.clone(), bucket.quota)).collect();
        written.push(Written { limits, field: field.clone() });
        field
    })
}

/// One item a decision, with these parameters and their values. The second is a time,
/// which a limit on requests in flight does not have: it gets `for_places` instead.
#[inline]
fn list<'a, const N: usize>(
    decisions: impl Iterator<Item = &'a Decision>,
    parameters: [&str; N],
    for_places: &str,
    values: impl Fn(&Decision) -> [u64; N],
) -> HeaderValue {
    thread_local!(static TEXT: Cell<String> = const { Cell::new(String::new()) });
    let (mut text, mut digits) = (TEXT.take(), itoa::Buffer::new());
    text.clear();
    for decision in decisions {
        if !text.is_empty() {
            text.push_str(", ");
        }
        text.push('"');
        text.push_str(decision.bucket().name());
        text.push('"');
        for (index, value) in values(decision).into_iter().enumerate() {
            if index == 1 && decision.is_for_a_place() {
                text.push_str(for_places);
                continue;
            }
            text.push_str(parameters[index]);
            text.push_str(digits.format(value));
        }
    }
    // Names are checked to need no escaping.
    let value = HeaderValue::from_str(&text).unwrap_or(HeaderValue::from_static(""));
    TEXT.set(text);
    value
}

/// These hold one limit, so those that an inner service set stay if they are tighter.
fn legacy(headers: &mut HeaderMap, decision: &Decision) {
    let inner =
        headers.get(LEGACY_REMAINING).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    if inner.is_some_and(|inner| inner <= decision.remaining()) {
        return;
    }
    for (name, value) in [
        (LEGACY_LIMIT, decision.bucket().quota.burst),
        (LEGACY_REMAINING, decision.remaining()),
        (LEGACY_RESET, Micros::of(decision.full_after()).rounded_up_to(Micros::SECOND)),
    ] {
        let _ = headers.try_insert(name, value.into());
    }
}
