//! One line a second, with a column for each limit.

use std::time::Duration;

const WIDTH: usize = 12;

/// The requests that were admitted, and have ended.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub(crate) latencies: Vec<Duration>,
    /// How long the pool's connections worked for those that were answered.
    pub(crate) worked: Duration,
}

impl Tally {
    pub(crate) fn add(&mut self, other: &Self) {
        self.latencies.extend(&other.latencies);
        self.worked += other.worked;
    }

    fn p99(&self) -> Duration {
        let mut sorted = self.latencies.clone();
        sorted.sort();
        sorted.get(sorted.len() * 99 / 100).copied().unwrap_or_default()
    }

    /// `capacity` is how long the connections could have worked. A bar grows by two cells when the
    /// p99 doubles, and is shaded beyond twice the `target`.
    pub(crate) fn column(&self, capacity: Duration, target: Duration) -> String {
        let (used, p99) = (100.0 * self.worked.div_duration_f64(capacity), self.p99());
        let cells = (4.0 + 2.0 * p99.div_duration_f64(target).log2()).ceil() as usize;
        let bar: String = "██████░░░░░░".chars().take(cells).collect();
        format!("{used:>4.0}% {:>5} {bar:<WIDTH$}", p99.as_millis())
    }
}

pub(crate) fn legend(titles: [&str; 3]) {
    println!(
        "The part of the pool's time that served someone, and p99 in ms of what was admitted."
    );
    println!("A bar is shaded beyond twice the target.\n");
    println!("  s {}ceiling", titles.map(|title| format!(" {title:<23}")).concat());
}
