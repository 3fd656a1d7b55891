//! The instances that an action is for, as one of them or a command reaches them.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use tokio::task::spawn_blocking;
use tower_weir::{
    Identity, Limiter,
    internal::without_secrets,
    operations::{DeniedClient, FleetRule},
};

use super::{
    limits::{Directory, Limits},
    order::Order,
    problem::Problem,
    target::Target,
};

const PATIENCE_FOR_EXTRAS: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Fleet {
    pub(crate) limiter: Limiter,
    pub(crate) limits: Limits,
    pub(crate) shows_clients: bool,
    /// `None` in an instance, which cannot be wrong about that.
    pub(crate) outsider: Option<Outsider>,
}

/// A command, which may have been given another prefix than the instances have.
#[derive(Clone)]
pub(crate) struct Outsider {
    /// As it may be printed.
    pub(crate) prefix: String,
    pub(crate) is_forced: bool,
}

impl Fleet {
    pub(crate) async fn directory(&self) -> Result<Arc<Directory>, Problem> {
        let (limits, limiter) = (self.limits.clone(), self.limiter.clone());
        let directory = spawn_blocking(move || limits.directory(&limiter)).await?;
        directory.map_err(|error| Problem::Unavailable(error.into()))
    }

    /// A further line on where a command looked, for when it finds nothing.
    pub(crate) fn note_of_prefix(&self) -> String {
        let note = |it: &Outsider| {
            format!(
                "\nnote: this looked under the prefix {:?}, which must be the gateways'.",
                it.prefix
            )
        };
        self.outsider.as_ref().map(note).unwrap_or_default()
    }

    /// What an answer can do without, so that one shard which hangs holds up no other's clients.
    /// A command has yet to connect, and is given all the time that it takes.
    pub(super) async fn extra<T, E>(&self, read: impl Future<Output = Result<T, E>>) -> Option<T> {
        match self.outsider {
            Some(_) => read.await.ok(),
            None => tokio::time::timeout(PATIENCE_FOR_EXTRAS, read).await.ok()?.ok(),
        }
    }

    /// As Redis has them now.
    pub(crate) async fn rules(&self) -> Result<Vec<FleetRule>, Problem> {
        self.limiter.refresh_rules().await?;
        self.rules_here().await
    }

    /// Sorting 100,000 of them would hold up requests.
    pub(crate) async fn rules_here(&self) -> Result<Vec<FleetRule>, Problem> {
        let limiter = self.limiter.clone();
        Ok(spawn_blocking(move || limiter.rules()).await?)
    }

    pub(super) async fn target(&self, order: &Order) -> Result<Target, Problem> {
        self.refuse_rows_of_top(&order.client).await?;
        let directory = match self.directory().await {
            Err(_) if order.digest.is_none() => Arc::default(),
            directory => directory?,
        };
        let target = Target::find(&self.limits, &directory, &self.limiter, order)?;
        if order.digest.is_none() && !directory.contains_key(&target.digest) {
            refuse_a_name(directory, order.client.join(" ")).await?;
        }
        Ok(target)
    }

    /// The same for a change that would have no effect under the wrong prefix or name.
    pub(super) async fn target_to_change(&self, order: &Order) -> Result<Target, Problem> {
        let target = self.target(order).await?;
        self.refuse_an_unused_prefix().await?;
        if matches!(self.limits, Limits::Unknown) {
            self.refuse_an_unknown_limit(&order.limit).await?;
        }
        Ok(target)
    }

    pub(super) async fn refuse_an_unused_prefix(&self) -> Result<(), Problem> {
        match &self.outsider {
            Some(Outsider { prefix, is_forced: false })
                if !self.limiter.is_prefix_in_use().await? =>
            {
                Err(Problem::Unavailable(anyhow!(
                    "no instance of this release has served under the prefix {prefix:?}; give the gateways' \
                     --prefix, or add --force if they have yet to start"
                )))
            }
            _ => Ok(()),
        }
    }

    /// A rule under a mistyped name would do nothing, and a key in its place would be stored.
    async fn refuse_an_unknown_limit(&self, name: &str) -> Result<(), Problem> {
        let (top, rules) = (self.limiter.most_denied().await, self.rules().await);
        let is_in_use = top.unwrap_or_default().iter().any(|row| row.limit() == name)
            || rules.unwrap_or_default().iter().any(|rule| rule.limit() == name);
        let is_forced = self.outsider.as_ref().is_some_and(|outsider| outsider.is_forced);
        if is_in_use || (is_forced && without_secrets(name, name) == name) {
            return Ok(());
        }
        Err(Problem::of(
            "limit",
            "neither `top` nor `rules` shows that LIMIT; give --config or --rules to have it checked",
        ))
    }

    /// What `top` shows of a client would be taken for a key that nobody has.
    async fn refuse_rows_of_top(&self, words: &[String]) -> Result<(), Problem> {
        let [word] = words else { return Ok(()) };
        if !word.starts_with("...") && Identity::from_digest(word).is_err() {
            return Ok(());
        }
        let shows_it = |row: &DeniedClient| row.digest() == word || row.client() == Some(word);
        match self.extra(self.limiter.most_denied()).await.unwrap_or_default().iter().any(shows_it)
        {
            true => Err(Problem::of(
                "client",
                "that is from a row of `top`; give its digest as --digest",
            )),
            false => Ok(()),
        }
    }
}

/// A customer's name would be taken for a key that nobody has.
async fn refuse_a_name(directory: Arc<Directory>, text: String) -> Result<(), Problem> {
    let find = move || {
        let mut listed = directory.iter().filter(|(_, it)| it.identity != Identity::global());
        listed
            .find(|(_, it)| it.name.as_deref() == Some(text.trim()))
            .map(|(digest, _)| digest.clone())
    };
    let cause =
        |digest| format!("that is a name in a plan's list; give its key, or --digest {digest}");
    spawn_blocking(find).await?.map_or(Ok(()), |digest| Err(Problem::of("client", cause(digest))))
}
