//! A frame with ticks, and labelled lines in it.

use super::{COLOURS, Svg};

/// The frame's left, top, width and height.
const FRAME: [f64; 4] = [56.0, 72.0, 600.0, 320.0];
/// Keeps the first and the last point clear of the frame's sides.
const INSET: f64 = 30.0;
const KEY_WIDTH: f64 = 190.0;

/// The values at the two ends of an axis, and those that get a label.
pub(super) struct Scale {
    pub(super) ends: [f64; 2],
    pub(super) ticks: Vec<(f64, String)>,
}

pub(super) struct Chart {
    pub(super) svg: Svg,
    ends: [[f64; 2]; 2],
}

impl Chart {
    pub(super) fn new(title: &str, across_title: &str, across: Scale, up: Scale) -> Self {
        let [left, top, width, height] = FRAME;
        let svg = Svg::new(left + width + 16.0, top + height + 52.0, title);
        let mut chart = Self { svg, ends: [across.ends, up.ends] };
        for (value, label) in up.ticks {
            let [_, y] = chart.place([0.0, value]);
            chart.svg.shape(format_args!("path d='M{left} {y:.1} h{width}' stroke='#ddd'"));
            chart.svg.text([left - 8.0, y + 4.0], "text-anchor='end'", &label);
        }
        for (value, label) in across.ticks {
            let [x, _] = chart.place([value, 0.0]);
            chart.svg.text([x, top + height + 18.0], "text-anchor='middle'", &label);
        }
        chart.svg.text([left + width / 2.0, top + height + 40.0], "text-anchor='middle'", across_title);
        chart
    }

    /// Where a point is in the picture.
    pub(super) fn place(&self, point: [f64; 2]) -> [f64; 2] {
        let [left, top, width, height] = FRAME;
        let [across, up] = [0, 1].map(|axis| match self.ends[axis] {
            [first, last] if first == last => 0.5,
            [first, last] => (point[axis] - first) / (last - first),
        });
        [left + INSET + (width - 2.0 * INSET) * across, top + height * (1.0 - up)]
    }

    /// Joins the places of one series, in its colour.
    pub(super) fn line(&mut self, series: usize, label: &str, places: &[[f64; 2]]) {
        let ([left, top, ..], colour) = (FRAME, COLOURS[series]);
        let points = places.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect::<Vec<_>>().join(" ");
        self.svg.shape(format_args!("polyline points='{points}' fill='none' stroke='{colour}' stroke-width='2'"));
        self.svg.key([left + KEY_WIDTH * series as f64, top], colour, label);
    }
}
