//! `top`.

use super::{
    fleet::Fleet,
    table::{json, table},
};
use crate::{cli::ListArgs, failure::Failure, rows::DeniedRow};

pub(super) fn report(args: &ListArgs) -> Result<String, Failure> {
    let fleet = Fleet::of(&args.fleet)?;
    let (top, shows_clients) = (fleet.ask(fleet.limiter.most_denied())?, fleet.shows_clients());
    let rows = top.iter().map(|row| DeniedRow::of(row, shows_clients));
    if args.json {
        return json(rows);
    }
    if top.is_empty() {
        return Ok("Nobody has been denied in the last five minutes.\n".to_owned()
            + &fleet.note_of_prefix());
    }
    let cells = |row: DeniedRow<'_>| {
        let denied = match row.error {
            0 => row.denied.to_string(),
            error => format!("{}..{}", row.denied, row.denied.saturating_add(error)),
        };
        vec![
            row.limit.to_owned(),
            row.digest.to_owned(),
            denied,
            row.client.unwrap_or_default().to_owned(),
        ]
    };
    let client = if shows_clients { "CLIENT" } else { "" };
    Ok(table(&["LIMIT", "DIGEST", "DENIED", client], rows.map(cells)))
}
