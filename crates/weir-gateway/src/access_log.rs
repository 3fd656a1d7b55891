//! `access_log`: one line a request, written when its response ends.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Instant,
};

use http::{Method, Request, StatusCode, request::Parts};
use tower_weir::Decision;

pub(crate) const TARGET: &str = "access";
/// In characters. With the length of the log's queue, it bounds the memory that lines take.
const LONGEST_TEXT: usize = 512;
/// nginx's status for a client that left before its answer.
const HUNG_UP: u16 = 499;

/// The switch, which a reload may throw.
#[derive(Clone, Default)]
pub(crate) struct AccessLog(Arc<AtomicBool>);

/// It is logged when it is dropped.
#[derive(Debug)]
pub(crate) struct AccessLine {
    method: Method,
    path: String,
    started: Instant,
    status: Option<StatusCode>,
    denied_by: DeniedBy,
}

/// Goes with the request, for the limits to fill in.
#[derive(Clone, Debug, Default)]
struct DeniedBy(Arc<OnceLock<String>>);

impl AccessLog {
    pub(crate) fn set(&self, is_on: bool) {
        self.0.store(is_on, Relaxed);
    }

    pub(crate) fn start_line<B>(&self, request: &mut Request<B>) -> Option<Box<AccessLine>> {
        if !self.0.load(Relaxed) {
            return None;
        }
        let denied_by = DeniedBy::default();
        request.extensions_mut().insert(denied_by.clone());
        Some(Box::new(AccessLine {
            method: request.method().clone(),
            path: shortened(request.uri().path()),
            started: Instant::now(),
            status: None,
            denied_by,
        }))
    }
}

/// Puts the first limit that denied a request into its line, if it has one.
pub(crate) fn note_denial(request: &Parts, decisions: &[Decision]) {
    let denies = |decision: &&Decision| !decision.is_allowed() && !decision.is_shadow();
    if let Some(denial) = decisions.iter().find(denies)
        && let Some(DeniedBy(limit)) = request.extensions.get()
    {
        limit.get_or_init(|| denial.bucket().name().to_owned());
    }
}

impl AccessLine {
    pub(crate) fn note_status(&mut self, status: StatusCode) {
        self.status = Some(status);
    }
}

impl Drop for AccessLine {
    fn drop(&mut self) {
        tracing::info!(
            target: TARGET,
            method = shortened(self.method.as_str()),
            path = self.path,
            status = self.status.map_or(HUNG_UP, u16::from),
            duration_ms = self.started.elapsed().as_micros() as f64 / 1_000.0,
            limit = self.denied_by.0.get(),
            "request",
        );
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}
