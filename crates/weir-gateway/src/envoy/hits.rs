//! The counters of envoyproxy/ratelimit, which its users' dashboards read.

use std::collections::HashMap;

use metrics::{Counter, Label, counter};
use tower_weir::Decision;
use weir_envoy::{Rule, Rules};

/// By [`Rule::path`]. Without any, nothing is counted.
#[derive(Default)]
pub(super) struct Hits(HashMap<Vec<String>, Counters>);

struct Counters {
    total: Counter,
    within_limit: Counter,
    near_limit: Counter,
    over_limit: Counter,
    shadow_mode: Counter,
}

impl Hits {
    pub(super) fn of(rules: &Rules) -> Self {
        Self(rules.iter().map(|rule| (rule.path().to_vec(), Counters::of(rule.path()))).collect())
    }

    pub(super) fn record(&self, rule: &Rule, decision: &Decision) {
        let Some(counters) = self.0.get(rule.path()) else { return };
        let hits = decision.cost();
        counters.total.increment(hits);
        if decision.is_allowed() {
            // The hits that took from the quota's last fifth.
            let last_fifth = decision.bucket().quota().capacity().div_ceil(5);
            counters
                .near_limit
                .increment(last_fifth.saturating_sub(decision.remaining()).min(hits));
            counters.within_limit.increment(hits);
        } else {
            counters.over_limit.increment(hits);
            counters.shadow_mode.increment(if rule.is_shadow() { hits } else { 0 });
        }
    }
}

impl Counters {
    fn of(path: &[String]) -> Self {
        let labels = ["domain", "key1", "key2"].into_iter().zip(path);
        let labels: Vec<_> = labels.map(|(name, value)| Label::new(name, value.clone())).collect();
        let named = |name| counter!(format!("ratelimit_service_rate_limit_{name}"), labels.clone());
        Self {
            total: named("total_hits"),
            within_limit: named("within_limit"),
            near_limit: named("near_limit"),
            over_limit: named("over_limit"),
            shadow_mode: named("shadow_mode"),
        }
    }
}
