//! What the commands that talk to Redis share: the way to it, and finding a client's bucket.

use anyhow::{Context, Result, ensure};
use tokio::runtime::{Builder, Runtime};
use tower_weir::{Bucket, DeniedClient, Identity, Limiter, StoreError};

use crate::{
    cli::{ClientArgs, FleetArgs},
    config::{Config, Flags},
    failure::Failure,
};

/// The gateways' Redis, as their config describes it.
pub(super) struct Fleet {
    pub(super) limiter: Limiter,
    config: Config,
    runtime: Runtime,
}

/// One client under one limit.
pub(super) struct Target {
    /// With the quota that the config gives the client.
    pub(super) bucket: Bucket,
    pub(super) digest: String,
    pub(super) is_shadow: bool,
}

impl Fleet {
    pub(super) fn of(args: &FleetArgs) -> Result<Self, Failure> {
        let config = load(args).map_err(Failure::Input)?;
        let limiter = config.limiter().map_err(Failure::Input)?;
        let runtime = Builder::new_current_thread().enable_all().build();
        Ok(Self {
            limiter,
            config,
            runtime: runtime.map_err(|error| Failure::Runtime(error.into()))?,
        })
    }

    pub(super) fn with_target(args: &ClientArgs) -> Result<(Self, Target), Failure> {
        let fleet = Self::of(&args.fleet)?;
        fleet.refuse_rows_of_top(&args.identity).map_err(Failure::Input)?;
        let target = fleet.find(args).map_err(Failure::Input)?;
        Ok((fleet, target))
    }

    pub(super) fn ask<T>(
        &self,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, Failure> {
        self.runtime.block_on(call).context("Redis").map_err(Failure::Runtime)
    }

    pub(super) fn shows_clients(&self) -> bool {
        self.config.policy.shows_clients()
    }

    /// Where the command looked, for when it finds nothing.
    pub(super) fn note_of_prefix(&self) -> String {
        let prefix = self.config.redis.as_ref().map(|redis| redis.prefix()).unwrap_or_default();
        format!("note: this looked under the prefix {prefix:?}, which must be the gateways'.\n")
    }

    /// What `top` shows of a client would be taken for a key that nobody has.
    fn refuse_rows_of_top(&self, words: &[String]) -> Result<()> {
        let [word] = words else { return Ok(()) };
        if !word.starts_with("...") && Identity::from_digest(word).is_err() {
            return Ok(());
        }
        let top = self.ask(self.limiter.most_denied()).unwrap_or_default();
        let shows_it = |row: &DeniedClient| row.digest() == word || row.client() == Some(word);
        ensure!(
            !top.iter().any(shows_it),
            "that is from a row of `top`; give its DIGEST after --digest"
        );
        Ok(())
    }

    fn find(&self, args: &ClientArgs) -> Result<Target> {
        let (policy, limit) = (&self.config.policy, args.limit.as_str());
        let identity = match &args.digest {
            // One that the config names has a quota of its own.
            Some(digest) => {
                let unknown = Identity::from_digest(digest.trim()).context("--digest")?;
                let is_it = |client: &Identity| self.limiter.digest(client) == digest.trim();
                policy.clients(limit)?.into_iter().find(is_it).unwrap_or(unknown)
            }
            None => {
                let words: Vec<&str> = args.identity.iter().map(String::as_str).collect();
                policy.identity(limit, &words)?
            }
        };
        let bucket = self.config.build_policy()?.bucket(limit, identity);
        Ok(Target {
            bucket: bucket.context("the limit is unknown")?,
            digest: self.limiter.digest(&identity),
            is_shadow: policy
                .limits()
                .iter()
                .any(|other| other.name() == limit && other.is_shadow()),
        })
    }
}

impl Target {
    /// The first lines of a report.
    pub(super) fn heading(&self) -> String {
        format!("limit: {}\nclient: {}\n", self.bucket.name(), self.digest)
    }
}

fn load(args: &FleetArgs) -> Result<Config> {
    let config = Config::load(&Flags {
        config: Some(args.config.clone()),
        redis: args.redis.clone(),
        prefix: args.prefix.clone(),
        ..Flags::default()
    })?;
    ensure!(
        config.redis.is_some(),
        "the config has no Redis, so its buckets are inside the running gateway"
    );
    Ok(config)
}
