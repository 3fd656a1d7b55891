//! One rule's limit.

use std::{
    fmt::Write,
    sync::{OnceLock, atomic::AtomicBool},
};

use sha2::{Digest, Sha256};
use tower_weir::{Bucket, ConfigError, Fallback, Identity, Quota};

use crate::{Options, proto::Unit};

/// The longest name that a [`Bucket`] takes.
const MAX_NAME: usize = 64;
const HASH_BYTES: usize = 4;
/// A domain and two keys.
pub(super) const PATH_LENGTH: usize = 3;
/// The highest rate that a [`Quota`] takes.
const MAX_A_SECOND: u64 = 1_000_000_000;

/// What every descriptor's count is stored under, whatever its rule is named.
const COUNT: &str = "descriptor";
/// The same for its [hits asked for](Rule::hits_asked_for).
const HITS_ASKED_FOR: &str = "descriptor.asked";

/// A descriptor that has a limit.
#[derive(Debug)]
pub struct Rule {
    pub(crate) limit: String,
    pub(crate) allowance: Allowance,
    pub(crate) fallback: Fallback,
    pub(super) path: Vec<String>,
    /// As the file has it. It may be empty.
    pub(crate) name: String,
    pub(crate) replaces: Vec<String>,
    pub(crate) is_shadow: bool,
    /// `SHADOW_MODE` is set.
    pub(crate) is_overruled: bool,
    pub(crate) is_quota: bool,
    pub(crate) metadata: Option<prost_types::Struct>,
    pub(crate) origin: String,
    /// A call with no hits has been seen, so that even one hit may be a charge.
    pub(crate) is_checked_with_no_hits: AtomicBool,
    pub(super) count: Template,
    pub(super) hits_asked_for: Template,
}

/// A bucket that others are copied from, so that its names are checked and looked up only once.
#[derive(Debug, Default)]
pub(super) struct Template(OnceLock<Bucket>);

impl Template {
    fn bucket(
        &self,
        identity: Identity,
        quota: Quota,
        new: impl FnOnce() -> Result<Bucket, ConfigError>,
    ) -> Result<Bucket, ConfigError> {
        let template = match self.0.get() {
            Some(template) => template,
            None => new().map(|template| self.0.get_or_init(|| template))?,
        };
        template.clone().with_identity(identity).with_quota(quota)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Allowance {
    Fixed(Quota),
    Unlimited,
    FromTheCall,
}

impl Rule {
    /// What stands for the limits that a domain's descriptors bring with them.
    pub(super) fn for_own_limits(domain: &str, origin: String, options: &Options) -> Self {
        Self {
            limit: limit_name(&format!("{domain}.own-limit"), None),
            allowance: Allowance::FromTheCall,
            fallback: options.fallback.unwrap_or(Fallback::Local),
            path: vec![domain.to_owned(), "own-limit".to_owned()],
            name: String::new(),
            replaces: Vec::new(),
            is_shadow: false,
            is_overruled: options.shadow_mode,
            is_quota: false,
            metadata: None,
            origin,
            is_checked_with_no_hits: AtomicBool::new(false),
            count: Template::default(),
            hits_asked_for: Template::default(),
        }
    }

    /// What its overrides, metrics and log lines are named: the rule's `name`, or else its domain
    /// and keys, with a hash in place of any values. Rules may share one.
    pub fn limit(&self) -> &str {
        &self.limit
    }

    /// `None` for `DOMAIN.own-limit`, which stands for the limits that descriptors bring with them.
    pub fn quota(&self) -> Option<Quota> {
        match self.allowance {
            Allowance::Fixed(quota) => Some(quota),
            Allowance::Unlimited | Allowance::FromTheCall => None,
        }
    }

    /// Whether it only reports, by its own `shadow_mode` or that of the options.
    pub fn is_shadow(&self) -> bool {
        self.is_shadow || self.is_overruled
    }

    /// Its domain and its first two keys, by which envoyproxy/ratelimit labels metrics. A value may be
    /// a secret, so it is there, as `KEY_VALUE`, only if it repeats its key, as Envoy Gateway's do.
    pub fn path(&self) -> &[String] {
        &self.path
    }

    /// Its file and line, or its xDS resource and the number of its descriptor.
    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The bucket of a descriptor that falls under this rule, with this quota. Its count belongs
    /// to the descriptor, and so stays when another rule takes that over.
    ///
    /// # Errors
    ///
    /// If the quota is out of range.
    pub fn bucket(&self, identity: Identity, quota: Quota) -> Result<Bucket, ConfigError> {
        self.count.bucket(identity, quota, || match self.allowance {
            Allowance::FromTheCall => self.new_bucket(quota),
            _ => self.new_bucket(quota)?.stored_as(COUNT),
        })
    }

    /// A second count beside a descriptor's [`bucket`](Self::bucket), if that one forgets denied
    /// hits. Envoy does not mark a charge that it makes after the response, so this one keeps
    /// the hits that did not fit too. It denies only calls with no hits.
    pub fn hits_asked_for(&self, bucket: &Bucket) -> Option<Bucket> {
        let quota = self.quota().filter(|quota| !quota.is_counter())?;
        let new = || self.new_bucket(quota)?.stored_as(HITS_ASKED_FOR);
        self.hits_asked_for.bucket(bucket.identity(), quota, new).ok()
    }

    fn new_bucket(&self, quota: Quota) -> Result<Bucket, ConfigError> {
        Ok(Bucket::new(&self.limit, Identity::global(), quota)?.fallback(self.fallback))
    }
}

/// The fixed window that `requests_per_unit` in so many `units` means.
pub(crate) fn counter(requests: u32, unit: Unit, units: u32, options: &Options) -> Option<Quota> {
    let quota = match unit {
        Unit::Month if options.calendar_months && units == 1 => Quota::per_month(requests.into()),
        Unit::Month if options.calendar_months => {
            format!("{requests}/{units}months").parse().ok()?
        }
        Unit::Second if units == 1 => Quota::per_second(u64::from(requests).min(MAX_A_SECOND)),
        _ => Quota::new(requests.into(), unit.period()?.checked_mul(units)?),
    };
    Some(quota.counter())
}

/// `wanted` if it can name a bucket. Otherwise as much of it as can, and a hash that tells it
/// from others. `secret` tells it from others too, and goes only into the hash.
pub(super) fn limit_name(wanted: &str, secret: Option<&str>) -> String {
    let fits = |letter: char| letter.is_ascii_alphanumeric() || "-_.:".contains(letter);
    if secret.is_none() && wanted.len() <= MAX_NAME && wanted.chars().all(fits) {
        return wanted.to_owned();
    }
    let letters = wanted.chars().map(|letter| if fits(letter) { letter } else { '_' });
    let mut name: String = letters.take(MAX_NAME - 1 - 2 * HASH_BYTES).chain(['-']).collect();
    let hash =
        Sha256::new().chain_update(wanted).chain_update(secret.unwrap_or_default()).finalize();
    for byte in &hash[..HASH_BYTES] {
        let _ = write!(name, "{byte:02x}");
    }
    name
}
