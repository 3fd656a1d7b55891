//! `/fleet`: the most denied clients and the rules in force, for the page.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use serde_json::json;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};
use tower_weir::{DeniedClient, Limiter, StoreError};

use crate::rows::{DeniedRow, RuleRow};

/// However many pages are open, Redis is asked once in this time.
const KEPT: Duration = Duration::from_millis(1_500);
const PATIENCE: Duration = Duration::from_secs(2);
const CLIENTS_A_LIMIT: usize = 10;
const MOST_ROWS: usize = 100;

#[derive(Default)]
pub(super) struct FleetView(Mutex<Option<(Instant, Bytes)>>);

impl FleetView {
    pub(super) async fn json(&self, limiter: &Limiter, shows_clients: bool) -> Bytes {
        let mut kept = self.0.lock().await;
        if let Some((_, json)) = kept.as_ref().filter(|(read_at, _)| read_at.elapsed() < KEPT) {
            return json.clone();
        }
        let json = Bytes::from(read(limiter, shows_clients).await);
        *kept = Some((Instant::now(), json.clone()));
        json
    }
}

/// Without Redis it gives what this instance knows, and the cause.
async fn read(limiter: &Limiter, shows_clients: bool) -> String {
    let (top, refreshed) =
        tokio::join!(in_time(limiter.most_denied()), in_time(limiter.refresh_rules()));
    let top_error = top.as_ref().err().cloned();
    let top = top.unwrap_or_else(|_| limiter.most_denied_here());
    let top = first_of_each_limit(&top).map(|row| DeniedRow::of(row, shows_clients));

    // Sorting 100,000 rules would hold up requests.
    let limiter = limiter.clone();
    let rules = tokio::task::spawn_blocking(move || {
        let mut rules = limiter.rules();
        let count = rules.len();
        rules.truncate(MOST_ROWS);
        (count, rules)
    });
    let (rule_count, rules) = rules.await.unwrap_or_default();
    let view = json!({
        "top": top.take(MOST_ROWS).collect::<Vec<_>>(),
        "top_error": top_error,
        "rules": rules.iter().map(RuleRow::of).collect::<Vec<_>>(),
        "rule_count": rule_count,
        "rules_error": refreshed.err(),
    });
    view.to_string()
}

async fn in_time<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<T, String> {
    let outcome = timeout(PATIENCE, call).await.map_err(|_| "Redis is too slow".to_owned())?;
    outcome.map_err(|error| error.to_string())
}

/// So that a flood on one limit hides no other's clients.
fn first_of_each_limit(top: &[DeniedClient]) -> impl Iterator<Item = &DeniedClient> {
    let mut shown = HashMap::<&str, usize>::new();
    top.iter().filter(move |row| {
        let count = shown.entry(row.limit()).or_default();
        *count += 1;
        *count <= CLIENTS_A_LIMIT
    })
}
