//! Descriptive statistics, in f64.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

/// With more degrees of freedom a quantile of t hardly changes, and from 100,000 on `statrs` can miss it entirely.
const MAX_FREEDOM: f64 = 50_000.0;

pub(crate) fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub(crate) fn sum_of_squares(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// With the divisor n - 1.
pub(crate) fn standard_deviation(values: &[f64]) -> f64 {
    (sum_of_squares(values) / (values.len() - 1).max(1) as f64).sqrt()
}

/// The value below which a `share` of them lie, interpolated between neighbours.
pub(crate) fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = share * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    below + rank.fract() * (above - below)
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

/// Cohen's d between two sides, pooled with the divisor of their total size. `None` with no spread.
pub(crate) fn effect_size(positive: &[f64], negative: &[f64]) -> Option<Estimate> {
    let (a, b) = (positive.len() as f64, negative.len() as f64);
    let variance = (sum_of_squares(positive) + sum_of_squares(negative)) / (a + b);
    let d = (mean(positive) - mean(negative)) / variance.sqrt();
    (variance > 0.0).then(|| Estimate::normal(d, ((a + b) / (a * b) + d * d / (2.0 * (a + b))).sqrt(), positive.len()))
}

/// The mean of values that each belong to a group, with an interval that keeps groups together. `None` with no values.
pub(crate) fn mean_by_group(values: impl IntoIterator<Item = (usize, f64)>) -> Option<Estimate> {
    let mut groups: BTreeMap<usize, (f64, f64)> = BTreeMap::new();
    for (group, value) in values {
        let (sum, size) = groups.entry(group).or_default();
        (*sum, *size) = (*sum + value, *size + 1.0);
    }
    (!groups.is_empty()).then(|| Estimate::ratio(&groups.into_values().collect::<Vec<_>>()))
}

/// A figure, with its 95% interval and the number of independent observations behind it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Estimate {
    pub value: f64,
    /// Null where one observation gives no spread.
    pub interval: Option<[f64; 2]>,
    pub n: usize,
}

impl Estimate {
    fn normal(value: f64, standard_error: f64, n: usize) -> Self {
        let freedom = (n as f64 - 1.0).min(MAX_FREEDOM);
        let interval = StudentsT::new(0.0, 1.0, freedom).ok().map(|t| t.inverse_cdf(0.975) * standard_error);
        Self { value, interval: interval.map(|half| [value - half, value + half]), n }
    }

    pub(crate) fn mean(values: &[f64]) -> Self {
        Self::normal(mean(values), standard_deviation(values) / (values.len() as f64).sqrt(), values.len())
    }

    /// The mean of observations that come in groups, each given as its sum and its size.
    pub(crate) fn ratio(groups: &[(f64, f64)]) -> Self {
        let (total, size) = groups.iter().fold((0.0, 0.0), |(total, size), group| (total + group.0, size + group.1));
        let residuals: Vec<f64> = groups.iter().map(|group| group.0 - total / size * group.1).collect();
        Self::normal(total / size, standard_deviation(&residuals) * (groups.len() as f64).sqrt() / size, groups.len())
    }

    /// The share of trials won, with Wilson's interval. A trial counts from 0 to 1, and there is at least one.
    pub(crate) fn share(trials: impl IntoIterator<Item = f64>) -> Self {
        const Z: f64 = 1.959_964;
        let (wins, n) = trials.into_iter().fold((0.0, 0.0), |(wins, n), trial| (wins + trial, n + 1.0));
        let centre = (wins + Z * Z / 2.0) / (n + Z * Z);
        let half = Z * (wins * (n - wins) / n + Z * Z / 4.0).sqrt() / (n + Z * Z);
        Self { value: wins / n, interval: Some([(centre - half).max(0.0), (centre + half).min(1.0)]), n: n as usize }
    }
}

/// The value and its interval, to the formatter's precision.
impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        write!(f, "{:.digits$}", self.value)?;
        self.interval.map_or(Ok(()), |[low, high]| write!(f, " [{low:.digits$}, {high:.digits$}]"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agree_with_values_worked_on_paper() {
        assert_eq!(median(&[26_000.0, 3.0, 1.0, 2.0]), 2.5);
        assert_eq!(quantile(&[0.0, 10.0, 20.0], 0.75), 15.0);
        assert_eq!(standard_deviation(&[1.0, 3.0, 5.0]), 2.0);
        assert_eq!(effect_size(&[4.0, 6.0], &[1.0, 3.0]).unwrap().value, 3.0);
        assert_eq!(effect_size(&[4.0], &[1.0]), None);
    }

    #[test]
    fn intervals_agree_with_scipy() {
        assert_eq!(format!("{:.4}", Estimate::mean(&[1.0, 3.0, 5.0])), "3.0000 [-1.9683, 7.9683]");
        assert_eq!(
            format!("{:.4}", Estimate::ratio(&[(2.0, 2.0), (6.0, 2.0), (10.0, 2.0)])),
            "3.0000 [-1.9683, 7.9683]"
        );
        assert_eq!(
            format!("{:.4}", Estimate::share((0..20).map(|trial| f64::from(trial < 15)))),
            "0.7500 [0.5313, 0.8881]"
        );
        assert_eq!(format!("{:.4}", Estimate::normal(0.0, 1.0, 597_951)), "0.0000 [-1.9600, 1.9600]");
        assert_eq!(Estimate::mean(&[1.0]).interval, None);
    }
}
