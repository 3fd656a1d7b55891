//! The metrics of the upstream's answers.

use std::{sync::OnceLock, time::Instant};

use http::StatusCode;
use metrics::{Counter, Histogram, counter, histogram};

use super::{error::ForwardError, upstream::Outcome};

const RESPONSES: &str = "weir_upstream_responses_total";
/// A status has three digits.
const STATUSES: usize = 1_000;

pub(super) struct UpstreamMetrics {
    by_status: Box<[OnceLock<Counter>]>,
    duration: Histogram,
}

impl UpstreamMetrics {
    pub(super) fn new() -> Self {
        Self {
            by_status: vec![OnceLock::new(); STATUSES].into(),
            duration: histogram!("weir_upstream_duration_seconds"),
        }
    }

    pub(super) fn record(&self, outcome: &Outcome, sent_at: Instant) {
        match outcome {
            Ok(response) => {
                self.of_status(response.status()).increment(1);
                self.duration.record(sent_at.elapsed());
            }
            Err(ForwardError::BadRequest | ForwardError::BadUpload) => {}
            Err(error) if error.is_slow() => {
                counter!(RESPONSES, "status" => "timeout").increment(1)
            }
            Err(_) => counter!(RESPONSES, "status" => "error").increment(1),
        }
    }

    fn of_status(&self, status: StatusCode) -> &Counter {
        let register = || counter!(RESPONSES, "status" => status.as_str().to_owned());
        self.by_status[usize::from(status.as_u16())].get_or_init(register)
    }
}
