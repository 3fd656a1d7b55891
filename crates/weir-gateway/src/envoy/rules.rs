//! Putting rules in force, from files or from an xDS server.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use arc_swap::ArcSwap;
use metrics::counter;
use tokio::{signal::unix::Signal, sync::Notify, time::timeout};
use tower_weir::{Fallback, Limiter};
use weir_envoy::{EnvoyService, Rule, Rules};

use super::hits::Hits;
use crate::{
    actions::{fleet::Fleet, limits::Limits},
    admin::{LimitRow, Loaded, Status},
    config::envoy::{EnvoyConfig, variables},
    logging::{DenialLog, Sampler},
    reload::{self, Reload, Reloaded, Snapshot, Watched},
    xds,
};

/// How long an instance that may start without rules waits for them, so that it seldom has to.
const FIRST_RULES: Duration = Duration::from_secs(2);

/// The service, and all that changes with its rules.
#[derive(Clone)]
pub(super) struct LiveRules {
    pub(super) config: Arc<EnvoyConfig>,
    pub(super) limiter: Limiter,
    pub(super) service: EnvoyService,
    pub(super) status: Status,
    records: Arc<ArcSwap<Records>>,
    counts_hits: bool,
    may_start_empty: bool,
    /// An empty set from the server does not end the wait.
    needs_a_domain: bool,
}

/// Where decisions are noted.
struct Records {
    denials: DenialLog,
    hits: Hits,
}

impl Records {
    fn of(rules: &Rules, limiter: &Limiter, counts_hits: bool) -> Arc<Self> {
        let denials = DenialLog::new(limiter.clone(), rules.iter().map(Rule::limit));
        Arc::new(Self {
            denials,
            hits: if counts_hits { Hits::of(rules) } else { Hits::default() },
        })
    }
}

impl LiveRules {
    /// With the files' rules, or with none yet under xDS.
    pub(super) fn new(config: EnvoyConfig) -> Result<Self> {
        let (limiter, may_start_empty) =
            (config.common.limiter()?, variables::may_start_without_rules()?);
        let rules = match &config.xds {
            Some(server) => xds::check(server).and(Ok(Rules::parse([], &config.options)?))?,
            None => first_files(&config, may_start_empty)?,
        };
        // Its first rules may come when Redis is away.
        if config.options.fallback == Some(Fallback::Split) {
            limiter.count_instances();
        }
        let counts_hits = variables::wants_prometheus()?;
        let records = Arc::new(ArcSwap::new(Records::of(&rules, &limiter, counts_hits)));
        let (current, refusals) = (records.clone(), Sampler::default());
        let refused = counter!("weir_envoy_refused_calls_total");
        let service = EnvoyService::new(limiter.clone(), rules)
            .on_decision(move |rule, decision| {
                if counts_hits || !decision.is_allowed() {
                    let records = current.load();
                    records.denials.record(decision);
                    records.hits.record(rule, decision);
                }
            })
            .on_refusal(move |cause| {
                refused.increment(1);
                if let Some(skipped) = refusals.sample() {
                    tracing::warn!(cause, skipped, "refused a call");
                }
            });
        let status = Status::new(in_force(&config, &limiter, service.rules()));
        Ok(Self {
            config: config.into(),
            limiter,
            service,
            status,
            records,
            counts_hits,
            may_start_empty,
            needs_a_domain: variables::needs_a_domain()?,
        })
    }

    /// Keeps the rules up to date in the background. It returns once the service may take calls.
    /// `loaded` is how the files stood before they were read.
    pub(super) async fn follow(&self, loaded: Snapshot, hangups: Signal) {
        let files = self.config.xds.is_none().then(|| Watched::Rules(self.config.rules.clone()));
        tokio::spawn(reload::watch(files, loaded, hangups, self.status.clone(), self.clone()));
        let Some(server) = &self.config.xds else { return };

        let (live, arrived) = (self.clone(), Arc::new(Notify::new()));
        let arrival = arrived.clone();
        tokio::spawn(xds::follow(server.clone(), move |rules| {
            let applied = rules.map(|rules| live.apply(rules));
            let is_accepted = applied.is_ok();
            reload::report(applied.map_err(Into::into), &live.status);
            if is_accepted && (live.status.limits() > 0 || !live.needs_a_domain) {
                arrival.notify_one();
            }
        }));
        if timeout(FIRST_RULES, arrived.notified()).await.is_ok() {
            return;
        }
        let (server, node) = (&server.server, &server.subscription.node_id);
        if self.may_start_empty {
            tracing::warn!(%server, node, "nothing is limited until the xDS server sends rules");
        } else {
            tracing::warn!(%server, node, "waiting for the xDS server to send rules");
            arrived.notified().await;
        }
    }
}

impl Reload for LiveRules {
    type Next = Rules;

    fn load(&self) -> Result<Rules> {
        let rules = self.config.load_rules()?;
        ensure!(
            rules.iter().next().is_some() || self.status.limits() == 0,
            "no rule file is left; to lift every limit, keep one with only a domain"
        );
        Ok(rules)
    }

    fn apply(&self, rules: Rules) -> Reloaded {
        self.records.store(Records::of(&rules, &self.limiter, self.counts_hits));
        self.service.replace(rules);
        let loaded = in_force(&self.config, &self.limiter, self.service.rules());
        Reloaded { loaded, needs_restart: Vec::new() }
    }
}

fn first_files(config: &EnvoyConfig, may_be_none: bool) -> Result<Rules> {
    let (rules, path) = (config.load_rules()?, config.rules.display());
    if rules.iter().next().is_none() {
        ensure!(
            may_be_none,
            "{path} has no rule file; to start without one, set FORCE_START_WITHOUT_INITIAL_CONFIG"
        );
        tracing::warn!(rules = %path, "there is no rule file, so nothing is limited");
    }
    Ok(rules)
}

fn in_force(config: &EnvoyConfig, limiter: &Limiter, rules: Arc<Rules>) -> Loaded {
    let mut names = BTreeSet::new();
    let rows = rules.iter().filter(|rule| names.insert(rule.limit())).map(LimitRow::of_rule);
    let limits = rows.collect();
    let fleet = Fleet {
        limiter: limiter.clone(),
        limits: Limits::Envoy(rules),
        shows_clients: false,
        outsider: None,
    };
    Loaded { limits, fleet, tokens: config.common.admin_tokens.clone(), jwt_keys: None }
}
