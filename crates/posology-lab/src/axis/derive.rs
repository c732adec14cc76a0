//! Deriving an axis: a probe and its grade at each layer, and the vector of the best one.

use std::collections::BTreeSet;

use posology_engine::{Direction, Layer};
use serde::Serialize;

use super::sets::{self, GUARDS, neutral_texts};
use crate::error::require;
use crate::fit::{Sample, linear};
use crate::profile::{Axis, AxisLayer, AxisProbe, ProbeGrade};
use crate::push::Push;
use crate::reads::Reads;
use crate::workbench::find_unseen_pairs;
use crate::{
    Cosines, Error, Estimate, Lab, Measured, Name, Origin, PairSet, Provenance, Reading, Result, Training, Vector,
    VectorLayer, stats,
};

/// The shares of the model's depth at which the vector is tried, unless layers are given.
const DEPTHS: [f64; 3] = [0.4, 0.5, 0.6];
/// Without held-out pairs, one in so many is held out.
const HELD_OUT_EVERY: usize = 4;
/// This share of the mean variance is added to each coordinate's.
const SHRINKAGE: f64 = 0.1;
/// Cosines with a smaller SD differ only by rounding.
const LEAST_SPREAD: f64 = 1e-7;

/// What an axis is made from. What is left out is built in, or a default.
#[derive(Clone, Debug, Default)]
pub struct Derivation {
    pub pairs: Option<PairSet>,
    pub held_out: Option<PairSet>,
    pub standardise: Option<Vec<String>>,
    pub layers: Option<Vec<Layer>>,
    pub probe_layer: Option<Layer>,
    pub guard: bool,
    /// Replaces an axis or a vector of the same name.
    pub force: bool,
}

pub struct Derived {
    pub axis: Axis,
    pub readouts: Vec<Readouts>,
    /// The number of held-out pairs that were not graded on, because they repeat other pairs.
    pub repeated_pair_count: usize,
}

/// The cosine of each standardisation text, from which a layer's mean and scale come.
#[derive(Serialize)]
pub struct Readouts {
    pub layer: Layer,
    pub cosines: Vec<f64>,
}

impl Derivation {
    /// The pairs to fit, and those to grade on.
    fn sets(&self, name: &Name) -> Result<[PairSet; 2]> {
        let unknown =
            || Error::Invalid(format!("{name} is not one of {}, so it needs --pairs", sets::BUILT_IN.join(", ")));
        match (self.pairs.clone(), self.held_out.clone()) {
            (Some(pairs), Some(held_out)) => Ok([pairs, held_out]),
            (None, held_out) => {
                sets::pairs(name).map(|[pairs, own]| [pairs, held_out.unwrap_or(own)]).ok_or_else(unknown)
            }
            (Some(all), None) => {
                require!(all.pairs.len() >= HELD_OUT_EVERY, "give at least {HELD_OUT_EVERY} pairs, or --heldout");
                Ok([false, true].map(|is_held_out| {
                    let kept =
                        (1..).zip(&all.pairs).filter(|(number, _)| (number % HELD_OUT_EVERY == 0) == is_held_out);
                    PairSet { trait_name: None, pairs: kept.map(|(_, pair)| pair.clone()).collect() }
                }))
            }
        }
    }
}

/// The difference of the means over the pooled variance, coordinate by coordinate.
fn discriminant(sample: &Sample) -> Option<Direction> {
    let [positive, negative] = [&sample.positive, &sample.negative].map(|side| linear::matrix(side));
    let difference = linear::mean_row(positive.as_ref()) - linear::mean_row(negative.as_ref());
    let [positive, negative] = [positive, negative].map(|side| linear::centred(side.as_ref()));
    // The divisor of a variance would only scale the result.
    let spread: Vec<f64> = (0..positive.ncols())
        .map(|at| positive.col(at).squared_norm_l2() + negative.col(at).squared_norm_l2())
        .collect();
    let floor = (SHRINKAGE * stats::mean(&spread)).max(1e-30);
    let weights: Vec<f64> =
        difference.iter().zip(spread).map(|(difference, spread)| difference / (spread + floor)).collect();
    Some(Direction::normalise(&weights)?.0)
}

