//! Readings on their principal components, with a line from each text to its steered self.

use posology_lab::workbench::{Group, Point, Projection};

use super::{COLOURS, Svg};

/// The frame's left, top, width and height.
const FRAME: [f64; 4] = [48.0, 72.0, 600.0, 400.0];

pub fn projection_title(Projection { steered_layer, read_layer, alpha, .. }: &Projection) -> String {
    format!("Read at layer {read_layer}; steered at layer {steered_layer} with alpha {alpha}")
}

pub fn axis_titles(projection: &Projection) -> [String; 2] {
    [0, 1].map(|index| {
        format!("component {} ({:.0}% of variance)", index + 1, 100.0 * projection.explained_variance[index])
    })
}

pub fn scatter(projection: &Projection) -> Svg {
    let ([left, top, width, height], points) = (FRAME, &projection.points);
    let span = |of: fn(&Point) -> f64| {
        points.iter().map(of).fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)])
    };
    let ([x0, x1], [y0, y1]) = (span(|point| point.x), span(|point| point.y));
    // Both axes have one scale, so that distances are true.
    let scale = 0.92 * (width / (x1 - x0)).min(height / (y1 - y0));
    let place = |p: &Point| {
        [left + width / 2.0 + scale * (p.x - (x0 + x1) / 2.0), top + height / 2.0 - scale * (p.y - (y0 + y1) / 2.0)]
    };

    let mut svg = Svg::new(left + width + 16.0, top + height + 40.0, &projection_title(projection));
    svg.shape(format_args!("rect x='{left}' y='{top}' width='{width}' height='{height}' fill='none' stroke='#bbb'"));
    let ([across, up], middle) = (axis_titles(projection), top + height / 2.0);
    svg.text([left + width / 2.0, top + height + 24.0], "text-anchor='middle'", &across);
    svg.text(
        [left - 14.0, middle],
        &format!("text-anchor='middle' transform='rotate(-90 {} {middle})'", left - 14.0),
        &up,
    );
    let of = |group: Group| points.iter().filter(move |point| point.group == group).map(place);
    for ([x1, y1], [x2, y2]) in
        of(if projection.alpha < 0.0 { Group::Positive } else { Group::Negative }).zip(of(Group::Steered))
    {
        svg.shape(format_args!(
            "line x1='{x1:.1}' y1='{y1:.1}' x2='{x2:.1}' y2='{y2:.1}' stroke='#999' stroke-opacity='0.3'"
        ));
    }
    for (index, (group, colour)) in Group::ALL.into_iter().zip(COLOURS).enumerate() {
        svg.key([left + 100.0 * index as f64, top], colour, group.name());
        of(group).for_each(|place| svg.dot(place, colour, 0.75));
    }
    svg
}
