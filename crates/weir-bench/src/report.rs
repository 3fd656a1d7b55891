//! The results, as Markdown tables.

use std::fmt;

use crate::load::{Turn, quantile};

#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// Of the rival's decisions a second.
    AtLeast(f64),
    /// Of the rival's mean time.
    CostAtMost(f64),
    /// Of the rival's median time.
    P50AtMost(f64),
    /// Of the time that the rival needs for its slowest hundredth.
    P99AtMost(f64),
}

pub(crate) struct Comparison {
    pub(crate) work: &'static str,
    pub(crate) rival: &'static str,
    pub(crate) target: Target,
    /// Ours, then the rival's.
    pub(crate) rounds: Vec<[Turn; 2]>,
}

impl Comparison {
    /// The lowest, median and highest of the rounds' ratios.
    pub(crate) fn ratios(&self) -> [f64; 3] {
        let ratio = |[ours, theirs]: &[Turn; 2]| match self.target {
            Target::AtLeast(_) => ours.per_second / theirs.per_second,
            Target::CostAtMost(_) => theirs.per_second / ours.per_second,
            Target::P50AtMost(_) => ours.p50.div_duration_f64(theirs.p50),
            Target::P99AtMost(_) => ours.p99.div_duration_f64(theirs.p99),
        };
        let mut ratios: Vec<f64> = self.rounds.iter().map(ratio).collect();
        [0.0, 0.5, 1.0].map(|share| quantile(&mut ratios, share))
    }

    pub(crate) fn is_met(&self) -> bool {
        match self.target {
            Target::AtLeast(least) => self.ratios()[1] >= least,
            Target::CostAtMost(most) | Target::P50AtMost(most) | Target::P99AtMost(most) => {
                self.ratios()[1] <= most
            }
        }
    }

    fn median(&self, side: usize, of: impl Fn(&Turn) -> f64) -> f64 {
        quantile(&mut self.rounds.iter().map(|turns| of(&turns[side])).collect::<Vec<_>>(), 0.5)
    }
}

struct Finding {
    what: String,
    target: &'static str,
    measured: String,
    met: bool,
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) comparisons: Vec<Comparison>,
    findings: Vec<Finding>,
    /// Of what has no target.
    pub(crate) tables: Vec<String>,
}

impl Report {
    pub(crate) fn compare(
        &mut self,
        work: &'static str,
        rival: &'static str,
        target: Target,
        rounds: Vec<[Turn; 2]>,
    ) {
        self.comparisons.push(Comparison { work, rival, target, rounds });
    }

    pub(crate) fn find(&mut self, what: &str, target: &'static str, measured: String, met: bool) {
        self.findings.push(Finding { what: what.to_owned(), target, measured, met });
    }
}

/// Seconds, to three digits in a unit that suits them.
pub(crate) fn time(seconds: f64) -> String {
    let (scaled, unit) =
        if seconds >= 1e-3 { (seconds * 1e3, "ms") } else { (seconds * 1e6, "µs") };
    let decimals = [100.0, 10.0, 0.1].iter().filter(|bound| scaled < **bound).count();
    format!("{scaled:.decimals$} {unit}")
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n| Work | Target | Median | Range | |\n|---|---|--:|--:|---|")?;
        for comparison in &self.comparisons {
            let (Comparison { work, rival, .. }, [low, median, high]) =
                (comparison, comparison.ratios());
            let target = match comparison.target {
                Target::AtLeast(least) => format!("≥ {least} × {rival}"),
                Target::CostAtMost(most) => format!("cost ≤ {most} × {rival}"),
                Target::P50AtMost(most) => format!("p50 ≤ {most} × {rival}"),
                Target::P99AtMost(most) => format!("p99 ≤ {most} × {rival}"),
            };
            let verdict = verdict(comparison.is_met());
            let digits = if median < 0.01 { 4 } else { 2 };
            let range = format!("{low:.digits$}–{high:.digits$}");
            writeln!(f, "| {work} | {target} | {median:.digits$} × | {range} | {verdict} |")?;
        }

        writeln!(f, "\n| Measure | Target | Result | |\n|---|---|---|---|")?;
        for Finding { what, target, measured, met } in &self.findings {
            writeln!(f, "| {what} | {target} | {measured} | {} |", verdict(*met))?;
        }

        writeln!(
            f,
            "\n| Work | Contender | A second | p50 | p99 | Redis CPU each |\n|---|---|--:|--:|--:|--:|"
        )?;
        for comparison in &self.comparisons {
            for (side, (work, name)) in
                [(comparison.work, "tower-weir"), ("", comparison.rival)].iter().enumerate()
            {
                let rate = comparison.median(side, |turn| turn.per_second) / 1e3;
                let p50 = time(comparison.median(side, |turn| turn.p50.as_secs_f64()));
                let p99 = time(comparison.median(side, |turn| turn.p99.as_secs_f64()));
                let cpu = comparison.rounds[0][side].redis_cpu.map_or(String::new(), |_| {
                    time(comparison.median(side, |turn| turn.redis_cpu.unwrap_or_default()))
                });
                writeln!(f, "| {work} | {name} | {rate:.1} k | {p50} | {p99} | {cpu} |")?;
            }
        }
        self.tables.iter().try_for_each(|table| write!(f, "\n{table}"))
    }
}
