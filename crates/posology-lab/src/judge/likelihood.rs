//! The default judge: mean log P(reply | positive pole) - log P(reply | negative pole), under the unsteered model.

use serde_json::json;

use super::{Judging, Matchups, Rating, Verdict, each};
use crate::calibrate::{Bench, Reply, mean_logprob};
use crate::{Concept, Result};

pub(super) struct Likelihood;

/// A question always gets the same wording, so that a wording's own bias cancels between its replies.
fn scores(bench: &Bench, concept: &Concept, blocks: &[&[Reply]]) -> Result<Vec<Vec<f64>>> {
    let poles = [&concept.positive.judging, &concept.negative.judging];
    let keys: Vec<_> = blocks.iter().map(|block| json!([poles, block])).collect();
    let requests = |unit: usize| {
        let both = |reply: &Reply| poles.map(|wordings| bench.scoring(&wordings[reply.index % wordings.len()], reply));
        blocks[unit].iter().flat_map(both).collect()
    };
    bench.units(&bench.lab.engine, "likelihood", &keys, requests, |_, completions| {
        completions.chunks(2).map(|pair| mean_logprob(&pair[0]) - mean_logprob(&pair[1])).collect()
    })
}

impl Judging for Likelihood {
    fn name(&self) -> String {
        "likelihood".into()
    }

    fn verdicts(&self, bench: &Bench, concept: &Concept, blocks: &[Matchups]) -> Result<Vec<Vec<Verdict>>> {
        let scores =
            scores(bench, concept, &blocks.iter().flat_map(|block| [block.replies, block.others]).collect::<Vec<_>>())?;
        let verdicts =
            |sides: &[Vec<f64>]| sides[0].iter().zip(&sides[1]).map(|(a, b)| Verdict::of_margin(a - b, 0.0)).collect();
        Ok(scores.chunks(2).map(verdicts).collect())
    }

    fn ratings(&self, bench: &Bench, concept: &Concept, blocks: &[Matchups]) -> Result<Vec<Vec<Rating>>> {
        let scores = scores(bench, concept, &blocks.iter().map(|block| block.replies).collect::<Vec<_>>())?;
        Ok(each(scores, |score| Rating { value: Some(score), coherence: None }))
    }
}
