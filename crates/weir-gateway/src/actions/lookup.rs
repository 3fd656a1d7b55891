//! One client under every limit, from whatever an operator has of it: a key, an address, a name or a digest.

use std::{
    collections::HashSet,
    net::IpAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use serde::Serialize;
use tower_weir::{Identity, metering::UsageQuery, operations::FleetRule};

use super::{
    bucket,
    fleet::Fleet,
    limits::{Directory, Limits},
    lists::{self, AuditRow, DeniedRow},
    order::Order,
    problem::{InField, Problem},
    report::{Number, Report, number},
    target::Target,
};

const MOST_NAMES: usize = 5;
const MOST_BUCKETS: usize = 200;
const DAYS: u32 = 14;
const CHANGES_READ: usize = 2_000;
const CHANGES_SHOWN: usize = 10;

#[derive(Serialize)]
pub(crate) struct Lookup {
    buckets: Vec<Found>,
    /// Clients that have a matching name too, and are left out.
    more_names: usize,
    changes: Vec<AuditRow>,
}

#[derive(Serialize)]
struct Found {
    state: Report,
    name: Option<String>,
    /// What goes before the typed text, for an order to name this client. Without it, only its digest does.
    typed_as: Option<&'static str>,
    is_stored: bool,
    is_shadow: bool,
    is_concurrent: bool,
    /// `None` if the limit keeps none.
    usage: Option<Vec<Day>>,
    error: Option<String>,
}

#[derive(Serialize)]
struct Day {
    day: Option<String>,
    requests: u64,
    used: Number,
}

/// One thing that the text may mean.
struct Guess {
    order: Order,
    typed_as: Option<&'static str>,
    /// If not, it is shown only if there is some trace of it.
    is_likely: bool,
}

/// `limit` is that of the row which a digest is from.
pub(crate) async fn look_up(
    fleet: &Fleet,
    text: &str,
    limit: Option<&str>,
) -> Result<Lookup, Problem> {
    let text = text.trim();
    let text = text.strip_prefix("Bearer ").unwrap_or(text);
    if text.is_empty() {
        return Err(Problem::of("client", "type a key, an address, a name or a digest"));
    }
    let (directory, rules, top, changes) = tokio::join!(
        fleet.directory(),
        fleet.extra(fleet.rules()),
        fleet.extra(lists::top(fleet)),
        fleet.extra(lists::audit(fleet, CHANGES_READ))
    );
    let directory = directory?;
    let (mut named, more_names) = by_name(directory.clone(), text).await?;
    named.extend(by_row(fleet, &top.unwrap_or_default(), text, limit));
    named.extend(directory.get(text).map(|listed| (text.to_owned(), listed.key.to_string())));

    let mut seen = HashSet::new();
    let found = guesses(fleet, text, &named).into_iter().filter_map(|guess| {
        let target = Target::find(&fleet.limits, &directory, &fleet.limiter, &guess.order).ok()?;
        let is_new = seen.insert((guess.order.limit.clone(), target.digest.clone()));
        is_new.then(|| look_at(fleet, guess, target, &directory, rules.as_deref()))
    });
    let found: Vec<_> = found.take(MOST_BUCKETS).collect();
    let buckets: Vec<Found> = join_all(found).await.into_iter().flatten().collect();
    let mut changes = changes.unwrap_or_default();
    changes.retain(|row| {
        buckets.iter().any(|it| (&it.state.limit, &it.state.digest) == (&row.limit, &row.digest))
    });
    changes.truncate(CHANGES_SHOWN);
    Ok(Lookup { buckets, more_names, changes })
}

/// The digests and keys of those with this name, or else of those whose name has it in it, and how many more there are.
async fn by_name(
    directory: Arc<Directory>,
    text: &str,
) -> Result<(Vec<(String, String)>, usize), Problem> {
    let text = text.to_lowercase();
    let search = move || {
        let names = directory
            .iter()
            .filter_map(|(digest, it)| Some((it.name.as_ref()?.to_lowercase(), digest, &it.key)));
        let mut found: Vec<_> = names.filter(|(name, ..)| name.contains(&text)).collect();
        if found.iter().any(|(name, ..)| *name == text) {
            found.retain(|(name, ..)| *name == text);
        }
        found.sort_unstable();
        let first = found
            .iter()
            .take(MOST_NAMES)
            .map(|(_, digest, key)| (digest.to_string(), key.to_string()));
        (first.collect(), found.len().saturating_sub(MOST_NAMES))
    };
    Ok(tokio::task::spawn_blocking(search).await?)
}

/// The digests and keys of the rows that the text is from. An Envoy rule's name stands for its key.
fn by_row(
    fleet: &Fleet,
    top: &[DeniedRow],
    text: &str,
    limit: Option<&str>,
) -> Vec<(String, String)> {
    let shows_it = |row: &&DeniedRow| {
        row.digest == text || (text.starts_with("...") && row.client.as_deref() == Some(text))
    };
    let rows = top
        .iter()
        .filter(shows_it)
        .map(|row| (&*row.digest, &*row.limit))
        .chain(limit.map(|limit| (text, limit)));
    let key = |limit: &str| {
        fleet
            .limits
            .gateway()
            .and_then(|it| it.limit(limit))
            .map_or(limit.to_owned(), |it| it.key_name())
    };
    rows.map(|(digest, limit)| (digest.to_owned(), key(limit))).collect()
}

fn guesses(fleet: &Fleet, text: &str, named: &[(String, String)]) -> Vec<Guess> {
    let limits: Vec<(&str, String)> = match &fleet.limits {
        Limits::Gateway(limits) => {
            limits.config.limits().iter().map(|it| (it.name(), it.key_name())).collect()
        }
        Limits::Envoy(rules) => {
            rules.iter().map(|rule| (rule.limit(), rule.limit().to_owned())).collect()
        }
        Limits::Unknown => Vec::new(),
    };
    let (is_address, is_digest) =
        (text.parse::<IpAddr>().is_ok(), Identity::from_digest(text).is_ok());
    let guess = |limit: &str, client: Vec<String>, digest: Option<&str>, typed_as, is_likely| {
        let order = Order {
            limit: limit.to_owned(),
            client,
            digest: digest.map(str::to_owned),
            ..Order::default()
        };
        Guess { order, typed_as, is_likely }
    };
    let mut all = Vec::new();
    for (digest, its_key) in named {
        let alike = limits.iter().filter(|(_, key)| key == its_key);
        all.extend(alike.map(|(limit, _)| guess(limit, Vec::new(), Some(digest), None, true)));
    }
    for (limit, key) in limits.iter().filter(|(_, key)| key != "global") {
        if matches!(fleet.limits, Limits::Envoy(_)) {
            all.push(guess(
                limit,
                text.split_whitespace().map(str::to_owned).collect(),
                None,
                None,
                true,
            ));
        } else {
            let suits_the_key =
                if is_address { key == "ip" } else { !["host", "path"].contains(&&**key) };
            all.push(guess(
                limit,
                vec![text.to_owned()],
                None,
                Some(""),
                suits_the_key && named.is_empty(),
            ));
        }
        all.extend(
            is_address.then(|| guess(limit, vec![format!("ip:{text}")], None, Some("ip:"), false)),
        );
        all.extend(is_digest.then(|| guess(limit, Vec::new(), Some(text), None, false)));
    }
    let shared = limits.iter().filter(|(_, key)| key == "global");
    all.extend(shared.map(|(limit, _)| guess(limit, Vec::new(), None, None, true)));
    all
}

async fn look_at(
    fleet: &Fleet,
    guess: Guess,
    target: Target,
    directory: &Directory,
    rules: Option<&[FleetRule]>,
) -> Option<Found> {
    let mut found = Found {
        state: target.report(),
        name: directory
            .get(&target.digest)
            .and_then(|listed| listed.name.as_deref())
            .map(str::to_owned),
        typed_as: guess.typed_as,
        is_stored: false,
        is_shadow: target.is_shadow,
        is_concurrent: target.bucket.quota().is_concurrent(),
        usage: None,
        error: None,
    };
    let read = async {
        target.require_quota()?;
        let level = bucket::level(fleet, &target).await?;
        found.is_stored = bucket::is_stored(&level);
        found.state = bucket::state(fleet, &target, &level, rules).await?;
        found.usage = recent_usage(fleet, &target).await?;
        Ok(())
    };
    found.error = read.await.err().as_ref().map(Problem::cause);
    let has_usage = found.usage.as_ref().is_some_and(|days| !days.is_empty());
    (guess.is_likely || found.is_stored || has_usage || found.state.rule_seconds.is_some())
        .then_some(found)
}

async fn recent_usage(fleet: &Fleet, target: &Target) -> Result<Option<Vec<Day>>, Problem> {
    let limit = target.bucket.name();
    if fleet.limits.gateway().and_then(|limits| limits.policy.usage(limit)).is_none() {
        return Ok(None);
    }
    const DAY: Duration = Duration::from_secs(86_400);
    let date = |time| format!("{:.10}", humantime::format_rfc3339_seconds(time).to_string());
    // In the limit's time zone it may be tomorrow.
    let (from, to) = (date(SystemTime::now() - DAY * (DAYS - 1)), date(SystemTime::now() + DAY));
    let query = UsageQuery::new(limit)
        .and_then(|query| query.days(Some(&from), Some(&to)))
        .in_field("limit")?;
    let rows = fleet
        .limiter
        .usage(query.by_day(true).client(target.bucket.identity()))
        .next_page()
        .await?;
    let day = |row: tower_weir::metering::UsageRow| Day {
        day: row.day,
        requests: row.requests,
        used: number(row.used),
    };
    Ok(Some(rows.into_iter().flatten().map(day).collect()))
}
