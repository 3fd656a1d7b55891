//! One client's bucket under one limit.

use std::{str::FromStr, sync::Arc};

use super::{identity::Identity, usage::tracking::Tracking};
use crate::{ConfigError, bucket::Quota, store::Name};

/// What decides while Redis does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fallback {
    /// A bucket in this process with the whole quota, carrying on from the last
    /// level it saw. A fleet of N admits up to N times the quota. The default.
    Local,
    /// The same with this instance's share of the quota, but room for at least
    /// one request. The default for the global identity.
    Split,
    /// Everything is allowed.
    Allow,
    /// Everything is denied: 503 over HTTP.
    Deny,
}

impl Fallback {
    pub(crate) fn default_for(identity: &Identity) -> Self {
        if identity.is_global() { Self::Split } else { Self::Local }
    }
}

/// A variant's name, in any case.
impl FromStr for Fallback {
    type Err = ConfigError;

    fn from_str(name: &str) -> Result<Self, ConfigError> {
        match name.to_ascii_lowercase().as_str() {
            "local" => Ok(Self::Local),
            "split" => Ok(Self::Split),
            "allow" => Ok(Self::Allow),
            "deny" => Ok(Self::Deny),
            _ => Err(ConfigError::new(format!(
                "unknown fallback {name:?}; use local, split, allow or deny"
            ))),
        }
    }
}

/// Names a bucket and says how it refills.
///
/// The name and the identity find it, so every instance, layer and handler that
/// uses the same two shares its tokens. The quota may change from call to call.
#[derive(Clone, Debug)]
pub struct Bucket {
    pub(crate) name: Name,
    pub(crate) identity: Identity,
    pub(crate) quota: Quota,
    pub(crate) fallback: Fallback,
    pub(crate) overdraft: u32,
    pub(crate) tracking: Option<Arc<Tracking>>,
}

impl Bucket {
    /// # Errors
    ///
    /// If the quota is outside its [range](Quota#range), or the name is not 1
    /// to 64 ASCII letters, digits, `-`, `_`, `.` or `:`.
    pub fn new(name: &str, identity: Identity, quota: Quota) -> Result<Self, ConfigError> {
        let (name, fallback) = (Name::new(name)?, Fallback::default_for(&identity));
        Self { name, identity, quota, fallback, overdraft: 0, tracking: None }.with_quota(quota)
    }

    /// The same bucket under another quota, as for an [override](crate::Limiter::set_override).
    ///
    /// # Errors
    ///
    /// If the quota is outside its [range](Quota#range).
    pub fn with_quota(self, quota: Quota) -> Result<Self, ConfigError> {
        quota.validate().map_err(|error| error.within(format_args!("bucket {:?}", self.name)))?;
        Ok(Self { quota, ..self })
    }

    /// Another client's bucket under the same limit, with no look-up of the name.
    #[doc(hidden)]
    #[must_use]
    pub fn with_identity(self, identity: Identity) -> Self {
        Self { identity, ..self }
    }

    /// Sets what decides while Redis does not.
    #[must_use]
    pub fn fallback(mut self, fallback: Fallback) -> Self {
        self.fallback = fallback;
        self
    }

    /// Lets this instance admit up to `tokens` that Redis has not confirmed, with no wait for it.
    /// [`Limit::overdraft`](crate::Limit::overdraft) says what that costs. It does nothing for a
    /// concurrent quota, or without Redis.
    ///
    /// ```no_run
    /// use tower_weir::{Bucket, Identity, Limiter, Quota, Source};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_weir::ConfigError> {
    /// let limiter = Limiter::redis("redis://127.0.0.1:6379")?;
    /// let api = Bucket::new("api", Identity::new("ada"), Quota::per_minute(600))?.overdraft(20);
    /// assert_eq!(limiter.check(&api, 1).await.source(), Source::Overdraft);
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn overdraft(mut self, tokens: u64) -> Self {
        self.overdraft = tokens.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Keeps its count under this name, so that the limit can be renamed. For the same reason it
    /// goes by an override or a block that its client has under any other limit. So it is for
    /// identities that only one limit covers at a time. Headers and metrics have the limit's name.
    ///
    /// # Errors
    ///
    /// If that could not be a limit's name.
    #[doc(hidden)]
    pub fn stored_as(self, name: &str) -> Result<Self, ConfigError> {
        Name::check(name)?;
        Ok(Self { name: Name::stored_as(self.name.as_str(), name), ..self })
    }

    /// The limit's name.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Whose it is.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// How it refills.
    pub fn quota(&self) -> Quota {
        self.quota
    }

    /// Whether there is a level to charge or pause: it is a rate, and not one of 0.
    pub(super) fn has_tokens(&self) -> bool {
        self.quota.tokens > 0 && !self.quota.is_concurrent()
    }
}