impl Lab {
    /// Writes nothing if the axis exists, unless that is forced.
    pub fn derive_axis(&self, name: &Name, derivation: &Derivation) -> Result<Derived> {
        let [pairs, mut held_out] = derivation.sets(name)?;
        let unseen_indices = find_unseen_pairs(&pairs.pairs, &held_out.pairs)?;
        let repeated_pair_count = held_out.pairs.len() - unseen_indices.len();
        held_out.pairs = unseen_indices.into_iter().map(|index| held_out.pairs[index].clone()).collect();
        let vector_name = super::vector_name(name)?;
        require!(
            derivation.force || self.store.axis(name)?.is_none(),
            "the axis {name} exists; --force derives it again"
        );
        self.store.check_unused(&vector_name, Origin::User, derivation.force)?;
        let depth = self.engine.config().layers;
        let probe_layer = derivation.probe_layer.unwrap_or(Layer(depth * 2 / 3));
        require!(
            probe_layer.0 < depth,
            "the probe layer {probe_layer} is outside the model's layers 0 to {}",
            depth - 1
        );
        let candidates: BTreeSet<_> = derivation
            .layers
            .clone()
            .unwrap_or_else(|| DEPTHS.map(|depth| self.layer_at(depth)).into())
            .into_iter()
            .collect();
        let layers: Vec<_> = (&candidates | &BTreeSet::from([probe_layer])).into_iter().collect();
        let standard = self.encode_replies_of(&derivation.standardise.clone().unwrap_or_else(neutral_texts))?;
        require!(standard.len() > 1, "a probe's scale needs at least 2 standardisation texts");
        let texts = self.encode_pairs(&pairs, Reading::ReplyMean)?;
        let tests = self.encode_pairs(&held_out, Reading::ReplyMean)?;

        let (reads, tests) = (self.read_texts(&texts, &layers)?, self.read_texts(&tests, &layers)?);
        let standard = self.mean_units(&standard, &layers)?;
        let (mut probes, mut readouts) = (Vec::new(), Vec::new());
        for (index, &layer) in layers.iter().enumerate() {
            let direction = discriminant(&reads.sample(layer, |_| true))
                .ok_or_else(|| Error::Invalid(format!("the two sides of the pairs do not differ at layer {layer}")))?;
            let cosines: Vec<_> = standard.iter().map(|text| direction.dot(&text[index])).collect();
            probes.push((grade(layer, &direction, &tests, &cosines), direction));
            readouts.push(Readouts { layer, cosines });
        }
        let has_spread = |grade: &ProbeGrade| grade.scale > LEAST_SPREAD;
        let no_spread = |at: &str| {
            Error::Invalid(format!("the standardisation texts all read the same at {at}; give more varied ones"))
        };
        let (probe_grade, probe) = (probes.iter().find(|(grade, _)| grade.layer == probe_layer && has_spread(grade)))
            .ok_or_else(|| no_spread("the probe layer"))?;
        let grades: Vec<_> =
            probes.iter().map(|probe| probe.0).filter(|grade| candidates.contains(&grade.layer)).collect();
        let layer =
            best_layer(grades.iter().filter(|grade| has_spread(grade))).ok_or_else(|| no_spread("every layer"))?;

        let provenance =
            Provenance { trait_name: Some(name.to_string()), read: Some(Reading::ReplyMean), ..self.provenance() };
        let fitted = self.fit_vector(&reads, &Vec::from_iter(candidates), &Training::default(), provenance)?;
        let variants: Vec<_> = fitted.layers().iter().map(|(&layer, at)| vec![Push::scaled(layer, at, 1.0)]).collect();
        let potencies = self.divergences("Measuring potency", &texts, &variants)?;

        let [positive, negative] = reads.cosines(probe_layer, probe).map(|cosines| stats::mean(&cosines));
        let measured = Measured {
            cosines: Some(Cosines { baseline: probe_grade.mean, positive, negative }),
            ..Measured::default()
        };
        let single = |layer, at, method: &str| {
            Vector::new([(layer, at)].into(), Provenance { method: Some(method.into()), ..fitted.provenance.clone() })
                .map_err(Error::Invalid)
        };
        let probe =
            single(probe_layer, VectorLayer { direction: probe.clone(), length: 1.0, measured }, "discriminant")?;
        let vector = single(layer, fitted.at(layer)?.clone(), Training::default().method.name())?;
        let axis = Axis {
            sha256: self.store.put_unnamed(&vector)?,
            vector: vector_name,
            layer,
            guard: derivation.guard || GUARDS.contains(&name.as_str()),
            precision: self.engine.precision(),
            pairs: reads.pairs(),
            standardisation_texts: standard.len(),
            layers: grades.into_iter().zip(potencies).map(|(grade, potency)| AxisLayer { grade, potency }).collect(),
            probe: AxisProbe {
                sha256: self.store.put_unnamed(&probe)?,
                grade: *probe_grade,
                passed: probe_grade.passes(),
            },
        };
        self.store.put_axis(name, &axis, &vector, derivation.force)?;
        Ok(Derived { axis, readouts, repeated_pair_count })
    }
}

fn grade(layer: Layer, probe: &Direction, held_out: &Reads, standard: &[f64]) -> ProbeGrade {
    let (mean, [positives, negatives]) = (stats::mean(standard), held_out.cosines(layer, probe));
    let pairs = || positives.iter().zip(&negatives);
    ProbeGrade {
        layer,
        accuracy: Estimate::share(pairs().map(|(positive, negative)| f64::from(positive > negative))),
        agreement: Estimate::share(pairs().map(|(&positive, &negative)| f64::from(positive > mean && negative < mean))),
        mean,
        scale: stats::standard_deviation(standard),
    }
}

/// By accuracy, then by agreement, then the earliest.
fn best_layer<'a>(grades: impl Iterator<Item = &'a ProbeGrade>) -> Option<Layer> {
    let merit = |grade: &ProbeGrade| (grade.accuracy.value, grade.agreement.value);
    grades.reduce(|best, other| if merit(other) > merit(best) { other } else { best }).map(|best| best.layer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accuracy_decides_the_layer_then_agreement_then_depth() {
        let grade = |layer, accuracy, agreement| {
            let [accuracy, agreement] = [accuracy, agreement].map(|value| Estimate::mean(&[value]));
            ProbeGrade { layer: Layer(layer), accuracy, agreement, mean: 0.0, scale: 1.0 }
        };
        let grades = [grade(1, 0.9, 0.9), grade(2, 1.0, 0.5), grade(3, 1.0, 0.7), grade(4, 1.0, 0.7)];
        assert_eq!([2, 4].map(|count| best_layer(grades[..count].iter())), [Some(Layer(2)), Some(Layer(3))]);
    }
}
