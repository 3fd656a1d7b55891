//! A domain's descriptors, and finding the rule for a call's.

use std::{collections::HashMap, sync::Arc};

use memchr::memmem;
use tower_weir::Identity;

use super::rule::Rule;
use crate::proto::Entry;

/// A descriptor of the rules, with those below it.
#[derive(Default)]
pub(super) struct Branch {
    pub(super) rule: Option<Arc<Rule>>,
    /// With `share_threshold`, the pattern that stands for every value that it matches.
    pub(super) shared_as: Option<String>,
    /// In the order of the files.
    children: Vec<Branch>,
    /// Places among the children, by [`label`].
    labels: HashMap<Vec<u8>, usize>,
    wildcards: Vec<(Wildcard, usize)>,
}

/// What a descriptor goes by. A `*` anywhere in it is a wildcard.
pub(super) fn label(key: &str, value: &str) -> String {
    if value.is_empty() { key.to_owned() } else { format!("{key}_{value}") }
}

impl Branch {
    pub(super) fn has(&self, label: &str) -> bool {
        self.labels.contains_key(label.as_bytes())
    }

    pub(super) fn add(&mut self, label: String, child: Self) {
        if label.contains('*') {
            self.wildcards
                .push((Wildcard(label.split('*').map(Vec::from).collect()), self.children.len()));
        }
        self.labels.insert(label.into_bytes(), self.children.len());
        self.children.push(child);
    }

    /// The rule at the end of `entries`, and whose bucket it is. A choice at one level is not
    /// taken back if the next has no match.
    pub(super) fn find(&self, domain: &[u8], entries: &[Entry]) -> Option<(&Rule, Identity)> {
        let (mut branch, mut client, mut label) = (self, Client::of(domain), Vec::new());
        for entry in entries {
            label.clear();
            label.extend_from_slice(&entry.key);
            label.push(b'_');
            label.extend_from_slice(&entry.value);
            branch = branch.child(&label, &entry.key)?;
            client.add(&entry.key);
            client
                .add(branch.shared_as.as_ref().map_or(&entry.value, |pattern| pattern.as_bytes()));
        }
        Some((branch.rule.as_deref()?, client.identity()))
    }

    /// By the exact value, then the wildcards in their order, and then the key alone.
    fn child(&self, label: &[u8], key: &[u8]) -> Option<&Self> {
        let by_wildcard = || {
            self.wildcards
                .iter()
                .find(|(wildcard, _)| wildcard.matches(label))
                .map(|(_, place)| place)
        };
        let place = self.labels.get(label).or_else(by_wildcard).or_else(|| self.labels.get(key))?;
        self.children.get(*place)
    }
}

/// The text around each `*`.
struct Wildcard(Vec<Vec<u8>>);

impl Wildcard {
    fn matches(&self, label: &[u8]) -> bool {
        let [first, middle @ .., last] = self.0.as_slice() else { return false };
        let between = label.strip_prefix(&first[..]).and_then(|rest| rest.strip_suffix(&last[..]));
        let after = |rest: &'_ [u8], from: usize, part: &Vec<u8>| {
            Some(from + memmem::find(&rest[from..], part)? + part.len())
        };
        between.is_some_and(|rest| {
            middle.iter().try_fold(0, |from, part| after(rest, from, part)).is_some()
        })
    }
}

/// What tells one bucket of a rule from another. Each part has its length ahead of it, so that
/// no two descriptors run together. It is hashed into Redis keys: it is part of the stored format.
pub(super) struct Client(Vec<u8>);

impl Client {
    pub(super) fn of(domain: &[u8]) -> Self {
        let mut client = Self(Vec::with_capacity(128));
        client.add(domain);
        client
    }

    pub(super) fn add(&mut self, part: &[u8]) {
        self.0.extend_from_slice(&(part.len() as u32).to_le_bytes());
        self.0.extend_from_slice(part);
    }

    pub(super) fn identity(&self) -> Identity {
        Identity::new(&self.0)
    }
}
