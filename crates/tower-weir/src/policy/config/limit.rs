//! One `[[limit]]`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use http::Method;
use serde::{Deserialize, Serialize};

use super::{
    class::ClassConfig,
    clients::{Override, PlanConfig},
    identity::{KeyPart, identity, words},
    quota::{Anchor, QuotaKeys, Rate, Refill},
    scope::{ScopeKeys, hide_secrets},
    text::{List, Text},
    values::{
        FallbackConfig, Host, LongSpan, MeterConfig, Mode, Network, OnMissingConfig, PathPrefix,
        Statuses, TimeSpan,
    },
};
use crate::{
    ConfigError, Fallback, Identity, Limit, OnMissing, Quota,
    bucket::Zone,
    key,
    limiter::{USUAL_OUTPUT, tracking::USUAL_DAYS},
    policy::{CostSource, plans::PlanSource},
};

/// A client that a config lists, and its name if it has one.
pub type ListedClient = (Identity, Option<Arc<str>>);

/// One limit.
#[derive(Clone, Deserialize, Serialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schemars-1", schemars(transform = super::schema::needs_a_quota))]
#[serde(deny_unknown_fields)]
pub struct LimitConfig {
    /// 1 to 64 letters, digits and `-_.:`. Clients see it, and limits of one name share their buckets.
    name: String,
    /// A count and a period, such as 10/s, 5/15min or 1000/month.
    rate: Option<Text<Rate>>,
    /// The size of the bucket. By default the count of the rate.
    burst: Option<u64>,
    /// Whether tokens come back all the time, or as each window starts.
    refill: Option<Text<Refill>>,
    /// The date that windows start from.
    anchor: Option<Anchor>,
    /// The zone whose midnight windows start at.
    timezone: Option<Text<Zone>>,
    /// The most requests in flight, in place of a rate.
    concurrent: Option<u64>,
    /// How long a crashed instance's places stay taken.
    lease: Option<Text<TimeSpan>>,
    /// What tells clients apart. A list gives a bucket to each combination.
    key: Option<List<Text<KeyPart>>>,
    /// What becomes of a request without the key.
    on_missing: Option<Text<OnMissingConfig>>,
    /// Covers only these hosts. `*.example.com` stands for all below it.
    hosts: Option<List<Text<Host>>>,
    /// Covers only these paths, and all below them.
    paths: Option<List<Text<PathPrefix>>>,
    /// Leaves out these paths, and all below them.
    except_paths: Option<List<Text<PathPrefix>>>,
    /// Covers only these methods. GET includes HEAD.
    methods: Option<List<Text<Method>>>,
    /// Covers only clients in these networks.
    ips: Option<List<Text<Network>>>,
    /// Covers only requests whose headers each match their glob, or one of a list, in any case.
    when: Option<BTreeMap<String, List<String>>>,
    /// Covers only calls to models whose names match one of these globs, in any case.
    models: Option<List<String>>,
    /// The tokens that a request takes. With a meter, the output to expect of a call that has no cap.
    cost: Option<u64>,
    /// Counts the tokens or the price of calls to language models.
    meter: Option<Text<MeterConfig>>,
    /// Makes the cost an estimate, and has the true one read from `header:NAME`, `json:POINTER`, or a sum of
    /// those with +. Of a list, the first that a response has counts.
    settle_from: Option<List<Text<CostSource>>>,
    /// Keeps each client's requests and settled use, by day and by model.
    usage: Option<bool>,
    /// How long usage is kept. 100 days by default.
    usage_days: Option<u16>,
    /// The percents of a client's quota at which to alert, once in each window.
    alert_at: Option<Vec<u16>>,
    /// The key is no secret, so it names the client in usage and alerts.
    key_is_public: Option<bool>,
    /// A shadow counts and reports, and never denies.
    mode: Option<Text<Mode>>,
    /// What decides while Redis does not.
    fallback: Option<Text<FallbackConfig>>,
    /// How long a request may wait its turn, in place of a denial.
    max_wait: Option<Text<TimeSpan>>,
    /// Shares the limit fairly between the clients that this key tells apart.
    fair_by: Option<List<Text<KeyPart>>>,
    adapt: Option<AdaptConfig>,
    /// The most tokens of one bucket that an instance admits ahead of Redis. With 0 it is exact.
    overdraft: Option<u64>,
    ban: Option<BanConfig>,
    /// The statuses that give the tokens back, such as 503 or 2xx.
    #[serde(default)]
    refund_on: List<Text<Statuses>>,
    /// The header in which a trusted proxy names a request's plan, or the claim of its token that does.
    plan_from: Option<Text<PlanSource>>,
    /// Single clients' own quotas.
    overrides: Option<BTreeMap<String, Override>>,
    /// Named quotas.
    plans: Option<BTreeMap<String, PlanConfig>>,
    /// Who goes first when the limit is short.
    #[serde(rename = "class")]
    classes: Option<Vec<ClassConfig>>,
}

