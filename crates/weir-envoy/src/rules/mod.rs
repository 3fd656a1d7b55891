//! Rules: read as `yaml` or from an xDS `resource`, checked by their `fields`, and made by `reading` into a `tree`
//! for each domain, in which a call's descriptor finds its `rule`.

mod error;
mod fields;
mod files;
mod reading;
mod resource;
mod rule;
mod tree;
mod yaml;

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Once},
};

use bytes::Bytes;
use prost_types::Any;
use tower_weir::{Fallback, Identity};

use crate::{
    Options,
    proto::{Descriptor, Entry},
};
use error::Mistake;
pub use error::RulesError;
use fields::{Fields, OF_A_FILE};
use reading::{Reading, Trail};
pub(crate) use resource::RESOURCE_TYPE;
use resource::Resource;
pub use rule::Rule;
pub(crate) use rule::{Allowance, counter};
use tree::{Branch, Client};
use yaml::Node;

/// The rules of any number of domains, in the YAML of envoyproxy/ratelimit.
///
/// A rule may also have `rate`, such as `5/15min`, and `burst`, in place of `unit` and
/// `requests_per_unit`. It is then a token bucket. `fallback` is `local`, `split`, `allow` or `deny`.
pub struct Rules {
    domains: BTreeMap<Vec<u8>, Domain>,
    rules: Vec<Arc<Rule>>,
    pub(crate) options: Options,
    warn_of_domain: Once,
}

struct Domain {
    root: Branch,
    own_limits: Arc<Rule>,
}

impl Rules {
    /// Reads a file, or all the [`files`](Self::files) in a directory.
    ///
    /// # Errors
    ///
    /// If one cannot be read, or envoyproxy/ratelimit would refuse it.
    pub fn load(path: impl AsRef<Path>, options: &Options) -> Result<Self, RulesError> {
        let mut rules = Self::parse([], options)?;
        for file in files::list(path.as_ref())? {
            rules.add(&file.display().to_string(), &files::read(&file)?)?;
        }
        Ok(rules)
    }

    /// The same from texts, each with a name for errors to give.
    ///
    /// # Errors
    ///
    /// If envoyproxy/ratelimit would refuse one.
    pub fn parse<'a>(
        files: impl IntoIterator<Item = (&'a str, &'a str)>,
        options: &Options,
    ) -> Result<Self, RulesError> {
        let mut rules = Self {
            domains: BTreeMap::new(),
            rules: Vec::new(),
            options: options.clone(),
            warn_of_domain: Once::new(),
        };
        for (file, text) in files {
            rules.add(file, text)?;
        }
        Ok(rules)
    }

    /// The same from an xDS response, which has a resource for each domain.
    pub(crate) fn of_resources(resources: &[Any], options: &Options) -> Result<Self, RulesError> {
        let mut rules = Self::parse([], options)?;
        for (number, resource) in (1..).zip(resources) {
            let resource = Resource::of(resource)
                .map_err(|cause| RulesError(format!("resource {number}: {cause}")))?;
            let name = format!("resource {:?}", resource.name);
            let added = rules.add_domain(&name, &resource.to_tree());
            added.map_err(|mistake| mistake.in_resource(&name))?;
        }
        Ok(rules)
    }

    /// What [`load`](Self::load) reads, for a program that watches it: every file at or below
    /// `path`, through links too, but for names that start with a dot.
    ///
    /// # Errors
    ///
    /// If a directory cannot be read.
    pub fn files(path: impl AsRef<Path>) -> Result<Vec<PathBuf>, RulesError> {
        files::list(path.as_ref())
    }

    /// Those that have a limit, in the order of the files.
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(Arc::as_ref)
    }

    /// The rule with this [`limit`](Rule::limit) that a descriptor of these keys and values
    /// falls under, and whose bucket that is.
    pub fn find(&self, limit: &str, entries: &[(&str, &str)]) -> Option<(&Rule, Identity)> {
        let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
        let entries: Vec<Entry> = entries
            .iter()
            .map(|(key, value)| Entry { key: bytes(key), value: bytes(value) })
            .collect();
        let mut found =
            self.domains.iter().filter_map(|(name, domain)| domain.root.find(name, &entries));
        found.find(|(rule, _)| rule.limit == limit && rule.quota().is_some())
    }

    pub(crate) fn has_split(&self) -> bool {
        self.iter().any(|rule| rule.fallback == Fallback::Split)
    }

    /// The rule for one of a call's descriptors, and whose bucket it is.
    pub(crate) fn of(
        &self,
        domain_name: &[u8],
        descriptor: &Descriptor,
    ) -> Option<(&Rule, Identity)> {
        let Some(domain) = self.domains.get(domain_name) else {
            self.warn_of_domain.call_once(|| {
                let domain = String::from_utf8_lossy(&domain_name[..domain_name.len().min(64)]);
                tracing::warn!(
                    ?domain,
                    "there are no rules for a call's domain, so it is not limited"
                );
            });
            return None;
        };
        let Some(limit) = descriptor.limit else {
            return domain.root.find(domain_name, &descriptor.entries);
        };
        let mut client = Client::of(domain_name);
        for entry in &descriptor.entries {
            client.add(&entry.key);
            client.add(&entry.value);
        }
        // A count for the minute is not the count for the hour.
        client.add(&limit.unit.to_le_bytes());
        if limit.units() > 1 {
            client.add(&limit.units().to_le_bytes());
        }
        Some((&domain.own_limits, client.identity()))
    }

    fn add(&mut self, file: &str, text: &str) -> Result<(), RulesError> {
        let added = document(text).and_then(|root| self.add_domain(file, &root));
        added.map_err(|mistake| mistake.in_file(file))
    }

    fn add_domain(&mut self, file: &str, root: &Node) -> Result<(), Mistake> {
        let root = Fields::of(root, OF_A_FILE, file)?;
        let name = root.text("domain")?;
        if name.is_empty() {
            return Err(root.mistake("domain", "the domain is missing or empty"));
        }
        if let Some(earlier) = self.domains.get(name.as_bytes())
            && !self.options.merge_domains
        {
            let cause = format!(
                "duplicate domain {name:?}, which {} has too; remove one, or set MERGE_DOMAIN_CONFIG",
                earlier.own_limits.origin
            );
            return Err(root.mistake("domain", cause));
        }
        let domain = self.domains.entry(name.into()).or_insert_with(|| {
            let own_limits = Arc::new(Rule::for_own_limits(
                name,
                format!("{file}:{}", root.line),
                &self.options,
            ));
            self.rules.push(own_limits.clone());
            Domain { root: Branch::default(), own_limits }
        });
        let mut reading = Reading { file, options: &self.options, rules: &mut self.rules };
        reading.descriptors(&root, &Trail::of(name), &mut domain.root)
    }
}

/// A file's one document, with no key that belongs nowhere.
fn document(text: &str) -> Result<Node, Mistake> {
    let (root, has_more) = yaml::parse(text)?;
    let root = root.ok_or_else(|| Mistake::at(1, "the file is empty, and so has no domain"))?;
    if has_more {
        let cause = "there is a second YAML document; give each domain a file";
        return Err(Mistake::at(root.line, cause));
    }
    fields::check_keys(&root)?;
    Ok(root)
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter().map(Rule::limit)).finish()
    }
}
