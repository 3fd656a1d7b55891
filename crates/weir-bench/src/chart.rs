//! The throughput ratios as an SVG bar chart, on a logarithmic axis.

use crate::report::{Comparison, Target};

const LEFT: f64 = 330.0;
const ROW: usize = 38;
const TOP: usize = 62;
const TICKS: [f64; 9] = [0.25, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0];

fn x(ratio: f64) -> f64 {
    LEFT + 68.0 * (ratio.clamp(0.25, 200.0) / 0.25).ln()
}

fn line(x1: f64, y1: usize, x2: f64, y2: usize, stroke: &str) -> String {
    format!(r#"<path d="M{x1:.1} {y1}L{x2:.1} {y2}" {stroke}/>"#)
}

fn text(x: f64, y: usize, style: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {style}>{text}</text>"#)
}

pub(crate) fn draw(comparisons: &[Comparison]) -> String {
    const FAINT: &str = r##"fill="#666" font-size="11""##;
    let rows = comparisons.iter().filter_map(|comparison| match comparison.target {
        Target::AtLeast(target) => Some((comparison, target)),
        Target::CostAtMost(_) | Target::P50AtMost(_) | Target::P99AtMost(_) => None,
    });
    let bottom = TOP + ROW * rows.clone().count();
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{}" font-family="sans-serif" font-size="13">"#,
            bottom + 30
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        text(
            16.0,
            26,
            r#"font-size="15" font-weight="bold""#,
            "Decisions a second, as a multiple of the contender's",
        ),
        text(
            16.0,
            44,
            FAINT,
            "Bar: median of the rounds. Black line: their range. Red mark: the target.",
        ),
    ];
    for tick in TICKS {
        let stroke = if tick == 1.0 { r##"stroke="#666""## } else { r##"stroke="#e3e3e3""## };
        svg.push(line(x(tick), TOP, x(tick), bottom, stroke));
        svg.push(text(
            x(tick),
            bottom + 16,
            &format!(r#"{FAINT} text-anchor="middle""#),
            &format!("{tick}×"),
        ));
    }
    for (row, (comparison, target)) in rows.enumerate() {
        let (y, [low, median, high]) = (TOP + ROW * row + ROW / 2, comparison.ratios());
        let colour = if comparison.is_met() { "#4a90c9" } else { "#e8a33d" };
        svg.extend([
            text(16.0, y - 1, "", comparison.work),
            text(16.0, y + 12, FAINT, &format!("against {}", comparison.rival)),
            line(x(1.0), y, x(median), y, &format!(r#"stroke="{colour}" stroke-width="18""#)),
            line(x(low), y, x(high), y, r#"stroke="black" stroke-width="1.5""#),
            line(x(target), y - 13, x(target), y + 13, r##"stroke="#c62828" stroke-width="2""##),
            text(x(high.max(target).max(1.0)) + 8.0, y + 4, "", &format!("{median:.2}×")),
        ]);
    }
    svg.join("\n") + "\n</svg>\n"
}
