//! Shares from 0 to 1 against a number, each with its interval.

use posology_lab::Estimate;

use super::chart::{Chart, Scale};
use super::{COLOURS, Svg};

const MOST_TICKS: usize = 16;

/// Each series has a label, and a share for each of `steps`, which are in order.
pub fn lines(title: &str, across_title: &str, steps: &[f64], series: &[(&str, Vec<Estimate>); 2]) -> Svg {
    let ticks = steps.iter().step_by(steps.len().div_ceil(MOST_TICKS));
    let across = Scale {
        ends: [steps[0], steps[steps.len() - 1]],
        ticks: ticks.map(|&step| (step, ((step * 100.0).round() / 100.0).to_string())).collect(),
    };
    let ticks = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| (share, format!("{}%", 100.0 * share))).into();
    let mut chart = Chart::new(title, across_title, across, Scale { ends: [0.0, 1.0], ticks });
    for (index, ((label, shares), colour)) in series.iter().zip(COLOURS).enumerate() {
        let mut places = Vec::new();
        for (&step, share) in steps.iter().zip(shares) {
            let [x, y] = chart.place([step, share.value]);
            // The series stand a little apart, so that their intervals do not hide each other.
            let x = x + 4.0 * index as f64;
            if let Some([low, high]) = share.interval.map(|ends| ends.map(|end| chart.place([step, end])[1])) {
                let path = format!("M{x:.1} {low:.1} V{high:.1}");
                chart.svg.shape(format_args!("path d='{path}' stroke='{colour}' stroke-opacity='0.4'"));
            }
            chart.svg.dot([x, y], colour, 1.0);
            places.push([x, y]);
        }
        chart.line(index, label, &places);
    }
    chart.svg
}