/// Lowers the places of a concurrent limit while the backend is slow or overloaded.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { latency = \"200ms\" }")]
struct AdaptConfig {
    /// How long a response's headers may take.
    latency: Text<TimeSpan>,
    /// The fewest places. 1 by default.
    min: Option<u64>,
}

/// Shuts out a client that the fleet has denied too often.
#[derive(Clone, Copy, Deserialize, Serialize)]
#[cfg_attr(feature = "schemars-1", derive(schemars::JsonSchema))]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { after = 10, within = \"1min\", for = \"15min\" }"
)]
struct BanConfig {
    /// How many denials earn the ban.
    after: u32,
    /// The time in which they count.
    within: Text<LongSpan>,
    /// How long the ban lasts.
    #[serde(rename = "for")]
    duration: Text<LongSpan>,
}

impl LimitConfig {
    /// The limit's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether its mode is `shadow`.
    pub fn is_shadow(&self) -> bool {
        self.mode == Some(Text(Mode::Shadow))
    }

    /// Its key, with commas between the parts.
    #[doc(hidden)]
    pub fn key_name(&self) -> String {
        to_key(self.key().iter()).name()
    }

    /// `local`, `split`, `allow` or `deny`.
    #[doc(hidden)]
    pub fn fallback_name(&self) -> String {
        self.fallback().to_string()
    }

    /// Those of its classes, in order.
    #[doc(hidden)]
    pub fn class_names(&self) -> Vec<&str> {
        self.classes.iter().flatten().map(|class| class.name.as_str()).collect()
    }

    /// Whether it sets `adapt`.
    #[doc(hidden)]
    pub fn adapts(&self) -> bool {
        self.adapt.is_some()
    }

    /// The plans among which a request chooses through `plan_from`, with their quotas.
    #[doc(hidden)]
    pub fn plans_by_request(&self) -> Vec<(&str, Quota)> {
        let plans = self.plans.iter().flatten().filter(|_| self.plan_from.is_some());
        plans
            .filter_map(|(name, plan)| Some((name.as_str(), plan.quota(self.quota_keys()).ok()?)))
            .collect()
    }

    fn fallback(&self) -> Text<FallbackConfig> {
        let is_global = self.key() == [KeyPart::Global];
        self.fallback.unwrap_or(Text(if is_global {
            FallbackConfig::Split
        } else {
            FallbackConfig::Local
        }))
    }

    fn key(&self) -> Vec<KeyPart> {
        self.key
            .as_ref()
            .map_or(vec![KeyPart::Ip], |key| key.iter().map(|part| part.0.clone()).collect())
    }

    fn quota_keys(&self) -> QuotaKeys {
        let Self { rate, burst, refill, anchor, timezone, concurrent, lease, .. } = *self;
        let is_money = self.meter == Some(Text(MeterConfig::Price));
        QuotaKeys { rate, burst, refill, anchor, timezone, concurrent, lease, is_money }
    }

    fn quota(&self) -> Result<Quota, ConfigError> {
        let quota = self.quota_keys().to_quota()?;
        if quota.is_windowed() && self.refill == Some(Text(Refill::Smooth)) {
            let cause =
                "refill cannot be smooth: months, an anchor and a time zone are always windowed";
            return Err(ConfigError::new(cause));
        }
        Ok(quota)
    }

