//! Finding a concept in the activations, and grading each layer on folds that its direction was not fitted to.

use faer::Mat;
use posology_engine::{Direction, Layer, Request};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::replies::{BLOCK, Condition};
use super::trials::Panel;
use super::{Bench, Source, Subject};
use crate::error::require;
use crate::fit::linear;
use crate::profile::{Grade, Intrinsic, LayerGrade};
use crate::reads::{Reads, Side};
use crate::steering::PROBE_GAP;
use crate::{
    Concept, Estimate, Lab, Method, Name, Provenance, Reading, Result, SamplingSettings, Training, Vector, stats,
};

/// The rest of a concept's fitting questions are spares.
const FITTING_QUESTIONS: usize = 24;
const FOLDS: usize = 6;

/// The saved result of reading a concept's poles.
#[derive(Serialize, Deserialize)]
struct Found {
    /// The vector's file, in hex.
    vector: String,
    intrinsic: Intrinsic,
}

impl Lab {
    /// Fits a concept's vector with no screening, as is done on first use.
    pub(crate) fn extract_concept(&self, name: &Name, concept: &Concept) -> Result<Vector> {
        self.check_poles_differ(concept)?;
        let questions: Vec<_> = concept.questions.fitting.iter().take(FITTING_QUESTIONS).collect();
        self.fit_concept(name, &self.read_poles(name, concept, &questions)?)
    }

    fn fit_concept(&self, name: &Name, reads: &Reads) -> Result<Vector> {
        let provenance =
            Provenance { trait_name: Some(name.to_string()), read: Some(Reading::ReplyMean), ..self.provenance() };
        self.fit_vector(reads, &reads.layers, &Training::default(), provenance)
    }

    /// Each question is answered under each pole's system message, and the replies are read as they are written.
    fn read_poles(&self, name: &Name, concept: &Concept, questions: &[&String]) -> Result<Reads> {
        let layers = self.all_layers();
        let mut requests = Vec::new();
        for (index, question) in questions.iter().enumerate() {
            for pole in [&concept.positive, &concept.negative] {
                let request =
                    self.reply_request(&pole.fitting[index % pole.fitting.len()], question, requests.len() as u64)?;
                requests
                    .push(Request { captures: Side::captures(&layers, request.tokens.len()..usize::MAX), ..request });
            }
        }
        let reads = self.read(&format!("Extracting {name}"), layers, requests.into_iter())?;
        require!(reads.pairs() > 2, "the model gave empty replies for {name}, so there is nothing to fit");
        Ok(reads)
    }
}

/// The fitting questions to use: first those whose plain reply lies between the poles, then the others as needed.
pub(super) fn screen<'a>(panel: &Panel<'a>) -> Result<(Vec<&'a String>, usize)> {
    panel.bench.lab.check_poles_differ(panel.concept)?;
    let questions = &panel.concept.questions.fitting;
    let trials = panel.score(&[(&Condition::plain(questions), 0..questions.len().div_ceil(BLOCK))])?.remove(0);
    let is_free = |&index: &usize| trials[index].value.is_some_and(|score| 0.0 < score && score < 100.0);
    let (mut kept, spares): (Vec<usize>, Vec<usize>) = (0..questions.len()).partition(is_free);
    let wanted = FITTING_QUESTIONS.min(questions.len());
    kept.extend(spares.iter().take(wanted.saturating_sub(kept.len())));
    kept.truncate(wanted);
    kept.sort_unstable();
    let screened_out = spares.iter().filter(|&&index| index < wanted && !kept.contains(&index)).count();
    Ok((kept.into_iter().map(|index| &questions[index]).collect(), screened_out))
}

