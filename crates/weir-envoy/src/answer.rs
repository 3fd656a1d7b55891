//! From what became of each descriptor to the call's answer.

use std::time::Duration;

use tower_weir::Decision;

use crate::{
    Options,
    call::{Counted, Outcome},
    proto::{Answer, Code, CurrentLimit, DescriptorStatus, Header, Unit},
};

pub(crate) fn answer(outcomes: &[Outcome<'_>], options: &Options) -> Answer {
    let mut answer =
        Answer { statuses: outcomes.iter().map(status).collect(), ..Answer::default() };
    let standing = Standing::of(outcomes, options);
    for (names, headers) in [
        (&options.response_headers, &mut answer.response_headers_to_add),
        (&options.request_headers, &mut answer.request_headers_to_add),
    ] {
        if let Some(names) = names
            && let Some(status) = tightest(&answer.statuses, standing.last_over)
        {
            headers.extend(limit_headers(names, status));
        }
    }
    let is_over = standing.is_over() && !options.shadow_mode;
    answer.set_overall_code(if is_over { Code::OverLimit } else { Code::Ok });
    if is_over && let Some(wait) = standing.wait() {
        answer.response_headers_to_add.push(Header {
            key: "retry-after".to_owned(),
            value: whole_seconds(wait).max(1).to_string(),
        });
    }
    answer
}

/// Which descriptors are over. One is enough, but of those in quota mode it takes all.
#[derive(Default)]
struct Standing<'a> {
    /// Not in quota mode.
    over: Vec<&'a Decision>,
    /// The place of the last of those.
    last_over: Option<usize>,
    quotas_over: Vec<&'a Decision>,
    has_quota_left: bool,
}

impl<'a> Standing<'a> {
    fn of(outcomes: &[Outcome<'a>], options: &Options) -> Self {
        let mut standing = Self::default();
        for (place, outcome) in outcomes.iter().enumerate() {
            let &Outcome::Counted(Counted { rule, decision, is_over, .. }) = outcome else {
                standing.has_quota_left |=
                    options.quota_mode && matches!(outcome, Outcome::NoLimit);
                continue;
            };
            let is_quota = rule.is_quota || options.quota_mode;
            // A block is an operator's word on a client, and no other quota makes up for it.
            if is_over && (!is_quota || decision.is_blocked()) {
                standing.over.push(decision);
                standing.last_over = Some(place);
            } else if is_over {
                standing.quotas_over.push(decision);
            } else {
                standing.has_quota_left |= is_quota;
            }
        }
        standing
    }

    fn are_quotas_spent(&self) -> bool {
        !self.quotas_over.is_empty() && !self.has_quota_left
    }

    fn is_over(&self) -> bool {
        !self.over.is_empty() || self.are_quotas_spent()
    }

    /// Until the same call would be OK, if it ever would.
    fn wait(&self) -> Option<Duration> {
        let for_a_quota = match self.are_quotas_spent() {
            true => self.quotas_over.iter().filter_map(|decision| decision.retry_after()).min()?,
            false => Duration::ZERO,
        };
        self.over
            .iter()
            .try_fold(for_a_quota, |longest, decision| Some(longest.max(decision.retry_after()?)))
    }
}

fn status(outcome: &Outcome<'_>) -> DescriptorStatus {
    let mut status = DescriptorStatus { code: Code::Ok.into(), ..DescriptorStatus::default() };
    match outcome {
        Outcome::NoLimit => {}
        Outcome::Unlimited => status.limit_remaining = u32::MAX,
        Outcome::Counted(Counted { rule, tightest: decision, is_over, .. }) => {
            // An override's, if the client has one.
            let quota = decision.bucket().quota();
            let reset = match decision.retry_after() {
                Some(wait) if !quota.is_windowed() => wait,
                _ => decision.reset_after(),
            };
            status.set_code(if *is_over { Code::OverLimit } else { Code::Ok });
            let (unit, units) = Unit::lasting(quota.period());
            status.current_limit = Some(CurrentLimit {
                requests_per_unit: saturated(quota.tokens()),
                unit: unit.into(),
                unit_multiplier: (units > 1).then_some(units),
                name: rule.name.clone(),
            });
            // A burst may be larger than the limit, which is all that Envoy can be told of.
            status.limit_remaining = saturated(decision.remaining().min(quota.tokens()));
            status.duration_until_reset = Some(prost_types::Duration {
                seconds: saturated(whole_seconds(reset)).into(),
                nanos: 0,
            });
        }
    }
    status
}

/// The last that is over, or else the first of those with the least left.
fn tightest(statuses: &[DescriptorStatus], last_over: Option<usize>) -> Option<&DescriptorStatus> {
    let limited = statuses.iter().filter(|status| status.current_limit.is_some());
    last_over
        .map(|place| &statuses[place])
        .or_else(|| limited.min_by_key(|status| status.limit_remaining))
}

fn limit_headers(names: &[String; 3], status: &DescriptorStatus) -> impl Iterator<Item = Header> {
    let values: [i64; 3] = [
        status.current_limit.as_ref().map_or(0, |limit| limit.requests_per_unit.into()),
        status.limit_remaining.into(),
        status.duration_until_reset.map_or(0, |reset| reset.seconds),
    ];
    names
        .iter()
        .zip(values)
        .map(|(name, value)| Header { key: name.clone(), value: value.to_string() })
}

fn saturated(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Rounded up.
fn whole_seconds(span: Duration) -> u64 {
    span.as_secs() + u64::from(span.subsec_nanos() > 0)
}
