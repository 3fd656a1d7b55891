//! A config file's text, read as the gateway's own settings and a policy.
//!
//! The two share the top level. serde's `flatten` would lose the lines, and let unknown keys
//! pass, so the table is parted by its keys instead.

use anyhow::{Error, Result, anyhow};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};
use tower_weir::config::PolicyConfig;

use super::mistakes::{self, line_of};

pub(super) struct Document<S> {
    pub(super) settings: S,
    pub(super) policy: PolicyConfig,
    pub(super) limit_lines: Vec<LimitLines>,
}

/// Where a `[[limit]]` starts, and each of its classes.
#[derive(Clone)]
pub(super) struct LimitLines {
    pub(super) own: usize,
    pub(super) classes: Vec<usize>,
}

impl<S: DeserializeOwned> Document<S> {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let policy_keys = keys_of::<PolicyConfig>();
        let top_level = [keys_of::<S>(), policy_keys.clone()].concat();
        let line = |offset| line_of(text.as_bytes(), offset);
        let at = |offset, cause: String| anyhow!(cause).context(format!("line {}", line(offset)));
        let explain = |error: toml::de::Error| -> Error {
            let cause = mistakes::explain(&error, text, &top_level);
            match error.span() {
                Some(span) => at(span.start, cause),
                None => anyhow!(cause),
            }
        };

        let table = DeTable::parse(text).map_err(explain)?;
        let (span, table) = (table.span(), table.into_inner());
        let is_in = |keys: &[String], key: &str| keys.iter().any(|known| known == key);
        if let Some(key) = table.keys().find(|key| !is_in(&top_level, key.get_ref())) {
            let offset = key.span().start;
            return Err(at(
                offset,
                mistakes::unknown_at_top(key.get_ref(), text, offset, &top_level),
            ));
        }
        let lines_of = |limit: &Spanned<DeValue<'_>>| LimitLines {
            own: line(limit.span().start),
            classes: items(limit.get_ref().get("class")).map(|it| line(it.span().start)).collect(),
        };
        let limit_lines = items(table.get("limit")).map(lines_of).collect();

        let (policy, settings): (DeTable<'_>, DeTable<'_>) =
            table.into_iter().partition(|(key, _)| is_in(&policy_keys, key.get_ref()));
        let settings = read(Spanned::new(span.clone(), settings)).map_err(explain)?;
        let policy = read(Spanned::new(span, policy)).map_err(explain)?;
        Ok(Self { settings, policy, limit_lines })
    }
}

fn items<'a, 'i>(
    list: Option<&'a Spanned<DeValue<'i>>>,
) -> impl Iterator<Item = &'a Spanned<DeValue<'i>>> {
    list.and_then(|list| list.get_ref().as_array()).into_iter().flatten()
}

fn read<T: DeserializeOwned>(table: Spanned<DeTable<'_>>) -> Result<T, toml::de::Error> {
    T::deserialize(table.into_deserializer())
}

/// As `T` lists them when it meets an unknown one.
fn keys_of<T: DeserializeOwned>() -> Vec<String> {
    let error = toml::from_str::<T>("'?' = 0").err();
    let expected = error.as_ref().and_then(mistakes::unknown_key_of).unwrap_or_default().1;
    mistakes::listed(expected).map(str::to_owned).collect()
}
