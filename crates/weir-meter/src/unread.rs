//! Telling operators that a response's cost could not be read.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

/// No burst is larger. A figure above it is a fault, and would lock its client out for years.
const LARGEST_COST: f64 = 1e12;

/// Why a figure could not be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unread {
    Missing,
    NotANumber,
    Negative,
    TooLarge,
    Compressed,
}

impl Unread {
    fn label(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::NotANumber => "not_a_number",
            Self::Negative => "negative",
            Self::TooLarge => "too_large",
            Self::Compressed => "compressed",
        }
    }

    /// Logs once a second at most. The `setting` is the one that has looked for the cost.
    pub(crate) fn report(self, setting: &str, limit: &str) {
        static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
        static NEXT_WARNING: AtomicU64 = AtomicU64::new(0);
        let (reason, now) = (self.label(), STARTED.elapsed().as_secs());
        if NEXT_WARNING.fetch_max(now + 1, Relaxed) <= now {
            tracing::warn!(limit, reason, "{setting} found no cost");
        }
        #[cfg(feature = "metrics-024")]
        metrics_024::counter!("weir_costs_unread_total", "limit" => limit.to_owned(), "reason" => reason)
            .increment(1);
        #[cfg(feature = "metrics-025")]
        metrics::counter!("weir_costs_unread_total", "limit" => limit.to_owned(), "reason" => reason)
            .increment(1);
    }
}

/// A fraction is rounded up.
pub(crate) fn number(text: &str) -> Result<u64, Unread> {
    match text.trim().parse::<f64>() {
        Ok(cost) if cost < 0.0 => Err(Unread::Negative),
        Ok(cost) if cost > LARGEST_COST => Err(Unread::TooLarge),
        Ok(cost) if !cost.is_nan() => Ok(cost.ceil() as u64),
        _ => Err(Unread::NotANumber),
    }
}
