//! Finding the bucket that an order's limit and client mean.

use tower_weir::{
    Bucket, Identity, Limiter, Quota, internal::without_secrets, operations::FleetRule,
};
use weir_envoy::{Rule, Rules};

use super::{
    limits::{Directory, GatewayLimits, Limits},
    order::Order,
    problem::{InField, Problem},
    report::Report,
};

/// One client under one limit.
pub(super) struct Target {
    /// With the quota that the config gives the client.
    pub(super) bucket: Bucket,
    /// The second count of an Envoy descriptor.
    pub(super) hits_asked_for: Option<Bucket>,
    pub(super) digest: String,
    pub(super) is_shadow: bool,
    /// If not, the bucket's is a stand-in that nothing is stored under.
    pub(super) is_quota_known: bool,
    /// An Envoy descriptor keeps its rule under another limit's name.
    has_rules_by_name: bool,
}

impl Target {
    pub(super) fn find(
        limits: &Limits,
        directory: &Directory,
        limiter: &Limiter,
        order: &Order,
    ) -> Result<Self, Problem> {
        if order.client.iter().any(|word| word.trim().is_empty()) {
            return Err(Problem::of("client", "the client is empty"));
        }
        match limits {
            Limits::Gateway(limits) => Self::in_config(limits, directory, limiter, order),
            Limits::Envoy(rules) => Self::in_rules(rules, limiter, order),
            Limits::Unknown => Self::by_digest(limiter, order),
        }
    }

    fn in_config(
        limits: &GatewayLimits,
        directory: &Directory,
        limiter: &Limiter,
        order: &Order,
    ) -> Result<Self, Problem> {
        let GatewayLimits { config, policy, .. } = limits;
        let Some(limit) = limits.limit(&order.limit) else {
            let names: Vec<_> = config.limits().iter().map(|limit| limit.name()).collect();
            return Err(Problem::of(
                "limit",
                format!("no limit has that name; there are: {}", names.join(", ")),
            ));
        };
        let identity = match &order.digest {
            // One that the config lists has a quota of its own.
            Some(digest) => directory
                .get(digest.trim())
                .map_or_else(|| of_digest(digest), |it| Ok(it.identity))?,
            None => {
                let words: Vec<&str> = order.client.iter().map(|word| word.trim()).collect();
                config.identity(limit.name(), &words).in_field("client")?
            }
        };
        Ok(Self {
            bucket: policy
                .bucket(limit.name(), identity)
                .ok_or_else(|| Problem::of("limit", "it is unknown"))?,
            hits_asked_for: None,
            digest: limiter.digest(&identity),
            is_shadow: limit.is_shadow(),
            is_quota_known: true,
            has_rules_by_name: true,
        })
    }

    fn in_rules(rules: &Rules, limiter: &Limiter, order: &Order) -> Result<Self, Problem> {
        let namesakes: Vec<&Rule> =
            rules.iter().filter(|rule| rule.limit() == order.limit).collect();
        let Some(first) = namesakes.first() else {
            return Err(Problem::of(
                "limit",
                "no rule has that LIMIT; `top` and `check` list the names",
            ));
        };
        if let Some(digest) = &order.digest {
            let are_alike = namesakes.iter().all(|rule| rule.quota() == first.quota());
            return Self::of(order, limiter, of_digest(digest)?, are_alike.then_some(first));
        }
        let wrong = |cause: &str| Problem::of("client", cause);
        if first.quota().is_none() {
            return Err(wrong("give a client of an own-limit as --digest, which `top` shows"));
        }
        let entries =
            order.client.iter().map(|word| word.split_once('=')).collect::<Option<Vec<_>>>();
        let entries = entries.ok_or_else(|| {
            wrong("give CLIENT as KEY=VALUE, once for each entry of the descriptor")
        })?;
        let (rule, identity) = rules.find(&order.limit, &entries).ok_or_else(|| {
            let origin = first.origin();
            wrong(&format!("those entries do not lead to the rule at {origin}; give them all, in order and each as a word of its own, or give --digest"))
        })?;
        Self::of(order, limiter, identity, Some(rule))
    }

    /// With neither limits nor rules at hand.
    pub(super) fn by_digest(limiter: &Limiter, order: &Order) -> Result<Self, Problem> {
        let no_digest =
            || Problem::of("digest", "give --config with the limits, or --rules, or else --digest");
        Self::of(order, limiter, of_digest(order.digest.as_ref().ok_or_else(no_digest)?)?, None)
    }

    fn of(
        order: &Order,
        limiter: &Limiter,
        identity: Identity,
        rule: Option<&Rule>,
    ) -> Result<Self, Problem> {
        let quota = rule.and_then(Rule::quota);
        let bucket = match rule.zip(quota) {
            Some((rule, quota)) => rule.bucket(identity, quota),
            None => Bucket::new(&order.limit, identity, Quota::per_second(0)),
        };
        let bucket = bucket.in_field("limit")?;
        Ok(Self {
            hits_asked_for: rule.and_then(|rule| rule.hits_asked_for(&bucket)),
            bucket,
            digest: limiter.digest(&identity),
            is_shadow: rule.is_some_and(Rule::is_shadow),
            is_quota_known: quota.is_some(),
            has_rules_by_name: false,
        })
    }

    /// For what reads or writes the bucket itself.
    pub(super) fn require_quota(&self) -> Result<(), Problem> {
        let cause = "this needs the client's quota: give --config with the limit, or --rules, and CLIENT if rules share the name. An own-limit has its quota only in its calls";
        if self.is_quota_known { Ok(()) } else { Err(Problem::of("digest", cause)) }
    }

    pub(super) fn has(&self, rule: &FleetRule) -> bool {
        rule.digest() == self.digest
            && (rule.limit() == self.bucket.name() || !self.has_rules_by_name)
    }

    /// One that only says what it is about.
    pub(super) fn report(&self) -> Report {
        let name = self.bucket.name();
        // A name that no config has may be a key in the wrong place.
        let limit = without_secrets(name, if self.is_quota_known { "" } else { name });
        Report {
            limit,
            client: self.digest.clone(),
            digest: self.digest.clone(),
            ..Report::default()
        }
    }
}

fn of_digest(digest: &str) -> Result<Identity, Problem> {
    Identity::from_digest(digest.trim()).in_field("digest")
}