    pub(super) fn identity(
        &self,
        words: &[&str],
        ipv6_prefix: u8,
    ) -> Result<Identity, ConfigError> {
        let key = self.key();
        match words {
            [client] if key.len() > 1 => identity(&key, &self::words(&key, client), ipv6_prefix),
            _ => identity(&key, words, ipv6_prefix),
        }
    }

    pub(super) fn clients(&self, ipv6_prefix: u8) -> Result<Vec<ListedClient>, ConfigError> {
        let with_names = Self { usage: Some(true), ..self.clone() };
        let Limit { overrides, plans, usage, .. } = with_names.to_limit(ipv6_prefix)?;
        let names: HashMap<_, _> = usage.names.into_iter().collect();
        let all = overrides.into_keys().chain(plans.into_iter().flat_map(|plan| plan.clients));
        Ok(all.map(|client| (client, names.get(&client).cloned())).collect())
    }

    pub(super) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.plans.iter().flat_map(BTreeMap::values).flat_map(|plan| &plan.clients)
    }

    pub(super) fn files_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        self.plans.iter_mut().flat_map(BTreeMap::values_mut).flat_map(|plan| &mut plan.clients)
    }

    pub(super) fn to_limit(&self, ipv6_prefix: u8) -> Result<Limit, ConfigError> {
        let Self { hosts, paths, except_paths, methods, ips, when, models, .. } = self;
        let scope = ScopeKeys { hosts, paths, except_paths, methods, ips, when, models }.to_scope();
        let limit = self.with_sharing(self.with_metering(Limit { scope, ..self.unscoped()? }));
        self.with_plans(self.with_overrides(limit, ipv6_prefix)?, ipv6_prefix)
    }

    fn unscoped(&self) -> Result<Limit, ConfigError> {
        let statuses = self.refund_on.clone();
        let mut limit = Limit::new(&self.name, self.quota()?)
            .key(to_key(self.key().iter()))
            .on_missing(match self.on_missing.map(|word| word.0) {
                None | Some(OnMissingConfig::Ip) => OnMissing::Ip,
                Some(OnMissingConfig::Skip) => OnMissing::Skip,
                Some(OnMissingConfig::Reject) => OnMissing::Reject,
            })
            .cost(self.cost.unwrap_or(1))
            .shadow(self.is_shadow())
            .overdraft(self.overdraft.unwrap_or(0))
            .max_wait(self.max_wait.map_or(Duration::ZERO, Text::get));
        if let Some(Text(fallback)) = self.fallback {
            limit = limit.fallback(match fallback {
                FallbackConfig::Local => Fallback::Local,
                FallbackConfig::Split => Fallback::Split,
                FallbackConfig::Allow => Fallback::Allow,
                FallbackConfig::Deny => Fallback::Deny,
            });
        }
        if let Some(BanConfig { after, within, duration }) = self.ban {
            limit = limit.ban(after, within.0.0, duration.0.0);
        }
        if !statuses.is_empty() {
            limit = limit.refund_on(move |status| {
                statuses.iter().any(|set| set.0.0.contains(&status.as_u16()))
            });
        }
        Ok(limit)
    }

    fn with_metering(&self, mut limit: Limit) -> Limit {
        if let Some(Text(meter)) = self.meter {
            limit = limit.meter(meter.into());
        }
        if let Some(sources) = &self.settle_from {
            limit = limit.settle_from(sources.texts());
        }
        if let Some(days) = self.usage_days {
            limit = limit.usage_days(days);
        }
        limit
            .usage(self.usage.unwrap_or_default())
            .alert_at(self.alert_at.iter().flatten().copied())
            .key_is_public(self.key_is_public.unwrap_or_default())
    }

    fn with_sharing(&self, mut limit: Limit) -> Limit {
        if let Some(key) = &self.fair_by {
            limit = limit.fair_by(to_key(key.iter().map(|part| &part.0)));
        }
        if let Some(AdaptConfig { latency, min }) = self.adapt {
            limit = limit.adapt(latency.get(), min.unwrap_or(1));
        }
        self.classes.iter().flatten().map(ClassConfig::to_class).fold(limit, Limit::class)
    }

    fn with_plans(&self, mut limit: Limit, ipv6_prefix: u8) -> Result<Limit, ConfigError> {
        for (name, plan) in self.plans.iter().flatten() {
            let names = Some(&mut limit.usage.names)
                .filter(|_| self.usage == Some(true) || self.alert_at.is_some());
            let plan = plan.to_plan(name, self.quota_keys(), (&self.key(), ipv6_prefix), names);
            limit.plans.push(plan.map_err(|error| error.within(format_args!("plan {name:?}")))?);
        }
        limit.plan_from = self.plan_from.as_ref().map(|Text(source)| match source {
            PlanSource::Header(name) => name.to_string(),
            PlanSource::Claim(name) => format!("jwt:{name}"),
        });
        Ok(limit)
    }

    fn with_overrides(&self, mut limit: Limit, ipv6_prefix: u8) -> Result<Limit, ConfigError> {
        let (key, mut clients) = (self.key(), HashSet::new());
        for (client, own) in self.overrides.iter().flatten() {
            let quota =
                own.quota(self.quota_keys()).map_err(|error| error.within("an override"))?;
            let spelled = own.rate.map_or(quota, |Text(Rate(rate))| rate);
            let place =
                |error: ConfigError| error.within(format_args!("the override of {spelled}"));
            let identity = identity(&key, &words(&key, client), ipv6_prefix).map_err(place)?;
            if !clients.insert(identity) {
                return Err(place(ConfigError::new("another override names the same client")));
            }
            limit = limit.quota_for(identity, quota);
        }
        Ok(limit)
    }

    /// Spells out the defaults and hides the secrets. Only a hidden glob changes its meaning.
    pub(super) fn fill_defaults(&mut self) -> Result<(), ConfigError> {
        let (key, quota) = (self.key(), self.quota()?);
        if quota.is_concurrent() {
            self.lease = Some(Text(TimeSpan(quota.period())));
        } else {
            self.burst = burst_of(quota, self.burst);
            self.refill =
                Some(Text(if quota.is_windowed() { Refill::Window } else { Refill::Smooth }));
        }
        self.on_missing.get_or_insert(Text(OnMissingConfig::Ip));
        self.cost.get_or_insert(if self.meter.is_some() { USUAL_OUTPUT } else { 1 });
        self.usage_days = self.usage_days.or((self.usage == Some(true)).then_some(USUAL_DAYS));
        self.mode.get_or_insert(Text(Mode::Enforce));
        self.fallback = Some(self.fallback());
        self.max_wait.get_or_insert(Text(TimeSpan(Duration::ZERO)));
        let keys = self.quota_keys();
        for plan in self.plans.iter_mut().flat_map(BTreeMap::values_mut) {
            plan.burst = burst_of(plan.quota(keys)?, plan.burst);
        }
        let concealed = self.overrides.iter().flatten().map(|(client, own)| {
            let words = key.iter().zip(words(&key, client)).map(|(part, word)| part.conceal(word));
            let mut own = *own;
            own.burst = burst_of(own.quota(keys)?, own.burst);
            Ok((words.collect::<Vec<_>>().join(" "), own))
        });
        let concealed: BTreeMap<_, _> = concealed.collect::<Result<_, ConfigError>>()?;
        self.overrides = Some(concealed).filter(|overrides| !overrides.is_empty());
        hide_secrets(&mut self.when);
        self.classes.iter_mut().flatten().for_each(ClassConfig::fill_defaults);
        self.adapt.iter_mut().for_each(|adapt| _ = adapt.min.get_or_insert(1));
        self.key = Some(List(key.into_iter().map(Text).collect()));
        Ok(())
    }
}

/// What `burst` is to show. That of money may be no whole number, and then stays as it was `written`.
fn burst_of(quota: Quota, written: Option<u64>) -> Option<u64> {
    if quota.is_money() || quota.is_concurrent() { written } else { Some(quota.capacity()) }
}

fn to_key<'a>(parts: impl Iterator<Item = &'a KeyPart>) -> key::Key {
    let parts: Vec<_> = parts.map(KeyPart::to_key).collect();
    <[_; 1]>::try_from(parts).map_or_else(key::all, |[only]| only)
}

/// The name alone, since overrides may hold API keys.
impl fmt::Debug for LimitConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimitConfig").field("name", &self.name).finish_non_exhaustive()
    }
}
