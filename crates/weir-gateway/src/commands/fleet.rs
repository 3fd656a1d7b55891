//! The commands that are about the running fleet. They print the same, whichever way they reach it.

use std::{
    fs::File,
    io::{self, ErrorKind, Read, Write},
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::{
    direct::{self, Wants},
    remote::{PATIENCE, Remote},
};
use crate::{
    actions::{
        self,
        fleet::Fleet,
        import::{self, Import, Imported, LARGEST_LIST},
        lists::{self, AuditRow, DeniedRow, RuleRow},
        order::{Action, Order},
        report::{Report, time},
        usage::{UsageList, UsageOrder, sheet::Format},
    },
    cli::{AuditArgs, ClientArgs, FleetArgs, ListArgs, RulesArgs, UsageArgs},
    failure::Failure,
    table::{json, table},
};

enum Way {
    Redis(Fleet),
    Api(Box<Remote>),
}

impl Way {
    async fn of(args: &FleetArgs, wants: Wants, is_forced: bool) -> Result<Self, Failure> {
        let way = match &args.api {
            Some(url) => Remote::new(url).map(Box::new).map(Self::Api),
            None => direct::fleet(args, wants, is_forced).await.map(Self::Redis),
        };
        way.map_err(Failure::Input)
    }

    fn nothing(&self, sentence: &str) -> String {
        let note =
            if let Self::Redis(fleet) = self { fleet.note_of_prefix() } else { String::new() };
        format!("{sentence}{note}\n")
    }
}

/// `terms` has what an override or a block adds to its client.
pub(super) async fn carry_out(
    action: Action,
    args: ClientArgs,
    terms: Order,
) -> Result<String, Failure> {
    let wants = if action == Action::Clear && args.digest.is_some() {
        Wants::AnyLimits
    } else {
        Wants::Limits
    };
    let way = Way::of(&args.fleet, wants, args.force).await?;
    let order = Order { limit: args.limit, client: args.identity, digest: args.digest, ..terms };
    let report: Report = match way {
        Way::Redis(fleet) => actions::carry_out(&fleet, action, &order, &direct::user()).await?,
        Way::Api(api) => api.post(action.name(), &order.to_json()).await?,
    };
    Ok(report.to_string())
}

pub(super) async fn top(args: &ListArgs) -> Result<String, Failure> {
    let way = Way::of(&args.fleet, Wants::Nothing, false).await?;
    let rows = match &way {
        Way::Redis(fleet) => lists::top(fleet).await?,
        Way::Api(api) => api.get("top").await?,
    };
    let client = if rows.iter().any(|row| row.client.is_some()) { "CLIENT" } else { "" };
    let cells = |row: DeniedRow| {
        let denied = match row.error {
            0 => row.denied.to_string(),
            error => format!("{}..{}", row.denied, row.denied.saturating_add(error)),
        };
        vec![row.limit, row.digest, denied, row.client.unwrap_or_default()]
    };
    match rows.is_empty() {
        _ if args.json => json(&rows),
        true => Ok(way.nothing("Nobody has been denied in the last five minutes.")),
        false => Ok(table(&["LIMIT", "DIGEST", "DENIED", client], rows.into_iter().map(cells))),
    }
}

pub(super) async fn rules(args: RulesArgs) -> Result<String, Failure> {
    if let Some(file) = &args.import {
        let import = Import {
            rules: read_rules(file).map_err(Failure::Input)?,
            reason: args.reason.unwrap_or_default(),
        };
        let Imported { set, ended, unknown_limits } =
            match Way::of(&args.fleet, Wants::Limits, args.force).await? {
                Way::Redis(fleet) => import::import(&fleet, import, &direct::user()).await?,
                Way::Api(api) => api.post("rules", &import).await?,
            };
        let notes = unknown_limits
            .iter()
            .map(|limit| format!("note: the config has no limit named {limit}.\n"));
        return Ok(format!("set: {set}\nended already: {ended}\n{}", notes.collect::<String>()));
    }
    let way = Way::of(&args.fleet, Wants::Nothing, false).await?;
    let rows = match &way {
        Way::Redis(fleet) => lists::rules(fleet).await?,
        Way::Api(api) => api.get("rules").await?,
    };
    let cells = |row: RuleRow| {
        let left = time(Duration::from_secs(row.expires_in_seconds.unwrap_or_default()));
        vec![row.limit, row.digest, left, row.quota.unwrap_or(row.kind)]
    };
    match rows.is_empty() {
        _ if args.json => json(&rows),
        true => Ok(way.nothing("No overrides or blocks are in force.")),
        false => Ok(table(&["LIMIT", "DIGEST", "LEFT", "RULE"], rows.into_iter().map(cells))),
    }
}

fn read_rules(path: &Path) -> Result<Vec<RuleRow>> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let file: io::Result<Box<dyn Read>> = if path == Path::new("-") {
        Ok(Box::new(io::stdin()))
    } else {
        File::open(path).map(|file| Box::new(file) as _)
    };
    file.and_then(|file| file.take(LARGEST_LIST as u64 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= LARGEST_LIST, "{name} is larger than 48 MiB");
    serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes))
        .with_context(|| format!("{name} is not what `rules --json` prints, in UTF-8"))
}

pub(super) async fn audit(args: &AuditArgs) -> Result<String, Failure> {
    let way = Way::of(&args.list.fleet, Wants::Nothing, false).await?;
    let rows = match &way {
        Way::Redis(fleet) => lists::audit(fleet, args.last).await?,
        Way::Api(api) => api.get(&format!("audit?last={}", args.last)).await?,
    };
    let cells = |row: AuditRow| {
        let words = [Some(row.action), row.quota, row.duration.map(|time| format!("for {time}"))];
        let change = words.into_iter().flatten().collect::<Vec<_>>().join(" ");
        vec![row.at, row.who, row.limit, row.digest, change, row.reason]
    };
    match rows.is_empty() {
        _ if args.list.json => json(&rows),
        true => Ok(way.nothing("No change is on record.")),
        false => Ok(table(
            &["WHEN", "WHO", "LIMIT", "DIGEST", "CHANGE", "REASON"],
            rows.into_iter().map(cells),
        )),
    }
}

/// It prints each piece as it comes.
pub(super) async fn usage(args: UsageArgs) -> Result<String, Failure> {
    let way = Way::of(&args.fleet, Wants::Limits, false).await?;
    let UsageArgs { limit, from, to, by_day, by_model, json, csv, .. } = args;
    let format = if json {
        Format::Json
    } else if csv {
        Format::Csv
    } else {
        Format::Table
    };
    let order = UsageOrder { limit, from, to, by_day, by_model, format };
    match way {
        Way::Redis(fleet) => {
            let mut list = UsageList::new(&fleet, &order).await?;
            while let Some(piece) = list.next_piece().await?
                && is_printed(&piece)?
            {}
        }
        Way::Api(api) => {
            let mut body = api.open(&format!("usage?{}", order.to_query())).await?.into_body();
            let cut =
                |error: anyhow::Error| Failure::Runtime(error.context("the list is cut short"));
            while let Some(frame) =
                timeout(PATIENCE, body.frame()).await.map_err(|error| cut(error.into()))?
                && is_printed(
                    &frame.map_err(|error| cut(error.into()))?.into_data().unwrap_or_default(),
                )?
            {}
        }
    }
    Ok(String::new())
}

/// A reader that has seen enough is no failure. A full disk is.
pub(super) fn is_printed(text: &[u8]) -> Result<bool, Failure> {
    match io::stdout().write_all(text).and_then(|()| io::stdout().flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::Runtime(anyhow!(error).context("cannot write the list"))),
    }
}