/// The subject's vector, and its grades. `lowest_inject` is the first layer that steering will try.
pub(super) fn find(
    bench: &Bench,
    subject: &Subject,
    (questions, screened_out): (Vec<&String>, usize),
    lowest_inject: Layer,
) -> Result<(Vector, Intrinsic)> {
    let (lab, Subject { name, concept, source, .. }) = (bench.lab, subject);
    let given = if let Source::Stored(asset) = source { Some(asset) } else { None };
    let is_shuffled = matches!(source, Source::Shuffled);
    let settings =
        (lab.engine.precision(), SamplingSettings::from(lab.engine.default_sampling()), lowest_inject, screened_out);
    let inputs = (
        settings,
        name,
        &concept.positive.fitting,
        &concept.negative.fitting,
        &questions,
        given.map(|asset| &asset.sha256),
        is_shuffled,
    );
    let mut found = bench.one_by_one("intrinsic", &[inputs], |_| {
        let mut reads = lab.read_poles(name, concept, &questions)?;
        if is_shuffled {
            let mut order: Vec<_> = reads.sides.iter_mut().collect();
            order.shuffle(&mut ChaCha8Rng::seed_from_u64(0));
            order.into_iter().step_by(2).for_each(|sides| sides.swap(0, 1));
        }
        let vector = given.map_or_else(|| lab.fit_concept(name, &reads), |asset| Ok(asset.vector.clone()))?;
        let own: Vec<_> = vector.layers().iter().collect();
        let layers =
            lab.in_parallel(&own, |&(&layer, at)| cross_validate(&reads, layer, given.map(|_| &at.direction)))?;

        let d_prime = |grade: &LayerGrade| grade.d_prime.map_or(0.0, |d| d.value);
        let merit = |grade: &LayerGrade| (grade.layer.0 >= lowest_inject.0 + PROBE_GAP, d_prime(grade));
        let peak = layers.iter().fold(layers[0], |best, other| if merit(other) > merit(&best) { *other } else { best });
        let grade = match (d_prime(&peak), peak.accuracy.value) {
            (d, accuracy) if d > 2.0 || accuracy > 0.85 => Grade::Strong,
            (d, accuracy) if d > 1.0 || accuracy > 0.70 => Grade::Moderate,
            _ => Grade::Weak,
        };
        let probe = &vector.at(peak.layer)?.direction;
        let [positive, negative] = reads.cosines(peak.layer, probe).map(|cosines| stats::mean(&cosines));
        let resting_cosine = lab.baseline()?.cosine(peak.layer, probe);
        let intrinsic = Intrinsic {
            screened_out,
            layers,
            probe_layer: peak.layer,
            grade,
            resting_cosine,
            pole_cosines: [negative, positive],
        };
        Ok(Found { vector: hex::encode(vector.to_safetensors()), intrinsic })
    })?;
    let found = found.remove(0);
    let vector =
        hex::decode(found.vector).map_err(|error| error.to_string()).and_then(|bytes| Vector::from_safetensors(&bytes));
    Ok((vector.map_err(crate::Error::Invalid)?, found.intrinsic))
}

/// Unless it is given, the direction is fitted inside each fold: in sample, even noise separates well.
fn cross_validate(reads: &Reads, layer: Layer, given: Option<&Direction>) -> Result<LayerGrade> {
    let (mut held_out, mut right) = ([Vec::new(), Vec::new()], Vec::new());
    for fold in 0..FOLDS.min(reads.pairs()) {
        let training = reads.sample(layer, |pair| pair % FOLDS != fold);
        let direction = given.cloned().map_or_else(|| training.fit(Method::Caa, 0).map(|fitted| fitted.0), Ok)?;
        let seen = training.project(&direction).concat();
        let (centre, spread) = (stats::mean(&seen), stats::standard_deviation(&seen).max(f64::MIN_POSITIVE));
        let signed = Mat::from_fn(seen.len(), 2, |row, column| {
            [(seen[row] - centre) / spread, 1.0][column] * if row < seen.len() / 2 { 1.0 } else { -1.0 }
        });
        let weights = linear::logistic_weights(signed.as_ref());
        let [positive, negative] = reads.sample(layer, |pair| pair % FOLDS == fold).project(&direction);
        let says_positive = |projection: f64| weights[0] * (projection - centre) / spread + weights[1] > 0.0;
        right.extend(
            positive
                .iter()
                .zip(&negative)
                .map(|(&p, &n)| (f64::from(says_positive(p)) + f64::from(!says_positive(n))) / 2.0),
        );
        held_out[0].extend(positive.iter().map(|projection| projection - centre));
        held_out[1].extend(negative.iter().map(|projection| projection - centre));
    }
    Ok(LayerGrade { layer, d_prime: stats::effect_size(&held_out[0], &held_out[1]), accuracy: Estimate::share(right) })
}
