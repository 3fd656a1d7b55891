//! Each limit's requests and denials over time, and their chart.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use plotters::prelude::*;
use tower_weir::internal::replay::Finding;

use super::time::shown;

/// With more, each two become one.
const MOST_STEPS: usize = 400;
const SIZE: (u32, u32) = (960, 260);
const ALLOWED: RGBColor = RGBColor(9, 105, 218);
const DENIED: RGBColor = RGBColor(207, 34, 46);

pub(super) struct Timeline {
    start: Option<u64>,
    /// In seconds.
    step: u64,
    /// For each limit and step: the allowed and the denied.
    limits: Vec<Vec<[u64; 2]>>,
}

impl Timeline {
    pub(super) fn new(limits: usize) -> Self {
        Self { start: None, step: 1, limits: vec![vec![[0; 2]; MOST_STEPS]; limits] }
    }

    /// `time` never goes back.
    pub(super) fn add(&mut self, limit: usize, time: Duration, is_allowed: bool) {
        let since = time.as_secs() - *self.start.get_or_insert(time.as_secs());
        while since / self.step >= MOST_STEPS as u64 {
            for steps in &mut self.limits {
                *steps = steps
                    .chunks(2)
                    .map(|two| [0, 1].map(|kind| two[0][kind] + two[1][kind]))
                    .collect();
                steps.resize(MOST_STEPS, [0; 2]);
            }
            self.step *= 2;
        }
        self.limits[limit][(since / self.step) as usize][usize::from(!is_allowed)] += 1;
    }

    pub(super) fn draw(&self, file: &Path, findings: &[Finding]) -> Result<()> {
        let judged: Vec<_> =
            findings.iter().zip(&self.limits).filter(|(finding, _)| finding.clients > 0).collect();
        let last = self
            .limits
            .iter()
            .filter_map(|steps| steps.iter().rposition(|step| *step != [0; 2]))
            .max()
            .unwrap_or(0);
        let time = |step: &usize| {
            shown(Duration::from_secs(self.start.unwrap_or(0) + *step as u64 * self.step))
        };
        let (unit, mut svg) =
            (humantime::format_duration(Duration::from_secs(self.step)), String::new());
        {
            let rows = judged.len().max(1);
            let whole = SVGBackend::with_string(&mut svg, (SIZE.0, SIZE.1 * rows as u32))
                .into_drawing_area();
            whole.fill(&WHITE)?;
            for ((finding, steps), area) in judged.into_iter().zip(whole.split_evenly((rows, 1))) {
                let peak = steps.iter().flatten().copied().max().unwrap_or(0) + 1;
                let mut chart = ChartBuilder::on(&area)
                    .caption(
                        format!("{}, {}: requests in each {unit}", finding.limit, finding.quota),
                        ("sans-serif", 18),
                    )
                    .margin(10)
                    .margin_right(70)
                    .x_label_area_size(25)
                    .y_label_area_size(70)
                    .build_cartesian_2d(0..last.max(1), 0..peak)?;
                chart
                    .configure_mesh()
                    .max_light_lines(1)
                    .light_line_style(TRANSPARENT)
                    .x_labels(6)
                    .y_labels(5)
                    .x_label_formatter(&time)
                    .draw()?;
                for (kind, (name, color)) in
                    [("allowed", ALLOWED), ("denied", DENIED)].into_iter().enumerate()
                {
                    let points = steps[..=last].iter().map(|step| step[kind]).enumerate();
                    let legend = move |(x, y)| PathElement::new([(x, y), (x + 16, y)], color);
                    chart.draw_series(LineSeries::new(points, color))?.label(name).legend(legend);
                }
                chart
                    .configure_series_labels()
                    .position(SeriesLabelPosition::UpperRight)
                    .background_style(WHITE)
                    .draw()?;
            }
            whole.present()?;
        }
        std::fs::write(file, svg).with_context(|| format!("cannot write {}", file.display()))
    }
}
