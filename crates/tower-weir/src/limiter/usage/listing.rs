//! Reading a limit's usage, page by page.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    ops::Range,
    sync::Arc,
};

use futures_util::future::try_join_all;

use super::{
    bill::UsageStore,
    tracking::{MOST_DAYS, Tracking},
};
use crate::{
    ConfigError, StoreError,
    bucket::{Amount, Date, Zone},
    limiter::{handle::Limiter, identity::Identity, redis_backend::RedisBackend},
    store::{
        Digest, Name, scripts,
        usage::{PAGES, Use},
    },
};

/// The store's pages that are read at once, and given as one.
const AT_ONCE: usize = 8;
const DAYS_A_CALL: u32 = 64;

/// Which [usage](crate::Limit::usage) to list: by default this month's, with a row for each client.
#[derive(Clone, Debug)]
#[must_use]
pub struct UsageQuery {
    limit: Name,
    tracking: Option<Arc<Tracking>>,
    from: Option<Date>,
    to: Option<Date>,
    by_day: bool,
    by_model: bool,
    client: Option<Identity>,
}

impl UsageQuery {
    /// For the limit with this name. [`Policy::usage`](crate::Policy::usage) also knows its
    /// clients' names and its time zone.
    ///
    /// # Errors
    ///
    /// If that could not be a limit's name.
    pub fn new(limit: &str) -> Result<Self, ConfigError> {
        Ok(Self::of(Name::new(limit)?, None))
    }

    pub(crate) fn of(limit: Name, tracking: Option<Arc<Tracking>>) -> Self {
        Self { limit, tracking, from: None, to: None, by_day: false, by_model: false, client: None }
    }

    /// Sets the first and the last day, each a date such as `2026-01-31`. By default the last is
    /// today, and the first is the start of the last one's month.
    ///
    /// # Errors
    ///
    /// If one is no date, or they are the wrong way round.
    pub fn days(mut self, from: Option<&str>, to: Option<&str>) -> Result<Self, ConfigError> {
        (self.from, self.to) =
            (from.map(Date::parse).transpose()?, to.map(Date::parse).transpose()?);
        match self.from.zip(self.to) {
            Some((from, to)) if from.day_number() > to.day_number() => {
                Err(ConfigError::new(format!("the first day, {from}, is after the last, {to}")))
            }
            _ => Ok(self),
        }
    }

    /// Gives each day a row of its own.
    pub fn by_day(self, by_day: bool) -> Self {
        Self { by_day, ..self }
    }

    /// Gives each model a row of its own.
    pub fn by_model(self, by_model: bool) -> Self {
        Self { by_model, ..self }
    }

    /// Lists only this client.
    pub fn client(self, client: Identity) -> Self {
        Self { client: Some(client), ..self }
    }

    /// No day outside it can have been kept.
    fn range(&self, today: u32) -> Range<u32> {
        let last = self.to.unwrap_or(Date::of_day(today));
        let first = self.from.unwrap_or(Date { day: 1, ..last }).day_number();
        first.max(today.saturating_sub(u32::from(MOST_DAYS) + 2))
            ..last.day_number().min(today + 1) + 1
    }
}

/// One client's settled use under one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsageRow {
    /// The client's [digest](crate::Limiter::digest).
    pub digest: String,
    /// Its name, if the limit has [one](crate::Limit::names) for it or its key is public.
    pub client: Option<String>,
    /// Such as `2026-01-31`, in a list [by day](UsageQuery::by_day).
    pub day: Option<String>,
    /// In a list [by model](UsageQuery::by_model), if the requests named one.
    pub model: Option<String>,
    /// Those that were served.
    pub requests: u64,
    /// In tokens, or in money.
    pub used: Amount,
}

/// A list of usage. It holds a 32nd of the clients at a time.
pub struct UsagePages {
    limiter: Limiter,
    query: UsageQuery,
    /// Worked out for the first page.
    days: Option<Range<u32>>,
    client: Option<Digest>,
    names: HashMap<Digest, Arc<str>>,
    /// Those that have yet to be read.
    pages: Range<usize>,
}

/// # Listing usage
impl Limiter {
    /// Gives up on the usage that Redis has not taken, and logs each row as an `unsent_usage` error, so
    /// that it can still be billed. Dropping the last clone does this. Call it if the process is about
    /// to exit with clones alive, and [`flush`](Self::flush) has failed.
    pub fn log_unsent_usage(&self) {
        if let Some(redis) = self.core.backend.redis() {
            redis.outbox().log_usage(redis.now());
        }
    }

