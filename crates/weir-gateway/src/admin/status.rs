//! `/status`: this instance's Redis nodes, its limits and its last reload.

use std::{sync::Arc, time::SystemTime};

use metrics::{counter, gauge};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tower_weir::Limiter;
use weir_envoy::Rule;

/// What is in force.
pub(crate) struct Loaded {
    pub(crate) limits: Vec<LimitRow>,
    pub(crate) shows_clients: bool,
}

#[derive(Serialize)]
pub(crate) struct LimitRow {
    pub(crate) name: String,
    pub(crate) quota: String,
    pub(crate) shadow: bool,
}

impl LimitRow {
    pub(crate) fn of_rule(rule: &Rule) -> Self {
        let quota = rule.quota().map_or("as each call says".to_owned(), |quota| quota.to_string());
        Self { name: rule.limit().to_owned(), quota, shadow: rule.is_shadow() }
    }
}

#[derive(Serialize)]
struct Reload {
    at: String,
    ok: bool,
    error: Option<String>,
    needs_restart: Vec<&'static str>,
}

/// Reloads write it, and the admin listener reads it.
#[derive(Clone)]
pub(crate) struct Status(Arc<Mutex<State>>);

struct State {
    loaded: Loaded,
    last_reload: Option<Reload>,
}

impl Status {
    pub(crate) fn new(loaded: Loaded) -> Self {
        // So that the first of each shows as an increase.
        for outcome in ["ok", "needs_restart", "failed"] {
            counter!("weir_reloads_total", "outcome" => outcome).increment(0);
        }
        gauge!("weir_reload_failed").set(0);
        Self(Arc::new(Mutex::new(State { loaded, last_reload: None })))
    }

    pub(crate) fn note_reload(&self, loaded: Loaded, needs_restart: Vec<&'static str>) {
        self.0.lock().loaded = loaded;
        self.note(None, needs_restart);
    }

    pub(crate) fn note_failed_reload(&self, cause: String) {
        self.note(Some(cause), Vec::new());
    }

    fn note(&self, error: Option<String>, needs_restart: Vec<&'static str>) {
        let ok = error.is_none() && needs_restart.is_empty();
        let outcome = match error {
            Some(_) => "failed",
            None if ok => "ok",
            None => "needs_restart",
        };
        counter!("weir_reloads_total", "outcome" => outcome).increment(1);
        gauge!("weir_reload_failed").set(u8::from(!ok));
        let at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        self.0.lock().last_reload = Some(Reload { at, ok, error, needs_restart });
    }

    pub(crate) fn limits(&self) -> usize {
        self.0.lock().loaded.limits.len()
    }

    pub(super) fn shows_clients(&self) -> bool {
        self.0.lock().loaded.shows_clients
    }

    pub(super) fn to_json(&self, limiter: &Limiter) -> Value {
        let health = limiter.health();
        let nodes = health.nodes().iter().map(|node| {
            json!({
                "address": node.address(),
                "up": node.is_up(),
                "breaker": if node.error().is_some() { "open" } else { "closed" },
                "error": node.error().map(ToString::to_string),
            })
        });
        let state = self.0.lock();
        json!({
            "store": if health.nodes().is_empty() { "memory" } else { "redis" },
            "healthy": health.is_healthy(),
            "error": health.error().map(ToString::to_string),
            "instances": health.instances(),
            "nodes": nodes.collect::<Vec<_>>(),
            "limits": state.loaded.limits,
            "last_reload": state.last_reload,
        })
    }
}
