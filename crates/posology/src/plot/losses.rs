//! A training's losses against its steps.

use posology_lab::Losses;

use super::Svg;
use super::chart::{Chart, Scale};

pub fn losses(history: &[Losses]) -> Svg {
    let training = history.iter().filter_map(|losses| Some([losses.step as f64, losses.training?])).collect();
    let validation = history.iter().map(|losses| [losses.step as f64, losses.validation]).collect();
    let series: [Vec<_>; 2] = [training, validation];
    let greatest = series.iter().flatten().map(|&[_, loss]| loss).fold(f64::MIN_POSITIVE, f64::max);
    let last = history.last().map_or(1, |losses| losses.step.max(1));
    let steps = (0..=4).map(|quarter| last * quarter / 4).map(|step| (step as f64, step.to_string()));
    let levels = (0..=4).map(|quarter| greatest * f64::from(quarter) / 4.0).map(|loss| (loss, format!("{loss:.2}")));
    let across = Scale { ends: [0.0, last as f64], ticks: steps.collect() };
    let up = Scale { ends: [0.0, greatest], ticks: levels.collect() };
    let mut chart = Chart::new("The controller's loss, in nats a token", "step", across, up);
    for (index, (points, label)) in series.iter().zip(["training", "validation"]).enumerate() {
        let places: Vec<_> = points.iter().map(|&point| chart.place(point)).collect();
        chart.line(index, label, &places);
    }
    chart.svg
}