    /// Lists the [usage](crate::Limit::usage) that the fleet has recorded. An instance sends a
    /// request's within a second of its end.
    ///
    /// ```
    /// use tower_weir::{Identity, Limit, Limiter, Policy, Quota};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let ada = Identity::new("key-1");
    /// let words = Limit::new("words", Quota::per_month(1_000)).usage(true).names([(ada, "Ada")]);
    /// let policy = Policy::builder().limit(words).build()?;
    /// assert!(limiter.check(&policy.bucket("words", ada).unwrap(), 700).await.is_allowed());
    ///
    /// let mut pages = limiter.usage(policy.usage("words").unwrap());
    /// while let Some(rows) = pages.next_page().await? {
    ///     assert_eq!((rows[0].client.as_deref(), rows[0].used.count()), (Some("Ada"), 700));
    /// }
    /// # Ok(()) }
    /// ```
    pub fn usage(&self, query: UsageQuery) -> UsagePages {
        let digest = |identity: &Identity| identity.digest(&self.core.keys);
        let client = query.client.as_ref().map(digest);
        let listed = query.tracking.iter().flat_map(|tracking| &tracking.names);
        let names = listed.map(|(identity, name)| (digest(identity), name.clone())).collect();
        let pages = client.map_or(0..PAGES, |it| it.page().into()..usize::from(it.page()) + 1);
        UsagePages { limiter: self.clone(), query, days: None, client, names, pages }
    }
}

/// By the digest, the day, the model and whether it is money: the public key, the requests and the use.
type Sums = BTreeMap<(Digest, Option<u32>, Option<String>, bool), (Option<String>, i64, i128)>;

impl UsagePages {
    /// Some more rows, or `None` after the last. One client's are together, in the order of their days.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, or its user lacks a grant. The same page can then be asked for again.
    pub async fn next_page(&mut self) -> Result<Option<Vec<UsageRow>>, StoreError> {
        let days = self.days().await?;
        while !self.pages.is_empty() {
            let some = self.pages.clone().take(AT_ONCE).map(|page| self.read(page as u8, &days));
            let rows: Vec<_> = try_join_all(some).await?.into_iter().flatten().collect();
            self.pages.start += AT_ONCE;
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        Ok(None)
    }

    async fn days(&mut self) -> Result<Range<u32>, StoreError> {
        let recorder = &self.limiter.core.recorder;
        if let (None, UsageStore::Redis(redis)) = (&self.days, &recorder.store) {
            redis.command("usage", redis.learn_the_time()).await?;
        }
        let zone = self.query.tracking.as_ref().map_or(Zone::UTC, |tracking| tracking.zone);
        Ok(self.days.get_or_insert_with(|| self.query.range(zone.day_at(recorder.time()))).clone())
    }

    async fn read(&self, page: u8, days: &Range<u32>) -> Result<Vec<UsageRow>, StoreError> {
        let (recorder, mut sums) = (&self.limiter.core.recorder, Sums::new());
        match &recorder.store {
            UsageStore::Memory(usage) => {
                usage.read((page, &self.query.limit), days, recorder.time(), |found| {
                    self.add(&mut sums, found)
                });
            }
            UsageStore::Redis(redis) => {
                redis.command("usage", self.scan(redis, page, days.clone(), &mut sums)).await?
            }
        }
        let rows = sums.into_iter().filter(|(_, (_, requests, used))| *requests > 0 || *used > 0);
        let rows =
            rows.map(|((digest, day, model, is_money), (public_key, requests, trillionths))| {
                UsageRow {
                    digest: digest.as_str().to_owned(),
                    client: self.names.get(&digest).map(ToString::to_string).or(public_key),
                    day: day.map(|day| Date::of_day(day).to_string()),
                    model,
                    requests: requests.max(0) as u64,
                    used: Amount { trillionths, is_money },
                }
            });
        Ok(rows.collect())
    }

    async fn scan(
        &self,
        redis: &RedisBackend,
        page: u8,
        mut days: Range<u32>,
        sums: &mut Sums,
    ) -> Result<(), StoreError> {
        let (key, mut cursor) = ((Digest::of_page(page), &self.query.limit), "0".to_owned());
        // The fields of the day that is being scanned.
        let mut seen = (days.start, HashSet::new());
        while !days.is_empty() {
            let some = days.start..days.end.min(days.start + DAYS_A_CALL);
            let reply =
                redis.run_script(scripts::usage::read(key, some, &cursor, self.client)).await?;
            let (next_day, next_cursor, fields) = scripts::usage::found(&reply, days.start)?;
            for field in fields {
                if field.day != seen.0 {
                    seen.0 = field.day;
                    seen.1.clear();
                }
                if seen.1.insert(field.name.to_owned()) {
                    field.uses().for_each(|found| self.add(sums, found));
                }
            }
            (days.start, cursor) = (next_day, next_cursor.to_owned());
        }
        Ok(())
    }

    fn add(&self, sums: &mut Sums, found: Use<'_>) {
        if self.client.is_some_and(|wanted| wanted != found.client) {
            return;
        }
        let model =
            (self.query.by_model && !found.model.is_empty()).then(|| found.model.to_owned());
        let sum = sums
            .entry((
                found.client,
                self.query.by_day.then_some(found.day),
                model,
                found.used.is_money,
            ))
            .or_default();
        sum.0 = sum.0.take().or_else(|| found.name.map(str::to_owned));
        (sum.1, sum.2) =
            (sum.1.saturating_add(found.requests), sum.2.saturating_add(found.used.trillionths));
    }
}

impl fmt::Debug for UsagePages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UsagePages").field("query", &self.query).finish_non_exhaustive()
    }
}
