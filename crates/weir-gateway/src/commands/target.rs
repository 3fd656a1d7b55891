//! Finding the bucket that a command's `LIMIT` and `CLIENT` mean.

use anyhow::{Context, Result, ensure};
use tower_weir::{Bucket, Identity, Limiter, Policy, Quota};
use weir_envoy::{Rule, Rules};

use crate::{cli::ClientArgs, config::Config};

/// One client under one limit.
pub(super) struct Target {
    /// With the quota that the config gives the client.
    pub(super) bucket: Bucket,
    /// The second count of an Envoy descriptor.
    pub(super) hits_asked_for: Option<Bucket>,
    pub(super) digest: String,
    pub(super) is_shadow: bool,
    /// A config or a rule file has its name.
    pub(super) is_limit_known: bool,
    /// If not, the bucket's is a stand-in that nothing is stored under.
    pub(super) is_quota_known: bool,
    /// The config's, unless the limit is the Envoy service's.
    pub(super) policy: Option<Policy>,
}

impl Target {
    pub(super) fn in_config(config: &Config, limiter: &Limiter, args: &ClientArgs) -> Result<Self> {
        let (policy, limit) = (&config.policy, args.limit.as_str());
        let identity = match &args.digest {
            // One that the config names has a quota of its own.
            Some(digest) => {
                let unknown = Identity::from_digest(digest.trim()).context("--digest")?;
                let is_it = |client: &Identity| limiter.digest(client) == digest.trim();
                policy.clients(limit)?.into_iter().find(is_it).unwrap_or(unknown)
            }
            None => {
                let words: Vec<&str> = args.identity.iter().map(String::as_str).collect();
                policy.identity(limit, &words)?
            }
        };
        let built = config.build_policy()?;
        Ok(Self {
            bucket: built.bucket(limit, identity).context("the limit is unknown")?,
            hits_asked_for: None,
            digest: limiter.digest(&identity),
            is_shadow: policy
                .limits()
                .iter()
                .any(|other| other.name() == limit && other.is_shadow()),
            is_limit_known: true,
            is_quota_known: true,
            policy: Some(built),
        })
    }

    pub(super) fn in_rules(rules: &Rules, limiter: &Limiter, args: &ClientArgs) -> Result<Self> {
        let namesakes: Vec<&Rule> =
            rules.iter().filter(|rule| rule.limit() == args.limit).collect();
        let first = namesakes
            .first()
            .context("no rule has that LIMIT; `top` and `check` list the names")?;
        let Some(digest) = &args.digest else {
            ensure!(
                first.quota().is_some(),
                "give a client of an own-limit as --digest, which `top` shows"
            );
            let entries =
                args.identity.iter().map(|word| word.split_once('=')).collect::<Option<Vec<_>>>();
            let entries = entries
                .context("give CLIENT as KEY=VALUE, once for each entry of the descriptor")?;
            let found = rules.find(&args.limit, &entries);
            let (rule, identity) = found.with_context(|| format!("those entries do not lead to the rule at {}; give them all, in order and with spaces between, or give --digest", first.origin()))?;
            return Self::of(args, limiter, identity, Some(rule));
        };
        let are_alike = namesakes.iter().all(|rule| rule.quota() == first.quota());
        Self::of(
            args,
            limiter,
            Identity::from_digest(digest.trim()).context("--digest")?,
            are_alike.then_some(first),
        )
    }

    /// With neither limits nor rules at hand.
    pub(super) fn by_digest(limiter: &Limiter, args: &ClientArgs) -> Result<Self> {
        let digest = args
            .digest
            .as_deref()
            .context("give --config with the limits, or --rules, or else --digest")?;
        let identity = Identity::from_digest(digest.trim()).context("--digest")?;
        Ok(Self { is_limit_known: false, ..Self::of(args, limiter, identity, None)? })
    }

    fn of(
        args: &ClientArgs,
        limiter: &Limiter,
        identity: Identity,
        rule: Option<&Rule>,
    ) -> Result<Self> {
        let quota = rule.and_then(Rule::quota);
        let bucket = match rule.zip(quota) {
            Some((rule, quota)) => rule.bucket(identity, quota)?,
            None => Bucket::new(&args.limit, identity, Quota::per_second(0))?,
        };
        Ok(Self {
            hits_asked_for: rule.and_then(|rule| rule.hits_asked_for(&bucket)),
            bucket,
            digest: limiter.digest(&identity),
            is_shadow: rule.is_some_and(Rule::is_shadow),
            is_limit_known: true,
            is_quota_known: quota.is_some(),
            policy: None,
        })
    }

    /// For the commands that read or write the bucket itself.
    pub(super) fn require_quota(&self) -> Result<()> {
        ensure!(
            self.is_quota_known,
            "this needs the client's quota: give --config with the limit, or --rules, and CLIENT if rules share the name. An own-limit has its quota only in its calls"
        );
        Ok(())
    }

    /// The first lines of a report.
    pub(super) fn heading(&self) -> String {
        let name = self.bucket.name();
        // A name that no config has may be a key in the wrong place.
        let given = if self.is_quota_known { "" } else { name };
        format!("limit: {}\nclient: {}\n", tower_weir::without_secrets(name, given), self.digest)
    }
}
